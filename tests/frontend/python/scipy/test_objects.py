"""SciPy's linear systems, rotations and trees, and functions that had no rule."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import signal, spatial, special, stats
from scipy.spatial.transform import Rotation

import symgrad as sg
from tests.frontend.python.scipy.compare import assert_agrees

A, B, C = np.array([[0, 1.0], [-2, -0.3]]), np.array([[0], [1.0]]), np.array([[1.0, 0]])
T, X = np.linspace(0, 2, 4), np.random.default_rng(0).random((5, 3))
TURN = Rotation.from_rotvec([0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    "code",
    [
        lambda a: signal.bilinear([a, 1], [0.1, a], fs=10),
        lambda a: signal.lti([a], [0, 1, a]).to_discrete(0.1).step(n=3)[1],
        lambda a: signal.dlsim((A * a, B, C, 0, 0.1), T)[1],
        lambda a: signal.bode(([a], [1, 4 * a, 1]), T + 0.1)[1:],
    ],
)
@pytest.mark.filterwarnings("ignore:Badly conditioned")
def test_linear_systems(code):
    assert_agrees(code, 0.5)


def test_a_number_times_a_polynomial_means_what_it_does_in_numpy():
    assert_agrees(lambda a: (float(a) * np.poly1d([1, 2]))[0] + (a[()] * np.poly1d([a, 3]))[0], 0.5)


def test_an_input_that_is_zero_keeps_its_slope():
    code = lambda u: signal.lsim((A, B, C, 0), u * T, T, [1, 0])[1][-1]
    assert_allclose(sg.value_and_grad(code)(0.0), (code(0.0), code(1.0) - code(0.0)))


def test_a_coefficient_that_scipy_drops_is_refused():
    with pytest.raises(sg.DerivativeError, match="dropped for being 0"):
        sg.grad(lambda a: signal.lti([a, 1], [1, 1, 1]).num[0])(0.0)


@pytest.mark.skipif(not hasattr(spatial.transform, "_rotation_xp"), reason="SciPy before 1.17")
@pytest.mark.parametrize(
    "code",
    [
        lambda v: (TURN * Rotation.from_euler("zyz", v + 0.3).inv()).apply(X),
        lambda v: Rotation.from_rotvec(v).as_quat(),
        lambda v: Rotation.from_matrix(TURN.as_matrix() + v).as_mrp(),
    ],
)
def test_rotations(code):
    assert_agrees(code, np.zeros(3), step=1e-4)


def test_a_tree_finds_the_neighbours_of_each_call():
    def energy(x):
        tree = spatial.cKDTree(x)
        i, j = tree.query_pairs(0.8, output_type="ndarray").T
        return np.sum((x[i] - x[j]) ** 2) + np.sum(tree.query(X[:2] + 0.1, 2)[0])

    both = sg.value_and_grad(lambda a: energy(a * X))
    for a in 1.0, 0.6:
        slope = (energy((a + 1e-6) * X) - energy((a - 1e-6) * X)) / 2e-6
        assert_allclose(both(a), (energy(a * X), slope), 1e-7)


@pytest.mark.parametrize("rho", [-0.9999, 0.0])
def test_the_bivariate_normal_cdf(rho):
    points = np.array([[0, 0], [0.3, -0.29], [1, np.inf], [-np.inf, 1]])
    code = lambda m, r: stats.multivariate_normal.cdf(points, m, [[1, r], [r, 1]])
    assert_agrees(code, [0, 0], rho, rtol=1e-5, step=1e-8 if rho < 0 else 1e-6)


def test_a_quotient_of_bessel_functions_of_many_orders():
    n = np.arange(5)
    code = lambda k: np.sum(
        special.spherical_jn(n, k, True) / (k * special.spherical_yn(n, k, True))
    )
    assert_allclose(sg.grad(code)(1.3), (code(1.3 + 1e-6) - code(1.3 - 1e-6)) / 2e-6, 1e-7)


@pytest.mark.skipif(not hasattr(special, "sph_harm_y"), reason="SciPy before 1.15")
def test_spherical_harmonics():
    n, m = np.array([0, 1, 3, 3, 1]), np.array([0, 1, -1, 2, 2])
    assert_agrees(lambda a, b: special.sph_harm_y(n, m, a, b).real, [1, -1, 4, 0, 2], 0.3)
    t = sp.Symbol("t")
    f = sg.function([t], sp.Ynm(3, -1, t, 0.3))
    assert_allclose(f([0.5, 4]), special.sph_harm_y(3, -1, [0.5, 4], 0.3))
