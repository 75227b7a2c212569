"""What the files and pickled predictions of an earlier `Forecaster` lack, filled in."""

import numpy as np

from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan
from bayestream._models.forecaster.plan import input_centres, input_records


def records_for(states: np.ndarray, plan: Plan) -> np.ndarray:
    """Format 2 kept no records. These have what its states show, and learn the rest from now."""
    records = np.zeros((len(states), plan.sections.end))
    records[:, at.NEGATIVES] = states[:, 0, at.NEGATIVE] * states[:, 0, at.ROWS]
    records[:, at.HAS_FALLEN] = 1
    records[:, at.SMOOTHED] = states[:, 0, at.LASTING_SIZE] / states[:, 0, at.LASTING_ROWS]
    fields = [at.INPUT_MEAN, at.LEAST, at.MOST, at.SMOOTHED_INPUT]
    input_records(records, plan)[..., fields] = input_centres(states, plan)[..., None]
    return records


def with_every_section(records: np.ndarray, plan: Plan) -> np.ndarray:
    """Saved records in today's layout.

    The first files of format 3 had no seasonal indices and no smoothed inputs. Of the dates they
    had only the days of the year, and at daily steps those of the month.
    """
    entries = at.MOVING_FEASTS if plan.date_span == 1 else at.YEAR_DAYS * (plan.date_span > 1)
    start, is_kept = plan.sections.dates + at.PER_DATE * entries, np.ones(plan.sections.end, bool)
    is_kept[at.SCALARS : plan.sections.surprises] = is_kept[start : plan.sections.cycles] = False
    is_kept[plan.sections.inputs + at.SMOOTHED_INPUT :: at.PER_RECORDED_INPUT] = False
    if records.shape[1:] != (is_kept.sum(),) or is_kept.all():
        return records
    saved, records = records, np.zeros((len(records), plan.sections.end), records.dtype)
    records[:, is_kept] = saved
    inputs = input_records(records, plan)
    inputs[..., at.SMOOTHED_INPUT] = inputs[..., at.INPUT_MEAN]
    if plan.date_span > 1:
        weeks = slice(plan.sections.cycles - at.NAMED_WEEKS, plan.sections.cycles - at.MONTH_DAYS)
        records[:, weeks] = records[:, plan.sections.dates + at.ROOT : start : at.PER_DATE]
    return records


def with_every_field(forecasts: np.ndarray) -> np.ndarray:
    """Forecasts that an earlier release pickled, with 0 in the fields that it lacked."""
    return np.pad(forecasts, [(0, 0), (0, at.FORECAST_FIELDS - forecasts.shape[1])])
