"""Whatever befalls a call or a file, a model of any kind is never left half right."""

import copy
import faulthandler
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from samples import MERGEABLE, MODELS, coarse_grids, figures, linear_table

import bayestream as bs
from bayestream._core import container, undo
from bayestream._formula.table import as_table, batches
from bayestream._models import interface

pytestmark = coarse_grids

every_model = pytest.mark.parametrize("new", MODELS.values(), ids=MODELS)

TABLE = linear_table(100)
# The later rows bring a new level and a new key.
FIRST = TABLE[:60].replace({"shop": {"west": "north"}, "till": {2: 1}})
LATER = TABLE[60:]


@contextmanager
def interrupted_at(call):
    """Raise as Ctrl-C would, on entering one of our functions. Gives a list of those entered."""
    entered = []

    def trace(frame, *_):
        name = frame.f_globals.get("__name__", "")
        if name.startswith("bayestream") and name != "bayestream._core.undo":
            entered.append(frame.f_code.co_qualname)
            if len(entered) == call:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        yield entered
    finally:
        sys.settrace(None)


# A generator is also entered to be closed, and Python only reports what is raised then.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@every_model
@pytest.mark.parametrize("verb", ["learn", "predict_then_learn"])
def test_an_interrupted_call_is_all_or_nothing(new, verb):
    start = new().learn(FIRST)
    whole, model, counted = (copy.deepcopy(start) for _ in range(3))
    getattr(whole, verb)(LATER)
    with interrupted_at(None) as entered:
        getattr(counted, verb)(LATER)
    before = model.to_bytes()
    for call in np.linspace(1, len(entered), 20).astype(int):
        with suppress(KeyboardInterrupt), interrupted_at(call) as reached:
            getattr(model, verb)(LATER)
        if model.rows == whole.rows:
            break
        assert model.to_bytes() == before, reached[-3:]
    else:
        getattr(model, verb)(LATER)
    probe = linear_table(103)[100:]
    assert_allclose(figures(model.predict(probe)), figures(whole.predict(probe)), 1e-7)


@every_model
def test_a_host_can_take_back_calls_that_succeeded(new):
    model = new().learn(FIRST)
    before = model.to_bytes()
    with suppress(OSError), undo.all_or_nothing():
        model.predict_then_learn(LATER[:20])
        model.learn(LATER[20:])
        raise OSError
    assert model.to_bytes() == before


class ArrowStream:
    """A table that has only Arrow's stream interface, as a DuckDB relation does."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(7_000).__arrow_c_stream__(requested_schema)


def test_an_arrow_stream_is_learned_in_batches_or_not_at_all(tmp_path):
    table = pa.Table.from_pandas(linear_table(150_000)[["a", "b", "shop", "y"]])
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=10_000)
    expected = figures(MERGEABLE["flat"]().learn(table).predict(TABLE))
    lazy = pl.scan_parquet(tmp_path), ArrowStream(table), pa.dataset.dataset(tmp_path)
    for rows in (*lazy, table.to_reader(7_000)):
        assert_allclose(figures(MERGEABLE["flat"]().learn(rows).predict(TABLE)), expected)
    for rows in lazy:
        assert max(map(len, batches(rows))) < 80_000
        assert len(as_table(rows)) == 150_000
    bad = table.set_column(
        0, "a", pa.array(np.where(np.arange(150_000) == 140_000, np.inf, table["a"]))
    )
    model = MERGEABLE["flat"]()
    with pytest.raises(bs.DataError, match="row 140000"):
        model.learn(bad.to_reader(7_000))
    assert model.rows == 0


@pytest.mark.parametrize("name", ["auto", "per_key", "grid"])
def test_threads_take_turns(name):
    table, model = linear_table(4_000), MERGEABLE[name]()

    def work(part):
        for start in range(0, len(part), 50):
            model.learn(part[start : start + 49])
            model.learn_one(part.iloc[start + 49].to_dict())
            model.predict(part[:3])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, (table[at::4] for at in range(4))))
    expected = MERGEABLE[name]().learn(table)
    assert model.rows == expected.rows
    assert_allclose(figures(model.predict(TABLE)), figures(expected.predict(TABLE)), 1e-6)


def damaged_arrays(arrays, generator):
    """Each damage, whether it is a huge number, and the arrays that have it."""
    # The file's reader gives them in another order on every run.
    for name, array in sorted(arrays.items()):
        others = {key: part for key, part in arrays.items() if key != name}
        yield f"no {name}", False, others
        yield f"{name} cut short", False, others | {name: array[:-1]}
        yield f"{name} as float32", False, others | {name: array.astype(np.float32)}
        if array.size and array.itemsize == 8:
            floats = (np.nan, np.inf, 1e99, 1e160, -1e299) if array.dtype.kind == "f" else (0,)
            for value in (-2, -1, 10**18, *floats):
                changed, at = array.copy(), generator.integers(array.size)
                changed.flat[at] = value
                yield f"{name}[{at}] = {value}", abs(value) > 1e18, others | {name: changed}


@contextmanager
def noting(what):
    try:
        yield
    except Exception as error:
        error.add_note(f"With {what}")
        raise


def damaged_json(value, generator):
    """Copies of JSON, in each of which one leaf is something else."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: other} for other in damaged_json(part, generator))
    elif isinstance(value, list | tuple) and value:
        yield from ([other, *value[1:]] for other in damaged_json(value[0], generator))
    else:
        yield [-2, 1.5, "x", None, [], {}][generator.integers(6)]


@every_model
def test_a_file_with_impossible_contents_is_refused_or_harmless(new):
    generator, model = np.random.default_rng(0), new()
    model.predict_then_learn(FIRST)
    header, arrays = container.unpack(model.to_bytes())
    files = [(*what, header, changed) for *what, changed in damaged_arrays(arrays, generator)]
    # Other settings may well be sound, and ask for other columns.
    learned = {name: part for name, part in header.items() if name != "settings"}
    files += [(other, False, header | other, arrays) for other in damaged_json(learned, generator)]
    # A kernel that hangs cannot be interrupted from Python.
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    try:
        for what, is_huge, *contents in files:
            with warnings.catch_warnings(action="ignore"), suppress(bs.FormatError), noting(what):
                loaded = bs.from_bytes(container.pack(*contents))
                with suppress(bs.DataError):
                    replay = loaded.predict_then_learn(LATER[:12])
                    # A series with too few rows has no mean, and says so by an infinite spread.
                    # A sum may be huge in a sound file too, and overflow where it does not fit.
                    assert is_huge or np.isinf(replay.std[np.isnan(replay.mean)]).all(), what
                    interface.summary(loaded)
    finally:
        faulthandler.cancel_dump_traceback_later()
