"""A quadratic summary of the rows, and priors that are tuned from it alone."""
