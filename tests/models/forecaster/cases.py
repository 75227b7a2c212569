"""Forecasters for the laws."""

import bayestream as bs

ORDERED = {
    "forecaster": lambda: bs.Forecaster("y ~ a + shop", time="when"),
    "forecaster_given_step": lambda: bs.Forecaster(
        "y ~ a", time="when", every="1h", seasons=(6,), zone="Asia/Tokyo", floor=-40
    ),
    # A key's first rows may be hours apart. Without `every`, their replay depends on the chunks.
    "per_key_forecaster": lambda: bs.PerKey(
        bs.Forecaster("y ~ a + shop", time="when", every="1h", seasons=(), floor=None), "till"
    ),
    "forecaster_of_curves": lambda: bs.Forecaster(
        "y ~ s(a)", time="when", seasons=(6,), ceiling=90
    ),
    "forecaster_of_zeros": lambda: bs.Forecaster(
        "y ~ a + shop", time="when", every="30min", seasons=(), absent="zero"
    ),
}
EXEMPT = {
    "per_key_forecaster": {
        "test_a_model_that_depends_on_order_refuses_to_merge": "Those with no key in common merge."
    }
}
