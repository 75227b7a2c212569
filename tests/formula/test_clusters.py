import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayestream._formula import held
from bayestream._formula.clusters import hashed
from bayestream._formula.columns import read_column
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_TARGET
from bayestream._formula.rows import read_rows
from bayestream._formula.table import as_table

TABLE = {"x": [1, 2, 3, 4], "user": ["ann", None, "bo", "ann"], "y": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    "ids",
    [
        np.array([0, 7, -7]),
        np.array([0, 7, -7], np.float32),
        [0.0, 7.0, -7.0, None],
        ["0", " 7", "-7.0", "other"],
        pd.Categorical([0, 7, -7]),
    ],
)
def test_a_cluster_has_one_number_in_any_type_of_column(ids):
    numbers = hashed(read_column("id", ids))[:3]
    assert_array_equal(numbers, hashed(read_column("id", [0, 7, -7])))
    # SplitMix64's first output from the seed 0.
    assert numbers[0] == 0xE220A8397B1DCDAF >> 12
    assert len(set(numbers)) == 3


def test_rows_carry_their_clusters_and_one_without_is_predicted_but_skipped(learned):
    rows = learned("y ~ .", TABLE, cluster="user")
    assert rows.design.names == ("Intercept", "x")
    assert rows.status.tolist() == [COMPLETE, NO_TARGET, COMPLETE, COMPLETE]
    assert rows.missing_by_column() == {"user": 1}
    kept = held.joined([rows.take(np.array([0, 2, 3]))], rows.design)
    ann, bo, again = held.restored(rows.design, held.arrays_of(kept, ""), "", 3).clusters
    assert ann == again != bo
    assert not read_rows(rows.design, as_table({"x": [1]})).expanded().status.any()


def test_under_robust_each_row_is_its_own_cluster():
    rows = read_rows(Design("y ~ x", robust=True), as_table(TABLE), (None, None), first_row=5)
    assert_array_equal(rows.clusters, [5, 6, 7, 8])
    with pytest.raises(ValueError, match="already allows"):
        Design("y ~ x", cluster="user", robust=True)


def test_several_columns_of_clusters_are_refused_with_the_way_for_nested_ones():
    with pytest.raises(ValueError, match=r"no two-way clustering.*name the larger"):
        Design("y ~ x", cluster=["user", "town"])
