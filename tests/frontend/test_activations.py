import numpy as np
import pytest
import scipy.special as sc
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.rewrite.simplify import simplify

inf, nan = np.inf, np.nan


def test_logsumexp_is_scipys_at_the_extremes():
    rows = np.array([[1e308, 1e308], [-1e4, -inf], [-inf, -inf], [inf, 1], [inf, inf], [nan, 1]])
    f = sg.trace(lambda A: sg.logsumexp(A, axis=1), A=("n", "m"))
    np.testing.assert_allclose(f(rows), sc.logsumexp(rows, axis=1), 1e-15)
    assert f(np.zeros((1, 0))).tolist() == [-inf]


def test_softmax_gives_infinite_logits_all_the_weight():
    f = sg.trace(lambda A: sg.softmax(A, axis=-1), A=("n", 3))
    weights = f([[inf, 1, inf], [-1e9, -1e9, -inf], [nan, 0, 0]])
    np.testing.assert_array_equal(weights, [[0.5, 0, 0.5], [0.5, 0.5, 0], [nan] * 3])


def test_the_largest_product_cancels_against_itself():
    f = sg.trace(lambda x, c: (sg.softmax(c * x), sg.logsumexp(c * x)), x="n")
    weights, total = f([1e20 / 3, 1], 0.7)
    assert (weights.tolist(), total) == ([1, 0], 0.7 * (1e20 / 3))


@pytest.mark.parametrize("code", [sg.logsumexp, lambda x: sg.softmax(x) @ x])
def test_the_value_and_gradient_need_one_exponential(code):
    program = sg.trace(lambda x: code(x), x="n").value_and_grad()._definition.program
    assert len([node for node in g.walk(simplify(program.roots)) if node.op == "exp"]) == 1


def test_a_model_also_runs_on_numbers():
    def model(x):
        return sg.logsumexp(sg.softplus(x) * sg.softmax(x)) + sg.sigmoid(x[0])

    values = np.array([-1.0, 800.0, 2.0])
    assert isinstance(model(values), float)
    assert model(values) == pytest.approx(sg.trace(model, x="n")(values), 1e-15)


def test_a_sympy_scalar_gives_sympy():
    s = sp.Symbol("s")
    f = sg.function([s], sp.Matrix([sg.softplus(2 * s - 800.0), sg.sigmoid(s - 800.0)]))
    assert f(800).tolist() == [800, 0.5]


def test_the_closed_form_leaves_the_shift_out():
    x = sg.array("x", 2)
    first, second = (sp.exp(x.to_sympy()[k]) for k in range(2))
    assert sg.function([x], sg.logsumexp(x)).to_sympy() == sp.log(first + second)
    gradient = sg.function([x], sg.logsumexp(x)).grad().to_sympy()
    assert sp.simplify(gradient[0] - first / (first + second)) == 0
