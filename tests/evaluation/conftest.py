import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from bayestream._cli import command_line


@pytest.fixture
def make_table():
    """Rows of a steady line with Normal noise, whose true errors are in the column `noise`."""

    def make(rows, seed=0):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(
            {
                "when": pd.date_range("2024-01-01", periods=rows, freq="h"),
                "shop": rng.choice(["east", "north", "south"], rows),
                "x": rng.normal(2, 1.5, rows),
                "count": rng.integers(1, 4, rows),
                "noise": rng.normal(0, 0.7, rows),
            }
        )
        return table.assign(y=1 + 0.8 * table.x + table.noise)

    return make


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Run the command on tables saved as 0.csv, 1.csv and so on; with --json, parse its answer."""
    monkeypatch.chdir(tmp_path)

    def run(tables, *options, status=0):
        tables = tables if isinstance(tables, list) else [tables]
        for number, table in enumerate(tables):
            table.to_csv(f"{number}.csv", index=False)
        arguments = [f"{number}.csv" for number in range(len(tables))] + list(map(str, options))
        result = CliRunner().invoke(command_line, ["evaluate", *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in options else result

    return run
