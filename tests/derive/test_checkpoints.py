"""Reverse mode through a long loop stores a few carries, and runs the steps between again."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symgrad import graph as g
from symgrad.compile import host, loops_for
from symgrad.derive import checkpoints
from tests.loops import PLAIN, assert_agrees, gradient, traced


def forced(s, v, steps):
    def step(u, t):
        u = u + 0.1 * np.sin(np.roll(u, 1) * v[0] + t)
        return u, u[0] * u[1]

    last, ys = s.scan(step, v, v[1] * s.arange(steps))
    return np.sum(last**2) + np.sum(ys * np.cos(s.arange(steps)))


def until(s, v):
    step = lambda c: (c[0] + 0.1 * np.sin(c[0] * v), c[1] + v[0])
    return np.sum(s.while_loop(lambda c: c[1].real < 7.1, step, (v, 0.0))[0] ** 2)


@pytest.mark.parametrize(
    "code", [lambda s, v: forced(s, v, 12), lambda s, v: forced(s, v, 23), until]
)
@pytest.mark.sample(3)
def test_checkpoints_change_no_derivative(code, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_STORED", 0)
    f, v = traced(code, "n"), np.linspace(0.2, 0.9, 6)
    assert_agrees(code, f, v)
    assert_allclose(f.value_and_grad()(v)[0], code(PLAIN, v))
    assert_allclose(f.grad().vjp()(v, v), f.hvp()(v, v))


def test_named_lengths_may_leave_no_block_or_nothing_over(monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_STORED", 0)
    code = lambda s, v: forced(s, v, v.shape[0] - 2)
    slope = traced(code, "n").grad()
    for n in 3, 16, 30, 33:
        v = np.linspace(0.2, 0.9, n)
        assert_allclose(slope(v), gradient(code, v))


def test_the_memory_of_a_gradient_grows_like_the_root_of_the_steps():
    def states(steps):
        program = (
            traced(lambda s, v: forced(s, v, steps), 10**5).value_and_grad()._definition.program
        )
        scratch = loops_for(program, host(False)).scratch
        return sum(g.fixed(buffer.size) or 0 for buffer in scratch) / 10**5

    assert states(10_000) < 250
    assert states(100) > 100  # A short history is cheaper to store.
