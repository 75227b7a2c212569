"""A value that has been held, saved and joined is the value that came."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hosts.orders import split
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._cli import command_line
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.service.batches import ServerOptions, Submission
from bayestream._hosts.service.durable_model import DurableModel

# They pass a change of the clocks.
TIMES = pd.date_range("2024-03-20", periods=24, freq="D", tz="Europe/Paris")
CASES = {
    "numbers as labels": (["-f", "y ~ C(v)"], [1, 2.5, 2**60 + 1, 2**60] * 6),
    "booleans": (["-f", "y ~ v"], [True, False, False] * 8),
    "odd labels": (["-f", "y ~ C(v)"], ["007", 'é \\ "', "7", "true"] * 6),
    "gaps": (["-f", "y ~ v", "--missing", "indicate"], [1.5, 2, 7] * 4 + [None, 1.5, 2, 7] * 3),
    "keys": (["-f", "y ~ 1", "--by", "v"], [1, 2, 3] * 8),
    "dates": (["-f", "y ~ v + weekday(v)"], [str(time.date()) for time in TIMES]),
    "zones": (
        ["-f", "y ~ weekday(local(v, 'Europe/Paris'))"],
        [time.isoformat() for time in TIMES],
    ),
    "zoned steps": (
        ["-f", "y", "--forecaster", "--time", "v", "--every", "1d"],
        [time.isoformat() for time in TIMES],
    ),
}


def stream(folder, name, rows, *options):
    (source := folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = folder / f"{name.split()[0]}.bayes"
    arguments = ["stream", str(model), "--input", str(source), *options]
    result = CliRunner().invoke(command_line, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return bs.load(model)


def serve(path, model, rows, outputs=None, **rules):
    durable = DurableModel(path, model, options := ServerOptions(Rules(**rules)))
    batch = Submission(json.dumps({"rows": rows}).encode(), outputs=outputs and options.outputs)
    durable.settle([batch])
    durable.close()
    assert not isinstance(batch.outcome, Exception), batch.outcome
    return bs.load(path)


@pytest.mark.parametrize("case", CASES)
def test_late_actuals_teach_what_whole_rows_would(tmp_path, case):
    (options, values), targets = CASES[case], np.random.default_rng(0).normal(50, 3, 24)
    rows = [{"order": at, "v": values[at], "y": targets[at]} for at in range(24)]
    (early, late), first = zip(*map(split, rows[10:-2]), strict=True), rows[:10]
    probe = rows[-2:] if "--forecaster" in options else rows

    def assert_alike(found, expected):
        assert found.rows == expected.rows == 22
        assert_allclose(found.predict(probe).interval(), expected.predict(probe).interval(), 1e-6)

    stream(tmp_path, "late 1", [*first, *early], *options, "--id", "order")
    streamed = stream(tmp_path, "late 2", late, "--id", "order")
    assert_alike(streamed, stream(tmp_path, "whole", rows[:-2], *options))

    new, path = stream(tmp_path, "new", [], *options), tmp_path / "served.bayes"
    serve(path, new, first, id="order")
    serve(path, new, early, outputs=True, id="order")
    assert_alike(serve(path, new, late, id="order"), serve(tmp_path / "plain", new, rows[:-2]))
