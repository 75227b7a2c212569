"""Scoring a model by predicting each row before it is learned."""

from bayestream._evaluation import scores
from bayestream._evaluation.result import Evaluation, evaluate

__all__ = ["evaluate"]

# Pickles of release 0.1 look for it there.
vars(scores)["Evaluation"] = Evaluation
