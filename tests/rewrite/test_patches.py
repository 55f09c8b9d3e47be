"""A patched point has the derivatives of the formula around it, or NaN: never the patch's."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symgrad as sg
from tests.fuzz.python.checking import interpreting

Z = np.array([1.0, 2, 5])
P, LOGS = Z / Z.sum(), np.log(Z)


def beside(f, x, h=0.004):
    """The slope and the curvature of a polynomial through points on both sides."""
    steps = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
    _, slope, half, *_ = np.polynomial.polynomial.polyfit(steps, [f(x + h * k) for k in steps], 7)
    return slope / h, 2 * half / h**2


def pareto(x):
    return Z.sum() if x == 0 else (1 + 1 / x) * np.log1p(Z * x).sum()


def with_a_tolerance(x):
    return 2.0 if abs(x) < 1e-8 else np.log1p(2 * x) / x


def power_mean(x):
    return np.exp(LOGS.mean()) if np.isclose(x, 0) else np.mean(Z**x) ** (1 / x)


def renyi_entropy(x):
    if x != 1:
        total = np.sum(P**x)
        return np.log(total) / (1 - x)
    return -P @ np.log(P)


def double_pole(x):
    return np.log(np.var(LOGS) if x == 0 else np.var(Z**x) / x**2)


def by_columns(x):
    rates, a = x * np.array([1.0, 0.5]), np.outer(Z, [1, 0.3])
    return np.sum(np.where(rates == 0, a.sum(0), np.expm1(a * rates).sum(0) / rates) ** 2)


def with_a_safe_divisor(x):
    safe = np.where(x == 0, 1, x)
    return np.where(x == 0, Z.sum(), np.expm1(Z * abs(safe)).sum() / abs(safe)) + x


def box_cox(x):
    return stats.boxcox_llf(x, Z) + stats.boxcox_llf(x, [3, np.nan, 4, 9], nan_policy="omit")


def yeo_johnson(x):
    return np.sum(stats.yeojohnson(Z - 1.5, x))


@pytest.mark.parametrize(
    ("f", "point"),
    [
        *[(f, 0.0) for f in (pareto, with_a_tolerance, power_mean, double_pole, by_columns)],
        *[(box_cox, 0.0), (yeo_johnson, 0.0), (yeo_johnson, 2.0), (renyi_entropy, 1.0)],
    ],
)
def test_a_patched_point_has_the_derivatives_of_the_limit(f, point):
    (value, slope), curvature = sg.value_and_grad(f)(point), sg.hessian(f)(point)
    with np.errstate(all="ignore"):
        assert_allclose([value, slope, curvature], [f(point), *beside(f, point)], 1e-6)


def test_a_kink_at_the_patch_has_the_mean_slope():
    assert_allclose(sg.grad(with_a_safe_divisor)(0.0), 1)


def test_mixed_derivatives_at_a_patched_entry_of_a_vector():
    def f(p, z):
        return np.sum(z * p[0]) if p[1] == 0 else np.log1p(z * p[0] * p[1]).sum() / p[1]

    traced, s, (a, b, c) = sg.trace(f, p=2, z="n"), 3.0, [np.sum(Z**k) for k in (1, 2, 3)]
    assert_allclose(traced.grad("p")([s, 0], Z), [a, -(s**2) * b / 2])
    assert_allclose(traced.hessian("p")([s, 0], Z), [[0, -s * b], [-s * b, 2 * s**3 * c / 3]])
    assert traced.grad("p").check()


def test_a_limit_that_is_not_found_is_nan_by_what_is_tested():
    def f(x, y):
        return y * Z.sum() if x == 0 else y * (np.prod(1 + Z * x) - 1) / x

    value, (by_x, by_y) = sg.trace(f).value_and_grad()(0.0, 2.0)
    assert value == 16 and np.isnan(by_x) and by_y == 8
    assert np.isnan(sg.trace(f).hessian("x")(0.0, 2.0))


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: 3 + 2 * x if x == 0 else np.log1p(Z * x).sum() / x, 2),
        (lambda x: 2 * x if x == 0 else np.exp(Z * x).sum() / x, 2),
        (lambda x: np.sum(np.where(x == 0, 0, x * Z * np.log(x * Z))), 0),
        (lambda x: 0 if abs(x) < 1e-12 else np.log(abs(x)), 0),
        (lambda x: np.sum(0 if (r := np.linalg.norm(x * Z)) == 0 else x * Z * np.exp(-r) / r), 0),
    ],
)
def test_a_guard_against_a_jump_or_a_pole_keeps_its_slope(f, slope):
    assert sg.grad(f)(0.0) == slope


def test_a_count_has_its_slopes_where_its_parameter_is_at_an_end():
    k = np.array([0, 1, 2, 400])
    poisson = lambda mu: stats.poisson.pmf(k, mu)
    assert_allclose(sg.jacobian(poisson)(0.0), [-1, 1, 0, 0])
    binomial = lambda p: stats.binom.pmf(k, 400, p)
    assert_allclose(sg.jacobian(binomial)(0.0), [-400, 400, 0, 0])
    assert_allclose(sg.jacobian(binomial)(1.0), [0, 0, 0, 400])


def test_an_unknown_limit_is_nan_in_code_that_may_raise():
    def f(x):
        return -Z.sum() if x == 0 else (np.linalg.inv(np.eye(3) + x * np.diag(Z)).sum() - 3) / x

    assert np.isnan(sg.grad(f)(0.0))


SHOWN = []


def noisy_box_cox(x):
    if x == 0:
        SHOWN.append(x)
        return LOGS.sum()
    print("This is not reached at 0.")
    return np.sum((Z**x - 1) / x)


def noisy_in_each_column(x):
    total = 0
    for z, power in zip(Z, x * Z):
        if abs(power) < 1e-8:
            total += np.log(z)
        else:
            print(end="")
            total += (z**power - 1) / power
    return total


def caught(x):
    try:
        return math.expm1(x) / x
    except ZeroDivisionError:
        return 1.0


@pytest.mark.parametrize(
    "f",
    [
        noisy_in_each_column,
        caught,
        eval("lambda x: np.expm1(x) / x if x > 0 or x < 0 else 1"),
        eval("lambda x: 10 ** (1 / 3) if np.isclose(x, 0) else np.mean(Z**x) ** (1 / x)"),
        lambda x: np.cumsum((w := np.array([x, 1, 3 * x]))[w != 0])[-1],
    ],
)
def test_a_patch_that_is_decided_by_value_has_the_slope_of_the_limit(f):
    assert_allclose(sg.value_and_grad(f)(0.0), [f(0.0), beside(f, 0.0)[0]], 1e-6)


def test_the_side_beside_a_decided_patch_has_no_effects(capsys):
    assert_allclose(sg.hessian(noisy_box_cox)(0.0), np.sum(LOGS**3) / 3)
    assert SHOWN == [0] and not capsys.readouterr().out
    assert_allclose(sg.jit(noisy_box_cox).function(0.0).grad("x")(0.0), np.sum(LOGS**2) / 2)
    with pytest.raises(sg.DerivativeError, match=r"test_patches.py:\d+.*np.where"):
        sg.grad(sg.grad(noisy_box_cox))(0.0)


def test_a_decided_guard_against_a_jump_keeps_its_slope():
    assert sg.grad(eval("lambda x: 2 * x if x == 0 else 1 + x"))(0.0) == 2
    assert sg.grad(lambda w: np.median(w[w != 0]))([0.0, 2, 0]).tolist() == [0, 1, 0]


def test_all_of_a_small_angle_guard_has_the_derivatives_of_the_limit():
    def quaternion(v):
        angle = np.linalg.norm(v)
        if angle < 1e-4:
            return np.array([1.0, 0, 0, 0])
        return np.r_[np.cos(angle / 2), np.sin(angle / 2) * v / angle]

    jacobian = sg.jacobian(quaternion)
    for v in np.array([[0, 0, 0], [1e-9, 0, 0], [1e-5, 2e-5, 3e-5]]):
        assert_allclose(jacobian(v), [-v / 4, *np.eye(3) / 2], atol=1e-9)


def test_a_guard_may_be_as_wide_as_a_thousandth():
    slope = sg.grad(lambda w: (1 - np.cos(w)) / w if abs(w) > 1e-3 else 0.0)
    for w in 0.0, 9e-4:
        assert slope(w) == pytest.approx(1 / 2 - w * w / 8, rel=1e-12)


def test_the_rounding_errors_of_a_limit_are_no_jump():
    u, v = np.random.default_rng(0).random((2, 500))

    def clayton(x):
        if x == 0:
            return 0.0
        terms = np.log1p(x) - (1 + x) * np.log(u * v) - (2 + 1 / x) * np.log(u**-x + v**-x - 1)
        return terms.sum()

    assert sg.grad(clayton)(0.0) == pytest.approx((1 + np.log(u)) @ (1 + np.log(v)))


def rodrigues(w):
    angle = np.linalg.norm(w)
    axis = w / angle
    turned = Z * np.cos(angle) + np.cross(axis, Z) * np.sin(angle)
    return (turned + axis * (axis @ Z) * (1 - np.cos(angle)))[0]


def rodrigues_in_scalars(w):
    angle = math.sqrt(w[0] ** 2 + w[1] ** 2 + w[2] ** 2)
    return math.cos(angle) + (5 * w[1] - 2 * w[2]) * math.sin(angle) / angle


def exponential_series(w):
    term, total, k = 1.0, 1.0, 0
    while abs(term) > 1e-17:
        k += 1
        term *= (5 * w[1] - 2 * w[2]) / k
        total += term
    return total


@pytest.mark.parametrize(
    "is_zero",
    [
        lambda w: np.linalg.norm(w) == 0,
        lambda w: np.linalg.norm(w) < 1e-8,
        lambda w: np.allclose(w, 0),
        lambda w: np.allclose(Z + w, Z),
        lambda w: not np.any(w),
        lambda w: w[0] == 0 and w[1] == 0 and w[2] == 0,
        lambda w: np.max(abs(w)) < 1e-10,
        lambda w: w @ w < 1e-16,
        lambda w: np.count_nonzero(w) == 0,
        lambda w: all(abs(x) < 1e-9 for x in w),
    ],
)
def test_a_guard_on_a_vector_has_the_slopes_around_it_in_any_spelling(is_zero):
    for formula in rodrigues, rodrigues_in_scalars, exponential_series:
        with interpreting():
            slopes = sg.grad(lambda w, f=formula: 1.0 if is_zero(w) else f(w))(np.zeros(3))
        assert_allclose(slopes, [0, 5, -2], atol=1e-14)


def test_so_has_its_curvature():
    f = lambda w: rodrigues(w) if w.any() else 1.0
    assert_allclose(sg.hessian(f)(np.zeros(3)), [[0, 1, 2.5], [1, -1, 0], [2.5, 0, -1]])


@pytest.mark.parametrize(
    ("f", "slopes"),
    [
        (lambda w, a: (w + 2 * a).sum() if np.allclose(w, 0) else (1 + a * w).sum(), [1, 1, 4]),
        (lambda w, a: a + w[0] if not w.any() else (w / np.linalg.norm(w))[1], [1, 0, 1]),
        (lambda w, a: a + w[0] if np.all(np.floor(w + 0.5) == 0) else w[1], [1, 0, 1]),
        (lambda w, a: a if np.all(abs(w) < 5e-4) else w.sum(), [0, 0, 1]),
        (lambda w, a: 3 * a if np.all(w == 0) else a + w[1], [0, 1, 3]),
    ],
)
def test_a_jump_a_plateau_and_what_is_not_tested_keep_the_slopes_of_the_guard(f, slopes):
    with interpreting():
        assert_allclose(np.hstack(sg.grad(f, (0, 1))(np.zeros(2), 0.0)), slopes)


def stumpff(z, small=0):
    if z > small:
        return (1 - np.cos(np.sqrt(z))) / z
    if z < -small:
        return (np.cosh(np.sqrt(-z)) - 1) / -z
    return 1 / 2


def pareto_by_sign(x):
    if x > 0:
        return (1 + 1 / x) * np.log1p(Z * x).sum()
    elif x < 0:
        return np.log(1 + Z * x).sum() * (x + 1) / x
    else:
        return Z.sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: stumpff(3 * x * (1 + x) * (1 + x)),
        pareto_by_sign,
        lambda x: np.log1p(Z * x).sum() / x if x > 0 or x < 0 else Z.sum(),
        lambda x: Z.sum() if -1e-8 < x < 1e-8 else np.log1p(Z * x).sum() / x,
        lambda x: stumpff(x, 1e-6),
        lambda x: Z.sum() if x > 1 or abs(x) < 1e-8 else np.log1p(Z * x).sum() / x,
        lambda x: np.sin(np.where(x == 0, 1, np.log1p(x) / x) * x) / x,
    ],
)
def test_a_point_between_two_tests_or_inside_a_series_is_a_patch_too(f):
    with interpreting(), np.errstate(all="ignore"):
        assert_allclose([sg.grad(f)(0.0), sg.hessian(f)(0.0)], beside(f, 0.0), 1e-6)


def test_a_guard_keeps_an_infinite_slope_out():
    f = lambda w: np.sqrt(w @ np.diag(Z) @ w) if w.any() else 0.0
    assert not sg.grad(f)(np.zeros(3)).any()
