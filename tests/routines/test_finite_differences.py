import math
import pickle
import struct
import sys
import zlib

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg


class Box:
    """One kernel for every function of a number."""

    def __init__(self):
        self.box = sg.custom("()->()", self.forward, finite_difference=True)

    def forward(self, x):
        self.calls.append(float(x))
        return self.function(x)

    def slope(self, function, x):
        self.function, self.calls = function, []
        return self.box.grad()(x)


BOX = Box()


def noise(x):
    return np.random.default_rng(zlib.crc32(struct.pack("d", x))).normal()


def single(x):
    return float(np.float32(x))


def guarded(x):
    assert x >= 0
    return x * x + x


SMOOTH = {
    "micromolar": (lambda c: c / (1e-6 + c), 1e-6, 250_000),
    "micromolar at 0": (lambda c: c / (1e-6 + c), 0, 1e6),
    "a narrow line": (lambda u: 1 / (1 + (1e5 * u) ** 2), 1e-5, -50_000),
    "joules": (lambda e: np.exp(-e / 4e-21), 8e-20, -math.exp(-20) / 4e-21),
    "joules at 0": (lambda e: 1 + np.tanh(1e21 * e), 0, 1e21),
    "a huge angle": (np.sin, 1e13, math.cos(1e13)),
    "a Julian date": (lambda t: np.sin(20 * np.pi * (t - 2_460_000)), 2_460_000.25, -20 * np.pi),
    "a huge input": (math.log, 1e300, 1e-300),
    "a tiny input": (math.log, 1e-300, 1e300),
    "the remains of 0": (math.exp, 1e-20, 1),
    "a small input of a wide function": (math.exp, 1e-8, 1),
    "a term that is lost at tiny steps": (lambda x: math.exp(x) - 1 + x, 0, 2),
    "a large offset": (lambda x: 1e6 + math.sin(x), 1, math.cos(1)),
    "a steep front": (lambda x: math.tanh(1e9 * (x - 1)), 1, 1e9),
    "a narrow wave at 0": (lambda x: x + x * np.exp(-((x / 1e-9) ** 2)), 0, 2),
    "just short of overflow": (math.exp, 709.78, math.exp(709.78)),
    "near an edge": (math.asin, 1 - 2.0**-33, (2.0**-32 - 2.0**-66) ** -0.5),
    "near a kink": (lambda x: abs(x - 1), 1 + 1e-9, 1),
    "near a jump": (lambda x: x + (x > 1 + 1e-7), 1, 1),
}
EXACT = {
    "an edge that raises": (guarded, 0, 1),
    "an edge that turns complex": (lambda x: float(x) ** 1.5 + x, 0, 1),
    "a vertical edge": (lambda x: 1 + math.sqrt(x), 0, math.inf),
    "a vertical tangent": (np.cbrt, 0, math.inf),
    "a kink": (lambda x: max(x, 0), 0, 0.5),
    "a curved kink": (lambda x: max(x, 1) ** 2, 1, 1),
    "a plateau": (lambda x: min(x, 1), 1 + 1e-6, 0),
    "a dead zone": (lambda x: np.sign(x - 1) * max(abs(x - 1) - 1e-7, 0), 1, 0),
    "a step": (math.floor, 2, 0),
    "a minimum": (math.cos, 0, 0),
    "a flat minimum": (lambda x: 1 + (x - 1) ** 4, 1, 0),
    "a constant": (lambda x: 3, 0, 0),
    "a constant with rounding errors": (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, 0.7, 0),
    "saturation": (math.tanh, 17, 0),
    "outside the domain": (lambda x: math.nan if x < 0 else x, -1, math.nan),
}
NOISY = {
    "float32": (lambda x: single(math.sin(x)), 1, math.cos(1)),
    "float32 at 0": (lambda x: single(math.exp(x)), 0, 1),
    "float32 in one term": (lambda x: single(x) ** 2 + x, 1.3, 3.6),
    "six digits": (lambda x: round(math.sin(x), 6), 1, math.cos(1)),
    "four digits": (lambda x: round(math.sin(x), 4), 1, math.cos(1)),
    "noise": (lambda x: math.sin(x) + 1e-6 * noise(x), 1, math.cos(1)),
    "a wide function": (lambda n: 1 / (1 + n / 1e20), 0, -1e-20),
    "a huge offset": (lambda x: 1e15 + x, 1, 1),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_the_step_fits_the_input_and_the_function(name):
    function, x, slope = SMOOTH[name]
    assert_allclose(BOX.slope(function, x), slope, rtol=1e-6)
    assert len(BOX.calls) < 45


@pytest.mark.parametrize("name", EXACT)
def test_edges_kinks_and_slopes_of_zero(name):
    function, x, slope = EXACT[name]
    assert_allclose(BOX.slope(function, x), slope, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", NOISY)
def test_noise_is_stepped_over(name):
    function, x, slope = NOISY[name]
    assert_allclose(BOX.slope(function, x), slope, rtol=1e-3)
    assert len(BOX.calls) < 65


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (noise, 1, "no steady estimate"),
        (lambda x: round(math.sin(x), 2), 1, r"0\.5\d* ± 0\.0\d"),
        (lambda x: 1e14 + math.sin(x), 1, "too noisy"),
        (math.sin, 1e20, r"x = 1e\+20"),
        (np.sign, 0, "jumps"),
        (lambda x: x + math.sin(x), 1e9, r"1 ± .* or 1\.83"),
    ],
)
def test_a_slope_that_cannot_be_had_is_refused(function, x, message):
    with pytest.raises(sg.DerivativeError, match=message):
        BOX.slope(function, x)


def test_slopes_at_any_scale_are_right_or_refused_for_noise():
    shapes = [(np.sin, np.cos), (np.exp, np.exp), (np.arctan, lambda u: 1 / (1 + u * u))]
    random = np.random.default_rng(0)
    for trial in range(90):
        shape, slope = shapes[trial % 3]
        width, height = 10 ** random.uniform(-25, 25, 2)
        centre = width * random.choice([0, 10 ** random.uniform(0, 7)])
        x, level = centre + width * random.uniform(0.1, 1.2), random.choice([0, 1e-11, 1e-7, 1e-3])

        def function(x, w=width, h=height, c=centre, shape=shape, level=level):
            return h * (shape((x - c) / w) + level * noise(x))

        try:
            found = BOX.slope(function, x)
        except sg.DerivativeError:
            assert level == 1e-3
        else:
            wanted = height / width * slope((x - centre) / width)
            assert_allclose(found, wanted, rtol=1e-6 + 0.1 * level**0.4)


def test_a_smooth_function_is_called_close_to_its_input():
    BOX.slope(*SMOOTH["micromolar"][:2])
    assert len(BOX.calls) == 6
    assert_allclose(BOX.calls, 1e-6, rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_tails_of_a_curve_are_not_refused(dtype):
    t, p, calls = np.linspace(0, 30, 100), np.array([3, 4.2, 0.6, 1]), []

    def peak(p):
        calls.append(p)
        return (p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)) + p[3]).astype(dtype)

    u = (t - p[1]) / p[2]
    bell = np.exp(-(u**2))
    wanted = np.c_[bell, 2 * p[0] * u * bell / p[2], 2 * p[0] * u**2 * bell / p[2], t**0]
    found = sg.custom("(4)->(100)", peak, finite_difference=True).jacobian()(p)
    assert_allclose(found, wanted, atol=1e-8 if dtype is np.float64 else 1e-3)
    assert len(calls) == 21 or dtype is np.float32


def test_a_small_entry_of_a_noisy_gradient_is_not_refused():
    x = np.r_[np.linspace(-2, 2, 30), 1e-3]
    box = sg.custom("(n)->()", lambda v: np.cos(v.astype("f")).sum(), finite_difference=True)
    assert_allclose(box.grad()(x), -np.sin(x), atol=1e-3)


def test_each_entry_and_each_output_has_a_step_of_its_own():
    def forward(v):
        return np.array([v[0] / (1e-9 + v[0]), 1e4 + np.sin(v[0]) + np.sin(v[1])])

    box = sg.custom("(2)->(2)", forward, finite_difference=True).jacobian().batch("v")
    wanted = [[[2.5e8, 0], [1, math.cos(1e7)]], [[1e9, 0], [1, 1]]]
    assert_allclose(box([[1e-9, 1e7], [0, 0]]), wanted, rtol=1e-5)


def test_an_output_that_is_not_used_may_be_noise():
    box = sg.custom("()->(),()", lambda x: (x**2, noise(x)), finite_difference=True)
    assert_allclose(sg.trace(lambda x: box(x)[0]).grad()(3), 6)


def test_a_float32_call_finds_its_step_too():
    x = np.array([1e-6, 0, 3e-6], np.float32)
    found = BOX.slope(SMOOTH["micromolar"][0], x)
    assert found.dtype == np.float32
    assert_allclose(found, 1e-6 / (1e-6 + x) ** 2, rtol=3e-4)


def test_a_jitted_box_needs_the_interpreter_only_for_a_search():
    slope = sg.custom("()->()", numba.njit(lambda x: np.exp(x)), finite_difference=True).grad()
    x, frames = np.linspace(0.5, 2, 20), []
    assert_allclose(slope(x - 0.5), np.exp(x - 0.5), rtol=1e-9)
    sys.setprofile(lambda frame, *_: frames.append(frame.f_code.co_name))
    try:
        found = slope(x)
    finally:
        sys.setprofile(None)
    assert "evaluate" not in frames
    assert_allclose(found, np.exp(x), rtol=1e-9)


def test_differences_pickle_and_print():
    slope = sg.custom("(n)->()", math.fsum, finite_difference=True).grad()
    assert_allclose(pickle.loads(pickle.dumps(slope))([0, 2]), [1, 1])
    assert "fsum_differences(" in str(slope.formula())
