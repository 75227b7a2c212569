"""Factors of many rows that never fade, worked out side by side."""

from functools import partial

import numpy as np

from bayestream._formula.expansion import Program
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._jit.vectors import LANES
from bayestream._linear.columns import columns_of
from bayestream._linear.kernels import folding, one_pass
from bayestream._linear.kernels.layout import CHUNK
from bayestream._linear.kernels.one_pass import Sources
from bayestream._linear.workspace import fold_size, new_factors, new_scratch

# Enough rows, in all and for each column, to outweigh the cost of checking their cross-products.
_PLAIN_BLOCK_ROWS, _PLAIN_ROWS_PER_COLUMN = 8_192, 256
_CACHE_LINE = 64


def _sources(rows: Rows, program: Program, registers: np.ndarray) -> Sources:
    """Where each column of the matrix lies, if none needs working out and every weight is 1."""
    weights, names = rows.weights, program.vectors[:, 1:].ravel()
    is_unweighted = weights.strides == (0,) and weights[0] == 1
    # The weight is the one input that is always watched.
    has_work = len(program.instructions) or len(program.levelled) or len(program.watched) > 1
    if has_work or not is_unweighted or len(names) <= program.size:
        return Sources(registers[:0], registers[:0])
    columns = registers[names]
    columns[names >= program.inputs, 1] = 0
    addresses = columns[:, :1] + columns[:, 1:] * np.arange(CHUNK) * weights.itemsize
    lines, firsts = np.unique(addresses & -_CACHE_LINE, return_index=True)
    lines = np.column_stack([lines, columns[firsts // CHUNK, 1]])
    return Sources(columns, lines if len(names) > LANES else lines[:0])


def factors_of(rows: Rows) -> np.ndarray:
    """Factors that together hold the rows, which are checked on the way. No model is touched."""
    design, columns = rows.design, columns_of(rows.design)
    count, size = threads.thread_count(rows.numbers), fold_size(design)
    spans = threads.spans(len(rows), count, shortest=2 * max(size, _PLAIN_BLOCK_ROWS))
    factors = new_factors(design, len(spans))
    is_plain = columns.intercept and not (len(columns.products) or columns.has_gaps)

    def work(factor: np.ndarray, span: range) -> None:
        scratch = new_scratch(design)
        if is_plain and len(span) >= _PLAIN_BLOCK_ROWS:
            (cursor, _memory), status = rows.cursor(span.start), rows.status[span.start : span.stop]
            # Blocks of one length, since a short last one might not be accurate.
            least = max(_PLAIN_ROWS_PER_COLUMN * design.size, _PLAIN_BLOCK_ROWS)
            length = -(-len(span) // max(len(span) // least, 1))
            arguments = cursor, _sources(rows, *cursor[:2]), status, length, scratch
            span = span[one_pass.fold_plain(factor, columns, *arguments) :]
        for block in rows.blocks(size, span) if span else ():
            parts = block.matrix, block.status, block.weights, block.weights
            folding.fold_block(factor, columns, *parts, scratch)

    threads.run_all([partial(work, *job) for job in zip(factors, spans, strict=True)], count)
    return factors
