"""Random effects: groups and smooths, with their variance components chosen by REML."""
