"""`Adaptive`: the model, its predictions, its batch of states for keys, and its saved layout."""
