import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from bayestream._formula.design import Design
from bayestream._formula.knots import CURVE_PIECES, Knots, covering
from bayestream._formula.rows import read_rows
from bayestream._formula.table import as_table

VALUES = (
    st.floats(-1e100, 1e100)
    | st.floats(-10, 10)
    | st.floats(-0.1, 0.1)
    | st.floats(1e6, 1e6 + 1e-3)
)


def table_of(rows, shift=0.0, unit=1.0):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": shift + unit * np.sort(rng.lognormal(size=rows)),
            "z": np.sort(rng.integers(3, size=rows))[::-1],
            "g": np.sort(rng.choice(list("abc"), rows))[::-1],
            "y": rng.normal(size=rows),
        }
    )


def b_splines(knots, x):
    places = knots.start + knots.spacing * np.arange(-3, knots.pieces + 4)
    basis, inside = BSpline(places, np.eye(knots.splines), 3), np.clip(x, *knots.span)
    columns = [basis(inside) + basis(inside, 1) * (x - inside)[:, None]]
    bump = BSpline(np.arange(-5, 6), np.eye(7)[3], 3)
    for scale, _ in knots.scales:
        position = np.clip(inside / scale, 0, 2)
        columns.append(bump(position) + bump(position, 1) * (x - inside) / scale)
    return np.column_stack(columns)


def test_curves_and_surfaces_are_b_splines_and_run_straight_past_the_ends(learned, matrix):
    design = learned("y ~ s(z, x) + s(log(x)):g", table_of(50)).design
    x, z, g = np.linspace(0.01, 40, 99), np.linspace(-2, 5, 99), np.resize(list("abc"), 99)
    columns = matrix(read_rows(design, as_table({"x": x, "z": z, "g": g})))
    smooths = {smooth.name: smooth for smooth in design.smooths}
    assert list(smooths) == ["s(z)", "s(x)", "s(x, z)", *(f"s(log(x)):g[{n}]" for n in "abc")]
    curve, surface, own = smooths["s(x)"], smooths["s(x, z)"], smooths["s(log(x)):g[b]"]
    assert_allclose(columns[:, curve.columns], b_splines(*curve.knots, x), atol=1e-11)
    assert_allclose(curve.knots[0].basis(x), b_splines(*curve.knots, x), atol=1e-11)
    margins = b_splines(surface.knots[0], x), b_splines(surface.knots[1], z)
    expected = np.einsum("ri,rj->rij", *margins).reshape(99, -1)
    assert_allclose(columns[:, surface.columns], expected, atol=1e-11)
    expected = b_splines(*own.knots, np.log(x)) * (g == "b")[:, None]
    assert_allclose(columns[:, own.columns], expected, atol=1e-11)


def test_a_curve_has_finer_knots_on_each_side_of_zero_that_its_span_reaches():
    assert not Knots.over((3, 9), CURVE_PIECES, 2).scales
    assert Knots.over((0.1, 20), CURVE_PIECES, 2).scales == ((0.5, 2), (1, 2))
    both, x = Knots.over((-0.1, 20), CURVE_PIECES, 2), np.linspace(-3, 3, 61)
    assert both.scales == ((-1, 1), (-0.5, 2), (0.5, 2), (1, 2))
    assert_allclose(both.basis(x), b_splines(both, x), atol=1e-12)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e6, 1), (-3, 1e-4), (5, 0), (0, -1e30)])
@pytest.mark.parametrize("formula", ["y ~ s(x):g + z", "y ~ s(.)"])
def test_every_route_converts_exactly_to_the_same_basis(learned, matrix, formula, shift, unit):
    table = table_of(60, shift, unit)
    whole = learned(formula, table)
    parts = [table[:1], table[1:2], table[2:9], table[9:40], table[40:]]
    design = Design(formula)
    held = np.zeros((0, design.size))
    for part in parts:
        rows = learned(design, part)
        held = np.vstack([design.conversion_to(rows.design).apply(held), matrix(rows)])
        design = Design(formula).restored(json.loads(json.dumps(rows.design.state())))
    assert design.state() == whole.design.state()
    assert_allclose(held, matrix(whole), atol=1e-12)
    shards, merged = [learned(formula, part) for part in parts], Design(formula)
    for shard in shards[::-1]:
        merged = merged.union(shard.design)
    assert merged.state() == whole.design.state()
    converted = [shard.design.conversion_to(merged).apply(matrix(shard)) for shard in shards]
    assert_allclose(np.vstack(converted), matrix(whole), atol=1e-12)
    assert_allclose(np.vstack([matrix(shard.under(merged)) for shard in shards]), matrix(whole))


@given(st.lists(VALUES, min_size=1, max_size=6), st.sampled_from([2, 3, 4, CURVE_PIECES]))
def test_knots_depend_only_on_the_range(values, pieces):
    span, octaves = None, 16 * (pieces == CURVE_PIECES)
    for count, value in enumerate(values, 1):
        before, span = Knots.over(span, pieces, octaves), covering(span, value, value)
        knots, seen = Knots.over(span, pieces, octaves), np.array(values[: count - 1])
        assert_allclose(
            before.basis(seen) @ before.conversion_to(knots), knots.basis(seen), atol=1e-9
        )
    assert knots == Knots.over((min(values), max(values)), pieces, octaves)
    assert span[0] <= min(values) <= max(values) <= span[1]
    assert knots.pieces <= pieces


def test_only_rows_that_are_learned_move_the_knots(learned):
    table = {"x": [0, 1, 50, 60, 70], "z": [1, 1, None, 1, 1], "y": [1, 1, 1, None, 1]}
    design = learned("y ~ s(x) + z", table, weight=[1, 1, 1, 1, 0]).design
    assert design.spans == {"x": (0, 1)}
    assert read_rows(design, as_table(table)).design is design


def test_a_stretch_knows_nothing_of_later_rows(learned):
    table = table_of(200).sample(frac=1, random_state=0)
    start = learned("y ~ s(x, z)", table[:3]).design
    stretches = learned(start, table[3:]).stretches(start)
    spans = [stretch.design.spans for stretch in stretches for _ in range(len(stretch))]
    assert spans == [learned(start, table[:stop]).design.spans for stop in range(4, 201)]


@pytest.mark.parametrize(("inputs", "surfaces"), [(8, 28), (10, 45), (16, 120), (17, 0), (60, 0)])
def test_a_dot_of_many_columns_keeps_within_the_limit(learned, inputs, surfaces):
    table = {f"x{n}": [-1.4, 1.4] for n in range(inputs)} | {"g": ["a", "b"], "y": [0, 1]}
    design = learned("y ~ s(.)", table).design
    assert_array_equal(
        np.bincount([len(s.knots) for s in design.smooths], minlength=3)[1:], [inputs, surfaces]
    )
    assert design.levels == {"g": ("a", "b")}
