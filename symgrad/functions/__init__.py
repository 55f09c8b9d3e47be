"""The one table of scalar functions. `table` says what a row is; the other modules hold rows."""

from symgrad.functions import (  # noqa: F401
    bessel,
    beta,
    complex_parts,
    distributions,
    elliptic,
    exponential,
    gamma,
    hyperbolic,
    hypergeometric,
    incomplete,
    integrals,
    lambert,
    legendre,
    marks,
    normal,
    polygamma,
    polynomials,
    powers,
    series,
    steps,
    trigonometric,
)
from symgrad.functions.table import FUNCTIONS, ScalarFunction, for_sympy, for_ufunc, make, row_of

__all__ = ["FUNCTIONS", "ScalarFunction", "for_sympy", "for_ufunc", "make", "row_of"]
