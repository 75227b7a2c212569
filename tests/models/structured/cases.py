"""Regressions with groups and smooths, for the laws."""

from models.clauses import EXACT_FROM_FIRST_ROW

import bayestream as bs

MERGEABLE = {
    "groups": lambda: bs.Regression("y ~ a + b + (1 | shop)"),
    "smooth_event_time": lambda: bs.Regression("y ~ s(a) + b + shop", half_life="2d", time="when"),
}
ORDERED = {
    "smooth_window": lambda: bs.Regression("y ~ s(a)", window=64),
}
_FLAT_EVIDENCE = {
    EXACT_FROM_FIRST_ROW: "At first the evidence is nearly flat, so rounding moves its maximum."
}
EXEMPT = {"smooth_event_time": _FLAT_EVIDENCE, "smooth_window": _FLAT_EVIDENCE}
