"""A first small job compiles nothing, and gets the numbers that the compiled kernels give."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import figures, linear_table

import bayestream as bs
from bayestream._jit import interpreter

FORMULA = "log(y + 20) ~ poly(a, 2) + b*shop + fourier(when, 1, 1) + spline(c, 3, 7, 4)"
CASES = [
    (FORMULA, {}),
    ("y ~ a*b + shop", {"prior": "ridge", "missing": "indicate"}),
    ("y ~ a + I(2 * a) + shop + offset(b)", {"prior": "flat", "window": 40}),
    ("y ~ max(a, 1) + b", {"prior": bs.NormalPrior(), "half_life": "1d", "time": "when"}),
    ("I(0 * y) ~ a", {}),
]


def answers():
    table, found = linear_table(70), []
    table.loc[::9, "a"] = np.nan
    for formula, options in CASES:
        model = bs.Regression(formula, **options).learn(table[:60], weight="w")
        model = model if "window" in options else model + bs.from_bytes(model.to_bytes())
        parts = model.posterior.mean, model.posterior.std, figures(model.predict(table[60:]))
        parts += (figures(bs.Regression(formula, **options).predict_then_learn(table, weight="w")),)
        found.append(np.concatenate([np.ravel(part) for part in parts]).tolist())
    return found


def test_small_fits_agree_with_the_compiled_ones_and_compile_nothing(tmp_path):
    here = Path(__file__).parent
    script = (
        f"import json, sys; sys.path[:0] = {[str(here), str(here.parent)]};"
        "import test_interpreter; print(json.dumps(test_interpreter.answers()))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert not list(tmp_path.rglob("*.nbc"))
    for interpreted, compiled in zip(json.loads(output), answers(), strict=True):
        assert_allclose(interpreted, compiled, 1e-8, 1e-10)


@pytest.mark.parametrize(("size", "calls"), [(1_000, 599), (100_000, 0)])
def test_a_large_call_or_a_long_run_of_small_ones_is_compiled(monkeypatch, size, calls):
    monkeypatch.setattr(interpreter, "_allowance", 600_000)
    verdicts = [interpreter.is_worthwhile((np.empty(size),)) for _ in range(700)]
    assert verdicts == [True] * calls + [False] * (700 - calls)
