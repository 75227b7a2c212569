"""Probability distributions: the likelihood families, predictions and posteriors."""
