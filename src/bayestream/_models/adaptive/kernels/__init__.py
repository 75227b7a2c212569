"""The filter behind `Adaptive`, which docs/methods/adaptive.md describes.

A forecast passes through four parts: `dlm`, `stacking`, `volatility` and `quantiles`. The first
three are each a bank of eight `kalman` filters. `replay` runs them over rows, and `driver` is the
way in.
"""
