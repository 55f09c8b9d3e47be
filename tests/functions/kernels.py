"""Scalar nodes as a compiled Function."""

import numpy as np

import symgrad as sg
from symgrad import graph as g
from symgrad.derive.reverse import pullback
from symgrad.frontend.array import Array

X, Y, Z = (sg.array(name)._node for name in "xyz")


def d(node, *wrt):
    """The derivative in each of `wrt` in turn."""
    for x in wrt:
        [node] = pullback([node], [g.ONE], [x])
    return node


def computed(nodes, *arguments):
    """The nodes' values at X, Y and Z, as many of those as there are arguments."""
    inputs = [Array(x) for x in (X, Y, Z)[: len(arguments)]]
    return np.array(sg.function(inputs, tuple(map(Array, nodes)))(*arguments))
