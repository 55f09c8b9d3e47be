"""Small graphs of every kind of node, written without a front end, to test passes on."""

import numpy as np

from symgrad import graph as g
from symgrad.derive.jacobian import jacobian
from symgrad.derive.reverse import pullback

N, E = g.size("n"), g.size("e")
X, PICKS = g.variable(0, g.REAL, [N]), g.variable(1, g.INT, [E])
INPUTS = (X, PICKS)
GRAPHS = {}


def values_for(n):
    rng = np.random.default_rng(n)
    return {X: rng.uniform(0.5, 1.5, n), PICKS: rng.integers(0, max(n, 1), 2 * n)}


def with_derivatives(output):
    squares = g.reduce("sum", g.axes(output.shape), g.powi(g.element(output), 2))
    return [output, squares, *pullback([squares], [g.ONE], [X]), *jacobian([output], [X])[0]]


def graph(make):
    GRAPHS[make.__name__] = make
    return make


def x(i):
    return g.read(X, [i])


def total(length, term, *used, kind="sum"):
    [i] = g.fresh([length], *used)
    return g.reduce(kind, [i], term(i))


def cubes():
    return g.tabulate([N], lambda i: g.powi(x(i), 3))


GRAPHS["elementwise"] = cubes


@graph
def stencil():
    c = cubes()
    return g.tabulate([g.pos(N - 2)], lambda i: g.read(c, [i]) * x(i + 2) - g.read(c, [i + 1]))


@graph
def strided_and_reversed():
    return g.tabulate([N // 2], lambda i: g.read(cubes(), [2 * i + 1]) / x(N - 1 - i))


@graph
def reshaped():
    square = g.tabulate([N // 2, 2], lambda i, j: g.read(cubes(), [2 * i + j]) * x(j))
    return g.tabulate([2 * (N // 2)], lambda k: g.powi(g.read(square, [k // 2, k % 2]), 2))


@graph
def flattened_outer_product():
    outer = g.tabulate([N, N], lambda i, j: x(i) / x(j) + x(j))
    return g.tabulate([N * N], lambda k: g.powi(g.read(outer, [k // N, k % N]), 2))


@graph
def gather():
    return g.tabulate([E], lambda e: g.read(cubes(), [g.read(PICKS, [e])]))


@graph
def scatter_of_gather():
    def term(p, e):
        return g.select(g.equal(p, g.read(PICKS, [e])), g.read(gather(), [E - 1 - e]), 0.0)

    return g.tabulate([N], lambda p: x(p) * total(E, lambda e: term(p, e), p))


@graph
def pairs():
    gaps = g.tabulate([N, N], lambda i, j: x(i) - 3 * x(j) + i - j)
    energy = g.tabulate([N, N], lambda i, j: g.select(i < j, 1 / g.read(gaps, [i, j]), 0.0))
    return g.reduce("sum", g.axes([N, N]), g.element(energy))


@graph
def convolution():
    return g.tabulate([g.pos(N - 2)], lambda i: total(3, lambda k: x(i + k) * x(k), i))


@graph
def matrix_products():
    a = g.tabulate([N, N], lambda i, j: x(i) / (x(j) + i))
    b = g.tabulate(
        [N, N], lambda i, j: total(N, lambda k: g.read(a, [i, k]) * g.read(a, [k, j]), j)
    )
    return g.tabulate([N], lambda i: total(N, lambda j: g.read(b, [i, j]) * x(j), i))


@graph
def normalised():
    largest = total(N, x, kind="max")
    return g.tabulate([N], lambda i: (x(i) - largest) / total(N, lambda j: x(j) * x(j)))


@graph
def products():
    return g.stack([total(N, x, kind="prod"), total(3, lambda k: x(k) + 1, kind="prod")])


@graph
def scalars():
    shared = x(0) * x(1) / x(2)
    return g.stack([shared, shared * x(N - 1), g.ONE, g.select(x(0) < 1, shared * shared, x(3))])


@graph
def columns():
    table = g.tabulate([N, 3], lambda i, k: g.choose(k, [x(i), x(i) * x(0), g.read(cubes(), [i])]))
    return g.tabulate([N, 3], lambda i, k: g.read(table, [i, k]) * g.read(table, [i, 2]))


@graph
def joined():
    return g.tabulate([2 * N], lambda i: g.select(i < N, g.read(cubes(), [i]), 1 / x(i - N)))


@graph
def recurrence():
    a, b, row = (g.placeholder(g.REAL, shape) for shape in ((), (N,), ()))
    step = [a * row / 2 + x(0), g.tabulate([N], lambda i: g.read(b, [i]) / (a + x(i))), a * a]
    _, last, ys = g.scan(N, [(a, x(1)), (b, cubes())], [(row, X)], step)
    return g.tabulate([N], lambda i: g.read(last, [i]) + g.read(ys, [i]))


@graph
def nested_recurrence():
    a, b, row = (g.placeholder(g.REAL, ()) for _ in range(3))
    [inner] = g.scan(g.integer(3), [(b, a)], [], [b * row / 2 + x(2)])
    return g.scan(N, [(a, x(0))], [(row, X)], [inner, inner / a], control=g.REVERSE)[1]


@graph
def recurrence_with_lookup():
    a, at = g.placeholder(g.REAL, ()), g.placeholder(g.INT, ())
    step = [a / 2 + g.read(cubes(), [at]) * x(0) / (1 + a * a)]
    return g.scan(E, [(a, x(0))], [(at, PICKS)], step)[0]
