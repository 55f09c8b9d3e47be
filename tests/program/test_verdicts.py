"""`check` approves no wrong formula, and calls no right one wrong."""

import math
import pickle
import sys
import time

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symgrad as sg
from symgrad.program import checking
from symgrad.routines.blackbox import steps

A, E, T, v, x, y, z = sp.symbols("A E T v x y z")
K_B, PLANCK, LIGHT = 1.380649e-23, 6.62607015e-34, 299792458.0


@pytest.fixture(autouse=True)
def _no_hurry(monkeypatch):
    for name in "NUMERIC_SECONDS", "WRITTEN_SECONDS":
        monkeypatch.setattr(checking, name, 120.0)


def assert_wrong(report):
    assert not report.ok and not report.proved and str(report).startswith("Wrong"), report


def pieces(*pairs):
    return sp.Piecewise(*pairs[:-1], (pairs[-1], True))


_PLANCK = v**3 / (sp.exp(PLANCK * v / (K_B * T)) - 1)
_LINE = sp.exp(-(((x - 6562.8) / 0.01) ** 2))
_CORNER = (x > 1e5) & (y < -1e-9) & (y > -1e-7) & (z > 50)
#: A formula, and a slope in its first symbol that is right, or as good as right, near 1.
FORMULAS = {
    "Arrhenius": ([T, A, E], A * sp.exp(-E / (K_B * T)), 0),
    "Arrhenius, with numbers": ([T], 1e13 * sp.exp(-1.2e5 / T), 0),
    "tiny all over": ([x], 1e-60 * x**2, 1e-60 * x),
    "Rayleigh-Jeans for Planck": ([v, T], _PLANCK * (1 + 1e-30 * v), _PLANCK.diff(v)),
    "Newton for Einstein": ([v], LIGHT**2 / sp.sqrt(1 - v**2 / LIGHT**2), v),
    "saturation": ([x], sp.tanh(1e12 * x), 0),
    "a binding constant": ([x], x / (1e-15 + x), 1e-15 / x**2),
    "a spectral line": ([x], x + _LINE, 1),
    "a Julian date": ([x], x + 1 / (1 + (24 * (x - 2460000.5)) ** 2), 1),
    "two scales at once": ([x, y], sp.exp(-((1e9 * x) ** 2)) * sp.erfc(1e15 / y**2), 0),
    "a far threshold": ([x], pieces((x, x < 3e40), 2 * x), 1),
    "a near threshold": ([x], pieces((x, abs(x) > 1e-35), 2 * x), 1),
    "a narrow window": ([x], pieces((2 * x, (x > 273.15) & (x < 273.16)), x), 1),
    "a smooth join": ([x], x + sp.Max(x - 1e7, 0) ** 3, 1),
    "four conditions": ([x, y, z], pieces((2 * x, _CORNER), x), 1),
    "a condition on a product": ([x, y], pieces((2 * x, abs(x * y - 2300) < 1), x), 1),
    "a clip": ([x], sp.Min(x, 1e9) ** 2, 2 * x),
    "a period": ([x], sp.Mod(x**2, 86400) ** 2, 4 * x**3),
    "a small term": ([x, y], 1e40 * y + x**2, 2.001 * x),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_points_come_from_the_constants_of_the_formula(name):
    symbols, formula, wrong = FORMULAS[name]
    slope = sg.function(symbols, formula).grad(symbols[0])
    report = slope.check(against=wrong)
    assert_wrong(report)
    found = slope(*report.point.values())
    assert not math.isclose(found, sp.sympify(wrong).subs(report.point), rel_tol=1e-13)
    assert slope.check(against=slope.to_sympy()).ok


def test_a_branch_of_the_derivation_alone_is_visited():
    slope = sg.function([x], x**2).grad()
    assert_wrong(slope.check(against=sp.Min(2 * x, 1e25)))


def test_underflow_at_a_given_point_hides_nothing():
    rate = A * sp.exp(-E / (K_B * T))
    slope = sg.function([T, A, E], rate).grad(T)
    assert_wrong(slope.check(against=0, at=(300, 1, 1e-17)))
    assert slope.check(against=rate.diff(T), at=(300, 1, 1e-17)).ok


def test_saturation_at_a_given_point_is_no_agreement():
    report = sg.function([x], sp.tanh(1e12 * x)).grad().check(against=0, at=1)
    assert not report.ok and str(report).startswith("Could not be checked")


def test_rounded_constants_do_not_make_a_derivation_wrong():
    cubic = (x - 1000.1) ** 3 + sp.Max(x - 1000.1, 0)
    slope = sp.expand(3 * (x - 1000.1) ** 2) + sp.Heaviside(x - 1000.1)
    assert sg.function([x], cubic).grad().check(against=slope).ok


def test_an_integer_is_tried_beyond_its_thresholds():
    k = sg.array("k", (), int)
    plain = sg.trace(lambda u, k: np.where(k > 500, u**3, u**2), k=k).grad("u")
    assert_wrong(plain.check(against=lambda u, k: 2 * u))
    indexing = sg.trace(
        lambda u, i, k: np.where(k == 77, 3, 2) * u[i], u=2, i=sg.array("i", (), int), k=k
    ).grad("u")
    assert_wrong(indexing.check(against=lambda u, i, k: 2.0 * (sg.arange(2) == i)))


def index(u):
    return sg.arange(u.shape[0])


def _warm_up(u):
    def step(carry, item):
        return (carry[0] + 1, carry[1] + np.where(carry[0] < 300, item**2, 0)), None

    return sg.scan(step, (0, 0.0), u)[0][1]


def _band(u):
    i = index(u)
    return np.sum(np.where(abs(i[:, None] - i) < 50, u**2, 0)) / u.shape[0]


#: Each has the gradient 2*u at small sizes only.
BOUNDS = {
    "a slice": lambda u: np.sum(u[:100] ** 2),
    "a long slice": lambda u: np.sum(u[:200_000] ** 2),
    "the last ones": lambda u: np.sum(u[-2000:] ** 2),
    "a tail": lambda u: np.sum(u**2) + np.sum(u[5000:]),
    "one place": lambda u: np.sum(np.where(index(u) == 40, 0, u**2)),
    "a modulus": lambda u: np.sum(np.where(index(u) % 24 == 23, 0, u**2)),
    "a parity": lambda u: np.sum(u**2) * (u.shape[0] % 2),
    "a size": lambda u: np.sum(u**2) * np.where(u.shape[0] == 64, 2, 1),
    "a time": lambda u: np.sum(np.where(0.001 * index(u) < 7.5, u**2, 0)),
    "a band": _band,
    "a counter": _warm_up,
}


@pytest.mark.parametrize("name", BOUNDS)
def test_sizes_come_from_the_bounds_of_the_formula(name):
    slope = sg.trace(BOUNDS[name], u="n").grad()
    report = slope.check(against=lambda u: 2 * u)
    assert_wrong(report)
    assert not np.allclose(slope(report.point["u"]), 2 * report.point["u"])
    assert slope.check(against=slope).ok


def test_bounds_that_matter_only_together_are_passed_together():
    corner = sg.trace(lambda u: np.sum(u**2) + np.sum(u[40:, 60:]), u=("n", "m"))
    late = sg.trace(lambda u: np.sum(np.where((index(u) > 25) & (u > 1e5), u, u**2)), u="n")
    for f in corner, late:
        assert_wrong(f.grad().check(against=lambda u: 2 * u))


def test_a_bound_that_is_one_off_is_found():
    slope = sg.trace(BOUNDS["a slice"], u="n").grad()
    assert slope.check(against=lambda u: np.where(index(u) < 100, 2 * u, 0)).proved
    assert slope.check(against=lambda u: np.where(index(u) <= 100, 2 * u, 0)).entry == "df/du[100]"


def test_a_bound_out_of_reach_is_not_proved():
    slope = sg.trace(lambda u: np.sum(u[: 10**10] ** 2), u="n").grad()
    report = slope.check(against=lambda u: 2 * u)
    assert not report.proved and "too large to compare" in str(report)


@pytest.mark.parametrize("n", [1000, 300_000])
def test_one_wrong_entry_of_many_is_found(n):
    weights = np.ones(n)
    weights[617] = 1.5
    slope = sg.trace(lambda u: weights * u**2, u=n).vjp()
    report = slope.check(against=lambda u, cotangent: 2 * u * cotangent)
    assert_wrong(report)
    assert "617" in report.entry


def test_a_function_that_scipy_leaves_undefined_is_no_bug():
    assert sg.trace(lambda a, u: special.gammainc(a, 1e-7 * u)).check().ok


def test_a_kink_at_every_point_is_passed_over():
    slope = sg.trace(lambda u: np.minimum(u - sg.stop_gradient(u), 0) ** 2 + u**2).hessian()
    assert not str(slope.check()).startswith("Wrong")


def test_a_derivation_may_count_the_bound_data():
    slope = sg.trace(lambda w, data: np.sum(w**2 + data), data="n").bind(data=np.ones(40)).grad()
    assert slope.check(against=lambda w: 80 * w).ok
    assert_wrong(slope.check(against=lambda w: 6 * w))


def test_a_derivation_may_need_larger_sizes():
    slope = sg.trace(lambda u: np.sum(u), u="n").grad()
    assert slope.check(against=lambda u: np.ones_like(u) * u[5] / u[5]).ok


def _is_run(u):
    """The one question that reading and running answer differently."""
    return not isinstance(u, sg.Array)


def _other_when_traced(u):
    if _is_run(u) and u > 1e6:
        return u
    return np.minimum(u, 1e6)


MISREAD = {
    "isinstance": (lambda u: 2 * u if _is_run(u) else u, {}),
    "tiny values": (lambda u: 1e-40 * (2 * u if _is_run(u) else u), {}),
    "a far branch": (_other_when_traced, {}),
    "a shape": (lambda u: u[:1] if _is_run(u) else u, {"u": "n"}),
    "a dict": (lambda p: p["a"] * _is_run(p["b"]) + p["b"], {"p": {"a": (), "b": ()}}),
    "a default": (lambda u, order=2: u * (20 if _is_run(order) else 1), {}),
    "mixed signs": (lambda u: u * (1 + (_is_run(u) and u.min() < 0 < u.max())), {"u": 3}),
    "a scan": (
        lambda u: sg.scan(lambda s, a: (s * a, None), 1.0 + _is_run(u), u)[0],
        {"u": "n"},
    ),
}


@pytest.mark.parametrize("name", MISREAD)
def test_the_python_function_itself_is_compared(name):
    code, shapes = MISREAD[name]
    f = sg.trace(code, **shapes)
    for report in f.check(), f.jacobian().check():
        assert_wrong(report)
        assert "reading of the Python function" in str(report)


def test_the_python_function_is_followed_through_bind_batch_and_pack():
    def model(w, data):
        return np.sum(w * data) * (1 + _is_run(data))

    f = sg.trace(model, w=2, data=2)
    for made in f.bind(data=[1, 2]), f.batch("data"), f.pack(w=2, data=2):
        assert_wrong(made.jacobian().check())
    assert_wrong(f.check(at=([1, 2], [3, 4])))


def _in_place(u):
    u *= 2
    return np.sum(u**2)


RIGHT = {
    "a scan": lambda u: sg.scan(lambda s, a: (np.tanh(s + a), s), 0.0, u),
    "an update in place": _in_place,
    "cancellation": lambda u: np.sum((np.exp(u / 1e7) - 1 - u / 1e7) / u**2),
    "overflow": lambda u: np.sum(np.log(1 + np.exp(1e4 * u))),
    "another Function": lambda u: sg.trace(np.sin)(u) * sg.arange(u.shape[0]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_function_that_was_read_rightly_passes(name):
    report = sg.trace(RIGHT[name], u="n").check()
    assert report.ok and "Python function" not in str(report), report


def test_a_function_that_runs_only_on_symbols_is_left_out_with_a_note():
    report = sg.trace(lambda u: u.at[0].set(1.0) ** 2, u="n").check()
    assert report.proved and "Not compared with the Python function" in str(report)


def test_data_that_changed_since_the_trace_make_nothing_wrong():
    data = np.ones(2)
    captured = sg.trace(lambda u: np.sum(data * u))
    assert captured.check().proved
    data += 1
    report = captured.check()
    assert report.ok and not report.proved and "no longer computes" in str(report)


def test_the_python_function_is_not_pickled():
    assert pickle.loads(pickle.dumps(sg.trace(lambda u: u**3).grad())).check().proved


def scalar_box(forward, slope):
    return sg.custom("()->()", forward, vjp=lambda u, cotangent: slope(u) * cotangent)


#: A function, its slope, and a wrong slope.
BOXES = {
    "Arrhenius": (
        lambda e: np.exp(-abs(e) / 4.1e-21),
        lambda e: -np.sign(e) * np.exp(-abs(e) / 4.1e-21) / 4.1e-21,
        lambda e: 0,
    ),
    "nanomolar": (
        lambda c: c / (1e-9 + c),
        lambda c: 1e-9 / (1e-9 + c) ** 2,
        lambda c: 1e-9 / c**2,
    ),
    "a clip": (lambda u: min(u, 1e9), lambda u: u < 1e9, lambda u: 1),
    "negative inputs": (lambda u: u * abs(u), lambda u: 2 * abs(u), lambda u: 2 * u),
    "a narrow line": (
        lambda u: u + np.exp(-(((u - 6562.8) / 0.01) ** 2)),
        lambda u: 1 - 2e4 * (u - 6562.8) * np.exp(-(((u - 6562.8) / 0.01) ** 2)),
        lambda u: 1,
    ),
    "tiny all over": (lambda u: 1e-30 * u**2, lambda u: 2e-30 * u, lambda u: 1e-30 * u),
    "float32": (lambda u: np.sin(u).astype("f"), np.cos, lambda u: 1.02 * np.cos(u)),
    "a naive rule": (
        lambda u: np.logaddexp(0, u),
        lambda u: 1 - 1 / (1 + np.exp(u)),
        lambda u: 1 / (1 + np.exp(u)),
    ),
    "a naive box": (
        lambda u: (1 - np.cos(u)) / u**2,
        lambda u: np.sin(u) / u**2 - 2 * (1 - np.cos(u)) / u**3,
        lambda u: np.sin(u) / u**2,
    ),
    "a domain": (math.acosh, lambda u: (u * u - 1) ** -0.5, lambda u: (u * u + 1) ** -0.5),
}


@pytest.mark.parametrize("name", BOXES)
def test_the_rule_of_a_box_is_checked_at_the_scales_of_its_code(name):
    forward, right, wrong = BOXES[name]
    assert_wrong(scalar_box(forward, wrong).check())
    assert (report := scalar_box(forward, right).check()).ok, report


def test_a_vjp_that_forgets_its_cotangent_is_wrong():
    box = sg.custom("(n)->()", lambda u: u @ u, vjp=lambda u, cotangent: 2 * u)
    assert_wrong(box.check())
    assert_wrong(box.check(at=([1, 2],)))


def test_a_box_is_tried_past_the_bounds_in_its_code():
    box = sg.custom("(n)->()", lambda u: np.sum(u[:50] ** 2), vjp=lambda u, c: 2 * u * c)
    assert box.check().entry == "df/du[50]"


def test_a_large_entry_of_a_box_does_not_hide_a_small_one():
    def box(factor):
        forward = lambda u: np.array([1e12 * u[0], u[1] ** 2])
        return sg.custom("(2)->(2)", forward, jacobian=lambda u: np.diag([1e12, factor * u[1]]))

    assert box(2).check().ok
    assert box(2.001).check().entry == "df[1]/du[1]"


def test_one_wrong_entry_of_a_large_box_is_found():
    def backward(u, cotangent):
        return np.cos(u) * cotangent * (1 + (np.arange(400) == 217))

    box = sg.custom("(400)->()", lambda u: np.sin(u).sum(), vjp=backward)
    assert box.grad().check().entry == "df/du[217]"


def test_finite_differences_are_judged_by_other_differences(monkeypatch):
    def lorentzian():
        return sg.custom("()->()", lambda u: 1 / (1 + (1e15 * u) ** 2), finite_difference=True)

    assert lorentzian().check(at=(1e-15,)).ok and lorentzian().check().ok
    fixed_step = lambda f, u, _: (f(u + 6e-16) - f(u - 6e-16)) / 12e-16
    monkeypatch.setattr(steps, "slopes", fixed_step)
    assert_wrong(lorentzian().check(at=(1e-15,)))


def test_finite_differences_that_refuse_are_not_ok():
    random = np.random.default_rng(0)
    report = (
        sg.custom("()->()", lambda u: random.normal(), finite_difference=True).grad().check(at=1)
    )
    assert not report.ok and "no derivative" in str(report)


@pytest.mark.parametrize("rule", ["vjp", "finite_difference"])
def test_a_slow_box_is_called_only_for_as_long_as_is_allowed(monkeypatch, rule):
    now = [0.0]

    def slow(u):
        now[0] += 0.25
        return u @ u

    monkeypatch.setattr(checking, "NUMERIC_SECONDS", 12.0)
    monkeypatch.setattr(
        "symgrad.routines.blackbox.meter.time", type("", (), {"monotonic": lambda: now[0]})
    )
    given = {"vjp": lambda u, cotangent: 2 * u * cotangent, "finite_difference": True}
    report = sg.custom("(n)->()", slow, **{rule: given[rule]}).check()
    assert report.ok and 3 < now[0] <= 12.25, report
    now[0] = 0
    wrong = lambda u, cotangent: [2, 2, 3] * u * cotangent
    for seconds in 2.0, 3.0, 12.0:  # it may end before the last entry, or amid it
        monkeypatch.setattr(checking, "NUMERIC_SECONDS", seconds)
        assert not sg.custom("(3)->()", slow, vjp=wrong).grad().check().ok
    now[0] = 0
    report = sg.custom("(200)->()", slow, finite_difference=True).check()
    assert not report.ok and "too slow" in str(report) and now[0] <= 12.25


def test_a_box_whose_time_grows_with_its_input_is_not_sent_far():
    inputs = []

    def stepping(u):
        inputs.append(u)
        time.sleep(min(abs(u) * 1e-4, 0.2))
        return u**2

    assert scalar_box(stepping, lambda u: 2 * u).check().ok and max(inputs) < 2e3


def test_a_debugger_goes_on_tracing():
    names, before = set(), sys.gettrace()
    tracer = lambda frame, *_: names.add(frame.f_code.co_name)
    sys.settrace(tracer)
    try:
        sg.function([x], x**3).grad().check()
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert "first_unequal" in names


def test_a_probability_that_is_1_to_a_hundred_digits_is_not_called_wrong():
    assert sg.trace(lambda x: special.log_ndtr(x)).grad().check(at=(23.0,))
    assert sg.trace(lambda x: np.log1p(-special.expit(-x))).grad().check(at=(300.0,))
