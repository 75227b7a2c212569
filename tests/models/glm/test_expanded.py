"""The quick sums and moments of a GLM's rows, against the engine's general ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._formula.design import Design
from bayestream._formula.rows import read_rows
from bayestream._formula.table import as_table
from bayestream._linear.summary import Summary
from bayestream._models.glm.expanded import SparseExpanded, expanded

WIDE = ["s(x)", "s(x) + a * b", "s(x, a)", "a + level", "b * level", "s(x):b + holed"]


def table_of(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "a": rng.normal(50, 3, rows)})
    table["b"] = rng.integers(3, size=rows) * 1.0
    table["holed"] = np.where(np.arange(rows) % 7 < 2, np.nan, rng.normal(9, 1, rows))
    table["level"] = [f"level {at}" for at in rng.integers(140, size=rows)]
    return table.assign(y=rng.poisson(np.exp(1 + np.sin(2 * table.x))))


@pytest.mark.parametrize("terms", WIDE)
def test_sparse_rows_have_the_sums_of_dense_ones(terms):
    design = Design(f"y ~ {terms}", None, missing="indicate")
    rows = read_rows(design, as_table(table_of(900)), (None, None))
    weights, targets = np.random.default_rng(1).exponential(size=(2, len(rows)))
    weights[::5] = 0.0
    (own,) = expanded(rows)
    assert isinstance(own, SparseExpanded)
    expected = Summary.of(rows, weights, targets)
    found = own.summary(weights, targets).recentred(expected.centres, [])
    assert_allclose(found.products, expected.products, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("terms", WIDE)
@pytest.mark.parametrize("reach", [0.3, 9.0], ids=["inside", "past the knots"])
def test_a_row_is_predicted_alike_alone_and_among_many(terms, reach):
    model = bs.GLM(f"y ~ {terms}", likelihood="poisson", missing="indicate").learn(table_of(1_500))
    rows = table_of(1_200, seed=2).assign(x=lambda own: reach * own.x, a=50.0)
    many, few = (model.predict(part, noise=False) for part in (rows, rows[:3]))
    assert_allclose(np.array(many.interval())[:, :3], few.interval(), rtol=1e-8)
