"""NumPy's groups, draws and subclasses of arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from scipy.spatial import ConvexHull

import symgrad as sg
from tests.frontend.python.checks import POINTS, assert_one_reading, assert_right

pytestmark = pytest.mark.usefixtures("without_compiling")
GROUPS, X = np.array([0, 2, 1, 2, 0, 2]), np.cos(np.arange(18.0)).reshape(6, 3)


class Design(np.ndarray):
    def __array_finalize__(self, parent):
        self.names = getattr(parent, "names", None)


DESIGN = X.copy().view(Design)


def extremes(p):
    high, low = np.full(4, -np.inf), np.tile(p, (3, 1))
    np.maximum.at(high, GROUPS, X @ p)
    np.minimum.at(low, GROUPS, X * p[0])
    return np.exp(high).sum() + np.sum(low**2)


@pytest.mark.parametrize(
    "f",
    [
        extremes,
        lambda p: np.log(np.bincount(GROUPS, weights=np.exp(X @ p))).sum(),
        lambda p: np.sin(np.add.reduceat(X @ p, [0, 3, 3, 1, 5])).sum(),
        lambda p: np.maximum.reduceat((X * p).T, [0, 2], axis=1).prod(),
        lambda p: np.sum(DESIGN @ p * np.dot(DESIGN, p) + DESIGN.dot(p)) + p @ DESIGN[0],
    ],
)
def test_groups_and_subclasses_are_compiled(f):
    assert_one_reading(f)


def test_a_tie_in_a_scattered_maximum_is_shared():
    def f(x):
        np.maximum.at(best := np.full(2, -np.inf), [0, 0, 0, 0, 0], x)
        return best[0]

    assert_allclose(sg.grad(f)(np.array([1.0, 2, -np.inf, 2, 0])), [0, 0.5, 0, 0.5, 0])
    assert np.isnan(sg.jit(f)(np.array([1.0, np.nan, 0, 2, 0])))


def test_later_calls_see_other_groups_and_data():
    groups, design = GROUPS.copy(), DESIGN.copy()
    for least in 0, 3:
        f = lambda p, least=least: np.bincount(groups, design[:, 0] * (design @ p), least)
        own = sg.jit(f)
        for groups[0] in 0, 4:
            design[:] += 1
            assert_allclose(own(POINTS[0]), f(POINTS[0]))


def test_a_polynomial_with_conjugate_roots_is_real():
    assert_right(lambda p: signal.lfilter(*signal.butter(2, p[0] / 2), np.ones(4))[-1])
    assert_right(lambda p: np.poly([p[0] + 1j * p[1], p[0] - 1j * p[1]]).max())


def draws(rng, p):
    scale = p * p
    found = [rng.normal(p, scale[0], (2, 3)).prod(), rng.normal(loc=p[1])]
    found += [rng.uniform(p[0], 2, 2)[1], rng.exponential(scale)[2], rng.lognormal(p[0], scale[1])]
    found += [rng.laplace(1, scale[0]), rng.logistic(p)[0], rng.gumbel(p[0], scale[1])]
    return np.array(
        [*found, rng.gamma([1, 2, 3], scale[0])[2], rng.rayleigh(scale[1]), rng.random()]
    )


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_of_a_seeded_generator(make):
    assert_one_reading(lambda p: np.sin(draws(make(4), p)).sum())
    with pytest.raises(ValueError, match="scale"):
        sg.grad(lambda s: make(4).normal(0, s))(-1.0)


def test_draws_from_outside_leave_the_state_that_numpy_would():
    rng, twin, state = np.random.default_rng(1), np.random.RandomState(1), np.random.get_state()
    for ours, theirs in (rng, np.random.default_rng(1)), (np.random, twin):
        np.random.seed(1)
        f = sg.jit(lambda p, ours=ours: draws(ours, p))
        for p in POINTS[:2]:
            assert_allclose(f(p), draws(theirs, p), 1e-14)
    np.random.set_state(state)


def test_a_generator_made_from_a_shared_one_is_not_frozen():
    bits, twin = np.random.PCG64(1), np.random.default_rng(1)
    slope = sg.grad(lambda x: x * np.random.Generator(bits).random())
    assert [slope(1.0), slope(1.0)] == list(twin.random(2))


MATRIX = np.eye(3).view(np.matrix)


def filled(p):
    own = MATRIX.copy()
    own[0, 1] = p[0]
    return own.sum()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda p: np.matrix(p).sum(), "np.matrix cannot.*@"),
        (lambda p: np.asmatrix(p).sum(), "np.matrix cannot.*@"),
        (lambda p: (p[0] * MATRIX).sum(), "np.matrix cannot.*@"),
        (lambda p: MATRIX.dot(p).sum(), "np.matrix cannot.*@"),
        (filled, "np.matrix cannot.*@"),
        (lambda p: ConvexHull(X**3 * p).volume, ": ConvexHull has no derivative"),
        (lambda p: np.random.default_rng(0).beta(p[0], 1), "beta has no derivative"),
        (lambda p: np.multiply.at(p, [0, 0], p[1]), "np.multiply.at has no derivative"),
        (lambda p: p.byteswap().sum(), "p.byteswap has no derivative"),
    ],
)
def test_a_refusal_names_the_operation(f, message):
    with pytest.raises(sg.DerivativeError, match=message):
        sg.grad(f)(POINTS[0])
