"""The scores of a back-test, in which a row is forecast from several origins."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.errors import SettingError
from bayestream._evaluation.breakdown import Breakdown
from bayestream._evaluation.scores import Scores
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._models.base import Model

Progress = Callable[[int, float | None], None]


class Leads(NamedTuple):
    """What sets each forecast of a back-test apart.

    Attributes:
        rows: The position in the table of the row that it is of.
        steps: How far ahead it was made, from 1.
        baseline_crps: The CRPS of the seasonal naive forecast from the same origin.
    """

    rows: np.ndarray
    steps: np.ndarray
    baseline_crps: np.ndarray

    def breakdown(self, scores: Scores, level: float) -> Breakdown:
        by_lead, labels = Breakdown(level), range(self.steps.max(initial=0) + 1)
        by_lead.add(scores, self.steps, labels, baseline_crps=self.baseline_crps)
        return by_lead


def check_horizon(model: Model, horizon: Any, delay: int | None, weight: Any) -> None:
    description = interface.describe(model)
    if isinstance(horizon, bool) or not isinstance(horizon, Integral) or horizon < 1:
        raise SettingError(f"horizon is a whole number of steps, 1 or more; got {horizon!r:.80}.")
    if not description.forecasts:
        raise SettingError(
            f"A horizon is for a Forecaster (--forecaster), and {description.kind} models have no "
            f"leads. To predict each row from {horizon} rows back, give a delay of {horizon - 1}."
        )
    if delay or weight is not None:
        raise SettingError(f"A horizon does not go with a {'delay' if delay else 'weight'}.")


def score_leads(
    model: Model,
    table: Table,
    y: Any,
    horizon: int,
    warm_up: int,
    original_scale: bool = False,
    progress: Progress | None = None,
) -> tuple[Scores, Leads]:
    """Forecast from rolling origins, and score each forecast. The model is changed."""
    from bayestream._evaluation.backtest import backtest

    found = backtest(
        model, table, y, horizon, warm_up=warm_up, raw_baseline=original_scale, progress=progress
    )
    weights, description = np.ones(len(found.targets)), interface.describe(model)
    scores = Scores(found.predictions, found.targets, weights, description, 0, original_scale)
    return scores, Leads(found.rows, found.leads, found.baseline_crps)
