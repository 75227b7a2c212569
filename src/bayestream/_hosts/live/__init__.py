"""What `stream` and `serve` share: actuals that come late, and alerts.

`learner.learn` puts rows through the model by the user's `rules`. `joining` matches each actual to
a row in `held`, `runs` says which alerts go unlearned, and `model` checkpoints both with the model.
"""
