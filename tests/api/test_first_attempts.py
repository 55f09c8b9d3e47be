"""What users of SciPy, PyTorch and JAX write first either works, or says what to write."""

from collections import namedtuple

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg

f = sg.trace(lambda x, w: np.sum(np.sin(w * x)), x="n")
rate = sp.Symbol("rate", positive=True)


def test_the_parameters_of_a_trace_are_inputs_like_any_other():
    def penalty(w, x):
        energy = sg.function([w, x], np.sum(w * x**3))
        return np.sum(energy.grad(x)(w, x)) + energy.grad(x[0])(w, x) + energy.batch(x)(w, [x])[0]

    assert_allclose(sg.trace(penalty, w="n", x="n").grad("w")([1, 1], [1, 2]), [7, 20])


def test_a_key_that_repeats_is_not_taken_for_the_first():
    layers = {"a": {"W": (), "t": ()}, "b": {"W": ()}}
    net = sg.trace(lambda p, t: p["a"]["W"] * p["b"]["W"] + 2 * p["a"]["t"] + 3 * t, p=layers)
    with pytest.raises(sg.DerivativeError, match="p_a_W, p_b_W"):
        net.grad("W")
    slopes = net.grad(("p_b_W", "p_a_t", "t", sg.array("t")))
    assert slopes({"a": {"W": 5, "t": 0}, "b": {"W": 7}}, 0) == (5, 2, 3, 3)


def test_a_named_tuple_of_shapes_is_traced_as_one():
    Layer = namedtuple("Layer", "w b")
    slope = sg.trace(lambda p: p.b * np.sum(p.w**2), p=Layer("n", ())).grad()(Layer([1, 2], 3))
    assert slope.w.tolist() == [6, 12] and slope.b == 5


def test_a_starred_parameter_is_one_vector():
    model = sg.trace(lambda t, *p: p[0] * t + p[1] * len(p), p=2)
    assert model.jacobian("p")([1, 3], [5, 7]).tolist() == [[1, 2], [3, 2]]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda: f.jacobian("x", "w"), "give a tuple or a list"),
        (lambda: f.hessian("x", sg.array("w")), "give a tuple or a list"),
        (lambda: f.grad(np.ones(3)), "Name the input here"),
        (lambda: f.grad(0), "Positions are not accepted"),
        (lambda: sg.function([rate], rate).grad(sp.Symbol("rate")), "assumptions"),
        (lambda: f([1], W=2), r"takes \(x, w\): it has no argument W"),
        (lambda: f(np.ones((3, 1)), 2), r"pass x\.ravel\(\)"),
        (lambda: sg.custom("()->()", lambda x: x).grad(), "^The black box has no derivative"),
        (lambda: f.grad("x[1:]"), "For a slice"),
        (lambda: sg.trace(lambda x: x, x=np.ones((9, 9))), r"give its \.shape"),
        (lambda: sg.trace(lambda k: k, k=int), "dtype=int"),
        (lambda: sg.trace(lambda x: x[0]), "without a shape is a scalar, here x"),
        (lambda: sg.trace(lambda w, X: X @ w), "here w, X. Declare the shape"),
        (lambda: sg.trace(lambda x, y: (x * y).sum(1)), "here x, y. Declare the shape"),
        (lambda: sg.trace(lambda x, axis=0: x.sum(axis), x="n"), "To keep axis .* keyword-only"),
        (lambda: sg.trace(lambda x, k=2: np.vander(x, k + 1), x="n"), "To keep k "),
        (lambda: sg.trace(lambda x, k=2: x[:k], x="n"), "To keep k "),
        (lambda: sg.trace(lambda x, axis: x.sum(axis), x="n"), "To keep axis"),
        (lambda: sg.trace(lambda x, deg=3: [x**k for k in range(deg)]), "functools.partial"),
        (lambda: sg.scan(lambda c: (c, c), 0.0, length=3), r"step\(carry, x\), but takes \(c\)"),
    ],
)
def test_a_mistake_is_told_the_way_out(code, message):
    with pytest.raises(sg.Error, match=message):
        code()


def test_a_data_frame_for_a_dict_is_told_to_pass_its_columns():
    df = pytest.importorskip("pandas").DataFrame({"a": [1, 2], "b": [3, 4], "c": [5, 6]})
    product = sg.trace(lambda d: d["a"] @ d["b"], d={"a": "n", "b": "n"})
    with pytest.raises(sg.InputError, match=r"dict\(df\[\['a', 'b'\]\]\)"):
        product(df)
    assert product(dict(df[["a", "b"]])) == 11
