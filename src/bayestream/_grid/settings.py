"""Checks of a grid's settings, alone and against another grid's."""

from numbers import Real
from typing import Any

import numpy as np

from bayestream._errors import MergeError, SettingError
from bayestream._grid.families import Additive, Family
from bayestream._grid.lattice import NOISE, Lattice
from bayestream._kernels.expansion import LARGEST_VALUE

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
