"""The posterior of a solution, in the users' own units and order."""

import math
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.posterior import Posterior, frozen
from bayestream._distributions.predictive import check_level, fields_of
from bayestream._distributions.student import StudentT
from bayestream._linear.loadings import Loadings
from bayestream._linear.queries import Membership, Query
from bayestream._linear.reported import as_deviations
from bayestream._linear.sizes import block_size
from bayestream._linear.solution import Solution

if TYPE_CHECKING:
    import pandas as pd


class QuadraticPosterior(Posterior):
    """A Student-t for each plain coefficient; a Normal if the noise and the variances are known.

    Smooths and groups are not among the `names`: see `smooths`, `groups` and `effects`.
    """

    def __init__(self, solution: Solution) -> None:
        self._solution = solution
        self._shown = solution.basis.reported(solution.tuning.problem.is_flat)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The coefficients: the intercept, then the formula's terms, with levels sorted."""
        return tuple(self._solution.design.names[column] for column in self._shown)

    @cached_property
    def _loadings(self) -> Loadings:
        solution, basis = self._solution, self._solution.basis
        raw = basis.centring.uncentred(np.eye(basis.design.size), basis.shape.centres, filled=True)
        if solution.tuning.problem.prior == "auto":
            raw = as_deviations(basis.design, basis.shape.used, raw)
        return solution.named(raw[self._shown])

    @cached_property
    def _marginals(self) -> StudentT:
        return self._solution.distribution(self._loadings)

    @cached_property
    def mean(self) -> np.ndarray:
        """The centre of each Student-t."""
        return frozen(self._marginals.mean)

    @cached_property
    def scale(self) -> np.ndarray:
        """The scale of each Student-t: under a flat prior, the standard error that lme4 gives."""
        return frozen(self._marginals.scale)

    @cached_property
    def std(self) -> np.ndarray:
        """The true standard deviations, infinite at two degrees of freedom or fewer."""
        return frozen(self._marginals.std)

    @cached_property
    def cov(self) -> np.ndarray:
        """The true covariance matrix; NaN beside an infinite variance."""
        root, finite = self._loadings.shared, np.isfinite(self.std)
        with np.errstate(all="ignore"):
            root = root * np.where(finite, self.std / np.linalg.norm(root, axis=1), np.nan)[:, None]
            cov = root @ root.T
        np.fill_diagonal(cov, self.std**2)
        return frozen(cov)

    @property
    def degrees_of_freedom(self) -> float:
        """The noise's; infinite if it is known. With few groups, a coefficient may have fewer."""
        return self._solution.degrees

    @property
    def noise_std(self) -> float:
        """The noise's standard deviation: as given, or by REML."""
        return math.sqrt(self._solution.variance)

    @property
    def log_evidence(self) -> float:
        """The log density of the targets at the tuned variances, with all effects integrated out.

        What a prior leaves flat counts as a density of 1, so compare only models that leave the
        same things flat.
        """
        return self._solution.log_evidence

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        return self._marginals.interval(level)

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        from scipy import special

        if np.isinf(self.scale).any():
            name = self.names[int(np.argmax(np.isinf(self.scale)))]
            raise DataError(f"The rows so far do not fix {name!r}, so there is nothing to draw.")
        generator, degrees = np.random.default_rng(seed), self._marginals.degrees_of_freedom
        draws = self.noise_std * self._loadings.draws(n, generator)
        # One draw of the spread serves all coefficients, each at its own degrees of freedom.
        learned = np.isfinite(degrees)
        squares = special.chdtri(degrees[learned], generator.random((n, 1)))
        draws[:, learned] *= np.sqrt(degrees[learned] / squares)
        return np.add(draws, self.mean, out=draws)

    @property
    def smooths(self) -> dict[str, float]:
        """Each smooth's effective degrees of freedom: 1 for a straight line, more as it bends."""
        solution, basis = self._solution, self._solution.basis
        if not basis.pieces:
            return {}
        root = solution.fit.root[1 : 1 + basis.size]
        free = 1 - solution.fit.precisions * np.einsum("ij,ij->i", root, root)
        totals: dict[str, float] = {}
        for piece, place in zip(basis.pieces, basis.places, strict=True):
            totals[piece.term] = totals.get(piece.term, 0.0) + max(float(free[place].sum()), 0.0)
        return {term.name: totals[term.name] for term in basis.design.terms if term.name in totals}

    def _raw_values(self, place: int) -> np.ndarray:
        """Each raw column of a factor, as a row of its centred ones."""
        centres = self._solution.basis.shape.factors[place].centres
        values = np.eye(len(centres))
        values[0] -= centres
        return values

    def _root(self, place: int) -> np.ndarray:
        """A root of the covariance of a factor's raw effects, in units of the noise."""
        root: np.ndarray = self._raw_values(place) @ self._solution.fit.roots[place]
        return root

    @property
    def groups(self) -> dict[str, dict[str, float]]:
        """For each factor, the standard deviation of each of its effects between levels."""
        return {
            group.name: {
                name: self.noise_std * float(np.linalg.norm(row))
                for name, row in zip(group.names, self._root(place), strict=True)
            }
            for place, group in enumerate(self._solution.design.groups)
        }

    @property
    def _correlations(self) -> dict[str, float]:
        correlations = {}
        for place, group in enumerate(self._solution.design.groups):
            root = self._root(place)
            with np.errstate(invalid="ignore"):
                root /= np.linalg.norm(root, axis=1, keepdims=True)
            for first, second in (p for block in group.correlated for p in combinations(block, 2)):
                name = f"{group.names[first]}, {group.names[second]} | {group.name}"
                correlations[name] = float(root[first] @ root[second])
        return correlations

    def effects(self, group: str, level: float = 0.95) -> "pd.DataFrame":
        import pandas as pd

        check_level(level)
        solution, names = self._solution, [own.name for own in self._solution.design.groups]
        if group not in names:
            return super().effects(group, level)
        place = names.index(group)
        index, terms = solution.summary.factors[place].index, solution.design.groups[place].names
        codes = np.repeat(index.order(), len(terms))
        values = np.tile(self._raw_values(place), (len(index), 1))
        results, step = np.empty((3, len(codes))), block_size(len(solution.fit.reduced))
        for start in range(0, len(codes), step):
            own = slice(start, start + step)
            members = {place: Membership(codes[own], codes[own], values[own])}
            fixed = np.zeros((len(codes[own]), solution.basis.size))
            part = solution.distribution(solution.loadings_for(Query(fixed, fixed[:, 0], members)))
            results[:, own] = part.mean, part.scale, part.degrees_of_freedom
        labels = {"level": np.array(index.labels, dtype=object)[codes], "term": terms * len(index)}
        return pd.DataFrame(labels | fields_of(StudentT(*results), level, ()))

    def _sections(self) -> list["pd.DataFrame"]:
        """What is printed under the coefficients: a line for each smooth and each spread."""
        import pandas as pd

        factors, sections = self._solution.summary.factors, []
        if smooths := self.smooths:
            sections.append(pd.DataFrame({"effective degrees of freedom": smooths}).round(1))
        spreads = {
            f"{term} | {name}": (sums.levels, std)
            for (name, own), sums in zip(self.groups.items(), factors, strict=True)
            for term, std in own.items()
        }
        if spreads:
            columns = ["levels", "std between levels"]
            sections.append(pd.DataFrame.from_dict(spreads, orient="index", columns=columns))
        if correlations := self._correlations:
            sections.append(pd.DataFrame({"correlation": correlations}).round(3))
        return sections

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *map(repr, self._sections())])

    def _repr_html_(self) -> str:
        tables = (section.to_html(max_rows=60, border=0) for section in self._sections())
        return super()._repr_html_() + "".join(tables)


def structure_of(posterior: QuadraticPosterior) -> dict[str, Any]:
    """A model's `smooths` and `groups`, as far as it has them, for its estimates."""
    correlations = posterior._correlations  # noqa: SLF001
    found = {
        "smooths": {name: {"edf": own} for name, own in posterior.smooths.items()},
        "groups": posterior.groups,
        "correlations": {name: {"correlation": own} for name, own in correlations.items()},
    }
    return {name: own for name, own in found.items() if own}
