"""The band solver of implicit steps."""

import numpy as np

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.routines.banded import banded_solver
from tests.exported import load_python


def test_a_band_that_needs_pivoting_is_solved():
    rng = np.random.default_rng(0)
    matrix, sides = np.triu(np.tril(rng.normal(size=(9, 9)), 2), -2), rng.normal(size=(3, 9))
    matrix[0, 0] = 0
    a, b = sg.array("a", (9, 9)), sg.array("b", (3, 9))
    x = banded_solver(lambda i, j: g.read(a._node, [i, j]), g.integer(9), 2)(b._node)
    f = sg.function([a, b], sg.Array(x))
    [interpreted] = interpreter.evaluate([x], {a._node: matrix, b._node: sides})
    for found in f(matrix, sides), interpreted, load_python(f)(matrix, sides):
        np.testing.assert_allclose(found, np.linalg.solve(matrix, sides.T).T, rtol=1e-11)
