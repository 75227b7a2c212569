"""Generalised linear models, with groups, smooths and a second formula for the noise.

    g(E y) = η = Xβ + Zu + offset,          log σ = Vγ, for numbers and amounts

`irls` fits them, as a series of weighted fits of the linear engine (`working`). `sketch` is all
that is kept of the rows, and `controls` turns it into an estimate of their whole log-likelihood.
`passes` fits rows that can be read again. `stream` and `filter` take rows one at a time.
`young` and `stacked` do both for many keys at once.
"""
