"""The models, which share one set of verbs."""
