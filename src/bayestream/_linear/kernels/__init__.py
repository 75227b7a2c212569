"""Compiled routines on triangular factors. `layout` says how they lie in arrays."""
