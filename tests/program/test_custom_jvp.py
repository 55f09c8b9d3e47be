"""A black box with a rule for forward mode."""

import collections
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg

SIGNATURE = "(k),(n)->(n)"
P, T = np.array([2.0, 0.5]), np.linspace(0, 1, 4096)


def decay(p, t):
    return p[0] * np.exp(-p[1] * t)


def tangent(p, t, dp, dt):
    return np.exp(-p[1] * t) * (dp[0] - p[0] * (dp[1] * t + p[1] * dt))


def backward(p, t, ct):
    e, by_p = ct * np.exp(-p[1] * t), np.zeros_like(p)
    by_p[:2] = e.sum(), -p[0] * (e @ t)
    return by_p, -p[0] * p[1] * e


PLAIN = sg.trace(decay, p=2, t="n")


def counted(*names, signature="(2),(n)->(n)"):
    calls = collections.Counter()

    def counting(name):
        def rule(*args):
            calls[name] += 1
            return {"jvp": tangent, "vjp": backward}[name](*args)

        return rule

    return sg.custom(signature, decay, **{name: counting(name) for name in names}), calls


@pytest.mark.parametrize("names", [["jvp"], ["vjp", "jvp"]])
@pytest.mark.parametrize("size", [2, "k"])
def test_a_jacobian_in_two_parameters_takes_two_calls(names, size):
    box, calls = counted(*names, signature=f"({size}),(n)->(n)")
    f = sg.trace(lambda p, t: np.sin(box(p, t)), p=size, t="n")
    expected = np.cos(decay(P, T))[:, None] * PLAIN.jacobian("p")(P, T)
    assert_allclose(f.jacobian("p")(P, T), expected)
    assert calls == {"jvp": 2}


@pytest.mark.parametrize(
    ("k", "n", "expected"), [(20, 30, {"jvp": 20}), (30, 20, {"vjp": 20}), (6, 4096, {"jvp": 6})]
)
def test_with_both_rules_a_jacobian_takes_the_fewer_calls(k, n, expected):
    box, calls = counted("vjp", "jvp", signature=f"({k}),({n})->({n})")
    J = box.jacobian("p")(np.resize(P, k), T[:n])
    assert_allclose(J[:, :2], PLAIN.jacobian("p")(P, T[:n]))
    assert calls == expected


@pytest.mark.parametrize(
    ("names", "backwards"), [(["jvp"], {"jvp": 2}), (["vjp", "jvp"], {"vjp": 1})]
)
def test_each_mode_takes_its_own_rule_if_there_is_one(names, backwards):
    box, calls = counted(*names)
    assert_allclose(box.jvp()(P, T, P, T), tangent(P, T, P, T))
    assert calls == {"jvp": 1}
    calls.clear()
    assert_allclose(box.vjp("p")(P, T, T), backward(P, T, T)[0])
    assert calls == backwards
    assert_allclose(box.jvp("p").vjp("tangent")(P, T, P, T), backward(P, T, T)[0])


def test_it_carries_tangents_through_a_loop_and_a_batch():
    box, calls = counted("vjp", "jvp")
    loop = lambda f: lambda p, t: sg.scan(lambda u, _: (f(p, u), None), t, length=5)[0]
    f, plain = (sg.trace(loop(own), p=2, t="n").batch("t") for own in (box, PLAIN))
    rows = T[:12].reshape(3, 4)
    assert_allclose(f.jvp("p")(P, rows, P), plain.jvp("p")(P, rows, P))
    assert calls == {"jvp": 15}


def test_it_is_not_called_where_the_result_is_left_out():
    def slope(x, dx):
        assert x > 0
        return dx / x

    log = sg.custom("()->()", np.log, jvp=slope)
    f, x = sg.trace(lambda x: np.where(x > 0, log(x), x), x=()), np.array([-1.0, 4.0])
    assert_allclose(f.jvp()(x, 1.0), [1, 0.25])
    assert_allclose(f.grad()(x), [1, 0.25])


def test_a_rule_that_is_a_function_gives_higher_derivatives():
    box = sg.custom("(2),(n)->(n)", decay, jvp=sg.trace(tangent, p=2, t="n", dp=2, dt="n"))
    f, plain = (sg.trace(lambda p, t, h=h: np.sum(h(p, t) ** 2), p=2, t="n") for h in (box, PLAIN))
    assert_allclose(f.hessian("p")(P, T[:5]), plain.hessian("p")(P, T[:5]))
    assert_allclose(f.hvp("t")(P, T[:5], T[5:10]), plain.hvp("t")(P, T[:5], T[5:10]))
    with pytest.raises(sg.UnsupportedError, match="no second derivative"):
        counted("jvp")[0].jvp("p").jvp("p")


def test_a_jitted_rule_runs_without_the_interpreter(monkeypatch):
    box = sg.custom(SIGNATURE, numba.njit(decay), jvp=numba.njit(tangent))
    monkeypatch.setattr("symgrad.routines.blackbox.callback.BoxCaller.evaluate", None)
    assert_allclose(box.jvp()(P, T, P, T), tangent(P, T, P, T))
    assert_allclose(box.vjp("p")(P, T, T), backward(P, T, T)[0])


def test_it_pickles_and_has_a_name_in_formulas():
    f = sg.custom(SIGNATURE, decay, jvp=tangent).jvp()
    assert_allclose(pickle.loads(pickle.dumps(f))(P, T, P, T), tangent(P, T, P, T))
    assert "decay_jvp(" in str(f.formula())


@pytest.mark.parametrize(
    "rules",
    [
        {"jvp": lambda p, t, dp, dt: tangent(p, t, dp, 0 * dt)},
        {"jvp": lambda p, t, dp, dt: tangent(p, t, np.sign(dp), np.sign(dt))},
        {"vjp": backward, "jvp": lambda *args: 1.01 * tangent(*args)},
        {"vjp": lambda p, t, ct: backward(p, t, 1.01 * ct), "jvp": tangent},
    ],
)
def test_check_finds_either_rule_wrong(rules):
    assert "Wrong" in str(sg.custom("(2),(n)->(n)", decay, **rules).check(at=(P, T[1:4])))


def test_check_passes_two_right_rules():
    assert sg.custom("(2),(n)->(n)", decay, vjp=backward, jvp=tangent).check(at=(P, T[1:4])).ok


@pytest.mark.parametrize(
    ("rules", "error", "words"),
    [
        ({"jvp": decay}, sg.InputError, "jvp will be called with 4 arguments"),
        ({"jvp": 3}, sg.InputError, "callable as jvp"),
        ({"jvp": PLAIN}, sg.InputError, "jvp of the black box decay must take 4"),
        ({"jvp": tangent, "finite_difference": True}, sg.InputError, "Only vjp and jvp"),
        ({"jvp": lambda p, t, dp, dt: dp}, sg.ShapeError, r"jvp of the black box decay.*\(4096,\)"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(rules, error, words):
    with pytest.raises(error, match=words):
        sg.custom(SIGNATURE, decay, **rules).jvp()(P, T, P, T)
