"""The stable forms that NumPy has no name for."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.dispatch import implements
from symgrad.frontend.numpy.elementwise import elementwise, isinf
from symgrad.frontend.numpy.reductions import Reduction, settled
from symgrad.graph import Node
from symgrad.graph.functions import make


def _peak(values: Node, axis: Any) -> Node:
    r = Reduction("", values, axis, keepdims=True)
    return r.result(r.reduce("max", r.term))


def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(a), axis))`, without overflow. Of no elements it is -inf.

    >>> import symgrad as sg
    >>> sg.trace(lambda x: sg.logsumexp(x), x="n")([1000.0, -np.inf])
    1000.0
    """
    values = settled(a)
    r = Reduction("logsumexp", values, axis, keepdims)
    peak = r.beside(_peak(values, axis))
    total = r.reduce("sum", make("exp", r.term - g.stop(peak)))
    return Array(r.result(g.select(isinf(peak), peak, g.stop(peak) + make("log", total))))


def softmax(a: Any, axis: Any = None) -> Array:
    """`exp(a) / sum(exp(a), axis)`, without overflow. As in SciPy, None is all the axes.

    >>> import symgrad as sg
    >>> sg.trace(lambda x: sg.softmax(x), x="n")([1000.0, 1000.0, -np.inf])
    array([0.5, 0.5, 0. ])
    """

    def weight(x: Node, peak: Node) -> Node:
        return make("exp", g.select(g.equal(x, math.inf), 0, x - g.stop(peak)))

    values = settled(a)
    weights = elementwise("softmax", weight, values, _peak(values, axis))
    r = Reduction("softmax", weights, axis, keepdims=True)
    return Array(elementwise("softmax", g.div, weights, r.result(r.reduce("sum", r.term))))


def softplus(a: Any) -> Array:
    """`log(1 + exp(a))`, without overflow.

    >>> import symgrad as sg
    >>> sg.trace(sg.softplus)(1000.0)
    1000.0
    """
    return Array(elementwise("softplus", functools.partial(make, "softplus"), a))


def sigmoid(a: Any) -> Array:
    """`1 / (1 + exp(-a))`, without overflow.

    >>> import symgrad as sg
    >>> sg.trace(sg.sigmoid).grad()(0.0)
    0.25
    """
    return Array(elementwise("sigmoid", functools.partial(make, "sigmoid"), a))


implements(np.logaddexp.reduce)(lambda a, axis=0, *, keepdims=False: logsumexp(a, axis, keepdims))
