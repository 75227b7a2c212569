"""A GLM's state as JSON and arrays, and back. docs/model-format.md lists them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import (
    CLOCK,
    COUNT,
    SIZE,
    SUM,
    WEIGHT,
    Array,
    Maybe,
    Range,
    read_arrays,
    read_json,
    require,
)
from bayestream._distributions.families.sockets import LARGEST_LOG, LOG_NOISE, VARIANCE
from bayestream._formula import held
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._linear import saving
from bayestream._models.glm.sketch import MOMENT, Settings, Sketch
from bayestream._models.glm.stream import MOST_WAITING, Stream
from bayestream._models.migrations.glm import from_format_2

_PREDICTORS = "curve", "noise"

_STATE = {
    "held": COUNT,
    "waiting": Range(0, MOST_WAITING - 1, whole=True),
    "rough": bool,
    "has_targets": Maybe(bool),
}
_TOTALS = {"totals": Array(of=[SIZE, SIZE, SIZE, CLOCK, SUM, SUM])}
_HELD = {
    "weights": Array("rows", of=WEIGHT),
    "predictors": Array("moments", "rows", of=MOMENT._replace(nan=True)),
}
_SAMPLED = {
    "inclusions": Array("rows", of=Range(1e-100, 1.0)),
    "quadratics": Array("terms", "rows", of=MOMENT),
}


def state_of(stream: Stream) -> tuple[dict[str, Any], Arrays]:
    sketch = stream.sketch
    state = {
        "held": len(sketch.rows),
        "waiting": stream.count,
        "rough": stream.is_rough,
        "has_targets": sketch.has_targets,
    }
    totals = [sketch.weight, sketch.amount, sketch.shape, sketch.clock, *sketch.shape_quadratic]
    arrays = {"totals": np.array(totals)}
    for name, sums, rows in zip(_PREDICTORS, sketch.quadratics, sketch.unweighted, strict=False):
        arrays |= saving.arrays_of(sums, f"{name}.folded.")
        arrays |= saving.arrays_of(rows, f"{name}.spreads.")
    if len(sketch.rows):
        arrays |= held.arrays_of(held.joined([sketch.rows], sketch.design), "held.")
        arrays |= {"held.weights": sketch.weights, "held.predictors": sketch.predictors}
    if not sketch.holds_all_rows:
        arrays |= {"held.inclusions": sketch.inclusions, "held.quadratics": sketch.own_quadratics}
    if stream.count:
        arrays |= held.arrays_of(held.joined(stream.waiting, sketch.design), "waiting.")
    return state, arrays


def restored(
    settings: Settings, design: Design, learned: int, state: Mapping[str, Any], arrays: Arrays
) -> Stream:
    """The stream of a model that has learned this many rows, or a `FormatError`."""
    read_json(_STATE, state, "state")
    count, waiting, family = state["held"], state["waiting"], settings.family
    require(count + waiting <= learned, "it holds more rows than it can")

    def rows(prefix: str, count: int) -> Rows:
        found = held.restored(design, arrays, prefix, count)
        require(family.allows(found.targets(), found.weights), "a target is impossible")
        return found

    weight, amount, shape, clock, *of_shape = read_arrays(_TOTALS, arrays)["totals"].tolist()
    require(family.shapes[0] <= shape <= family.shapes[2], "its shape is out of range")
    is_timed = design.time is not None and learned > waiting
    require(math.isfinite(clock) == is_timed, "its clock is impossible")
    quadratics, unweighted = (
        tuple(
            saving.restored(of_predictor, arrays, f"{name}.{part}.")
            for name, of_predictor in zip(_PREDICTORS, settings.designs(design), strict=False)
        )
        for part in ("folded", "spreads")
    )
    sketch = Sketch.of(settings, rows("held.", count)) if count else Sketch.empty(settings, design)
    if count:
        sketch = _with_row_arrays(sketch, arrays)
    sketch = sketch.but(
        quadratics=quadratics,
        shape_quadratic=np.array(of_shape),
        unweighted=unweighted,
        shape=shape,
        weight=weight,
        amount=amount,
        count=learned - waiting,
        clock=clock,
        has_targets=bool(state.get("has_targets")),
    )
    if "audited" in state:
        sketch = from_format_2(sketch, read_json(COUNT, state["audited"], "audit"), arrays)
    has_weight = sketch.weight > 0 and all(sums.weight > 0 for sums in unweighted)
    require(sketch.weights > 0, "a weight is impossible")
    require(has_weight or not len(sketch.rows), "its rows have no weight")
    stream = Stream(sketch, (rows("waiting.", waiting),) if waiting else (), state["rough"])
    require(not stream.is_overdue, "more rows wait than its last fit allows")
    return stream


def _with_row_arrays(sketch: Sketch, arrays: Arrays) -> Sketch:
    lengths = {"rows": len(sketch.rows), "moments": len(sketch.predictors)}
    weights, predictors = read_arrays(_HELD, arrays, "held.", **lengths).values()
    require(weights <= sketch.rows.weights, "a weight is impossible")
    known = predictors[:, ~np.isnan(predictors).all(axis=0)]
    is_sound = (known[VARIANCE::2] >= 0).all() and (abs(known[LOG_NOISE:3]) <= LARGEST_LOG).all()
    require(is_sound and not np.isnan(known).any(), "a predictor is impossible")
    sketch = sketch.but(weights=weights, predictors=predictors)
    if "held.inclusions" not in arrays:
        return sketch
    lengths["terms"] = len(sketch.own_quadratics)
    inclusions, quadratics = read_arrays(_SAMPLED, arrays, "held.", **lengths).values()
    require(quadratics[1 : len(predictors) : 2] >= 0, "an information is negative")
    return sketch.but(inclusions=inclusions, own_quadratics=quadratics)
