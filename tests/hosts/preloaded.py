"""What `forking`'s server imports once, for all the commands that it forks."""

import hosts.forking  # noqa: F401

import bayestream as bs
import bayestream._cli.live
import bayestream._hosts.service.server
import bayestream._hosts.stream.runner
from bayestream._jit import interpreter

# Numba sets itself up when it loads its first kernel.
interpreter.always_compile()
bs.Regression("y ~ x").predict_then_learn({"x": [1.0, 2.0], "y": [2.0, 3.0]}).interval()
