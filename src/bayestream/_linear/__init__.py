"""The state of linear regressions, between the kernels and the models."""
