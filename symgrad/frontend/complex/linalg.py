"""`np.linalg` on complex matrices."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from symgrad.base.errors import InputError
from symgrad.frontend.array import asarray
from symgrad.frontend.complex.array import on_nodes
from symgrad.frontend.complex.rules import on_complex, refusal
from symgrad.frontend.dispatch import MAY_RAISE, implements
from symgrad.frontend.numpy.linalg import EighResult, SlogdetResult
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph.shapes import fixed_int
from symgrad.routines import complex_matrices as matrices
from symgrad.routines.cholesky import cholesky
from symgrad.routines.eig import eig
from symgrad.routines.matrices import square


@on_complex(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    return on_nodes("solve", lambda *x: matrices.solve(*map(ComplexNode.of, x)), a, b)


on_complex(np.linalg.inv)(lambda a: on_nodes("inv", matrices.inv, a))
on_complex(np.linalg.det)(lambda a: on_nodes("det", matrices.det, a))
on_complex(np.linalg.slogdet)(lambda a: SlogdetResult(*on_nodes("slogdet", matrices.slogdet, a)))


@on_complex(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    def rule(own: ComplexNode) -> ComplexNode:
        whole = matrices.hermitian(own.map(functools.partial(square, "cholesky")), upper)
        factor = matrices.through_reals("cholesky", cholesky, whole)
        return matrices.adjoint(factor) if upper else factor

    return on_nodes("cholesky", rule, a)


@on_complex(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> EighResult:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise InputError(f'UPLO must be "L" or "U", not {UPLO!r}.')
    return EighResult(*on_nodes("eigh", lambda own: matrices.eigh(own, UPLO.upper() == "U"), a))


on_complex(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues)


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


@on_complex(np.linalg.eig)
@implements(np.linalg.eig)
def _eig(a: Any) -> EigResult:
    return EigResult(*on_nodes("eig", eig, a))


on_complex(np.linalg.eigvals)(implements(np.linalg.eigvals)(lambda a: _eig(a).eigenvalues))
MAY_RAISE.update([np.linalg.eig, np.linalg.eigvals])


@on_complex(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    count = fixed_int(n, "The exponent of matrix_power")
    return on_nodes("matrix_power", lambda own: matrices.matrix_power(own, count), a)


def _of_moduli(function: Any, is_matrix: Any) -> None:
    @on_complex(function)
    def norm(x: Any, *args: Any, **options: Any) -> Any:
        named = dict(zip(["ord", "axis", "keepdims"], args)) | options
        x = asarray(x)
        if named.get("ord") in (2, -2, "nuc") and is_matrix(x, named.get("axis")):
            raise refusal(function)
        return function(abs(x), **named)


_of_moduli(np.linalg.norm, lambda x, axis: (x.ndim if axis is None else np.size(axis)) == 2)
_of_moduli(np.linalg.vector_norm, lambda *_: False)
_of_moduli(np.linalg.matrix_norm, lambda *_: True)
