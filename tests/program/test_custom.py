import gc
import math
import pickle
import sys
import weakref

import numba
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg

SIGNATURE = "(a),(b),()->(2)"
X, Y, C = np.array([0.5, -1.0, 2.0]), np.array([1.5, 0.25]), 0.75
DECLARED = {"x": "n", "y": "m", "c": ()}


def forward(x, y, c):
    return np.array([np.sum(x**2) * np.sum(y), c * np.sum(np.sin(y))])


def backward(x, y, c, ct):
    of_y = ct[0] * np.sum(x**2) + ct[1] * c * np.cos(y)
    return ct[0] * 2 * x * np.sum(y), of_y, ct[1] * np.sum(np.sin(y))


def blocks(x, y, c):
    of_x = np.stack((2 * x * np.sum(y), 0 * x))
    of_y = np.stack((np.sum(x**2) + 0 * y, c * np.cos(y)))
    return of_x, of_y, np.array([0.0, np.sum(np.sin(y))])


def tangent(x, y, c, dx, dy, dc):
    first = 2 * np.sum(x * dx) * np.sum(y) + np.sum(x**2) * np.sum(dy)
    return np.array([first, dc * np.sum(np.sin(y)) + c * np.sum(np.cos(y) * dy)])


TRANSPARENT = sg.trace(forward, **DECLARED)
RULES = {
    "vjp": {"vjp": backward},
    "jacobian": {"jacobian": blocks},
    "differences": {"finite_difference": True},
    "vjp-function": {"vjp": sg.trace(backward, **DECLARED, ct=2)},
    "jvp": {"jvp": tangent},
    "both": {"vjp": backward, "jvp": tangent},
    "jvp-function": {"jvp": sg.trace(tangent, **DECLARED, dx="n", dy="m")},
    "jacobian-function": {"jacobian": sg.trace(blocks, **DECLARED)},
}
every_rule = pytest.mark.parametrize("rule", RULES)


def loss_with(box):
    return sg.trace(lambda x, y, c: np.sum(box(np.tanh(x), y[::-1], c) ** 2) + c, **DECLARED)


def assert_same(found, expected, rtol=1e-12):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, rtol)
    else:
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, rtol=rtol, atol=rtol)


def first_order(box):
    loss = loss_with(box)

    def everything(x, y, c):
        tangent = box.jvp()(x, y, c, x + 1, y**2, 2.0)
        return loss.value_and_grad()(x, y, c), box.jacobian()(x, y, c), tangent

    return sg.trace(everything, **DECLARED)


@every_rule
def test_derivatives_are_those_of_the_formula_at_any_lengths(rule):
    f, reference = (
        first_order(sg.custom(SIGNATURE, forward, **RULES[rule])),
        first_order(TRANSPARENT),
    )
    for x, y in [(X, Y), (Y, np.arange(7.0)), (X[:0], Y[:1])]:
        assert_same(f(x, y, C), reference(x, y, C), 1e-8 if rule == "differences" else 1e-12)


@pytest.mark.parametrize("rule", ["vjp", "jacobian", "differences"])
def test_a_box_works_in_a_batch_and_in_a_scan(rule):
    def everything(box):
        def unrolled(x, rows):
            step = lambda state, y: (np.tanh(box(x, y, state[0]) + state), state[1])
            return np.sum(sg.scan(step, np.ones(2), rows)[1])

        looped = sg.trace(unrolled, x="n", rows=("k", "m"))
        per_sample = loss_with(box).grad().batch("y")

        def both(x, rows):
            scanned = looped.grad()(x, rows), looped.jvp("x")(x, rows, x)
            return per_sample(x, rows, C), scanned, box(x, rows[0], rows)

        return sg.trace(both, x="n", rows=("k", "m"))(X / 4, np.arange(8.0).reshape(4, 2) / 9)

    assert_same(
        everything(sg.custom(SIGNATURE, forward, **RULES[rule])), everything(TRANSPARENT), 1e-8
    )


@every_rule
def test_second_derivatives_need_a_function(rule):
    loss = loss_with(sg.custom(SIGNATURE, forward, **RULES[rule]))
    if rule.endswith("function"):
        assert_same(loss.hessian()(X, Y, C), loss_with(TRANSPARENT).hessian()(X, Y, C))
        return
    for second in (loss.hessian, loss.hvp, loss.grad().jvp):
        with pytest.raises(sg.UnsupportedError, match="black box forward has no second"):
            second("x")


def test_a_box_on_data_alone_needs_no_derivative():
    box = sg.custom("(n)->()", np.median)
    f = sg.trace(lambda w, data: box(data) * w**3, data="n")
    assert f.hessian("w")(2, [1, 7, 3]) == 36
    with pytest.raises(sg.UnsupportedError, match=r"median has no derivative.*vjp="):
        f.grad("data")


def test_the_vjp_is_one_call_and_differences_move_only_what_is_asked():
    calls = []
    counted = lambda code: lambda *args: calls.append(code) or code(*args)
    sg.custom(SIGNATURE, counted(forward), counted(backward)).vjp()(X, Y, C, [1, 2])
    assert calls == [backward]
    calls.clear()
    sg.custom(SIGNATURE, counted(forward), finite_difference=True).jacobian("arg0")(X, Y, C)
    assert len(calls) == 1 + 5 * len(X)


@pytest.mark.parametrize(
    "rule",
    [
        {"vjp": lambda a, row, total: np.array([[1, 0], [0, 0]]) @ np.stack([row, row]) + total},
        {"jacobian": lambda a: (np.eye(6)[:3].reshape(3, 2, 3), np.ones((2, 3)))},
        {"finite_difference": True},
    ],
)
def test_several_outputs_and_matrices(rule):
    box = sg.custom("(m, n) -> (n), ()", lambda a: (a[0], a.sum()), **rule)
    a = np.arange(6.0).reshape(2, 3)
    reference = sg.trace(lambda a: (a[0], a.sum()), a=("m", "n"))
    assert_same(box.jacobian(value=True)(a), reference.jacobian(value=True)(a), 1e-9)
    assert_same(box.jvp()(a, a), (a[0], a.sum()), 1e-9)


def test_sizes_of_outputs_may_be_expressions():
    box = sg.custom("(n)->(n-1)", np.diff, finite_difference=True)
    assert_allclose(box.vjp()([1, 4, 9], [1, 10]), [-1, -9, 10])
    assert box([]).shape == (0,)


def test_a_box_works_inside_sympy():
    t = sp.Symbol("t")
    cube = sg.custom("()->()", lambda v: v**3, vjp=lambda v, ct: (3 * v**2 * ct,))
    assert_allclose(sg.function([t], sp.sin(cube(2 * t))).grad()([0, 0.5]), [0, 6 * np.cos(1)])


def test_none_in_a_tuple_is_a_zero_cotangent():
    box = sg.custom("(n),(n)->()", lambda x, y: x @ y, vjp=lambda x, y, ct: (y * ct, None))
    assert_same(box.grad()([1, 2], [3, 4]), ([3, 4], [0, 0]))


def test_float32_calls_hand_the_box_float64():
    seen = []
    box = sg.custom("(n)->()", lambda x: seen.append(x.dtype) or x @ x, finite_difference=True)
    gradient = box.grad()(X.astype(np.float32))
    assert gradient.dtype == np.float32
    assert_allclose(gradient, 2 * X, rtol=1e-3)
    assert set(seen) == {np.dtype(float)}


def test_a_box_may_keep_and_change_what_it_is_given():
    kept, shared = [], np.zeros(3)

    def unruly(x, y):
        kept.append(x)
        x += y
        shared[:] = x
        return shared

    x, rows = X.copy(), np.arange(6.0).reshape(2, 3)
    assert_array_equal(sg.custom("(n),(n)->(n)", unruly).batch("y")(x, rows), X + rows)
    assert_array_equal(x, X)
    assert_array_equal(kept, X + rows)


def test_an_exception_reaches_the_caller_and_leaks_nothing():
    seen = []

    def picky(x):
        seen.append(weakref.ref(x))
        if x[0] < 0:
            raise KeyError("negative", x[0])
        return x

    f, bad = sg.custom("(n)->(n)", picky).batch("x"), np.array([[1.0], [-2.0]])
    references = sys.getrefcount(bad)
    for _ in range(3):
        with pytest.raises(KeyError) as caught:
            f(bad)
        assert caught.value.args == ("negative", -2)
        assert_array_equal(f([[3.0]]), [[3]])
    del caught
    gc.collect()
    assert sys.getrefcount(bad) == references
    assert not any(reference() is not None for reference in seen)


def test_wrong_results_say_what_was_expected():
    answers = {}
    box = sg.custom(SIGNATURE, lambda x, y, c: answers["f"], lambda *_: answers["vjp"])
    f = box.vjp(value=True)
    good = {"f": Y, "vjp": (X, Y, C)}
    for change, error, message in [
        ({"f": X}, sg.ShapeError, r"must have shape \(2,\), but has shape \(3,\)"),
        ({"f": 1.0}, sg.ShapeError, r"must have shape \(2,\), but has shape \(\)"),
        ({"f": None}, sg.ShapeError, "return statement"),
        ({"f": [1, [2]]}, sg.ShapeError, "ragged"),
        ({"f": Y * 1j}, sg.InputError, "not real"),
        ({"vjp": (X, Y)}, sg.ShapeError, r"tuple of 3 arrays, with shapes \(3,\), \(2,\), \(\)"),
        ({"vjp": (X, X, C)}, sg.ShapeError, r"for y must have shape \(2,\)"),
    ]:
        answers.update(good | change)
        with pytest.raises(error, match=message):
            f(X, Y, C, Y)
    answers.update(good)
    assert_same(f(X, Y, C, Y), (Y, (X, Y, C)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("n->n", abs), {}, "not a signature"),
        ((None, abs), {}, "not a signature"),
        (("(n)->(m)", abs), {}, "no input has an axis of length m"),
        (("(n?)->()", abs), {}, "not a size"),
        (("()->(-1)", abs), {}, "negative"),
        (("()->()", 3), {}, "needs a callable"),
        (("(),()->()", lambda x: x), {}, "called with 2 arguments"),
        (("()->()", abs), {"vjp": lambda x: x}, "one cotangent for each output"),
        (("()->()", abs), {"vjp": max, "finite_difference": True}, "one derivative"),
        (("(n)->()", sum), {"vjp": sg.trace(lambda x, ct: ct, x="n")}, r"must have shape \(n,\)"),
        (("(n)->()", sum), {"vjp": sg.trace(lambda x: x, x="n")}, "must take 2 arrays"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(arguments, options, message):
    with pytest.raises(sg.Error, match=message):
        sg.custom(*arguments, **options)


def test_an_index_out_of_range_in_a_function_given_as_vjp_raises():
    box = sg.custom("(n)->()", sum, vjp=sg.trace(lambda x, ct: x[2] * x * ct, x="n"))
    with pytest.raises(IndexError):
        box.grad()([1, 2])


@every_rule
def test_check_accepts_a_right_derivative(rule):
    report = sg.custom(SIGNATURE, forward, **RULES[rule]).check()
    assert report.ok and not report.proved and report.max_error < 1e-5


@pytest.mark.parametrize("rule", ["vjp", "jacobian"])
def test_check_finds_a_slightly_wrong_derivative(rule):
    def wrong(*args):
        of_x, of_y, of_c = RULES[rule][rule](*args)
        return of_x, of_y * 1.001, of_c

    assert not sg.custom(SIGNATURE, forward, **{rule: wrong}).check().ok


def test_check_finds_points_inside_the_domain_of_a_box():
    box = sg.custom("()->()", math.log, vjp=lambda x, ct: ct / x)
    assert box.check().ok and box.check(at=(3.0,)).ok


def test_a_box_pickles():
    f = loss_with(sg.custom(SIGNATURE, forward, vjp=backward)).grad()
    assert_same(pickle.loads(pickle.dumps(f))(X, Y, C), f(X, Y, C))


@numba.njit
def jitted_forward(x, c):
    if c < 0:
        raise ValueError("c is negative")
    total = 0.0
    for value in x:
        total += value
    x[:] = 0
    return np.full(2 if c < 10 else 3, c * total)


@numba.njit
def jitted_backward(x, c, ct):
    return np.full(len(x), c * (ct[0] + ct[1])), x.sum() * (ct[0] + ct[1])


@pytest.fixture(scope="module")
def jitted():
    box = sg.custom("(n),()->(2)", jitted_forward, vjp=jitted_backward)
    return sg.trace(lambda x, c: np.sum(box(x, c)), x="n", c=()).value_and_grad()


def test_a_jitted_box_runs_without_the_interpreter(jitted):
    x, c, frames = X.copy(), np.linspace(0, 1, 50), []
    jitted(x, c)
    sys.setprofile(lambda frame, *_: frames.append(frame.f_code.co_name))
    try:
        found = jitted(x, c)
    finally:
        sys.setprofile(None)
    assert "evaluate" not in frames
    assert_same(found, (3 * c, (np.outer(2 * c, np.ones(3)), np.full(50, 3))))
    assert_array_equal(x, X)


def test_a_jitted_box_still_raises_and_has_its_shapes_checked(jitted):
    with pytest.raises(ValueError, match="c is negative"):
        jitted(X, [1, -1])
    with pytest.raises(sg.ShapeError, match=r"jitted_forward must have shape \(2,\)"):
        jitted(X, [1, 11])
    assert_array_equal(jitted(X, [1, 2])[0], [3, 6])
