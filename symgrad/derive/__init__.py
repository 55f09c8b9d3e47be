"""Derivatives: graph to graph."""

# Importing it lets the front end take the derivatives inside a SymPy expression.
from symgrad.derive import unevaluated  # noqa: F401
