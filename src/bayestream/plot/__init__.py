"""Pictures of a model's posterior, and films of it learning.

Functions draw on the Matplotlib axes or figure that you give them, or on new ones, and return
them. None needs a display, and none changes a model or Matplotlib's settings.
"""

from bayestream._core.extras import importing

with importing("plot", "Pictures need Matplotlib"):
    import matplotlib  # noqa: F401

from bayestream.plot._animate import animate
from bayestream.plot._band import band, curves
from bayestream.plot._calibration import calibration
from bayestream.plot._coefficients import coefficients
from bayestream.plot._effects import effects
from bayestream.plot._forecast import forecast
from bayestream.plot._grid import grid, likelihoods

__all__ = [
    "animate",
    "band",
    "calibration",
    "coefficients",
    "curves",
    "effects",
    "forecast",
    "grid",
    "likelihoods",
]
