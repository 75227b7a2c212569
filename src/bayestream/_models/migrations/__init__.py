"""What opens the files and pickles of earlier releases.

A pickle finds its classes by name. `_core/former_names.py` has the modules that moved or are gone.
A class that was renamed within its module keeps its old name there, since a pickle looks nowhere
else.
"""
