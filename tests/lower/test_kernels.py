"""Compiled kernels give what the interpreter gives, at every size."""

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.compile import kernel_for
from symgrad.rewrite.simplify import simplify
from tests.graphs import GRAPHS, INPUTS, values_for, with_derivatives


def assert_close(actual, expected, rtol=1e-10):
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=rtol, atol=rtol * np.abs(e).max(initial=0))


@pytest.mark.parametrize("name", GRAPHS)
def test_kernel_agrees_with_the_interpreter(name):
    roots = with_derivatives(GRAPHS[name]())
    kernel = kernel_for(g.Program(INPUTS, tuple(roots)), np.dtype(float))
    for n in (4, 8, 9, 17, 40):
        given = values_for(n)
        expected = evaluate(roots, given)
        assert_close(evaluate(simplify(roots), given), expected)
        assert_close(kernel.call(*given.values()), expected)
