"""A GLM's posterior, as users read it."""

import html
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._distributions.families import Family
from bayestream._distributions.posterior import by_name
from bayestream._distributions.student import StudentT
from bayestream._formula.design import Design
from bayestream._linear.posterior import LinearPosterior, structure_of
from bayestream._linear.queries import Query
from bayestream._linear.solution import Solution
from bayestream._models.description import Outcome
from bayestream._models.glm.irls import Fit
from bayestream._models.glm.working import SamplingError

if TYPE_CHECKING:
    import pandas as pd

# Intervals that are widened by less than this get no note.
_NOTICEABLE = 1.05


def curve_of(fit: Fit, design: Design) -> Solution:
    """The curve under a design, with the degrees of freedom that doubt about the noise leaves."""
    solution = fit.posteriors[0].under(design).robust
    has_noise = len(fit.posteriors) > 1
    return solution.with_degrees(max(0.5 / fit.log_noise_variance, 1e-3)) if has_noise else solution


class PredictorPosterior(LinearPosterior):
    """The coefficients of one of a GLM's linear predictors: the mean's, or the log noise's."""

    @property
    def log_evidence(self) -> float:
        raise AttributeError("A GLM has no log_evidence. Compare formulas with bs.evaluate.")


class GLMPosterior(PredictorPosterior):
    """A Normal for each plain coefficient, on the link's scale; a Student-t if there is noise.

    Smooths and groups are not among the `names`: see `smooths`, `groups` and `effects`.
    """

    def __init__(self, family: Family, fit: Fit, log_noise: float, forgets: bool) -> None:
        """`log_noise` is the mean over the rows, if the family has a noise."""
        self._family, self._design = family, fit.posteriors[0].design
        # It may be kept or pickled long after, so it lets go of the sketch and its rows.
        self._fit = replace(fit, predictors=np.empty(0), controls=())
        super().__init__(curve_of(fit, self._design), forgets)
        self._forgets, self._parameters = forgets, family.parameters(fit.nuisance, log_noise)

    @property
    def noise_std(self) -> float | None:  # type: ignore[override]
        """The noise's standard deviation, or its geometric mean over the rows if it changes.

        None for yes/no outcomes, counts and amounts.
        """
        return self._parameters.get("noise_std")

    @cached_property
    def noise(self) -> PredictorPosterior | None:
        """The coefficients of the `noise` formula, which add up to the log of the noise."""
        has_terms = self._family.has_noise and self._fit.posteriors[1].design.size > 1
        return (
            PredictorPosterior(self._fit.posteriors[1].robust, self._forgets) if has_terms else None
        )

    @property
    def dispersion(self) -> float | None:
        """The a in a variance of mean + a × mean² for counts, or of a × mean^power for amounts."""
        return self._parameters.get("dispersion")

    @property
    def power(self) -> float | None:
        """Tweedie's, between 1 and 2."""
        return self._parameters.get("power")

    @property
    def noise_degrees_of_freedom(self) -> float | None:
        """For Student-t noise. The fewer they are, the heavier its tails."""
        return self._parameters.get("noise_degrees_of_freedom")

    def _first_levels(self) -> dict[int, int]:
        """For each coefficient that is measured from its category's average, the first level's."""
        if self._solution.prior.name != "auto" or not self._design.has_intercept:
            return {}
        blocks = [self._design.columns[column][0] for column in self._shown]
        return {
            at: blocks.index(block)
            for at, block in enumerate(blocks)
            if len(block.categories) == 1 and not block.powers
        }

    def _ratios(self, level: float, anytime: bool = False) -> dict[str, dict[str, float]]:
        """Readers take a level's ratio to be against another level, so here it always is."""
        if self._family.ratio is None:
            return {}
        names, means, rows = list(self.names), self.mean.copy(), self._shown_rows()
        firsts = self._first_levels()
        for at, first in reversed(firsts.items()):
            names[at] = f"{names[at]} / {names[first]}"
            means[at], rows[at] = means[at] - means[first], rows[at] - rows[first]
        solution, units = self._solution, self._units
        found = solution.distribution(solution.loadings_for(Query(rows * units[:, None])))
        with np.errstate(all="ignore"):
            logs = StudentT(means, found.scale / units, found.degrees_of_freedom)
            ends = np.exp([means, *self._interval_of(logs, level, anytime)]).T.tolist()
        return {
            name: dict(zip(("ratio", "lower", "upper"), ends[at], strict=True))
            for at, name in enumerate(names)
            if name != "Intercept" and firsts.get(at) != at
        }

    def _facts(self) -> dict[str, Any]:
        is_yes_or_no = self._family.outcome == Outcome.YES_OR_NO
        label = self._design.positive_label if is_yes_or_no else None
        facts: dict[str, Any] = {} if label is None else {"positive_label": label}
        widening = self._widening()
        return facts | self._parameters | ({"widening": widening} if widening > _NOTICEABLE else {})

    def _widening(self) -> float:
        """The most that the sketch's sampling error multiplies any coefficient's interval by."""
        curve = self._fit.posteriors[0]
        if not isinstance(curve.errors, SamplingError):
            return 1.0
        wide, narrow = (
            LinearPosterior(solution).scale for solution in (curve, curve.but(errors=None))
        )
        return float(np.max(wide[known := np.isfinite(narrow)] / narrow[known], initial=1.0))

    def _notes(self) -> list[str]:
        facts = self._facts()
        label, column = facts.pop("positive_label", None), self._design.formula.target_column
        notes = [] if label is None else [f"{column or 'The target'} = {label!r} counts as 1."]
        widening = facts.pop("widening", None)
        notes += [f"{name.replace('_', ' ')}: {fact:.4g}" for name, fact in facts.items()]
        if widening:
            notes.append(
                f"The order in which the rows came cost precision. Intervals allow for that, and "
                f"are up to {widening:.2f} times as wide as if the rows were learned all at once."
            )
        return notes

    def _sections(self) -> list["pd.DataFrame"]:
        import pandas as pd

        sections = []
        if ratios := self._ratios(0.95):
            table = pd.DataFrame.from_dict(ratios, orient="index")
            sections.append(table.rename(columns={"ratio": self._family.ratio}))
        sections += super()._sections()
        if self.noise is not None:
            tables = self.noise.table(), *self.noise._sections()  # noqa: SLF001
            sections += [table.rename_axis(columns="log noise") for table in tables]
        return sections

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [super().__repr__(), "\n".join(self._notes())]))

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<p>{html.escape(n)}</p>" for n in self._notes())

    def _tables(self, level: float, anytime: bool) -> dict[str, Any]:
        found: dict[str, Any] = {"coefficients": by_name(self, level, anytime=anytime)}
        if self._family.ratio is not None:
            found[f"{self._family.ratio.replace(' ', '_')}s"] = self._ratios(level, anytime)
        return found

    def _estimates(self, level: float) -> dict[str, Any]:
        """As `show --json` has them."""
        found = {"noise_std": None} | self._facts() | self._tables(level, anytime=False)
        found |= structure_of(self)
        if self.noise is not None:
            tables = {"coefficients": by_name(self.noise, level)} | structure_of(self.noise)
            found |= {f"noise_{name}": part for name, part in tables.items()}
        return found


# The name in pickles of release 0.2.
NoisePosterior = PredictorPosterior


def estimates_of(posterior: GLMPosterior, level: float, anytime: bool = False) -> dict[str, Any]:
    """All of them, or only the tables whose intervals can hold at every look."""
    return posterior._tables(level, anytime) if anytime else posterior._estimates(level)  # noqa: SLF001
