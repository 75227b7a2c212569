"""What the scores mean, in plain words, and which options to try next."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from bayestream._core.words import counted, figure, listed, percent, share
from bayestream._evaluation.leads import series_columns, worst_first
from bayestream._evaluation.totals import Reliability, Totals
from bayestream._report import advice
from bayestream._report.advice import RARE, Finding
from bayestream._report.scorecard import Scorecard

# On a long stream even a trivial gap is significant, so a fault must also be large enough to
# matter. This is in standard deviations of one row's hit or miss: 4 points at 50%, 2.4 at 90% and
# 0.8 at 99%.
_MATERIAL_GAP = 0.08
# A gap of this size is no sign of calibration, even where chance could give it: 12 points at 50%.
_GLARING_GAP = 0.25
_MATERIAL_CORRELATION = 0.1
# With fewer rows, finding no fault says little.
_ENOUGH_ROWS, _ENOUGH_ORIGINS = 100, 30
_DOMINANT_SHARE = 0.25
# A series stands out if its WAPE is so many times the median series'.
_STANDS_OUT = 2
# Shares of a series' variance that forecasts explain: next to none, and a fair part.
_NO_PATTERN, _CLEAR_PATTERN = 0.05, 0.4
_WORST_NAMED = 3
_LOOK_AT_THEM = "Look at their rows for a mistake, a one-off event or a change."


def findings(card: Scorecard) -> list[Finding]:
    """A verdict on the intervals or the risks, and then whatever else stands out."""
    found = [
        _on_risks(card, card.reliability) if card.reliability else _on_intervals(card),
        _on_constant_risk(card) if card.reliability else None,
        _on_leads(card.by_lead) if card.by_lead else None,
        *(_on_series(card) if len(card.by_series) > 1 else ()),
        *card.assumptions.findings(card.description),
        _on_labels(card) if card.has_label_table else None,
        _on_autocorrelation(card),
        None if card.reliability else _on_largest_error(card),
    ]
    return [finding for finding in found if finding]


def _gaps(nominal: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Each observed share less its nominal one, in standard deviations of a row."""
    return np.asarray((observed - nominal) / np.sqrt(np.maximum(nominal * (1 - nominal), 1e-12)))


def _significant_gaps(
    nominal: np.ndarray, observed: np.ndarray, rows: np.ndarray | float, tests: int = 1
) -> np.ndarray:
    """The `_gaps`, with 0 for each that is no fault.

    The test is the exact binomial one, with Bonferroni's correction for so many `tests`.
    """
    gaps = _gaps(nominal, observed)
    expected, seen = np.where(gaps > 0, [nominal, observed], [1 - nominal, 1 - observed]).clip(0, 1)
    # The binomial chance of so many hits, or misses, or more.
    p_value = special.betainc(seen * rows, (1 - seen) * rows + 1, expected)
    return np.where((np.abs(gaps) > _MATERIAL_GAP) & (p_value * tests < RARE), gaps, 0.0)


def _too_few(things: str, evidence: str) -> Finding:
    headline = f"There are too few rows to judge the {things}."
    return Finding("too_few_rows", headline, evidence, "Evaluate on more rows.")


def _calibrated(card: Scorecard, headline: str, evidence: str) -> Finding:
    if not card.description.forecasts:
        evidence += (
            " This tests predictions, not effects: a coefficient can still be wrong, if a cause is "
            "left out of the formula or rows come in clusters."
        )
    return Finding("calibrated", headline, evidence)


def _on_intervals(card: Scorecard) -> Finding:
    coverage, levels = card.coverage, card.levels
    nominal, observed = np.array(levels), np.array([*coverage.values()])
    gaps = _significant_gaps(nominal, observed, card.effective_rows)
    narrowest, widest = levels[gaps.argmin()], levels[gaps.argmax()]

    def fault(kind: str, how: str, evidence: str) -> Finding:
        remedy = advice.on_intervals(card.description, card.assumptions.target, kind)
        return Finding(kind, f"The intervals are {how}.", evidence, remedy)

    def held(level: float) -> str:
        return f"The {percent(level)} interval held {coverage[level]:.1%} of outcomes."

    if gaps.min() < 0 < gaps.max():
        return fault(
            "wrong_shape",
            f"too narrow at {percent(narrowest)} and too wide at {percent(widest)}",
            f"{held(narrowest)} {held(widest)} The errors are not of the shape that the model "
            "expects: they may have heavy tails, a skew or a changing size.",
        )
    if gaps.min() < 0:
        return fault("too_narrow", "too narrow", held(narrowest))
    if gaps.max() > 0:
        return fault("too_wide", "too wide", held(widest))
    sizes = np.abs(_gaps(nominal, observed))
    is_glaring = sizes.max() > _GLARING_GAP
    evidence = held(levels[sizes.argmax()] if is_glaring else 0.9)
    if card.by_lead:
        evidence += f" That rests on about {card.effective_rows:,.0f} origins."
        if is_glaring or card.effective_rows < _ENOUGH_ORIGINS:
            headline = "There are too few origins to judge the intervals."
            return Finding("too_few_rows", headline, evidence, "Give longer series, or more.")
    elif is_glaring or card.effective_rows < _ENOUGH_ROWS:
        return _too_few("intervals", evidence)
    return _calibrated(card, "The prediction intervals hold their levels.", evidence)


def _on_risks(card: Scorecard, reliability: Reliability) -> Finding:
    rows, predicted, observed, *_ = reliability.columns().values()
    gaps = _significant_gaps(predicted, observed, rows * card.effective_rows / rows.sum())
    at = np.abs(gaps if gaps.any() else observed - predicted).argmax()
    evidence = (
        f"The widest gap is where the risk was about {share(predicted[at])}, and "
        f"{share(observed[at])} were a yes."
    )
    if gaps.any():
        remedy = advice.on_risks(card.description)
        return Finding("miscalibrated", "Some risks are not borne out.", evidence, remedy)
    # Each group has only a part of the rows, so the widest gap would often glare by chance.
    is_glaring = np.average(np.abs(_gaps(predicted, observed)), weights=rows) > _GLARING_GAP
    if is_glaring or card.effective_rows < _ENOUGH_ROWS:
        return _too_few("risks", evidence)
    return _calibrated(card, "The predicted risks are borne out.", evidence)


def _on_constant_risk(card: Scorecard) -> Finding | None:
    loss, constant = -card.totals.mean("log_score"), card.constant_log_loss
    if not (loss > constant and card.description.design.kinds):
        return None
    return Finding(
        "behind_baseline",
        "One risk for every row did better.",
        f"The log loss is {figure(loss)}, where {share(card.totals.mean('target'))} for every row "
        f"would score {figure(constant)}.",
        "The inputs tell little of the outcome, or are too many for the rows. Try other inputs, or "
        "fewer. The first rows' risks are rough, and --warm-up leaves them out.",
    )


def _on_labels(card: Scorecard) -> Finding | None:
    column = str(card.plan.split)
    found = _uneven(card, card.by_label, card.by_label.labels, f"labels of {column!r}")
    remedy, options = advice.on_labels(card.description, column)
    return found and found._replace(advice=remedy, options=options)


def _uneven(card: Scorecard, totals: Totals, labels: Sequence[Any], noun: str) -> Finding | None:
    nominal, observed = card.nominal_and_observed(totals)
    rows = totals["effective_rows"] / (card.plan.horizon or 1)
    # Among many labels, some stray by chance.
    gaps = _significant_gaps(nominal, observed, rows, len(totals))
    if not gaps.any() or len(totals) == 1:
        return None
    at = np.abs(gaps).argmax() if card.reliability or gaps.min() == 0 else gaps.argmin()
    if card.reliability:
        what = f"the mean risk was {share(nominal[at])}, and {share(observed[at])} were a yes"
    else:
        what = f"the {percent(card.plan.level)} interval held {observed[at]:.1%} of outcomes"
    count = f"{np.count_nonzero(gaps):,} of the {len(gaps):,} {noun}"
    headline = f"The {'risks' if card.reliability else 'intervals'} are off for {count}."
    return Finding("uneven", headline, f"For {labels[int(at)]!r:.80}, {what}.", _LOOK_AT_THEM)


def _behind_naive(totals: Totals) -> np.ndarray:
    """The labels that lose to seasonal naive, with the largest loss of CRPS first."""
    excess = totals["crps"] - totals["baseline_crps"]
    return np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)]


def _against_naive(totals: Totals, at: int | None = None) -> str:
    """For one label, or over all."""
    crps, naive = (
        figure(totals.mean(name) if at is None else totals[name][at])
        for name in ("crps", "baseline_crps")
    )
    return f"the CRPS is {crps}, and that of the seasonal naive forecast {naive}."


def _on_leads(by_lead: Totals) -> Finding | None:
    remedy = "Check that --every and --seasons suit the series, and look for a mistake in the rows."
    if by_lead.mean("crps") > by_lead.mean("baseline_crps"):
        evidence = f"Over all leads, {_against_naive(by_lead)}"
        return Finding("behind_baseline", "Repeating the last season did better.", evidence, remedy)
    if not len(behind := _behind_naive(by_lead)):
        return None
    leads = by_lead.labels
    names = listed([str(leads[at]) for at in sorted(behind)])
    headline = f"Repeating the last season did better at lead{'s' * (len(behind) > 1)} {names}."
    evidence = f"At lead {leads[behind[0]]}, {_against_naive(by_lead, behind[0])}"
    return Finding("leads_behind_baseline", headline, evidence, remedy)


def _on_series(card: Scorecard) -> list[Finding | None]:
    totals, names = card.by_series, [f"{name!r:.80}" for name in card.series]
    return [
        _on_wape(totals, names),
        _on_series_behind(totals, names),
        _on_patterns(totals, names),
        _uneven(card, totals, card.series, "series"),
    ]


def _on_wape(totals: Totals, names: list[str]) -> Finding | None:
    columns = series_columns(totals)
    wape = columns["wape"]
    order = worst_first(columns)[: np.count_nonzero(~np.isnan(wape))]
    if not len(order):
        return None
    median, named = np.median(wape[order]), order[: min(_WORST_NAMED, max(len(order) // 2, 1))]
    return Finding(
        "largest_errors",
        f"The errors are largest in {listed([names[at] for at in named])}.",
        f"As a share of the outcomes (WAPE) they are {listed([share(wape[at]) for at in named])}, "
        f"where the median series has {share(median)}.",
        _LOOK_AT_THEM * bool(wape[order[0]] > _STANDS_OUT * median),
    )


def _on_series_behind(totals: Totals, names: list[str]) -> Finding | None:
    if not len(behind := _behind_naive(totals)):
        return None
    return Finding(
        "series_behind_baseline",
        f"Repeating the last season did better for {len(behind):,} of the {len(names):,} series: "
        f"{listed([names[at] for at in behind])}.",
        f"For {names[behind[0]]}, {_against_naive(totals, behind[0])}",
        f"Among many series a few lose by chance. {_LOOK_AT_THEM}",
    )


def _on_patterns(totals: Totals, names: list[str]) -> Finding | None:
    """Series with an R² near 0. Pure noise may beat seasonal naive and have a fair WAPE too."""
    with np.errstate(all="ignore"):
        variance = totals["squared_target"] - totals["target"] ** 2
        explained = np.where(variance > 0, 1 - totals["squared_error"] / variance, 1.0)
    lacking = np.flatnonzero(explained < _NO_PATTERN)
    if not len(lacking) or np.median(explained) < _CLEAR_PATTERN:
        return None
    largest_first = lacking[np.argsort(-totals["squared_error"][lacking], kind="stable")]
    return Finding(
        "no_pattern",
        f"The forecasts explain next to nothing of {counted(len(lacking), 'series', 'series')}: "
        f"{listed([names[at] for at in largest_first])}.",
        "Each one's own average would have done as well. In the median series they explain "
        f"{np.median(explained):.0%} of the variance.",
        _LOOK_AT_THEM,
    )


def _on_largest_error(card: Scorecard) -> Finding | None:
    row, square = card.largest_error
    total = card.totals.sum("squared_error")
    if card.effective_rows < _ENOUGH_ROWS or square <= _DOMINANT_SHARE * total:
        return None
    remedy = "Check that row for a mistake, and compare models by CRPS, which it sways far less."
    if row <= card.rows / 10:
        remedy = f"The model had only begun to learn: try --warm-up {2 * row}."
    return Finding(
        "one_large_error",
        "One row sways the RMSE.",
        f"Row {row:,} of the stream has {square / total:.0%} of all squared error.",
        remedy,
    )


def _on_autocorrelation(card: Scorecard) -> Finding | None:
    errors, size = card.autocorrelation, abs(card.autocorrelation.value)
    if not (size > _MATERIAL_CORRELATION and special.ndtr(-size * math.sqrt(errors.pairs)) < RARE):
        return None
    earlier = "the one before it" if errors.lag == 1 else f"the one {errors.lag:,} rows before it"
    return Finding(
        "autocorrelated",
        "The errors are autocorrelated.",
        f"Each error has a correlation of {errors.value:.2f} with {earlier}, so part of it could "
        "have been foreseen.",
        f"{advice.on_errors(card.description)} This means nothing unless the rows are in the order "
        "they happened.",
    )
