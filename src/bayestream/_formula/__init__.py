"""From named columns to a matrix: the formula, the kinds of column and their levels."""
