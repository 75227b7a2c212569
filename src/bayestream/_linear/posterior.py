"""The posterior of a solution, in the users' own units and order."""

import math
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core import former_names
from bayestream._core.errors import DataError
from bayestream._distributions.anytime import confidence_sequence
from bayestream._distributions.posterior import Posterior, frozen
from bayestream._distributions.predictive import check_level, checked_draws, fields_of
from bayestream._distributions.student import StudentT
from bayestream._linear.centring import centring_of
from bayestream._linear.columns import fixed_columns_of
from bayestream._linear.contrasts import as_deviations, reported_columns
from bayestream._linear.kernels.layout import BOUNDED, ROLE
from bayestream._linear.loadings import Loadings
from bayestream._linear.queries import Query
from bayestream._linear.solution import Solution

if TYPE_CHECKING:
    import pandas as pd


class LinearPosterior(Posterior):
    """A Student-t for each plain coefficient; a Normal if the noise and the variances are known.

    Under a flat prior, a coefficient that the rows do not fix has an infinite `std`. Under the
    default prior, a level's coefficient is its distance from the average level of its category.
    Smooths and groups are not among the `names`: see `smooths`, `groups` and `effects`.
    """

    def __init__(self, solution: Solution, forgets: bool = False) -> None:
        self._rows = None if forgets else solution.factor.weight
        design, size, is_flat = solution.design, solution.factor.size, solution.prior.name == "flat"
        self._typical = solution.factor.typical
        self._used = np.append(self._typical > 0, np.zeros(design.size - size, dtype=bool))
        self._shown = reported_columns(design, self._used, drop_first_levels=is_flat)
        if is_flat and len(self._shown) < size:
            solution = solution.but(left_out=np.setdiff1d(np.arange(size), self._shown))
        self._solution = solution

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_typical" in state:
            vars(self).update(state)
        else:
            former_names.restore_posterior(self, state)

    def _as_shown(self, centred: np.ndarray) -> np.ndarray:
        """Coefficients of the centred columns, along the first axis, as users see them."""
        design, prior = self._solution.design, self._solution.prior
        # An indicator's is measured from the mean of its input, unless the user gave its prior.
        is_filled = prior.pseudo_observations is None
        raw = centring_of(design).uncentred(centred, self._solution.centres, is_filled)
        if prior.name == "auto" and design.levels:
            raw = as_deviations(design, self._used, raw)
        return raw[self._shown]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The coefficients: the intercept, then the formula's terms, with levels sorted."""
        return tuple(self._solution.design.names[column] for column in self._shown)

    @cached_property
    def mean(self) -> np.ndarray:
        """The centre of each Student-t."""
        return frozen(self._as_shown(self._solution.coefficients))

    @cached_property
    def _units(self) -> np.ndarray:
        """A usual value of each coefficient's column. Estimability is judged on rows that size."""
        is_bounded = fixed_columns_of(self._solution.design).traits[self._shown, ROLE] == BOUNDED
        typical = self._typical[self._shown]
        return np.where(is_bounded | (typical == 0), 1.0, typical)

    @cached_property
    def _loadings(self) -> Loadings:
        """Those of each coefficient times its unit."""
        return self._solution.loadings_for(Query(self._shown_rows() * self._units[:, None]))

    def _shown_rows(self) -> np.ndarray:
        """Each coefficient as a combination of those of the centred columns."""
        return self._as_shown(np.eye(self._solution.design.size))

    @cached_property
    def _marginals(self) -> StudentT:
        found = self._solution.distribution(self._loadings)
        return StudentT(self.mean, found.scale / self._units, found.degrees_of_freedom)

    @cached_property
    def scale(self) -> np.ndarray:
        """The scale of each Student-t: under a flat prior, the standard error of lm or lme4."""
        return frozen(self._marginals.scale)

    @cached_property
    def std(self) -> np.ndarray:
        """The true standard deviations, infinite at two degrees of freedom or fewer."""
        return frozen(self._marginals.std)

    @cached_property
    def cov(self) -> np.ndarray:
        """The true covariance matrix; NaN beside an infinite variance."""
        root, finite = self._loadings.shared, np.isfinite(self.std)
        lengths = np.linalg.norm(root, axis=1)
        root = root * np.where(finite, self.std / np.where(lengths, lengths, 1.0), np.nan)[:, None]
        cov: np.ndarray = root @ root.T
        cov[~finite, :] = cov[:, ~finite] = np.nan
        np.fill_diagonal(cov, self.std**2)
        return frozen(cov)

    @property
    def degrees_of_freedom(self) -> float:
        """The noise's; infinite if it is known. With few groups, a coefficient may have fewer."""
        return self._solution.curve_noise[1]

    @property
    def noise_std(self) -> float:
        """The noise's standard deviation: as given, or as the rows show it."""
        return math.sqrt(self._solution.variance)

    @property
    def log_evidence(self) -> float:
        """The log density of the targets, with the coefficients and effects integrated out.

        What a prior leaves flat counts as a density of 1, so compare only models that leave the
        same things flat: any two under `"auto"`, but not two formulas under `"flat"`.
        """
        return self._solution.log_evidence

    def interval(
        self, level: float = 0.95, *, anytime: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's central interval. With `anytime`, one that holds at every look."""
        return self._interval_of(self._marginals, level, anytime)

    def _interval_of(self, found: StudentT, level: float, anytime: bool) -> Any:
        return confidence_sequence(found, self._rows, level) if anytime else found.interval(level)

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        from scipy import special

        n = checked_draws(n, len(self.names))
        if np.isinf(self.scale).any():
            name = self.names[int(np.argmax(np.isinf(self.scale)))]
            raise DataError(f"The rows so far do not fix {name!r}, so there is nothing to draw.")
        generator, degrees = np.random.default_rng(seed), self._marginals.degrees_of_freedom
        units = math.sqrt(self._solution.curve_noise[0]) / self._units
        draws = units * self._loadings.draws(n, generator)
        # One draw of the spread serves all coefficients, each at its own degrees of freedom.
        learned = np.isfinite(degrees)
        squares = special.chdtri(degrees[learned], generator.random((n, 1)))
        draws[:, learned] *= np.sqrt(degrees[learned] / squares)
        return np.add(draws, self.mean, out=draws)

    @property
    def smooths(self) -> dict[str, float]:
        """Each smooth's effective degrees of freedom: 1 for a straight line, more as it bends."""
        fit = self._solution.fit
        return {} if fit is None else fit.effective_degrees()

    def _roots(self) -> list[np.ndarray]:
        """For each group, a root of the covariance of its raw effects, in units of the noise."""
        fit = self._solution.fit
        return [] if fit is None else fit.raw_roots()

    @property
    def groups(self) -> dict[str, dict[str, float]]:
        """For each group, the standard deviation of each of its effects between levels."""
        noise_std = math.sqrt(self._solution.variance)
        return {
            group.name: {
                name: noise_std * float(np.linalg.norm(row))
                for name, row in zip(group.names, root, strict=True)
            }
            for group, root in zip(self._solution.design.groups, self._roots(), strict=True)
        }

    def _correlations(self) -> dict[str, float]:
        correlations = {}
        for group, root in zip(self._solution.design.groups, self._roots(), strict=True):
            with np.errstate(all="ignore"):
                root = root / np.linalg.norm(root, axis=1, keepdims=True)
            for first, second in (p for block in group.correlated for p in combinations(block, 2)):
                name = f"{group.names[first]}, {group.names[second]} | {group.name}"
                correlations[name] = float(root[first] @ root[second])
        return correlations

    def effects(self, group: str, level: float = 0.95) -> "pd.DataFrame":
        import pandas as pd

        check_level(level)
        solution, names = self._solution, [known.name for known in self._solution.design.groups]
        if solution.mixed is None or group not in names:
            return super().effects(group, level)
        place = names.index(group)
        sums, terms = solution.mixed.summary.groups[place], solution.design.groups[place].names
        order, results = sums.index.order(), [np.empty((3, 0))]
        for query in solution.mixed.level_queries(place, order, sums.raw_effects):
            part = solution.distribution(solution.loadings_for(query))
            results.append(np.array([part.mean, part.scale, part.degrees_of_freedom]))
        labels = np.array(sums.index.labels, dtype=object)[np.repeat(order, len(terms))]
        columns = {"level": labels, "term": terms * sums.levels}
        return pd.DataFrame(columns | fields_of(StudentT(*np.hstack(results)), level, ()))

    def _sections(self) -> list["pd.DataFrame"]:
        """What is printed under the coefficients: a line for each smooth and each spread."""
        import pandas as pd

        mixed, sections = self._solution.mixed, []
        if mixed is None:
            return []
        if smooths := self.smooths:
            sections.append(pd.DataFrame({"effective degrees of freedom": smooths}).round(1))
        spreads = {
            f"{term} | {name}": (sums.levels, std)
            for (name, stds), sums in zip(self.groups.items(), mixed.summary.groups, strict=True)
            for term, std in stds.items()
        }
        if spreads:
            columns = ["levels", "std between levels"]
            sections.append(pd.DataFrame.from_dict(spreads, orient="index", columns=columns))
        if correlations := self._correlations():
            sections.append(pd.DataFrame({"correlation": correlations}).round(3))
        return sections

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *map(repr, self._sections())])

    def _repr_html_(self) -> str:
        tables = (section.to_html(max_rows=60, border=0) for section in self._sections())
        return super()._repr_html_() + "".join(tables)


# The names in pickles of earlier releases.
RegressionPosterior = QuadraticPosterior = LinearPosterior


def structure_of(posterior: LinearPosterior) -> dict[str, Any]:
    """A model's `smooths` and `groups`, as far as it has them, for its estimates."""
    correlations = posterior._correlations()  # noqa: SLF001
    found = {
        "smooths": {name: {"edf": edf} for name, edf in posterior.smooths.items()},
        "groups": posterior.groups,
        "correlations": {name: {"correlation": value} for name, value in correlations.items()},
    }
    return {name: part for name, part in found.items() if part}
