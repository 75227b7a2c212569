import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import bayestream as bs
from bayestream._formula.design import Design
from bayestream._formula.formula import completed
from bayestream._formula.rows import read_rows
from bayestream._formula.table import as_table

X, Z = np.linspace(0.3, 9.7, 50), np.linspace(-2, 3, 50) ** 3
SHOP = np.resize(["south", "north", "north"], 50)
TABLE = pd.DataFrame(
    {"x": X, "z": Z, "shop": SHOP, "size (m²)": X + 1, "n": np.resize([10, 2], 50)}
)
WORDS = [*"xz()()+-*:/|,.01<", "||", "==", "'a'", "'UTC'"]
WORDS += [f"{name}(" for name in ("s", "I", "C", "offset", "max", "hour", "local", "poly")]


def expanded(terms, table=TABLE):
    """Each column of the matrix by name, in the users' order."""
    rows = read_rows(Design(f"y ~ {terms} - 1"), as_table(table))
    matrix, design = rows.expanded().matrix, rows.design
    return {design.names[at]: matrix[:, at] for at in design.display_order}


def wave(function, harmonic):
    return function(2 * np.pi * harmonic * X / 2.5)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("z*x", {"z": Z, "x": X, "z:x": X * Z}),
        ("x*z - x", {"z": Z, "x:z": X * Z}),
        ("x:z + z:x", {"x:z": X * Z}),
        ("poly(x, 3)", {"x": X, "x^2": X**2, "x^3": X**3}),
        ("log(x) + sqrt(x):abs(z)", {"log(x)": np.log(X), "sqrt(x):abs(z)": X**0.5 * abs(Z)}),
        ("log1p(x) + exp(z)", {"log1p(x)": np.log1p(X), "exp(z)": np.exp(Z)}),
        ("sin(x) + cos(z)", {"sin(x)": np.sin(X), "cos(z)": np.cos(Z)}),
        ("`size (m²)`", {"size (m²)": X + 1}),
        ("shop", {"shop[north]": SHOP == "north", "shop[south]": SHOP == "south"}),
        ("log2(x) + log10(x)", {"log2(x)": np.log2(X), "log10(x)": np.log10(X)}),
        (
            "max(x - 3, 0) + min(x, z)",
            {"max(x - 3, 0)": np.maximum(X - 3, 0), "min(x, z)": np.minimum(X, Z)},
        ),
        (
            "I(n < 10) + I(n <= 2) + I(x > z) + I(n >= 10) + I(n == 2) + I(n != 2)",
            {
                "I(n < 10)": TABLE.n < 10,
                "I(n <= 2)": TABLE.n <= 2,
                "I(x > z)": X > Z,
                "I(n >= 10)": TABLE.n >= 10,
                "I(n == 2)": TABLE.n == 2,
                "I(n != 2)": TABLE.n != 2,
            },
        ),
        (
            """I(shop == "north") + I(('north' != shop) * x)""",
            {
                "I(shop == 'north')": SHOP == "north",
                "I((shop != 'north') * x)": (SHOP != "north") * X,
            },
        ),
        ("C(n):x", {"n[2]:x": (TABLE.n == 2) * X, "n[10]:x": (TABLE.n == 10) * X}),
        (
            "fourier(x, 2.5, 2)",
            {
                "sin1(x, 2.5)": wave(np.sin, 1),
                "cos1(x, 2.5)": wave(np.cos, 1),
                "sin2(x, 2.5)": wave(np.sin, 2),
                "cos2(x, 2.5)": wave(np.cos, 2),
            },
        ),
        (
            "rbf(x, 1, 9, 3)",
            {f"rbf{n + 1}(x)": np.exp(-(((X - 1 - 4 * n) / 4) ** 2) / 2) for n in range(3)},
        ),
    ],
)
def test_terms_have_their_names_and_values(terms, expected):
    columns = expanded(terms)
    assert list(columns) == list(expected)
    assert_allclose(list(columns.values()), np.array(list(expected.values()), float), atol=1e-12)


@pytest.mark.parametrize(
    ("arithmetic", "expected"),
    [
        ("-x^2 + z/2*3", -(X**2) + Z / 2 * 3),
        ("2**x**0.5", 2 ** (X**0.5)),
        ("(x - z - 1) * log(x + 1e1)", (X - Z - 1) * np.log(X + 10)),
    ],
)
def test_arithmetic_has_the_usual_precedence(arithmetic, expected):
    assert_allclose(*expanded(f"I({arithmetic})").values(), expected)


def test_splines_are_b_splines_inside_and_straight_outside():
    basis, inside = BSpline(np.arange(-1, 12, 1.5), np.eye(5), 3), X.clip(3.5, 6.5)
    expected = basis(inside) + basis(inside, 1) * (X - inside)[:, None]
    assert_allclose(list(expanded("spline(x, 3.5, 6.5, 5)").values()), expected.T, atol=1e-12)


@given(st.lists(st.integers(0, 49), min_size=1))
def test_a_row_does_not_depend_on_its_batch(rows):
    terms = "poly(z, 2)*shop + spline(x, 0, 9, 6) + fourier(x, 7, 1)"
    whole = expanded(terms)
    for name, column in expanded(terms, TABLE.iloc[rows]).items():
        assert_array_equal(column, whole[name][rows])


def test_a_dot_takes_every_other_column_and_a_transformed_target_is_learned():
    table = TABLE[["z", "n", "x"]].assign(y=np.exp(1 + 0.2 * X))
    posterior = bs.Regression("log(y) ~ . - z", prior="flat").learn(table, weight="n").posterior
    assert posterior.names == ("Intercept", "x")
    assert_allclose(posterior.mean, [1, 0.2])


def test_a_column_may_have_the_name_of_a_function():
    table = pd.DataFrame({"s": X, "hour": Z, "min": X * Z, "offset": X + Z})
    columns = expanded("s + hour + min(min, s) + offset", table)
    assert list(columns) == ["s", "hour", "min(min, s)", "offset"]


def test_true_and_false_match_booleans_and_words_alike():
    for flags in ([True, False], ["TRUE", "FALSE"], [1, 0]):
        assert_array_equal(*expanded("I(flag == 'true')", {"flag": flags}).values(), [1, 0])


def test_each_column_belongs_to_one_term():
    design = read_rows(Design("y ~ shop * x + poly(z, 2) + s(n)"), as_table(TABLE)).design
    owned = {term.name: [design.names[at] for at in term.columns] for term in design.terms}
    assert list(owned) == ["Intercept", "shop", "x", "shop:x", "poly(z, 2)", "s(n)"]
    assert owned["shop:x"] == ["shop[north]:x", "shop[south]:x"]
    assert sorted(design.display_order) == list(range(design.size))
    assert design.terms[3].inputs == ("shop", "x")


def test_a_dot_leaves_out_groups_offsets_and_what_is_subtracted():
    formula = "y ~ s(.) + (1 | shop) + offset(log(n)) - `size (m²)`"
    design = read_rows(Design(formula), as_table(TABLE)).design
    assert [term.name for term in design.terms] == ["Intercept", "s(x)", "s(z)", "s(x, z)"]
    assert design.kinds.keys() == {"x", "z", "shop", "n"}


def test_the_noise_has_terms_of_its_own_over_the_same_inputs():
    design = Design("y ~ x + offset(n)", noise_formula="~ shop + s(z)", subtracts_offset=False)
    rows = read_rows(design, as_table(TABLE), (X, None))
    alone = read_rows(Design("~ shop + s(z)"), as_table(TABLE), (X, None))
    assert rows.design.names == ("Intercept", "x")
    assert rows.noise.design.names == alone.design.names
    assert_array_equal(rows.noise.expanded().matrix, alone.expanded().matrix)


@pytest.mark.parametrize("terms", ["s(x)", "s(.)", "(1 | shop)", "offset(x)"])
def test_a_model_without_such_terms_names_those_that_have_them(terms):
    with pytest.raises(bs.FormulaError, match=r"Adaptive has no .* Regression or GLM"):
        bs.Adaptive(f"y ~ {terms}")


def test_a_target_alone_can_be_completed():
    assert [completed(text) for text in ("log(y)", "y ~ x")] == ["log(y) ~ 1", "y ~ x"]
    for name in ("Total Volume", "Body Mass (g)"):
        assert Design(completed(name)).formula.target_column == name


def test_the_arguments_of_a_basis_may_be_arithmetic_on_numbers():
    [wave] = Design("y ~ fourier(x, 2 * pi, 2^3)").formula.factors
    assert wave.parameters == (2 * np.pi, 8)
    for period in ("z", "1 / 0", "log(-1)", "hour(pi)", "min(1 / 0, 2)"):
        with pytest.raises(bs.FormulaError, match="must be a finite number"):
            Design(f"y ~ fourier(x, {period}, 1)")


@pytest.mark.parametrize(
    ("terms", "values", "advice"),
    [
        ("`a b`", ["$5", "$6"], "C(`a b`)"),
        ("(`a b` | `c d`)", ["p", "q"], "(1 | `c d`) + (1 | `c d`:`a b`)"),
        ("`a b`", [f"id{at}" for at in range(5_000)], "(1 | `a b`)"),
    ],
    ids=["text like numbers", "a slope of labels", "too many levels"],
)
def test_advice_spells_a_name_as_a_formula_must(terms, values, advice):
    table = pd.DataFrame({"a b": values, "c d": "g", "y": 1.0})
    with pytest.raises(bs.DataError) as refusal:
        read_rows(Design(f"y ~ {terms}"), as_table(table))
    assert advice in str(refusal.value)


@given(st.lists(st.sampled_from(WORDS), max_size=12))
def test_any_text_is_a_formula_or_a_formula_error(words):
    try:
        design = Design("y ~ " + " ".join(words))
    except bs.FormulaError:
        return
    assert design.learning.size == design.size == len(design.names)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", "poly"),
        ("y ~ x**2", "poly"),
        ("y ~ x / z", "ratio"),
        ("y ~ x | shop", r"in brackets, as in \(1 \| g\)"),
        ("y ~ x > 3", r"inside I\(\).*character 7"),
        ("y == 'bad' ~ x", r"inside I\(\)"),
        ("y ~ I(shop = 'a')", r"I\(a == b\)"),
        ("y ~ I(shop == 'a)", "never closed"),
        ("y ~ I(shop < 'a')", "by == or !=.*character 14"),
        ("y ~ I(1 < x < 3)", "two things at a time"),
        ("y ~ I((x > 1) & (z > 1))", "multiply"),
        ("y ~ I(weekday(t) == 'Sunday')", "Mon, Tue"),
        ("y ~ max(x)", r"Write max\(a, b\)"),
        ("y ~ log(x, 2)", r"Write log\(x\)"),
        ("y ~ np.log(x)", "Did you mean 'log'"),
        ("1 ~ x", "not a number"),
        ("y ~ te(x, z)", "Did you mean 's'"),
        ("y ~ s(x, by=shop)", r"s\(x\):g"),
        ("y ~ s(x, 10)", "only columns"),
        ("y ~ s(. - z)", r"write s\(\.\) - id"),
        ("y ~ s(x):s(z)", r"write s\(a, b\)"),
        ("y ~ log(s(x))", "inside another"),
        ("y ~ x:(1 | shop)", "term of its own"),
        ("y ~ x - offset(z)", "term of its own"),
        ("y ~ offset(z) * x", "term of its own"),
        ("y ~ (1 | a + b)", "crossed"),
        ("y ~ (1 | log(a))", "column of labels"),
        ("y ~ (s(x) | a)", r"s\(x\):g"),
        ("y ~ (C(x) | a)", "slopes are of numbers"),
        ("y ~ (. | a)", "Name what differs"),
        ("y ~ (1 | a) + (x | a)", r"\(0 \+ x \| g\)"),
        ("y ~ (poly(x, 20) | a)", "limit is 16"),
        ("y ~ (1 | y)", "both sides"),
        ("y ~ hour(local(t, 'Europe/Londn'))", "Did you mean 'Europe/London'"),
        ("y ~ hour(local(t, '../../zone'))", "no time zone"),
        ("y ~ hour(local(t, London))", "in quotes"),
        ("y ~ holiday(t, 'XX')", "No holidays"),
        ("y ~ holiday(t, 'US-XX')", "No holidays"),
        ("y ~ holiday(t, 'utils')", "ISO code"),
        ("y ~ furier(x, 2, 1)", "Did you mean 'fourier'"),
        ("y ~ I(__import__('os'))", "no function '__import__'"),
        ("y ~ x.real()", "no function"),
        ("y ~ poly(x)", r"poly\(x, degree\)"),
        ("y ~ poly(x, z)", "finite number"),
        ("y ~ spline(x, 2, 1, 5)", "below upper"),
        ("y ~ body mass", "backticks"),
        ("y ~ x +", "ends"),
        ("y ~ I(x > 1 and z < 2)", "For both, multiply"),
        ("y ~ I(g == “a”)", "straight quotes"),
        ("y ~ 2 * x", "Arithmetic goes inside"),
        ("y ~ lag(x)", "only its own row"),
        ("y ~ C(g, Treatment('a'))", "no reference level"),
        ("y ~ fourier(t, '1d', 2)", "it is in days"),
        ("a / b ~ x", "The target is one column"),
        ("x + z", "needs a ~"),
        ("y ~ y + x", "both sides"),
        ("y ~ 0", "no terms"),
        ("y ~ " + "(" * 100 + "x" + ")" * 100, "nesting"),
        ("y ~ " + "x + " * 60_000 + "z", "characters"),
        ("y ~ " + "*".join(f"(a{n} + b{n})" for n in range(12)), "4,096 columns"),
        ("y ~ rbf(x, 0, 1, 99):rbf(z, 0, 1, 99)", "4,096 columns"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_formula_is_refused_with_its_cause(formula, message):
    with pytest.raises(bs.FormulaError, match=message):
        bs.Regression(formula)
