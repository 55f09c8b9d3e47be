"""SymPy expressions and NumPy-style code, turned into graphs."""

# Importing these registers the NumPy functions that an `Array` answers.
from symgrad.frontend import activations, complex, numpy  # noqa: F401
from symgrad.frontend.numpy import linalg as numpy_linalg  # noqa: F401
