import imageio_ffmpeg
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image

import bayestream as bs
from bayestream import plot
from bayestream.plot._training import schedule


@pytest.fixture
def frames(monkeypatch):
    """The title, limits and mean of each frame, noted as it is saved."""
    noted, save = [], Figure.savefig

    def note(figure, *arguments, **options):
        ax = figure.axes[0]
        means = [one.get_xydata() for one in ax.lines if one.get_label() == "Mean"]
        layout = ax.get_xlim(), ax.get_ylim(), ax.get_position().bounds, len(figure.axes)
        noted.append({"title": figure.get_suptitle(), "layout": layout, "means": means})
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", note)
    return noted


@pytest.mark.parametrize("rows", [1, 2, 47, 48, 49, 1000, 10**6])
@pytest.mark.parametrize("count", [1, 2, 48])
def test_frames_are_dense_early_and_sparse_later(rows, count):
    stops = schedule(rows, count)
    assert len(set(stops)) == len(stops) == min(rows, count)
    assert stops == sorted(stops)
    assert stops[-1] == rows
    if count == 48:
        assert stops[:5] == [1, 2, 3, 4, 5][:rows]


def test_each_frame_is_the_model_of_the_rows_so_far_on_still_axes(line, tmp_path, frames):
    model = bs.Regression("y ~ x", prior="flat")
    line["count"] = np.arange(12) % 3 + 1
    files = plot.animate(
        model, line, tmp_path / "a.png", after=[0, 4, 12], weight="count", curves=3
    )
    assert [file.name for file in files] == ["a-0001.png", "a-0002.png", "a-0003.png"]
    assert [one["title"] for one in frames] == ["Before any row", "After 4 rows", "After 12 rows"]
    assert len({one["layout"] for one in frames}) == 1
    for frame, rows in zip(frames[1:], [line[:4], line], strict=True):
        x, mean = frame["means"][0].T
        assert_allclose(mean, np.polyval(np.polyfit(rows.x, rows.y, 1, w=rows["count"] ** 0.5), x))
    assert model.rows == 0
    assert not pyplot.get_fignums()


def test_a_million_rows_make_a_short_gif(tmp_path):
    x = np.random.default_rng(0).normal(size=(1_000_000, 1))
    path = tmp_path / "100% sure.GIF"
    plot.animate(bs.Regression(), x, path, y=np.sin(x[:, 0]), frames=5, fps=4, dpi=40)
    with Image.open(path) as film:
        assert (film.n_frames, film.info["duration"], film.info["loop"]) == (5, 250, 0)


def test_an_mp4_needs_no_system_ffmpeg_and_any_size_will_do(grid, line, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pyplot.rc_context({"savefig.bbox": "tight"}):
        [path] = plot.animate(grid, line, tmp_path / "a.mp4", frames=3, fps=2, dpi=41)
    reader = imageio_ffmpeg.read_frames(str(path))
    assert next(reader)["size"] == (394, 172)
    pictures = list(reader)
    assert len(pictures) == 3 + 2 * 2
    assert pictures[0] != pictures[2]


def test_every_kind_of_model_is_filmed(shop, line, axes, tmp_path, frames):
    def laplace(params, row):
        return -abs(row["y"] - params["Intercept"] - params["x"] * row["x"])

    shop.loc[0, "price"] = np.nan
    line["key"] = ["a", "b"] * 6
    for model, data, views in [
        (bs.Adaptive("log(sales) ~ date + price"), shop, 1),
        (bs.Regression("sales ~ store"), shop, 1),
        (bs.PerKey(bs.Regression("sales ~ price"), "store"), shop, 1),
        (bs.PerKey(bs.Grid("y ~ x", axes=axes, noise_std=0.7), "key", min_rows=3), line, 2),
        (bs.Grid(axes=axes, likelihood=laplace), line, 1),
    ]:
        first, last = plot.animate(model, data, tmp_path / "a.png", frames=2, dpi=30)
        assert first.read_bytes() != last.read_bytes()
        assert frames[-1]["layout"] == frames[-2]["layout"]
        assert frames[-1]["layout"][-1] == views


def test_a_shorter_film_replaces_all_of_a_longer_one(line, tmp_path):
    for count in (3, 1):
        files = plot.animate(bs.Regression("y ~ x"), line, tmp_path / "a.png", frames=count, dpi=20)
    assert list(tmp_path.iterdir()) == files


def test_a_grid_that_collapses_warns_once(grid, line, tmp_path):
    with pytest.warns(bs.DataWarning, match="collapsed") as warned:
        plot.animate(grid, line, tmp_path / "a.png", weight=1e5, frames=3, dpi=20)
    assert len(warned) == 1


def test_an_interrupted_film_leaves_the_old_one(line, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (path := tmp_path / "a.gif").write_text("old")
    monkeypatch.setattr(Figure, "savefig", interrupt)
    with pytest.raises(KeyboardInterrupt):
        plot.animate(bs.Regression("y ~ x"), line, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.avi", {}, r"ends in \.mp4"),
        ("absent/a.gif", {}, "no folder"),
        ("a.gif", {"fps": 0}, "fps is from"),
        ("a.gif", {"frames": 10**6}, "frames, from 1 to 1,000"),
        ("a.gif", {"truth": {"x": 1}}, "Regression models have none"),
        ("a.gif", {"y": [np.nan] * 12}, "no complete rows"),
        ("a.gif", {"weight": [1] * 11 + [-1]}, "row 11"),
    ],
)
@pytest.mark.filterwarnings("ignore:Most rows so far")
def test_refusals_write_nothing(line, tmp_path, name, options, message):
    with pytest.raises(bs.Error, match=message):
        plot.animate(bs.Regression("y ~ x"), line, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
