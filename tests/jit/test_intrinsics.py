"""The compiler's small extensions beside NumPy."""

import numpy as np
import pytest

from bayestream._jit import notice
from bayestream._jit.compiler import _compiled, entry_point
from bayestream._jit.pinning import Pinned, pinned_at
from bayestream._jit.vectors import LANES, load, running_sums, store


def test_running_sums_leave_out_each_lane_itself():
    @_compiled
    def sums(rows):
        before, whole = running_sums(load(rows, (0, 0)))
        store(rows, (1, 0), before)
        store(rows, (2, 0), whole)

    values = 2.0 ** np.arange(LANES)
    rows = np.array([values, values, values])
    sums(rows)
    assert rows[1:].tolist() == [list(values - 1), [values.sum()] * LANES]


def test_a_kernel_works_on_pinned_arrays_in_place():
    @_compiled
    def scale(address, kind):
        (matrix, factor), result = pinned_at(address, kind)
        result[0] = matrix[1, 2] * factor

    matrix, result = np.zeros((2, 3)), np.zeros(1)
    pinned = Pinned(((matrix, 2.5), result))
    matrix[1, 2] = 4
    entry_point(scale, 0, pinned.kind)(pinned.address, pinned.kind)
    assert result[0] == 10


def test_a_value_that_does_not_fit_is_not_pinned():
    with pytest.raises(TypeError, match="too large"):
        Pinned((np.zeros((1, 1, 1, 1)),) * 60)


def test_only_the_first_compilation_is_announced():
    calls = []
    notice.on_first_compilation(lambda: calls.append(None))
    assert not calls
    doubled = _compiled(lambda number: 2 * number)
    assert (doubled(1), doubled(1.5), len(calls)) == (2, 3, 1)
