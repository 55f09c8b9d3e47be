import functools
import inspect

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg

x, y, t, a, k, c = sp.symbols("x y t a k c")
i, j, n = sp.symbols("i j n", integer=True)


def names(f):
    return list(inspect.signature(f).parameters)


def test_scalar_formula_gives_a_float():
    f = sg.function([x, y], sp.sin(x) * sp.exp(-(y**2)))
    assert type(f(1.0, 2.0)) is float
    assert_allclose(f(1.0, 2.0), np.sin(1) * np.exp(-4), rtol=1e-14)


def test_dynamic_symbols_and_their_derivatives_are_independent():
    q = sp.Function("q")(t)
    f = sg.function([q, q.diff(t), q.diff(t, 2), t], q * q.diff(t) ** 2 + q.diff(t, 2) * t)
    assert names(f) == ["q", "q_dot", "q_ddot", "t"]
    assert f.grad()(2, 3, 5, 7) == (9, 12, 7, 5)


def test_containers_of_symbols_are_arrays_of_their_shape():
    s = sp.symbols("s:14")
    inputs = [list(s[:2]), sp.Matrix(s[2:4]), sp.Matrix(2, 2, s[4:8]), sp.Matrix([s[8:10]])]
    inputs.append(sp.Array(s[10:], (2, 2, 1)))
    f = sg.function(inputs, list(s))
    assert names(f) == [f"arg{m}" for m in range(5)]
    arguments = [0, 1], [2, 3], [[4, 5], [6, 7]], [[8, 9]], [[[10], [11]], [[12], [13]]]
    assert_array_equal(f(*arguments), np.arange(14))


def test_matrix_symbol_is_a_vector_if_it_has_one_column():
    A, v = sp.MatrixSymbol("A", n, 2), sp.MatrixSymbol("v", 2, 1)
    assert_array_equal(sg.function([A, v], A * v)([[1, 2], [3, 4], [5, 6]], [1, 10]), [21, 43, 65])


def test_indexed_base_takes_sizes_from_its_argument():
    u, M = sp.IndexedBase("u", shape=(n,)), sp.IndexedBase("M")
    f = sg.function([u, M], sp.Sum(u[i] * M[i, -1], (i, 0, n - 1)) / n)
    assert f([1, 2], [[0, 0, 10], [0, 0, 100], [0, 0, 0]]) == 105
    with pytest.raises(IndexError, match="M"):
        f([1, 2], [[1.0]])


def test_bound_of_a_sum_may_be_an_input_or_an_outer_index():
    m = sp.Symbol("m")
    f = sg.function([x, m], sp.Sum(x**j, (j, 0, i), (i, 0, m)))
    assert [f(2, top) for top in (-3, -1, 0, 2)] == [0, 0, 1, 11]
    assert f.grad()(2, 2) == 6
    with pytest.raises(sg.InputError, match=r"m .* integers"):
        f(2, 2.5)


def test_integer_symbol_that_is_no_index_takes_any_real_number():
    f = sg.function([x, n], x * n)
    assert f(2, 1.5) == 3
    assert f.grad()(2, 3) == 3
    assert f.grad(n)(2, 3) == 2


def test_index_inside_a_vector_must_be_whole():
    u = sp.IndexedBase("u")
    f = sg.function([u, [a, i]], a * u[i])
    assert f([1, 2, 3], [10, -1]) == 30
    with pytest.raises(sg.Error, match="i is used as an index"):
        f([1, 2, 3], [10, 0.5])


def test_outputs_keep_their_nesting():
    outputs = {"column": sp.Matrix([x, y]), "more": (sp.Matrix([[x, y]]), sp.Array([[[x]]]), 3)}
    result = sg.function([x, y], outputs)(1, 2)
    assert list(result) == ["column", "more"]
    assert result["column"].shape == (2,)
    assert [np.shape(part) for part in result["more"]] == [(1, 2), (1, 1, 1), ()]
    assert type(result["more"][2]) is float
    assert sg.function([x], (x,))(1) == (1,)
    assert sg.function([x], {"x": x})(1.0) == {"x": 1}
    assert sg.function([], sp.Rational(1, 4))() == 0.25


def test_integers_are_floats_from_formulas_and_stay_integers_from_arrays():
    u, labels = sp.IndexedBase("u", shape=(n,)), sg.array("labels", "m", int)
    count, doubled = sg.function([u, labels], (2 * n, 2 * labels))([1, 2, 3], [4])
    assert type(count) is float
    assert count == 6
    assert doubled.dtype == np.int64


def test_inputs_without_a_usable_name_are_named_by_position():
    inputs = [
        sp.Symbol("lambda"),
        sp.Symbol("a b"),
        sp.Dummy(),
        x,
        sp.Dummy("x"),
        sp.Symbol("arg0"),
    ]
    assert names(sg.function(inputs, x)) == ["arg0_2", "arg1", "arg2", "x", "arg4", "arg0"]


def test_dict_of_inputs_gives_the_names():
    f = sg.function({"p": [a, k, c], "t": t}, a * sp.exp(-k * t) + c)
    assert names(f) == ["p", "t"]
    assert f(t=0, p=[1, 2, 3]) == 4
    with pytest.raises(sg.InputError, match="identifier"):
        sg.function({"not a name": x}, x)


def test_tuple_among_the_inputs_is_several_arguments():
    assert names(sg.function([(x, y), t], x)) == ["x", "y", "t"]


def test_array_code_serves_every_size():
    w, X, labels = sg.array("w", "d"), sg.array("X", ("n", "d")), sg.array("y", "n")
    loss = sg.function([w, X, labels], np.sum(np.logaddexp(0, -labels * (X @ w))))
    rng = np.random.default_rng(0)
    for rows, columns in [(5, 3), (1, 1), (0, 2), (4, 0)]:
        args = rng.normal(size=columns), rng.normal(size=(rows, columns)), rng.normal(size=rows)
        assert_allclose(loss(*args), np.logaddexp(0, -args[2] * (args[1] @ args[0])).sum())


def test_sizes_are_solved_from_expressions_or_given_as_integers():
    f = sg.trace(lambda u, v: u.shape[0] * np.sum(v), u="n+1", v="3*n")
    assert f(np.ones(3), np.ones(6)) == 18
    m = sg.array("m", dtype=int)
    h = sg.trace(lambda u, m: np.sum(u.reshape(m, -1)[0]), u="m*d", m=m)
    assert h(np.arange(6), 2) == 3
    with pytest.raises(sg.ShapeError, match="m cannot be negative"):
        h([], -1)


def test_real_input_may_share_its_name_with_a_size():
    assert sg.trace(lambda m, u: m * np.sum(u), u="m")(0.5, [1, 2, 3]) == 3


def test_trace_runs_once_and_takes_dicts():
    runs = []

    def model(params, u):
        runs.append(1)
        return np.sum(params["W"] @ u + params.pop("b"))

    f = sg.trace(model, params={"W": ("h", "d"), "b": "h"}, u="d")
    params = {"b": np.array([1.0, 1.0]), "W": np.eye(2)}
    gradient = f.grad("params")(params, np.array([2.0, 3.0]))
    assert f(params, [2, 3]) == 7
    assert_array_equal(gradient["W"], [[2, 3], [2, 3]])
    assert_array_equal(gradient["b"], [1, 1])
    assert runs == [1]
    with pytest.raises(sg.InputError, match=r"params .* keys \['W'\]"):
        f({"W": np.eye(2)}, np.ones(2))


def test_trace_keeps_defaults():
    def model(u, scale=2.0, reduce=np.sum, *, offset):
        return scale * reduce(u) + offset

    f = sg.trace(functools.partial(model, offset=1), u="n")
    assert names(f) == ["u", "scale"]
    assert (f([1, 2]), f([1, 2], 3), f(u=[1, 2])) == (7, 10, 7)


def test_trace_takes_a_ufunc():
    assert_array_equal(sg.trace(np.square, x="n")([2, 3]), [4, 9])


def test_inner_trace_does_not_take_an_outer_array_for_its_own():
    def outer(x):
        captured = x
        return sg.trace(lambda x: x * captured).grad()(x)

    with pytest.raises(sg.InputError, match="x"):
        sg.trace(outer)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: sg.function([x], x * y + a), "a, y"),
        (lambda: sg.function([x], sp.Symbol("x", real=True)), "assumptions"),
        (lambda: sg.function([x, [x, y]], x), "x .* twice"),
        (lambda: sg.function([x + 1], x), r"x \+ 1 cannot be an input"),
        (lambda: sg.function("x", x), "cannot be an input"),
        (lambda: sg.function({x, y}, x), "set cannot be an input"),
        (lambda: sg.function([x], "x"), "An output is 'x'"),
        (lambda: sg.function([x], sp.Sum(x**i, (i, 0, n))), "decides the size n"),
        (lambda: sg.function([[x, n]], sp.Sum(x**i, (i, 0, n))), "n .* input of its own"),
        (lambda: sg.function([[sg.array("u", 2)]], 0), "u is an array"),
        (lambda: sg.function([sg.array("u", 2)], sg.array("u", 3)), "Two arrays are called u"),
        (lambda: sg.trace(lambda u: u, u="n*m"), "sizes m, n"),
        (lambda: sg.trace(lambda u: u, v=3), "no parameter v"),
        (lambda: sg.trace(lambda u: None), "must return"),
        (lambda: sg.trace(x + 1), "sg.function"),
        (lambda: sg.Function([x]), "sg.function"),
    ],
)
def test_mistakes_in_making_are_named(make, text):
    with pytest.raises(sg.InputError, match=text):
        make()


def test_deep_formula_needs_no_recursion():
    u = value = sg.array("u")
    for _ in range(5000):
        value = np.sin(value) + u
    assert names(sg.function([u], value).grad().batch(u)) == ["u"]


def test_repr_shows_arguments_results_and_history():
    f = sg.trace(lambda w, X: np.sum(X @ w), w="d", X=("n", "d")).bind(X=np.eye(2)).grad()
    assert repr(f) == "<Function.grad(w) (w: float[d]) -> float[d], with X bound>"


def test_function_is_immutable():
    with pytest.raises(AttributeError):
        sg.function([x], x).anything = 1


def test_errors_share_one_base():
    for kind in (sg.ShapeError, sg.DerivativeError, sg.InputError):
        assert issubclass(kind, sg.Error)
        assert issubclass(kind, ValueError)
    assert issubclass(sg.UnsupportedError, sg.Error)
    with pytest.raises(NotImplementedError, match="Integral"):
        sg.function([x], sp.Integral(sp.exp(sp.sin(t)), t))
