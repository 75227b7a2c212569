"""`Adaptive`: the model, its short path for one dict, and its saved layout."""

from bayestream._models.adaptive.model import Adaptive

__all__ = ["Adaptive"]
