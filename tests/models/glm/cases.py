"""GLMs for the laws. While a model still keeps every row, it keeps every law exactly."""

import bayestream as bs

_RISK, _COUNT = "I(y > 4) ~ a + b + shop", "I(3 * (y > 3) + (y > 5) + (y > 7)) ~ a"
_PRIOR = bs.NormalPrior({"a": 1.0}, {"Intercept": 5.0, "a": 2.0})

MERGEABLE = {
    "glm_bernoulli": lambda: bs.GLM(_RISK, likelihood="bernoulli"),
    "glm_poisson": lambda: bs.GLM(
        f"{_COUNT} + offset(log(c)) + (1 | shop)",
        likelihood="poisson",
        prior=_PRIOR,
        half_life="2d",
        time="when",
    ),
    "glm_negative_binomial": lambda: bs.GLM(f"{_COUNT} + shop", likelihood="negative_binomial"),
    "glm_gamma": lambda: bs.GLM("exp(y / 4) ~ a + b", likelihood="gamma", noise="~ c"),
    "glm_tweedie": lambda: bs.GLM("I(y * (y > 3)) ~ a + b + shop", likelihood="tweedie"),
    "glm_student": lambda: bs.GLM("y ~ a*b + shop", likelihood="student"),
    "glm_normal": lambda: bs.GLM("y ~ a + b", likelihood="normal", noise="~ c + shop"),
    "glm_clustered": lambda: bs.GLM(f"{_COUNT} + b", likelihood="poisson", cluster="till"),
    "glm_robust": lambda: bs.GLM("y ~ a + b", likelihood="student", robust=True),
    "per_key_counts": lambda: bs.PerKey(bs.GLM(f"{_COUNT} + shop", likelihood="poisson"), "till"),
    "per_key_glm": lambda: bs.PerKey(bs.GLM("y ~ a + b", likelihood="normal"), "till"),
}
ORDERED = {"glm_half_life": lambda: bs.GLM("y ~ a + b", likelihood="student", half_life=25)}

_WHOLE = {
    "test_the_predictive_is_one_coherent_distribution": (
        "A whole number has no density, and its cdf steps; see test_predictive.py."
    )
}
_SAMPLING = {"test_a_weight_of_two_is_the_row_twice": "Its weights are sampling weights."}
_FEW_CLUSTERS = {
    "test_many_rows_sorted_by_the_target_give_the_same_answer_or_a_wider_one": (
        "Any error at all moves the spread of three clusters. test_clusters.py sorts 200."
    )
}
_OF_WHOLE_NUMBERS = "glm_bernoulli", "glm_poisson", "glm_negative_binomial", "per_key_counts"
EXEMPT = dict.fromkeys(_OF_WHOLE_NUMBERS, _WHOLE) | {
    "glm_clustered": _WHOLE | _SAMPLING | _FEW_CLUSTERS,
    "glm_robust": _SAMPLING,
    "glm_tweedie": dict.fromkeys(_WHOLE, "Its cdf steps at 0; see test_families.py."),
}
