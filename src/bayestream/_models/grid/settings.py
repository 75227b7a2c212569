"""Checks of a grid's settings, alone and against another grid's."""

from numbers import Real
from typing import Any

import numpy as np

from bayestream._core.errors import MergeError, SettingError
from bayestream._distributions.families import Additive, Family
from bayestream._formula.expansion import LARGEST_VALUE
from bayestream._models.grid.lattice import NOISE, Lattice

# What a model file says in place of a user's function.
CUSTOM = "function"
_LEAST_NOISE = 1 / LARGEST_VALUE


def change_probability(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise SettingError(f"change_probability is at least 0 and under 1; got {value!r:.80}.")
    return float(value)


def noise_std(value: Any) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, Real) and _LEAST_NOISE <= float(value) <= LARGEST_VALUE):
        raise SettingError(f"noise_std must be a positive, finite number; got {value!r:.80}.")
    return float(value)


def check_noise(lattice: Lattice, family: Family | None) -> None:
    """A family with noise needs it once, as a number or as an axis; the others take none."""
    given, on_axis = lattice.noise_std is not None, NOISE in lattice.axes
    if family is None:
        if given:
            raise SettingError(
                "noise_std has no effect on your own likelihood: put the noise in the function, "
                "or give it an axis."
            )
    elif not isinstance(family, Additive):
        if given or on_axis:
            raise SettingError(f"A {type(family).__name__} likelihood has no noise_std.")
    elif given and on_axis:
        raise SettingError("noise_std is given both as a number and as an axis; keep one.")
    elif not given and not on_axis:
        raise SettingError(
            "This likelihood needs the noise: pass noise_std, or learn it with an axis such as "
            "'noise_std': np.geomspace(0.1, 10, 41)."
        )
    elif on_axis and lattice.axes[NOISE][0] < _LEAST_NOISE:
        raise SettingError(
            f"The axis 'noise_std' must be positive, but starts at {lattice.axes[NOISE][0]:g}."
        )


def check_same_axes(mine: Lattice, theirs: Lattice) -> None:
    if list(mine.axes) != list(theirs.axes):
        raise MergeError(f"The models differ in axes: {list(mine.axes)} and {list(theirs.axes)}.")
    for name, points in mine.axes.items():
        if not np.array_equal(points, theirs.axes[name]):
            spans = (f"{len(x):,} from {x[0]} to {x[-1]}" for x in (points, theirs.axes[name]))
            raise MergeError(
                f"The models differ in axes: {name!r} has other points, {' and '.join(spans)}."
            )


def check_same_prior(mine: np.ndarray, theirs: np.ndarray) -> None:
    # One function may round differently on two machines.
    if mine is not theirs and not np.allclose(mine, theirs, rtol=1e-9, atol=1e-9):
        raise MergeError("The models differ in log_prior.")


def check_same_likelihood(mine: Any, theirs: Any) -> None:
    """Refuse two functions that are plainly not one. What they close over is not seen."""

    def outline(likelihood: Any) -> object:
        code = getattr(likelihood, "__code__", None)
        return type(likelihood) if code is None else (code.co_code, code.co_consts, code.co_names)

    if callable(mine) and outline(mine) != outline(theirs):
        raise MergeError(f"The models differ in likelihood: {mine} and {theirs}.")


def likelihood_to_load(saved: str, given: Any) -> Any:
    """The likelihood of a saved grid: the family that it names, or the function given again."""
    if saved == CUSTOM and not callable(given):
        raise SettingError(
            "This Grid has your own likelihood, and a file holds no code. Pass the function "
            "again, as in bs.load(path, likelihood=f)."
        )
    if saved != CUSTOM and given is not None:
        raise SettingError(
            f"This Grid has the built-in likelihood {saved!r}, so it takes no function."
        )
    return saved if given is None else given
