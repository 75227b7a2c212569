import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from bayestream._jit import interpreter

# Tests are small, and it is the compiled kernels that they should try.
interpreter.always_compile()

# Without it, scikit-learn skips one of its estimator checks.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

# The same examples on every run, and no deadline: the first call of a kernel compiles it.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
# For `make test-fresh`, which also gives the seed.
settings.register_profile("fresh", settings.get_profile("seeded"), derandomize=False)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules a worker has imported so far, which
# makes the examples depend on the order of the tests. It has no setting to turn that off.
providers.is_local_module_file = lambda path: False
