"""What kernels may know of a design's columns."""

from typing import NamedTuple

import numpy as np

# A column's ROLE says where its scale comes from: its own spread, its bounds, or its two factors.
# BLOCK numbers the sets of columns that differ only in their levels. LEVELLED marks the columns
# that exist only once rows call for them, those of a level or a missing number, and EXHAUSTIVE
# those whose block sums to the intercept. Columns of one TERM share a variance under the default
# prior; the intercept and the target have -1. GAP is the column that is 1 where a centred input is
# missing, or 0. A missing number stands at its centre.
ROLE, BLOCK, LEVELLED, EXHAUSTIVE, TERM, GAP = range(6)
FREE, CENTRED, BOUNDED, PRODUCT = range(4)


class Columns(NamedTuple):
    """How a design's columns are related; the target is the last.

    Attributes:
        traits: For each column, its ROLE, BLOCK, LEVELLED, EXHAUSTIVE, TERM and GAP.
        products: Rows of column, atom and parent: centred, the first is the product of the others.
        shifts: Rows of atom, column, lower power and gap. To move the centres, take from each
            column in turn its lower power times its atom's move. A gap other than 0 is the part of
            the lower power in rows that lack the atom, which is left out.
        intercept: Whether column 0 is the constant. Without it, nothing is centred.
        sparse: Whether most entries of a row are zeros.
        has_gaps: Whether any column has a GAP.
        grows: Whether later rows may call for more columns.
    """

    traits: np.ndarray
    products: np.ndarray
    shifts: np.ndarray
    intercept: bool
    sparse: bool
    has_gaps: bool
    grows: bool
