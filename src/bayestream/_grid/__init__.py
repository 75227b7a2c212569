"""The parts of a `Grid`: its lattice, likelihoods, beliefs, posterior and predictive."""
