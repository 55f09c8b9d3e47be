"""Linear algebra and special functions of complex numbers."""

import mpmath
import numpy as np
import pytest
import scipy.linalg as la
import scipy.special

import symgrad as sg
from tests.complex_values import assert_like_numpy, interpreted, normal

A, B = normal(4, 4), normal(4, 2)


@pytest.mark.parametrize(
    ("code", "how"),
    [
        (lambda a, b: np.linalg.solve(a, b) + np.linalg.solve(a.real, b[:, 0])[:, None], "named"),
        (lambda a, b: np.linalg.inv(np.stack([a, a.T])[:, :2, :2]), "jit"),
        (lambda a, b: np.linalg.det(a) + np.linalg.det(a[:3, :3]), "jit"),
        (lambda a, b: np.linalg.slogdet(a).sign + np.linalg.slogdet(a)[1], "named"),
        (lambda a, b: np.linalg.cholesky(a + 9 * np.eye(4), upper=True), "jit"),
        (lambda a, b: np.linalg.matrix_power(a, -3) + np.linalg.matrix_power(a, 0), "jit"),
        (lambda a, b: np.linalg.eigh(a)[1] + np.linalg.eigvalsh(a, "U"), "named"),
        (lambda a, b: np.linalg.eigh(a, "U").eigenvectors, "jit"),
        (lambda a, b: np.linalg.norm(a) + np.linalg.norm(b, 1) + np.linalg.norm(b, 3, 0), "jit"),
        (lambda a, b: np.linalg.norm(a, 2) + np.linalg.norm(b, "nuc") + la.svdvals(b), "jit"),
        (lambda a, b: np.linalg.lstsq(b, a[0])[0] + np.linalg.pinv(b).T, "jit"),
        (lambda a, b: la.expm(1j * a.real) + la.sqrtm(a) + la.toeplitz(b[:, 0]), "jit"),
        (lambda a, b: la.solve(a, b, assume_a="her") + la.solve_triangular(a, b, "C"), "jit"),
        (lambda a, b: la.cho_solve(la.cho_factor(a + 9 * np.eye(4)), b), "jit"),
        (
            lambda a, b: abs(la.eigh(a)[1]) + abs(la.eigh(a, a + 9 * np.eye(4), lower=False)[1]),
            "jit",
        ),
        (lambda a, b: la.solve_banded((1, 2), a, b), "jit"),
        (lambda a, b: la.solve_continuous_lyapunov(a, b @ b.T), "jit"),
    ],
)
def test_linear_algebra_is_numpys(code, how):
    assert_like_numpy(code, A, B, how=how)


@pytest.mark.parametrize(
    "name",
    ["wofz", "erf", "erfc", "erfi", "erfcx", "dawsn", "gamma", "loggamma", "psi", "exp1", "expi"],
)
def test_a_special_function_is_scipys(name):
    function = getattr(scipy.special, name)
    assert_like_numpy(lambda z: function(z), B)


@pytest.mark.parametrize("name", ["jv", "yv", "iv", "kv", "hankel1", "hankel2"])
def test_a_bessel_function_is_scipys(name):
    function = getattr(scipy.special, name)
    assert_like_numpy(lambda z: function(np.array([0, 1.5]), z), B)


def faddeeva(z):
    return mpmath.exp(-z * z) * mpmath.erfc(-1j * z)


def test_the_derivatives_of_wofz_keep_their_digits_far_out():
    points = np.array([0.5 + 0.1j, 6.9, 7.1, 7.5 + 0.05j, 30 + 2j, 1e5j, 8 - 0.5j, 6 - 5j, 1e6])
    f = sg.trace(lambda t, z: scipy.special.wofz(z + t), z=sg.array("z", "n", complex))
    for order, rtol in (1, 1e-12), (2, 1e-10):
        f = f.jacobian("t")
        with mpmath.workdps(60):
            wanted = [complex(mpmath.diff(faddeeva, mpmath.mpc(z), order)) for z in points]
        np.testing.assert_allclose(interpreted(f, 0.0, points), wanted, rtol=rtol)


@pytest.mark.parametrize("point", [(0.3, 1.2, 0.4), (500, 0.01, 0.5), (9, 0.8, 0), (1, 0, 2)])
def test_the_voigt_profile_in_its_tails_and_at_its_limits(point):
    def profile(x, sigma, gamma):
        width = abs(sigma) * mpmath.sqrt(2) + mpmath.mpf(10) ** -30
        return faddeeva((x + 1j * gamma) / width).real / (width * mpmath.sqrt(mpmath.pi))

    f = sg.trace(lambda p: scipy.special.voigt_profile(p[0], p[1], p[2]), p=3).value_and_grad()
    value, slope = interpreted(f, np.array(point, float))
    assert value == pytest.approx(scipy.special.voigt_profile(*point), rel=1e-13, abs=0)
    with mpmath.workdps(150):
        wanted = [
            float(mpmath.diff(profile, point, k, h=1e-25)) for k in np.eye(3, dtype=int).tolist()
        ]
    np.testing.assert_allclose(slope, wanted, rtol=1e-12)
