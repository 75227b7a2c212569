"""`bayestream stream`: predict each row, then learn it, and go on after a crash.

`runner` takes batches from one of the `sources`, gives them to the model, writes to `sinks`, and
commits `checkpoints`. `kafka` has one more source and sink. docs/stream.md has the promises that
these keep.
"""
