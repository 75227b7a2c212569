import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from bayestream._cli import command_line


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in a scratch folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0, piped=None):
        arguments = list(map(str, arguments))
        result = CliRunner().invoke(command_line, arguments, input=piped, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture
def run_json(run):
    return lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)


@pytest.fixture
def sales(tmp_path):
    """A table that is also saved as sales.csv, and in halves as first.csv and second.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2024-01-01", periods=60),
            "store": rng.choice(["east", "north", "south"], 60),
            "price": rng.uniform(1, 9, 60),
            "count": rng.integers(1, 4, 60),
        }
    )
    table["sales"] = 50 - 2 * table.price + 5 * (table.store == "north") + rng.normal(size=60)
    for name, part in {"sales": table, "first": table[:30], "second": table[30:]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    return table
