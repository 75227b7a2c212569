"""Scoring a model by predicting each row before it is learned."""

from bayestream._evaluation.replay import evaluate

__all__ = ["evaluate"]
