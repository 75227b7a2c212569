"""Clauses of laws. A model whose `EXEMPT` names one keeps the rest of that law exactly."""

# Otherwise a resumed replay need only be within 1% on its first 16 rows.
EXACT_FROM_FIRST_ROW = "a resumed replay is exact from its first row"
# Otherwise the two need only be within 2% of a standard deviation.
DICT_AS_TABLE = "a dict is predicted exactly as its row of a table is"
