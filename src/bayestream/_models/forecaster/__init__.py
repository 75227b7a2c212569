"""`Forecaster`: a bank of dynamic linear models for each series of a panel.

A row passes through these modules in turn:

- `resampling` joins the rows of one step, and `observations` reads them into arrays.
- `buffering` keeps back those whose times are in doubt, and `zero_filling` adds absent steps.
- `alignment` finds the `frequency`, and puts each row at its position on the `time_index`.
- `panel` has the series' states, and runs the `kernels` on them, by the `plan` that the
  `hyperparameters` and `regressors` make.

A `predictive` has `marginals` for its rows, and from its `outlook` come `paths` and `totals`.
"""
