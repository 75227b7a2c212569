import pytest

import bayestream as bs


def test_a_warning_points_at_the_line_that_gave_the_rows():
    table = {"shop": ["North", "north", "south"], "y": [1.0, 2.0, 3.0]}
    with pytest.warns(bs.DataWarning, match="differ only in case") as caught:
        bs.PerKey(bs.Regression("y ~ 1"), "shop").learn(table)
    assert {warning.filename for warning in caught} == {__file__}
