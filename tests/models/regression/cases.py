"""More regressions for the laws."""

import bayestream as bs

MERGEABLE = {
    "ridge": lambda: bs.Regression("y ~ a*b + shop", prior="ridge"),
    "offset": lambda: bs.Regression("y ~ a + shop + offset(2 * b)", noise_std=0.7),
    "indicate": lambda: bs.Regression("y ~ a*b + shop", missing="indicate"),
    "clustered": lambda: bs.Regression("y ~ a + b + (1 | shop)", cluster="till"),
}
ORDERED = {
    "robust_half_life": lambda: bs.Regression("y ~ a + b + shop", robust=True, half_life=30),
    "per_key_offset": lambda: bs.PerKey(
        bs.Regression("y ~ a + offset(b)", missing="indicate", half_life=30), "till"
    ),
}
_KEEPS_GAPS = {
    "test_a_missing_value_is_skipped_in_learning_and_nan_in_predicting": "It keeps such rows."
}
_SAMPLING_WEIGHTS = {"test_a_weight_of_two_is_the_row_twice": "Only its weights' ratios matter."}
EXEMPT = {"indicate": _KEEPS_GAPS, "per_key_offset": _KEEPS_GAPS, "clustered": _SAMPLING_WEIGHTS}
