import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import QuadMesh
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose
from scipy import stats

import bayestream as bs
from bayestream import plot


def heat(ax):
    """The cells of a heat map, across and then up, scaled to a peak of 1."""
    [mesh] = [one for one in ax.collections if isinstance(one, QuadMesh)]
    cells = np.asarray(mesh.get_array()).T
    return cells / (cells.max() or 1)


def likelihood(axes, rows):
    intercept, slope = np.meshgrid(*axes.values(), indexing="ij")
    pairs = zip(rows.x, rows.y, strict=True)
    logs = sum((stats.norm.logpdf(y, intercept + slope * x, 0.7) for x, y in pairs), 0 * slope)
    return np.exp(logs - logs.max())


def titles(figure):
    return [ax.get_title() for ax in figure.axes]


def test_the_heat_map_and_marginals_are_the_posterior(grid, axes, line):
    top, middle, side = plot.grid(grid.learn(line), zoom=False).axes
    expected = likelihood(axes, line)
    assert_allclose(heat(middle), expected, atol=1e-9)
    assert (middle.get_xlabel(), middle.get_ylabel()) == ("Intercept", "x")
    for ax, other in [(top, 1), (side, 0)]:
        density, borders, _ = ax.patches[-1].get_data()
        assert_allclose(density * np.diff(borders), expected.sum(other) / expected.sum(), atol=1e-9)
    assert (top.get_xlim(), side.get_ylim()) == (middle.get_xlim(), middle.get_ylim())


def test_the_outline_is_the_normals_ellipse_and_the_zoom_keeps_the_truth(grid, line):
    ax = plot.grid(grid.learn(line), level=0.8, truth={"Intercept": 3.5, "x": -0.5}).axes[1]
    exact = bs.Regression("y ~ x", prior="flat", noise_std=0.7).learn(line).posterior
    [outline] = [one for one in ax.collections if isinstance(one, ContourSet)]
    offsets = outline.get_paths()[0].vertices - exact.mean
    distances = np.sum(offsets @ np.linalg.inv(exact.cov) * offsets, axis=1)
    assert_allclose(distances, stats.chi2.ppf(0.8, 2), rtol=0.1)
    assert -1 < ax.get_xlim()[0] < 0.5 < 3.5 < ax.get_xlim()[1]
    assert_allclose(ax.lines[0].get_xydata(), [[3.5, -0.5]])


def test_uneven_points_do_not_distort_the_density():
    points = np.geomspace(0.1, 10, 400)
    spacing = {"log_prior": lambda params: np.log(params["Intercept"])}
    model = bs.Grid("y ~ 1", axes={"Intercept": points}, noise_std=1.0, **spacing)
    [ax] = plot.grid(model.learn({"y": [5.0]}), zoom=False).axes
    assert_allclose(ax.patches[-1].get_data().values, stats.norm.pdf(points, 5), atol=1e-3)


def test_cells_too_fine_to_see_are_joined():
    model = bs.Grid("y ~ 1", axes={"Intercept": np.linspace(-9, 9, 200_001)}, noise_std=1.0)
    density, borders, _ = plot.grid(model.learn({"y": [2.0]})).axes[0].patches[-1].get_data()
    assert len(density) <= 600
    assert_allclose(density * np.diff(borders), np.diff(stats.norm.cdf(borders, 2)), atol=1e-9)


def test_three_axes_get_a_map_for_each_pair_and_a_fixed_axis_gets_none(axes, line):
    model = bs.Grid("y ~ x", axes=axes | {"noise_std": np.linspace(0.1, 2, 30)}).learn(line)
    assert len(plot.grid(model).axes) == 6
    ax = plot.grid(model, parameters=["noise_std", "Intercept"], zoom=False).axes[1]
    expected = model.posterior.probabilities.sum(axis=1).T
    assert_allclose(heat(ax), expected / expected.max(), atol=1e-9)
    assert len(plot.grid(bs.Grid("y ~ x", axes=axes | {"noise_std": [1.0]})).axes) == 3


def test_a_posterior_in_one_cell_is_drawn_with_the_grids_warning(grid, line):
    grid.learn(line, weight=1e6)
    with pytest.warns(bs.DataWarning, match="collapsed"):
        ax = plot.grid(grid).axes[1]
    assert heat(ax).shape == (5, 5)


def test_panels_follow_the_rows_and_leave_the_model_alone(grid, axes, line):
    assert titles(plot.grid(grid, line[:3])) == ["1 row", "2 rows", "3 rows"]
    figure = plot.grid(grid, line[["x"]], line.y, after=[12, 0, 5], weight=[2] * 12, zoom=False)
    assert titles(figure) == ["Prior", "5 rows", "12 rows"]
    for ax, rows in zip(figure.axes, [0, 5, 12], strict=True):
        assert_allclose(heat(ax), likelihood(axes, line[:rows]) ** 2, atol=1e-9)
    assert grid.rows == 0


def test_each_row_has_a_panel_of_its_own_likelihood(grid, axes, line):
    line.loc[1, "x"] = np.nan
    mine = pyplot.figure(layout="constrained")
    assert plot.likelihoods(grid.learn(line), line[:3], figure=mine) is mine
    assert titles(mine) == ["Row 1", "Row 2: missing", "Row 3"]
    for row in (0, 2):
        assert_allclose(heat(mine.axes[row]), likelihood(axes, line[row : row + 1]), atol=1e-9)
    assert not heat(mine.axes[1]).any()


def test_your_own_likelihood_is_drawn_and_its_names_stay_text(tmp_path):
    def uniform(params, row):
        return np.where(row["y"] <= params["_$top^$"], -np.log(params["_$top^$"]), -np.inf)

    model = bs.Grid(axes={"_$top^$": np.linspace(1, 4, 31)}, likelihood=uniform)
    figure = plot.likelihoods(model, {"y": [2.0, 9.0]})
    figure.savefig(tmp_path / "rows.png")
    assert titles(figure) == ["Row 1", "Row 2: impossible"]
    assert figure.axes[0].patches[-1].get_data().values.argmax() == 10
    assert figure.axes[0].get_xlabel() == "_$top^$"


def test_refusals(grid, line):
    bad = line.assign(y=np.where(line.index == 7, np.inf, line.y))
    vast = bs.Grid("y ~ x", axes=dict.fromkeys(["Intercept", "x"], range(3000)), noise_std=1.0)
    for draw, message in [
        (lambda: plot.likelihoods(vast, line), "12 panels of 9,000,000 cells"),
        (lambda: plot.grid(bs.Regression("y ~ x")), "Regression models have none"),
        (lambda: plot.likelihoods(bs.Adaptive("y ~ x"), line), "Adaptive models have none"),
        (lambda: plot.grid(grid, after=[1]), "need data"),
        (lambda: plot.grid(grid, line, after=[13]), "from 0 to the 12"),
        (lambda: plot.grid(grid, line, after=[]), "from 1 to 100"),
        (lambda: plot.grid(grid, truth={"slope": 1}), "no parameter 'slope'"),
        (lambda: plot.grid(grid, truth={"x": "steep"}), "finite number"),
        (lambda: plot.grid(grid, line[:0]), "no rows"),
        (lambda: plot.grid(grid, bad), "column 'y', row 7"),
        (lambda: plot.likelihoods(grid, bad), "column 'y', row 7"),
    ]:
        with pytest.raises(bs.Error, match=message):
            draw()
    assert not pyplot.get_fignums()
