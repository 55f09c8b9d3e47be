"""SymPy expressions and NumPy-style code, turned into graphs."""

# Importing these registers the NumPy functions that an `Array` answers.
from symgrad.frontend import activations, linalg_numpy, numpy  # noqa: F401
