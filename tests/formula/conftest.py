import pytest

from bayestream._formula.design import Design
from bayestream._formula.rows import read_rows
from bayestream._formula.table import as_table


@pytest.fixture
def learned():
    """Reads rows to learn, under a design or a formula."""

    def read(design, table, weight=None, **settings):
        design = Design(design, **settings) if isinstance(design, str) else design
        rows = read_rows(design, as_table(table), (None, weight))
        rows.check()
        return rows

    return read


@pytest.fixture
def matrix():
    """The design's columns for some rows, without the target."""
    return lambda rows: rows.expanded().matrix[:, : rows.design.size].copy()
