"""NumPy's functions on complex arrays."""

import itertools
import operator

import mpmath
import numpy as np
import pytest

import symgrad as sg
from tests.complex_values import assert_like_numpy, interpreted, normal

A, B, V = normal(3, 3), normal(3, 3), normal(3)
UNARY = """sqrt exp expm1 exp2 log log1p log2 log10 square reciprocal sin cos tan sinh cosh tanh
arcsin arccos arctan arcsinh arccosh arctanh sign absolute angle conjugate negative sinc""".split()  # noqa: SIM905
#: Every cut is on an axis, and these reach both of its sides.
ENDS = [0.0, -0.0, 0.5, -0.5, 2.5, -2.5]
ON_AXES = np.array([complex(x, y) for x, y in itertools.product(ENDS, ENDS) if x or y])


@pytest.mark.parametrize("name", UNARY)
def test_a_function_takes_numpys_side_of_its_cuts_with_the_slope_of_that_side(name):
    function, z = getattr(np, name), sg.array("z", "n", complex)
    f = sg.function([z], function(z)).jvp(value=True)
    # Along the cut, or into the side that the zero stands for.
    step = np.copysign(0.6, ON_AXES.real) + 1j * np.copysign(0.8, ON_AXES.imag)
    value, slope = interpreted(f, ON_AXES, step)
    np.testing.assert_allclose(value, function(ON_AXES), rtol=2e-15, atol=1e-16)
    near = [function(ON_AXES + h * step) for h in (0.0, 1e-6, 2e-6)]
    wanted = (4 * near[1] - 3 * function(ON_AXES) - near[2]) / 2e-6
    np.testing.assert_allclose(slope, wanted, rtol=1e-7, atol=1e-8)


ARITHMETIC = [
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(lambda a, b: a.real * b, lambda a, b: a / b.real, lambda a, b: a.real - 1j * b.real),
    *(lambda a, b: -(a.real + 0j) * b.imag, lambda a, b: a / (1j * b.real), lambda a, b: a**2),
]


@pytest.mark.parametrize("code", ARITHMETIC)
def test_arithmetic_gives_numpys_signs_of_zero(code):
    a, b = np.array(list(itertools.product(ON_AXES, ON_AXES[ON_AXES.real != 0]))).T
    x, y = sg.array("x", "n", complex), sg.array("y", "n", complex)
    found, wanted = interpreted(sg.function([x, y], code(x, y)), a, b), code(a, b)
    np.testing.assert_allclose(found, wanted, rtol=1e-15)
    is_zero = (wanted.view(float) == 0) & (wanted != 0).repeat(2)
    assert (np.signbit(found.view(float)) == np.signbit(wanted.view(float)))[is_zero].all()


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("tanh", 800 + 800j),
        ("tan", 2 - 30j),
        ("sqrt", -3e300 + 4e300j),
        ("sqrt", -1 + 1e-200j),
        ("log", 1 + 1e-9 + 2e-9j),
        ("log", 3e-200 - 4e-200j),
        ("log1p", 1e-12 - 2e-12j),
        ("expm1", 1e-12 - 2e-12j),
        ("asin", 1e-12 - 2e-12j),
        ("atanh", -1 + 1e-9j),
    ],
)
def test_values_and_slopes_keep_their_digits(name, point):
    z = sg.array("z", (), complex)
    value, slope = interpreted(
        sg.function([z], getattr(np, name)(z)).jvp(value=True), point, 1 + 0j
    )
    with mpmath.workdps(900):
        own, at = getattr(mpmath, name), mpmath.mpc(point)
        h = abs(at) * mpmath.mpf(10) ** -250
        wanted = complex(own(at)), complex((own(at + h) - own(at - h)) / (2 * h))
    np.testing.assert_allclose([value, slope], wanted, rtol=1e-14)


def test_a_power_of_zero_is_zero_and_has_no_slope_in_its_exponent():
    omega = np.array([0.0, 2.0])
    f = sg.trace(lambda p: np.sum(((1j * omega * p[0]) ** p[1]).real), p=2).value_and_grad()
    value, slope = interpreted(f, np.array([0.5, 1.5]))
    np.testing.assert_allclose(
        [value, *slope], [(1j**1.5).real, 3 * (1j**1.5).real, (1j**1.5 * np.log(1j)).real]
    )


OPERATIONS = [
    lambda a, b: a**b + a**-3 + a**5 + 2.0**a + a.real**0 * 1j + a**0.5 + A**b.real,
    lambda a, b: a @ b + a.real @ b + A @ a.imag + np.dot(a, b.T.conj()) + np.kron(a, b)[:3, :3],
    lambda a, b: np.vdot(a, b) + np.vecdot(a, b) + np.inner(a[0], V) + np.cross(a[0], b[1]),
    lambda a, b: np.einsum("ij,jk,k->i", a, b, V) + np.outer(a[0], b[1]) @ V + np.trace(a),
    lambda a, b: np.convolve(a[0], b[0]) + np.correlate(a[0], b[1], "full"),
    lambda a, b: np.concatenate([a, b.real, np.zeros((1, 3))]).reshape(-1)[::2],
    lambda a, b: np.where(a.real > 0, a, 1.0) + np.where(a > b, b.real, 2j) + np.maximum(a, b),
    lambda a, b: np.array([[a[0, 0], 1], [2j, b[1, 1].real]]),
    lambda a, b: a.sum(0) + a.mean() + np.cumsum(b, 1) + np.diff(a, prepend=1) + np.roll(b, 1),
    lambda a, b: a.prod() + np.prod(a, 1) + np.cumprod(b, 0) + a.var(0) + np.std(b),
    lambda a, b: (
        np.sort(a, 0) + np.max(b) + np.min(b, 1) + np.pad(a, 1, constant_values=2j)[1:4, :3]
    ),
    lambda a, b: np.polyval(a[0], b) + np.polyval([1, 2, 3], a) + np.polyval(b[0], a.real),
    lambda a, b: (
        np.ones_like(a) + np.full_like(a, 2j) + np.zeros_like(b, float) + b.real.astype(complex)
    ),
    lambda a, b: np.isclose(a, a + 1e-9 * b) & (a != b) & np.isfinite(a) & np.any(b),
    lambda a, b: np.trapezoid(a, dx=0.1) + np.interp([0.5, 1.2, 3], [0, 1, 2], b[0]) + np.diag(a),
    lambda a, b: (
        np.linspace(a[0, 0], 2, 3) + np.sqrt(a.real, dtype=complex) + np.add.outer(a[0], b[0])
    ),
]


@pytest.mark.parametrize("how", ["jit", "named"])
@pytest.mark.parametrize("code", OPERATIONS)
def test_an_operation_is_numpys(code, how):
    assert_like_numpy(code, A, B, how=how)


def test_dtypes_are_numpys():
    def code(x, z):
        single = x.astype(np.float32)
        own = [x * 1j, single * 1j, single + np.complex128(1), abs(single * 1j), z.imag, z * single]
        return np.array([value.dtype.num for value in own]) + 0 * x[0].astype(int)

    args = np.ones(2), np.ones(2, complex)
    assert (interpreted(sg.jit(code).function(*args), *args) == code(*args)).all()


def test_a_scan_carries_complex_values_from_a_real_start():
    def code(a):
        last, rows = sg.scan(lambda total, z: (total * z + 1, total), 1.0, a)
        return last + rows.sum()

    wanted = itertools.accumulate(V, lambda total, z: total * z + 1, initial=1)
    assert interpreted(sg.trace(code, a=sg.array("a", "n", complex)), V) == pytest.approx(
        sum(wanted)
    )


@pytest.mark.parametrize(
    "code", [np.floor, np.median, lambda z: z.real.at[0].set(1j), lambda z: z % 2]
)
def test_what_takes_only_real_numbers_refuses(code):
    with pytest.raises(sg.UnsupportedError, match="complex"):
        code(sg.array("z", 3, complex))
