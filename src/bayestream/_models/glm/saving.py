"""A GLM's state as JSON and arrays, and back. docs/model-format.md lists them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._core.container import Arrays, require, shaped
from bayestream._distributions.families.sockets import INFORMATION, LOG_NOISE, VARIANCE
from bayestream._formula import held
from bayestream._formula.design import Design
from bayestream._formula.expansion import LARGEST_VALUE
from bayestream._formula.rows import Rows
from bayestream._linear.summary import Summary
from bayestream._models.glm.coupling import Coupling
from bayestream._models.glm.memory import AUDITED, Audit, Memory, Settings
from bayestream._models.glm.stream import MOST_WAITING, Stream

_PREDICTORS = "curve", "noise"


def state_of(stream: Stream) -> tuple[dict[str, Any], Arrays]:
    memory = stream.memory
    state = {
        "held": len(memory.rows),
        "audited": len(memory.audit),
        "waiting": stream.count,
        "rough": stream.is_rough,
    }
    totals = [memory.folded_weight, memory.audit.threshold, memory.shape, memory.clock]
    arrays = {"totals": np.array([*totals, *memory.profile])}
    for name, folded, spreads in zip(_PREDICTORS, memory.folded, memory.spreads, strict=False):
        arrays |= folded.arrays(f"{name}.folded.") | spreads.arrays(f"{name}.spreads.")
    if len(memory.rows):
        arrays |= held.arrays_of(held.joined([memory.rows], memory.design), "held.")
        arrays |= {"held.weights": memory.weights, "held.predictors": memory.predictors}
    if len(memory.audit):
        arrays |= {"audit.priorities": memory.audit.priorities, "audit.sites": memory.audit.sites}
    if (coupling := memory.coupling) is not None:
        arrays |= {
            "coupling.centres": np.hstack(coupling.centres),
            "coupling.products": coupling.products,
        }
    if stream.count:
        arrays |= held.arrays_of(held.joined(stream.waiting, memory.design), "waiting.")
    return state, arrays


def restored(
    settings: Settings, design: Design, learned: int, state: Mapping[str, Any], arrays: Arrays
) -> Stream:
    """The stream of a model that has learned this many rows, or a `FormatError`."""
    counts = count, audited, waiting = state["held"], state["audited"], state["waiting"]
    require(all(type(own) is int and own >= 0 for own in counts), "a count is impossible")
    is_in_range = audited <= min(count, AUDITED) and waiting < MOST_WAITING
    require(is_in_range and count + waiting <= learned, "it holds more rows than it can")
    require(type(state["rough"]) is bool, "its last fit is neither rough nor exact")
    empty, likelihood = Memory.empty(settings, design), settings.likelihood
    width = len(empty.predictors)

    def numbers(name: str, *shape: int, least: float = -(LARGEST_VALUE**2)) -> np.ndarray:
        array = shaped(arrays, name, *shape).astype(np.float64) if all(shape) else np.empty(shape)
        require(((array >= least) & (array <= LARGEST_VALUE**2)).all(), f"{name} is impossible")
        return array

    def rows(prefix: str, count: int) -> Rows:
        found = held.restored(design, arrays, prefix, count) if count else empty.rows
        require(likelihood.allows(found.targets(), found.weights).all(), "a target is impossible")
        return found

    folded_weight, threshold, shape, clock, *profile = shaped(arrays, "totals", 6).tolist()
    sizes = folded_weight, threshold, abs(profile[0]), profile[1]
    require(all(0 <= size <= LARGEST_VALUE**2 for size in sizes), "a total is impossible")
    require(likelihood.shapes[0] <= shape <= likelihood.shapes[2], "its shape is out of range")
    is_timed = design.time is not None and learned > waiting
    require(math.isfinite(clock) if is_timed else clock == -math.inf, "its clock is impossible")
    kept, weights = rows("held.", count), numbers("held.weights", count, least=0.0)
    require((weights <= kept.weights).all() and weights[audited:].all(), "a weight is impossible")
    sites = numbers("audit.sites", width, audited)
    require((sites[INFORMATION::2] >= 0).all(), "a curvature is negative")
    audit = Audit(numbers("audit.priorities", audited, least=0.0), sites, threshold)
    predictors = shaped(arrays, "held.predictors", width, count) if count else empty.predictors
    _check_predictors(predictors.astype(np.float64), audited)
    folded, spreads = (
        tuple(
            Summary.restored(own, arrays, f"{name}.{part}.")
            for name, own in zip(_PREDICTORS, settings.designs(design), strict=False)
        )
        for part in ("folded", "spreads")
    )
    require(all(own.weight > 0 for own in spreads) or not count, "its rows have no weight")
    parts = kept, weights, predictors.astype(np.float64), audit, folded, spreads, shape
    totals = np.array(profile), folded_weight, learned - waiting, clock
    coupling, designs = None, settings.designs(design)
    if "coupling.products" in arrays:
        require(len(designs) == 2, "it has no noise to couple")
        size = sum(own.size + 2 for own in designs)
        centres = np.split(numbers("coupling.centres", size), [design.size + 2])
        products = numbers("coupling.products", size + 2, size + 2)
        require(
            np.allclose(products, products.T, 1e-3, 1e-6 * abs(products).max()),
            "its coupling is not symmetric",
        )
        coupling = Coupling(designs, tuple(centres), products)
    memory = Memory(settings, *parts, *totals, coupling)
    stream = Stream(memory, (rows("waiting.", waiting),) if waiting else (), state["rough"])
    require(not stream.is_overdue, "more rows wait than its last fit allows")
    return stream


def _check_predictors(predictors: np.ndarray, audited: int) -> None:
    unknown = np.isnan(predictors).all(axis=0)
    known = predictors[:, ~unknown]
    require(not unknown[:audited].any(), "a folded row has no predictor")
    is_sound = (np.abs(known) <= LARGEST_VALUE**2).all() and (known[VARIANCE::2] >= 0).all()
    require(is_sound and (np.abs(known[LOG_NOISE:3]) <= 300).all(), "a predictor is impossible")
