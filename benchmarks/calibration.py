"""Untuned `Adaptive` on real streams, against peers: `python benchmarks/calibration.py FOLDER`.

The folder holds a Parquet file for each stream, in time order, and `streams.json`, which maps each
file's stem to its `target`, its `numeric` and `categorical` columns, and the number of `rows` to
use. Prints the tables in docs/adaptive.md. Needs river and polars-online.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_online as po
from river.linear_model import BayesianLinearRegression
from scipy import stats

import bayestream as bs

LEVEL = 0.9
WARM_UP = 100
HALF_LIVES = (1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, np.inf)
LEAD = 24


def coverage(y, band):
    return np.mean(((band[0] <= y) & (y <= band[1]))[WARM_UP:])


def interval_score(y, band):
    """Winkler's score: the width, plus a charge for each miss. Rows with no band are left out."""
    miss = np.maximum(band[0] - y, 0) + np.maximum(y - band[1], 0)
    return np.nanmean((band[1] - band[0] + 2 / (1 - LEVEL) * miss)[WARM_UP:])


def polars_online_bands(features, y):
    """The conformal band of each setting that gives one for nearly every scored row."""
    table = pl.from_pandas(features).with_columns(target=y)
    common = {"targets": ["target"], "features": list(features), "conformal": LEVEL}
    for half_life in map(float, HALF_LIVES):
        for spec in (
            po.spec.ewridge("m", half_life=half_life, **common),
            po.spec.ewridge("m", half_life=half_life, ridge=1e-3, **common),
            po.spec.kalman("m", half_life=half_life, coef_half_life=half_life, **common),
        ):
            result = po.ModelBank([spec]).fit_predict(table)["m"].struct.unnest()
            band = result.select("^lo_.*$", "^hi_.*$").to_numpy().T
            if np.isfinite(band[:, WARM_UP:]).mean() > 0.99:
                yield band


def river_band(features, y):
    model, moments = BayesianLinearRegression(), []
    for row, target in zip(features.assign(intercept=1.0).to_dict("records"), y, strict=True):
        normal = model.predict_dist_one(row)
        moments.append((normal.mu, normal.sigma))
        model.learn_one(row, target)
    return stats.norm.interval(LEVEL, *np.transpose(moments))


def formula(spec):
    terms = spec["numeric"] + [f"C({name})" for name in spec["categorical"]]
    return f"{spec['target']} ~ {' + '.join(terms)}"


def coverage_ahead(model, table, spec):
    """The coverage when each row is predicted `LEAD` rows before it is learned."""
    rows = table.assign(row_number=np.arange(len(table))).to_dict("records")
    bands = [
        model.learn_one(known).predict_one(later).interval(LEVEL)
        for known, later in zip(rows[:-LEAD], rows[LEAD:], strict=True)
    ]
    return coverage(table[spec["target"]].to_numpy(float)[LEAD:], np.transpose(bands))


def compare(table, spec):
    """Our score over the best peer's, and the cells of the stream's line in the table."""
    y = table[spec["target"]].to_numpy(float)
    ours = bs.Adaptive(formula(spec)).predict_then_learn(table)
    inputs = table[spec["numeric"] + spec["categorical"]]
    features = pd.get_dummies(inputs, columns=spec["categorical"]).astype(float)
    best = min(polars_online_bands(features, y), key=lambda band: interval_score(y, band))
    bands = ours.interval(LEVEL), best, river_band(features, y)
    scores = [interval_score(y, band) for band in bands]
    ratio = scores[0] / scores[1]
    covered = " / ".join(f"{coverage(y, ours.interval(level)):.1%}" for level in (0.5, 0.9, 0.99))
    peers = [f"{scores[at]:.4g} ({coverage(y, bands[at]):.0%})" for at in (1, 2)]
    return ratio, [f"{len(y):,}", covered, f"{scores[0]:.4g}", *peers, f"{ratio:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    streams = {
        name: (pd.read_parquet(folder / f"{name}.parquet").head(spec["rows"]), spec)
        for name, spec in json.loads((folder / "streams.json").read_text()).items()
    }
    # polars-online warns of each half-life that is too short for it; those are passed over.
    warnings.simplefilter("ignore", po.ReadinessWarning)
    print("| Stream | Rows | Covered at 50 / 90 / 99% | Score | polars-online | River | Ratio |")
    print("|---|--:|---|--:|--:|--:|--:|")
    ratios = []
    for name, (table, spec) in streams.items():
        ratio, cells = compare(table, spec)
        ratios.append(ratio)
        print("|", " | ".join([name, *cells]), "|", flush=True)
    print(f"\nGeometric mean of the ratios: {stats.gmean(ratios):.2f}\n")
    print(f"| Stream | Neither | `time` | `delay={LEAD - 1}` |\n|---|--:|--:|--:|")
    for name, (table, spec) in streams.items():
        settings = {}, {"time": "row_number"}, {"delay": LEAD - 1}
        models = (bs.Adaptive(formula(spec), **each) for each in settings)
        cells = [f"{coverage_ahead(model, table, spec):.0%}" for model in models]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
