"""The functions of `np.linalg` that factorise, on symbolic arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symgrad.base.errors import InputError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.graph import Node
from symgrad.graph.shapes import fixed_int
from symgrad.routines.cholesky import cholesky
from symgrad.routines.determinant import det, slogdet
from symgrad.routines.eigh import eigh
from symgrad.routines.solve import inv, matrix_power, solve


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


implements(np.linalg.solve)(lambda a, b: solve(as_node(a), as_node(b)))
implements(np.linalg.inv)(lambda a: inv(as_node(a)))
implements(np.linalg.det)(lambda a: det(as_node(a)))


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*slogdet(as_node(a)))


@implements(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Node:
    return cholesky(as_node(a), bool(upper))


@implements(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> EighResult:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise InputError(f'UPLO must be "L" or "U", not {UPLO!r}.')
    return EighResult(*eigh(as_node(a), UPLO.upper() == "U"))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Node:
    return _eigh(a, UPLO).eigenvalues


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Node:
    return matrix_power(as_node(a), fixed_int(n, "The exponent of matrix_power"))
