"""The one table of scalar functions. `table` says what a row is; the other modules hold the rows."""

from symgrad.graph.functions import exponential, normal, powers, steps, trigonometric
from symgrad.graph.functions.external import External
from symgrad.graph.functions.table import (
    ALIASES,
    FUNCTIONS,
    ScalarFunction,
    for_sympy,
    for_ufunc,
    make,
    row_of,
)

__all__ = [
    "ALIASES",
    "FUNCTIONS",
    "External",
    "ScalarFunction",
    "exponential",
    "for_sympy",
    "for_ufunc",
    "make",
    "normal",
    "powers",
    "row_of",
    "steps",
    "trigonometric",
]
