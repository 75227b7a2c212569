"""Pictures of what a model believes, and films of it learning.

Functions draw on the Matplotlib axes or figure that you give them, or on new ones, and return
them. None needs a display, and none changes a model or Matplotlib's settings.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Pictures need Matplotlib. In a clone of bayestream, run: pip install ".[plot]"'
    ) from error

from bayestream.plot._calibration import calibration

__all__ = ["calibration"]
