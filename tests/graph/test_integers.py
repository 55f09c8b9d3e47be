"""Integer formulas keep their values, and nothing false is proved: kernels drop guards on that."""

import itertools
import random

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.interpreter import evaluate

N, M = g.size("n"), g.size("m")
EXTENTS = [N, M, g.pos(N - 2), N * M, (N + 1) // 2, g.imin(N, 3), g.integer(4), N + M]


def divided(a, b):
    return np.where(b == 0, 0, a // np.where(b == 0, 1, b))


OPERATIONS = [
    (lambda a, b: a + b, np.add),
    (lambda a, b: a - b, np.subtract),
    (lambda a, b: a - b, np.subtract),
    (lambda a, b: a * b, np.multiply),
    (g.floordiv, divided),
    (g.mod, lambda a, b: a - b * divided(a, b)),
    (g.imax, np.maximum),
    (g.imin, np.minimum),
    (lambda a, b: g.select(a < b, a + 1, b), lambda a, b: np.where(a < b, a + 1, b)),
    (
        lambda a, b: g.to_int((a >= 0) & (a < b) | g.equal(a, b + 1)),
        lambda a, b: ((a >= 0) & (a < b) | (a == b + 1)) * 1,
    ),
]


def formula(rng, indices, depth):
    """A node, and the same as a function of the leaves' values."""
    if depth == 0:
        leaf = rng.choice([N, M, *indices, *indices, g.integer(rng.randint(-3, 4))])
        return leaf, lambda values: values.get(leaf, leaf.attr)
    make, compute = rng.choice(OPERATIONS)
    (a, left), (b, right) = (formula(rng, indices, rng.randrange(depth)) for _ in range(2))
    return make(a, b), lambda values: compute(left(values), right(values))


@pytest.mark.parametrize("seed", range(6))
def test_simplified_formulas_and_proofs_hold_at_every_point(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(10):
        indices = g.axes(rng.choices(EXTENTS, k=2))
        cases = [formula(rng, indices, 4) for _ in range(30)]
        arrays = [g.array_over(indices, node) for node, _ in cases]
        for n, m in itertools.product([0, 1, 2, 3, 7], [0, 1, 2, 5]):
            found = evaluate(arrays, {}, {"n": n, "m": m})
            values = {N: n, M: m} | dict(zip(indices, np.indices(found[0].shape)))
            for (node, compute), actual in zip(cases, found):
                assert (actual == compute(values)).all(), (node, n, m)
                assert (actual >= 0).all() or not g.nonnegative(node), (node, n, m)
        proved += sum(g.nonnegative(node) for node, _ in cases)
    assert proved > 50


def test_slices_and_reshapes_need_no_guards():
    i, flat = g.index(0, g.pos(N - 1)), g.index(0, N * M)
    assert g.in_range([i + 1, N - 1 - i], [N, N]) is g.TRUE
    assert g.in_range([flat // M, flat % M], [N, M]) is g.TRUE
    assert flat // M * M + flat % M is flat


def test_a_remainder_by_a_size_that_may_be_zero_keeps_its_guard():
    assert g.in_range([g.index(0, N) % M], [M]) is not g.TRUE
