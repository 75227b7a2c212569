"""The quick way through a pass, for a canonical likelihood of plain columns.

`Memory.folded_at` takes any model, but goes over its rows a dozen times. Here nearly all of them
are read once, a block at a time, and only those that might be kept or audited are left to it.
"""

from dataclasses import replace

import numpy as np

from bayestream._distributions.families.sockets import SITE
from bayestream._linear.summary import Summary
from bayestream._models.glm.estimates import Dense, Products, new_belief, plain_regressors
from bayestream._models.glm.kernels.sifting import Mesh, sift
from bayestream._models.glm.memory import Memory


def sifted(
    memory: Memory,
    draws: np.ndarray,
    estimate: Dense,
    mesh: Mesh,
    spreads_like: Summary | None,
    span: range,
) -> tuple[Memory, np.ndarray]:
    """A memory of a span's folded rows, and the positions of its other rows.

    Args:
        memory: Rows that are all kept.
        draws: A uniform draw for each.
        estimate: The fit at which to fold.
        mesh: Which rows to set aside.
        spreads_like: If the rows' spreads are wanted, a summary with suitable centres.
        span: Which rows to read.
    """
    rows, code = memory.rows, SITE.address(memory.settings.likelihood.site)
    belief, is_aside = new_belief(*estimate.mean_and_root), np.zeros(len(rows), dtype=bool)
    folded, spreads = Products(estimate.summary), spreads_like and Products(spreads_like)
    offsets = rows.offsets
    for block in rows.blocks(span=span):
        own, (precisions, targets) = block.rows, np.empty((2, len(block.matrix)))
        regressors = plain_regressors(block.matrix, offsets[own].copy())
        given = memory.weights[own], draws[own]
        sift(code, belief, mesh, regressors, *given, precisions, targets, is_aside[own])
        folded.add(block.matrix, precisions, targets)
        if spreads:
            spreads.add(block.matrix, block.weights * ~is_aside[own], np.zeros(len(targets)))
    own, empty = slice(span.start, span.stop), Memory.empty(memory.settings, rows.design)
    part = replace(
        empty,
        folded=(folded.summary(),),
        spreads=(spreads.summary(),) if spreads else empty.spreads,
        folded_weight=float(memory.weights[own].sum(where=~is_aside[own])),
        clock=memory.clock,
    )
    return part, span.start + np.flatnonzero(is_aside[own])
