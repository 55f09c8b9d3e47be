import numpy as np
import pytest
import sympy as sp

import symgrad as sg

s, x = sp.Symbol("s"), sg.array("x", "n")


def test_a_named_value_is_of_the_same_kind():
    for value in (s**2, sp.Matrix([s, 1]), [s, 2], x):
        kind = sp.Expr if value is not x and isinstance(value, sp.Expr) else type(value)
        assert isinstance(sg.name(value, "v"), kind)
        assert isinstance(sg.stop_gradient(value), kind)


def test_a_name_can_be_differentiated_against():
    first, second = sg.name([s, s**2], "v")
    assert sg.function([s], first * second).grad("v")(3).tolist() == [9, 3]
    assert sg.function([x], np.sum(sg.name(2 * x, "v") ** 2)).grad("v")([1, 2]).tolist() == [4, 8]


def test_stop_gradient_takes_a_dict_part_by_part():
    held = sg.stop_gradient({"x": x, "s": s, "c": 2.0})
    f = sg.function([x, s], held["c"] * held["s"] * s * (held["x"] @ x))
    by_x, by_s = f.grad()([1, 2], 3)
    assert (by_x.tolist(), by_s) == ([18, 36], 30)


@pytest.mark.parametrize("arguments", [("v", x), (x, ""), ((x, x), "v")])
def test_a_name_is_text_on_one_value(arguments):
    with pytest.raises(sg.InputError):
        sg.name(*arguments)
