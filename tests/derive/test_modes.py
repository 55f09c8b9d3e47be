"""Reverse mode, forward mode, Jacobians and streams agree with finite differences."""

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.derive.forward import pushforward
from symgrad.derive.jacobian import _forward, _reverse, streams
from symgrad.derive.reverse import pullback
from tests.graphs import GRAPHS, X, values_for


def differences(output, given):
    columns = []
    for step in 1e-6 * np.eye(given[X].size):
        ahead, behind = (evaluate([output], given | {X: given[X] + s})[0] for s in (step, -step))
        columns.append((ahead - behind) / 2e-6)
    return np.stack(columns, -1)


def assembled(output, given, shape):
    dense = np.zeros(shape)
    for stream in streams([output], [X])[0][0]:
        parts = [stream.condition, stream.value, *stream.row, *stream.column]
        kept, value, *at = evaluate([g.array_over(stream.indices, p) for p in parts], given)
        np.add.at(dense, tuple(i[kept] for i in at), value[kept])
    return dense


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_every_mode_gives_the_jacobian(name, order):
    given, output = values_for(6), GRAPHS[name]()
    rng = np.random.default_rng(0)
    if order == 2:
        squares = g.reduce("sum", g.axes(output.shape), g.powi(g.element(output), 2))
        [output] = pullback([squares], [g.ONE], [X])
    expected = differences(output, given)
    ct, tangent = g.variable("ct", g.REAL, output.shape), g.variable("t", g.REAL, X.shape)
    given |= {ct: rng.normal(size=expected.shape[:-1]), tangent: rng.normal(size=6)}
    roots = [*_reverse([output], [X]), *_forward([output], [X])]
    roots += pullback([output], [ct], [X]) + pushforward([output], [X], [tangent])
    reverse, forward, pulled, pushed = evaluate(roots, given)
    np.testing.assert_allclose(reverse, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())
    close = {"rtol": 1e-10, "atol": 1e-12 * np.abs(expected).max()}
    np.testing.assert_allclose(forward, reverse, **close)
    np.testing.assert_allclose(assembled(output, given, expected.shape), reverse, **close)
    np.testing.assert_allclose(pulled, np.tensordot(given[ct], reverse, reverse.ndim - 1), **close)
    np.testing.assert_allclose(pushed, reverse @ given[tangent], **close)
