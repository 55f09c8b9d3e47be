"""A user's own `sympy.Function` compiles by its implementation or its rewrite."""

import math
import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy.utilities.lambdify import implemented_function

import symgrad as sg

x, y = sp.symbols("x y")
POINTS = np.array([-1.5, 0.25, 2.0])


def three_orders(formula, at=POINTS):
    f = sg.function([x], formula)
    return f(at), f.grad(x)(at), f.hessian(x)(at)


class Logistic(sp.Function):
    _imp_ = staticmethod(sc.expit)

    def fdiff(self, argindex=1):
        return self * (1 - self)


class Evaluated(sp.Function):
    def fdiff(self, argindex=1):
        return self * (1 - self)

    def _eval_evalf(self, prec):
        return (1 / (1 + sp.exp(-self.args[0])))._eval_evalf(prec)


class ByMpmath(sp.Function):
    def fdiff(self, argindex=1):
        return self * (1 - self)

    def _eval_mpmath(self):
        return mp.sigmoid, self.args


class Rewritten(sp.Function):
    def _eval_rewrite_as_exp(self, z, **hints):
        return 1 / (1 + sp.exp(-z))


class RewrittenByRule(sp.Function):
    def fdiff(self, argindex=1):
        return self * (1 - self)

    def _eval_rewrite(self, rule, args, **hints):
        return (1 + sp.tanh(args[0] / 2)) / 2 if rule is sp.tanh else None


class Done(sp.Function):
    def doit(self, **hints):
        return Rewritten(*self.args)


@pytest.mark.parametrize(
    "kind",
    [
        Logistic,
        Evaluated,
        ByMpmath,
        Rewritten,
        RewrittenByRule,
        Done,
        implemented_function("given", sp.Lambda(y, 1 / (1 + sp.exp(-y)))),
    ],
)
def test_each_way_to_define_a_function_gives_two_derivatives(kind):
    s = sc.expit(2 * POINTS)
    expected = s, 2 * s * (1 - s), 4 * s * (1 - s) * (1 - 2 * s)
    assert_allclose(three_orders(kind(2 * x)), expected, rtol=1e-13)


def test_fdiff_goes_before_the_derivative_of_the_rewrite():
    class StraightThrough(sp.Function):
        def fdiff(self, argindex=1):
            return sp.S.One

        def _eval_rewrite_as_floor(self, z, **hints):
            return sp.floor(z)

    assert_array_equal(three_orders(StraightThrough(x)), [np.floor(POINTS), [1] * 3, [0] * 3])


def test_two_functions_of_one_name_stay_apart():
    first, second = implemented_function("f", math.sin), implemented_function("f", math.cos)
    assert sg.function([x], first(x))(0.5) == math.sin(0.5)
    assert sg.function([x], second(x))(0.5) == math.cos(0.5)
    assert sg.function([x], [first(x), second(x)])(0.5).tolist() == [math.sin(0.5), math.cos(0.5)]


def test_a_class_that_is_edited_in_place_is_read_again():
    class Gain(sp.Function):
        factor = 2
        _imp_ = staticmethod(lambda u: Gain.factor * u)

        def fdiff(self, argindex=1):
            return sp.Integer(self.factor)

    class Formula(sp.Function):
        def _eval_rewrite_as_Mul(self, u, **hints):
            return Gain.factor * u

    class Outer(sp.Function):
        _imp_ = staticmethod(lambda u: Gain.factor * u * u / 2)

        def fdiff(self, argindex=1):
            return Gain(self.args[0])

    def made():
        f = sg.function([x], [Gain(x), Formula(x), Outer(x)])
        return f, f.jacobian(), f.jacobian().jacobian()

    alive = []  # As in a notebook.
    for Gain.factor in (2, 3):
        alive.append(made())
        expected = Gain.factor * np.array([[1, 1, 0.5], [1, 1, 1], [0, 0, 1]])
        assert_array_equal([f(1.0) for f in alive[-1]], expected)
    Gain._imp_, Gain.fdiff = staticmethod(lambda u: 7 * u), lambda self, argindex=1: sp.Integer(7)
    assert sg.function([x], Gain(x)).value_and_grad()(1.0) == (7, 7)


def test_a_class_that_is_not_edited_is_the_same_function_each_time():
    named, scale = sg.name(Logistic(x), "h"), sg.array("scale")
    assert sg.function([x, scale], scale * named + scale**2 * named).grad("h")(0.0, 2.0) == 6


def test_each_slope_may_be_a_new_class():
    def sine(turns):
        methods = {"fdiff": lambda self, argindex=1: sine(turns + 1)(*self.args)}
        value = staticmethod(lambda u: math.sin(u + turns * math.pi / 2))
        return type(f"sine{turns}", (sp.Function,), {"_imp_": value, **methods})

    assert_allclose(three_orders(sine(0)(x)), [np.sin(POINTS), np.cos(POINTS), -np.sin(POINTS)])


def test_a_function_from_before_an_edit_never_mixes_old_and_new():
    class Gain(sp.Function):
        _imp_ = staticmethod(lambda u: 2 * u)
        fdiff = lambda self, argindex=1: sp.Integer(2)

    value = sg.function([x], Gain(x))
    Gain._imp_, Gain.fdiff = staticmethod(lambda u: 3 * u), lambda self, argindex=1: sp.Integer(3)
    assert value(1.0) == 2
    with pytest.raises(sg.InputError, match="Gain has been edited"):
        value.grad()(1.0)


def test_a_slope_is_needed_only_in_the_arguments_that_vary():
    class Scaled(sp.Function):
        _imp_ = staticmethod(lambda a, z: a * z)

        def fdiff(self, argindex=1):
            if argindex == 1:
                raise sp.core.function.ArgumentIndexError(self, argindex)
            return self.args[0]

    f = sg.function([x, y], Scaled(x, y))
    assert f.grad(y)(3.0, 5.0) == 3
    with pytest.raises(sg.UnsupportedError, match=r"Scaled .* argument 1.*fdiff"):
        f.grad(x)(3.0, 5.0)


def test_a_function_without_a_value_is_refused_by_name():
    class Bare(sp.Function):
        def _eval_rewrite_as_itself(self, z, **hints):
            return 2 * Bare(z / 2)

    with pytest.raises(sg.UnsupportedError, match=r"Bare .*_imp_"):
        sg.function([x], Bare(x))


@pytest.mark.parametrize("count", [3, 50_000])
@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_in_the_implementation_reaches_the_caller(kind, count):
    def fails_on_the_right(z):
        if z > 0.9:
            raise kind("mine")
        return z

    f = sg.function([x], implemented_function("fails", fails_on_the_right)(x))
    with pytest.raises(kind, match="mine"):
        f(np.linspace(0, 1, count))
    assert f(0.5) == 0.5


def test_the_implementation_is_called_on_the_data_alone():
    seen = set()
    f = sg.function([x], implemented_function("spy", lambda z: seen.add(float(z)) or z)(x))
    f(POINTS)
    assert seen == set(POINTS)


def test_leaving_the_domain_in_a_branch_that_is_not_taken_is_no_error():
    root = implemented_function("root", math.sqrt)
    f = sg.function([x], sp.Piecewise((root(x), x > 0), (x, True)))
    assert_array_equal(f(POINTS), [-1.5, 0.5, math.sqrt(2)])


@pytest.mark.parametrize("result", [None, "1", [1.0, 2.0]])
def test_a_result_that_is_not_one_number_is_refused(result):
    f = sg.function([x], implemented_function("odd", lambda z: result)(x))
    with pytest.raises(sg.InputError, match="odd"):
        f(1.0)


def test_the_function_comes_back_in_sympy_and_survives_pickling():
    slope = sg.function([x], Logistic(x)).grad(x)
    assert sp.expand(slope.to_sympy() - Logistic(x).diff(x)) == 0
    assert pickle.loads(pickle.dumps(slope))(0.0) == 0.25
