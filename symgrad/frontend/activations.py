"""The stable forms that NumPy has no name for.

Given NumPy's numbers they return numbers, so that one model runs both traced and directly.
"""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.dispatch import implements
from symgrad.frontend.numpy.elementwise import elementwise
from symgrad.frontend.numpy.reductions import Reduction, materialised
from symgrad.frontend.tracking import acts_like
from symgrad.functions import make
from symgrad.graph import Node
from symgrad.native.float_mode import in_default_mode


def _peak(values: Node, axis: Any) -> Node:
    r = Reduction("", values, axis, keepdims=True)
    return r.result(r.reduce("max", r.term))


def _shift(value: Node) -> Node:
    """A number with no derivative, which formulas leave out since it cancels on paper."""
    return make("shift", g.stop(value))


def _summed(r: Reduction, term: Node) -> Node:
    # `rounded` keeps the search for stable forms from shifting the sum a second time.
    return make("rounded", r.reduce("sum", term))


def _is_numeric(a: Any) -> bool:
    return isinstance(a, numbers.Real | np.ndarray) and np.asarray(a).dtype.kind in "biuf"


def _is_sympy_scalar(a: Any) -> bool:
    return isinstance(a, sp.Expr) and not a.is_Matrix


@in_default_mode
@acts_like(np.sum, "sg.logsumexp")
def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """`log(sum(exp(a), axis))`, without overflow. Of no elements it is -inf.

    >>> sg.trace(lambda x: sg.logsumexp(x), x="n")([1000.0, -np.inf])
    1000.0
    """
    if _is_numeric(a):
        from scipy import special

        return special.logsumexp(a, axis, keepdims=keepdims)
    values = materialised(a)
    r = Reduction("logsumexp", values, axis, keepdims)
    shift = _shift(r.beside(_peak(values, axis)))
    # With `gap`, infinite peaks tie and need no branch, whose mask every adjoint would carry.
    total = _summed(r, make("exp", make("gap", r.term, shift)))
    return Array(r.result(shift + make("log", total)))


@in_default_mode
@acts_like(np.sum, "sg.softmax")
def softmax(a: Any, axis: Any = None) -> Any:
    """`exp(a) / sum(exp(a), axis)`, without overflow. As in SciPy, None is all the axes.

    >>> sg.trace(lambda x: sg.softmax(x), x="n")([1000.0, 1000.0, -np.inf])
    array([0.5, 0.5, 0. ])
    """

    def weight(x: Node, peak: Node) -> Node:
        return make("exp", g.select(g.equal(_shift(x), math.inf), 0, x - _shift(peak)))

    if _is_numeric(a):
        from scipy import special

        return special.softmax(a, axis)
    values = materialised(a)
    weights = elementwise("softmax", weight, values, _peak(values, axis))
    r = Reduction("softmax", weights, axis, keepdims=True)
    return Array(elementwise("softmax", g.div, weights, r.result(_summed(r, r.term))))


@in_default_mode
@acts_like(np.exp, "sg.softplus")
def softplus(a: Any) -> Any:
    """`log(1 + exp(a))`, without overflow.

    >>> sg.trace(sg.softplus)(1000.0)
    1000.0
    """
    if _is_numeric(a):
        return np.logaddexp(0.0, a)
    if _is_sympy_scalar(a):
        return sp.log(1 + sp.exp(a, evaluate=False))
    return Array(elementwise("softplus", functools.partial(make, "softplus"), a))


@in_default_mode
@acts_like(np.exp, "sg.sigmoid")
def sigmoid(a: Any) -> Any:
    """`1 / (1 + exp(-a))`, without overflow.

    >>> sg.trace(sg.sigmoid).grad()(0.0)
    0.25
    """
    if _is_numeric(a):
        from scipy import special

        return special.expit(a)
    if _is_sympy_scalar(a):
        return 1 / (1 + sp.exp(-a, evaluate=False))
    return Array(elementwise("sigmoid", functools.partial(make, "sigmoid"), a))


implements(np.logaddexp.reduce)(lambda a, axis=0, *, keepdims=False: logsumexp(a, axis, keepdims))
