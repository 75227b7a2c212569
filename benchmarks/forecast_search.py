"""The search that chose the forecaster's hyperparameters.

    python benchmarks/forecast_search.py BIKES PANELS BANK [NAME...]

BIKES and PANELS are what `forecast_series.bikes` and `before_its_test` read, and BANK is such as
`monthly`. From the values in hyperparameters.toml, it moves one number at a time, or only those of
the names given, and prints each move that lowers the loss. It never reads M1.
"""

import sys
from pathlib import Path

import forecast_accuracy as accuracy
import forecast_series as data
import numpy as np
from scipy.special import expit, logit

from bayestream._models.forecaster import hyperparameters

# The size of a move in each sweep, and the least gain for which one is kept.
STRIDES, LEAST_GAIN = (0.8, 0.6, 0.4), 4e-4
# Past these, the average would be a choice of one candidate, and the noise could never change.
MOST = {"evidence_power": 2, "variance_discount": 0.997}
FIXED = ("count", "harmonics", "holdout_steps", "separate_holidays", "outlier_threshold")
SHARES = ("discount", "gain", "gains", "damping", "ar_coefficient")


def cases_for(name: str, bikes: data.Case, panels: Path) -> list[tuple[data.Case, float]]:
    """The series that choose a bank, each set with its weight."""
    rng = np.random.default_rng(0)

    def made(count, rows, days, step, season, horizon, origins, stride, kind=data.simulated):
        lengths = np.geomspace(*rows, count).astype(int) + horizon + stride * (origins - 1)
        series = [kind(rng, length, days) for length in lengths]
        return data.rolling(kind.__name__, series, step, season, horizon, origins, stride)

    def part(case, every):
        return case._replace(series=case.series[::every])

    def summed(case, steps, *rest):
        y = case.series[0]
        sums = y[: len(y) // steps * steps].reshape(-1, steps).sum(axis=1)
        return data.rolling(case.name, [sums], *rest)

    if name == "yearly":
        return [
            (data.competition("M3", "yearly"), 1),
            (data.gross_products(), 0.5),
            (made(150, (6, 30), 365, "YS", 1, 5, 2, 5), 0.2),
        ]
    if name == "quarterly":
        simulations = made(150, (8, 50), data.YEAR / 4, "QS", 4, 8, 2, 7)
        smooth = made(60, (16, 80), data.YEAR / 4, "QS", 4, 8, 3, 7, data.smooth)
        real = [(data.competition("M3", "quarterly"), 1), (data.macroeconomy(), 0.5)]
        return [*real, (simulations, 0.4), (smooth, 0.1)]
    if name == "monthly":
        return [
            (part(data.competition("M3", "monthly"), 3), 1),
            (part(data.competition("Tourism", "monthly"), 3), 0.7),
            (data.employment(), 0.3),
            (made(80, (14, 90), data.YEAR / 12, "MS", 12, 12, 3, 11), 0.4),
            (made(40, (30, 150), data.YEAR / 12, "MS", 12, 12, 4, 11, data.smooth), 0.15),
            (made(40, (20, 60), data.YEAR / 12, "MS", 1, 6, 3, 7, data.slow_seller), 0.3),
        ]
    if name == "weekly":
        return [
            (data.carbon_dioxide(), 0.3),
            (made(90, (20, 300), 7, "7D", 1, 26, 4, 17), 1),
            (made(15, (60, 300), 7, "7D", 1, 13, 6, 17, data.smooth), 0.1),
            (made(30, (30, 150), 7, "7D", 1, 13, 3, 13, data.slow_seller), 0.5),
            (made(100, (20, 200), 7, "7D", 1, 13, 3, 11, data.growing), 0.2),
        ]
    if name == "daily":
        return [
            (summed(bikes, 24, "D", 7, 28, 30, 22), 0.15),
            (summed(data.electricity(), 48, "D", 7, 7, 10, 5), 0.05),
            (made(60, (25, 1100), 1, "D", 7, 28, 5, 23), 1),
            (made(50, (40, 300), 1, "D", 7, 14, 3, 13, data.slow_seller), 0.5),
            (made(100, (40, 700), 1, "D", 7, 28, 3, 11, data.growing), 0.2),
        ]
    simulations = made(24, (170, 1000), 1 / 24, "h", 24, 48, 7, 43)
    slow = made(8, (170, 500), 1 / 24, "h", 1, 24, 3, 43, data.slow_seller)
    with_inputs = [
        (data.before_its_test(panels, name, rows, origins, stride), 0.6)
        for name, rows, origins, stride in (
            ("epf_be", 7000, 40, 72),
            ("epf_de", 7000, 40, 72),
            ("epf_np", 7000, 40, 72),
            ("victoria", 11000, 20, 168),
        )
    ]
    return [(data.electricity(), 0.6), (bikes, 0.6), (simulations, 1), (slow, 0.2), *with_inputs]


def loss_of(case: data.Case) -> float:
    """The log of the quantile loss, plus a charge for bands that miss their level."""
    errors, units = case.outcomes() - accuracy.forecaster(case), case.units()[:, None]
    levels = np.reshape(accuracy.LEVELS, (-1, 1, 1, 1))
    pinball = (errors * (levels - (errors < 0))).mean(axis=0)
    loss = 0.7 * np.log((pinball / np.where(units, units, 1)).mean()) + 0.3 * np.log(pinball.mean())
    # A band of whole numbers holds more than its level.
    if case.name != "slow_seller":
        third = max(case.horizon // 3, 1)
        for end, level, charge in ((0, 0.95, 6), (1, 0.8, 3)):
            inside = (errors[end] >= 0) & (errors[-1 - end] <= 0)
            off = np.abs([inside[..., :third].mean() - level, inside[..., -third:].mean() - level])
            loss += charge * (off**2).sum() + 1.5 * np.maximum(off - 0.045, 0).sum()
    return float(loss)


def moved(name: str, value: float, stride: float) -> float:
    """To two digits."""
    if name.endswith(("log_odds", "log_prior", "tilt")):
        return round(value + stride, 1)
    if not name.endswith(SHARES):
        return min(float(f"{value * np.exp(0.7 * stride):.2g}"), MOST.get(name, np.inf))
    share = expit(logit(value) + stride)
    share = float(f"{share:.2g}") if share < 0.9 else round(1 - float(f"{1 - share:.2g}"), 8)
    return min(share, MOST.get(name, 1))


def numbers_in(values: dict) -> list[tuple[str, str, dict | list, str | int]]:
    """Each number's family and name, with what holds it and its key there."""
    found = []
    families = {
        f"{part} {rank}": family
        for part in ("seasonal", "plain")
        for rank, family in enumerate(values[part])
    }
    for label, holder in ({"bank": values} | families).items():
        for name, value in holder.items():
            if name == "level_gains":
                found += [(label, name, value, end) for end in (0, 1)]
            elif name not in (*FIXED, "plain", "seasonal"):
                found.append((label, name, holder, name))
    return found


def search(bank: str, cases: list[tuple[data.Case, float]], names: list[str]) -> None:
    values = hyperparameters.published()[bank]

    def loss() -> float:
        hyperparameters.banks()[bank] = hyperparameters.bank_of(bank, values)
        return np.average([loss_of(case) for case, _ in cases], weights=[w for _, w in cases])

    best = loss()
    for stride in STRIDES:
        for label, name, holder, key in numbers_in(values):
            first = holder[key]
            for sign in (1, -1) if name in names or not names else ():
                while (trial := moved(name, kept := holder[key], sign * stride)) != kept:
                    holder[key] = trial
                    if not (found := loss()) < best - LEAST_GAIN:
                        holder[key] = kept
                        break
                    best = found
                if holder[key] != first:
                    print(f"{label}: {name} {first} -> {holder[key]}, loss {best:.4f}", flush=True)
                    break


if __name__ == "__main__":
    bikes_file, folder, chosen, *only = sys.argv[1:]
    search(chosen, cases_for(chosen, data.bikes(Path(bikes_file)), Path(folder)), only)
