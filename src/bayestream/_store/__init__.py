"""Models on disk: locks, the journal and checkpoints."""
