"""The sketch of a GLM that was saved in format 2."""

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import SIZE, Array, read_arrays, require
from bayestream._distributions.families.sockets import Nuisance
from bayestream._models.glm.sketch import MOMENT, Sketch, shape_quadratics

_AUDIT = {"priorities": Array("rows", of=SIZE), "sites": Array("moments", "rows", of=MOMENT)}


def from_format_2(sketch: Sketch, audited: int, arrays: Arrays) -> Sketch:
    """Its first rows were a priority sample of those in the quadratics, and the others were exact.

    Its totals began with the weight in the quadratics and the sample's threshold.
    """
    require(audited <= len(sketch.rows), "it holds more rows than it can")
    threshold, weights, first = sketch.amount, sketch.weights, slice(audited)
    inclusions, quadratics = np.ones(len(weights)), np.zeros(sketch.own_quadratics.shape)
    if audited:
        point, lengths = (
            sketch.predictors[:, first],
            {"rows": audited, "moments": len(sketch.predictors)},
        )
        sites = read_arrays(_AUDIT, arrays, "audit.", **lengths)["sites"]
        require((sites[1::2] > 0) & ~np.isnan(point[::2]), "a sampled row is impossible")
        # A row that was sure to be sampled is in the quadratics all the same, so its π is under 1.
        inclusions[first] = np.clip(weights[first] / (threshold or 1e-300), 1e-100, 1 - 1e-12)
        for at, rows in enumerate(sketch.expanded):
            score, information = sites[2 * at : 2 * at + 2]
            quadratics[2 * at, first] = (
                point[2 * at] - rows.rows.offsets[first] + score / information
            )
            quadratics[2 * at + 1, first] = information
        if sketch.shape:
            given = sketch.sample.y[first], point, Nuisance(sketch.shape)
            quadratics[-2:, first] = shape_quadratics(sketch.settings.family, *given)
    weight = sketch.weight + float(weights[audited:].sum())
    sketch = sketch.but(inclusions=inclusions, own_quadratics=quadratics, weight=weight, amount=0.0)
    sketch = sketch.take(np.flatnonzero(weights))
    if sketch.holds_all_rows and sketch.settings.forgetting.keeps_everything and len(sketch.rows):
        return sketch.with_unweighted_sums().but(has_targets=True)
    return sketch.but(has_targets=sketch.settings.is_linear or not sketch.count)
