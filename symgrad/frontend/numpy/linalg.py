"""The functions of `np.linalg` that factorise, on symbolic arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symgrad.base.errors import InputError
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import as_node
from symgrad.graph import Node
from symgrad.graph.shapes import fixed_int
from symgrad.routines import linalg


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Node:
    return linalg.solve(as_node(a), as_node(b))


@implements(np.linalg.inv)
def inv(a: Any) -> Node:
    return linalg.inv(as_node(a))


@implements(np.linalg.det)
def det(a: Any) -> Node:
    return linalg.det(as_node(a))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*linalg.slogdet(as_node(a)))


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Node:
    return linalg.cholesky(as_node(a), bool(upper))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise InputError(f'UPLO must be "L" or "U", not {UPLO!r}.')
    return EighResult(*linalg.eigh(as_node(a), UPLO.upper() == "U"))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Node:
    return eigh(a, UPLO).eigenvalues


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Node:
    return linalg.matrix_power(as_node(a), fixed_int(n, "The exponent of matrix_power"))
