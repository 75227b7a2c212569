"""A model for each key."""

from bayestream._models.per_key.model import PerKey

__all__ = ["PerKey"]
