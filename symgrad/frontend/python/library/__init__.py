"""Python's own functions, and those of NumPy that the rules for arrays do not cover."""

from symgrad.frontend.python.library import making, numbers  # noqa: F401
from symgrad.frontend.python.library.iteration import lazy
from symgrad.frontend.python.library.mapping import vectorized
from symgrad.frontend.python.library.objects import remembering
from symgrad.frontend.python.library.table import ALWAYS, RULES, rule
from symgrad.frontend.python.library.writing import reduce_at, scatter

__all__ = ["ALWAYS", "RULES", "lazy", "reduce_at", "remembering", "rule", "scatter", "vectorized"]
