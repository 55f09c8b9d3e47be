"""`grad`, `jacobian`, `hessian` and `jit`, of Python functions as they were written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from symgrad.transforms.derived import Request
from symgrad.transforms.transformed import Transformed

P = ParamSpec("P")
R = TypeVar("R")


def grad(fn: Callable[P, Any], argnums: Any = 0, has_aux: bool = False) -> Transformed[P, Any]:
    """The gradient of a Python function that returns one number, as it was written.

    `argnums` is the position or name of an argument, or a tuple of those. With `has_aux`, the
    function returns `(value, aux)`, and the result is `(gradient, aux)`.

    >>> sg.grad(np.sin)(0.0)
    1.0
    """
    return Transformed(fn, Request("grad", argnums, has_aux))


def value_and_grad(
    fn: Callable[P, Any], argnums: Any = 0, has_aux: bool = False
) -> Transformed[P, tuple[Any, Any]]:
    """`(value, gradient)` from one kernel, as `scipy.optimize.minimize(..., jac=True)` takes it.

    >>> sg.value_and_grad(np.linalg.norm)([3.0, 4.0])
    (5.0, array([0.6, 0.8]))
    """
    return Transformed(fn, Request("grad", argnums, has_aux, True))


def jacobian(fn: Callable[P, Any], argnums: Any = 0, sparse: bool = False) -> Transformed[P, Any]:
    """The Jacobian, of shape `output.shape + argument.shape`, or a `csr_array` if `sparse`.

    >>> sg.jacobian(np.cumsum)([1.0, 2.0])
    array([[1., 0.],
           [1., 1.]])
    """
    return Transformed(fn, Request("jacobian", argnums, sparse=sparse))


def hessian(fn: Callable[P, Any], argnums: Any = 0, sparse: bool = False) -> Transformed[P, Any]:
    """The Hessian of a function that returns one number.

    >>> sg.hessian(np.prod)([2.0, 3.0])
    array([[0., 1.],
           [1., 0.]])
    """
    return Transformed(fn, Request("hessian", argnums, sparse=sparse))


def jit(fn: Callable[P, R]) -> Transformed[P, R]:
    """The function itself, compiled.

    >>> sg.jit(np.hypot)(3.0, 4.0)
    5.0
    """
    return Transformed(fn, Request("jit"))
