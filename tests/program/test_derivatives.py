import inspect

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg

x, y, z = sp.symbols("x y z")
formula = sp.sin(x * y) * z**2 + x**3
point = {x: 0.3, y: -1.2, z: 2.0}


def at_point(expression):
    return np.array(expression.subs(point).tolist(), float)


def names(f):
    return list(inspect.signature(f).parameters)


def test_every_method_agrees_with_sympy():
    f = sg.function([[x, y, z]], formula)
    p, v = list(point.values()), np.array([1.0, -2.0, 0.5])
    gradient = at_point(sp.Matrix([formula]).jacobian([x, y, z]))[0]
    hessian = at_point(sp.hessian(formula, [x, y, z]))
    expected = {
        "grad": ((), gradient),
        "vjp": ((2,), 2 * gradient),
        "jvp": ((v,), gradient @ v),
        "jacobian": ((), gradient),
        "hessian": ((), hessian),
        "hvp": ((v,), hessian @ v),
    }
    for method, (extra, derivative) in expected.items():
        value, found = getattr(f, method)(value=True)(p, *extra)
        assert_allclose(value, float(formula.subs(point)), rtol=1e-13)
        assert_allclose(found, derivative, rtol=1e-13)
    assert f.value_and_grad() is f.grad(value=True)
    third = at_point(sp.derive_by_array(sp.Array(sp.hessian(formula, [x, y, z])), [x, y, z]))
    assert_allclose(f.hessian().jacobian()(p), third, rtol=1e-13)


def test_one_gradient_for_each_output():
    w, t = sg.array("w"), sg.array("t", "n")
    f = sg.function([w, t], w * t)
    assert_array_equal(f.jacobian(w)(-0.2, [1, 2, 3, 4]), [1, 2, 3, 4])
    assert f.vjp(w)(-0.2, [1, 2, 3, 4], np.ones(4)) == 10
    for method in (f.grad, f.hessian, f.hvp):
        with pytest.raises(sg.DerivativeError, match=r"\(n,\).*jacobian\(w\).*vjp\(w\).*np.sum"):
            method(w)
    with pytest.raises(sg.DerivativeError, match="2 outputs"):
        sg.function([x], (x, x**2)).grad()


def test_output_of_one_element_has_a_gradient():
    value, gradient = sg.function([[x, y]], sp.Matrix([x * y])).value_and_grad()([2, 3])
    assert_array_equal(value, [6], strict=False)
    assert value.shape == (1,)
    assert_array_equal(gradient, [3, 2])


def test_cotangent_weights_the_outputs():
    product = sg.trace(lambda a, b: a * b, a=2, b=2).vjp("a")
    assert_array_equal(product([10, 10], [20, 20], [1, 1]), [20, 20])
    assert_array_equal(product([10, 10], [20, 20], cotangent=[2, 2]), [40, 40])
    with pytest.raises(sg.ShapeError, match=r"cotangent must have shape \(2,\)"):
        product([10, 10], [20, 20], np.ones((3, 2)))


def test_several_outputs_take_one_cotangent_each_and_lead_the_jacobian():
    f = sg.function([x, y], {"p": x * y, "v": [x, y**2]})
    assert names(f.vjp()) == ["x", "y", "cotangent_p", "cotangent_v"]
    assert f.vjp()(2, 3, 1, [10, 100]) == (13, 602)
    assert f.vjp()(2, 3, {"v": [10, 100], "p": 1}) == (13, 602)
    blocks = f.jacobian()(2, 3)
    assert blocks["p"] == (3, 2)
    assert_array_equal(blocks["v"], [[1, 0], [0, 6]])
    assert names(f.jvp()) == ["x", "y", "tangent_x", "tangent_y"]
    assert f.jvp()(2, 3, 1, 10)["p"] == 23


def test_wrt_left_out_is_every_floating_input():
    labels = sg.array("labels", "m", int)
    f = sg.trace(lambda u, labels: np.sum(u[labels]), u="n", labels=labels)
    assert_array_equal(f.grad()([1, 2, 3], [0, 0, 2]), [2, 0, 1])
    with pytest.raises(sg.DerivativeError, match="labels holds integers"):
        f.grad(labels)
    with pytest.raises(sg.DerivativeError, match="no floating input"):
        sg.function([labels], labels).jacobian()


def test_derivative_of_an_integer_output_is_floating():
    slope = sg.trace(lambda u: np.sum(u > 0), u="n").grad()([1, -1])
    assert_array_equal(slope, np.zeros(2), strict=True)


def test_entries_and_slices_of_an_input_are_never_none():
    u = sg.array("u", 3)
    first, rest = sg.function([u], u @ np.array([1.0, 2.0, 3.0])).grad((u[0], u[1:]))([1, 2, 3])
    assert first == 1.0
    assert_array_equal(rest, [2, 3])
    assert_array_equal(sg.function([u], u[0] ** 2).grad(u[1:])([1, 2, 3]), [0, 0])


def test_any_basic_index_picks_from_the_gradient():
    M = sg.array("M", ("m", "n"))
    picks = [np.s_[-1], np.s_[1, -2], np.s_[::-2, 1:], np.s_[..., None, 0], np.s_[5:]]
    values = np.arange(12.0).reshape(3, 4)
    f = sg.function([M], np.sum(M**2))
    for found, pick in zip(f.grad(tuple(M[pick] for pick in picks))(values), picks):
        assert_array_equal(found, 2 * values[pick], strict=True)
    with pytest.raises(IndexError):
        f.grad(M[7, 0])(values)


def test_list_is_one_vector_raveled_and_joined():
    M, s = sg.array("M", ("m", "n")), sg.array("s")
    f = sg.function([M, s], s * np.sum(M**2))
    values, wrt = np.arange(6.0).reshape(2, 3), [s, "M", M[0, 1], M[:, 0]]
    gradient = np.concatenate([[55], 4 * values.ravel(), [4], 4 * values[:, 0]])
    assert_array_equal(f.grad(wrt)(values, 2), gradient)
    direction = np.arange(10.0)
    assert f.jvp(wrt)(values, 2, direction) == gradient @ direction
    hessian = f.hessian(wrt)(values, 2)
    assert_array_equal(hessian[0], [0, *gradient[1:] / 2])
    assert_array_equal(hessian[2], [2, 0, 4, 0, 0, 0, 0, 4, 0, 0])
    assert_array_equal(f.hvp(wrt)(values, 2, direction), hessian @ direction)


def test_list_of_columns_is_still_one_vector():
    M = sg.array("M", (2, 2))
    gradient = sg.function([M], np.sum(M**2)).grad([M[:, 0], M[:, 1]])
    assert_array_equal(gradient([[1, 2], [3, 4]]), [2, 6, 4, 8])


def test_array_of_the_same_name_and_another_shape_is_refused():
    f = sg.trace(lambda u: np.sum(u**2), u=("m", "n"))
    for other in (sg.array("u", (7, 7))[5], sg.array("u", "n"), sg.array("u", (2, 2, 2))):
        with pytest.raises(sg.DerivativeError, match=r"has shape \(m, n\)"):
            f.grad(other)


def test_sympy_wrt_may_be_an_entry_a_name_or_a_matrix():
    n = sp.Symbol("n", integer=True)
    u, A = sp.IndexedBase("u", shape=(n,)), sp.MatrixSymbol("A", 2, 2)
    S = sp.Matrix(2, 2, sp.symbols("s:4"))
    f = sg.function({"p": [x, y], "u": u, "A": A, "S": S}, x * y * u[n - 1] + sp.trace(A * S))
    args = [2, 3], [1, 1, 5], [[1, 2], [3, 4]], [[5, 6], [7, 8]]
    found = f.grad((y, "x", [y, x], sp.Matrix([x, y]), u[n - 1], u[-1], u, A[0, 1], A[:, 0], S))(
        *args
    )
    expected = 10, 15, [10, 15], [15, 10], 6, 6, [0, 0, 6], 7, [5, 6], [[1, 3], [2, 4]]
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, np.array(other, float), strict=True)


def test_traced_input_is_found_by_an_array_of_its_name():
    f = sg.trace(lambda u: np.sum(u**2), u="n")
    assert_array_equal(f.grad(sg.array("u", "n")[1:])([1, 2, 3]), [4, 6])
    assert f.grad(sg.array("u", "n").to_sympy()[2])([1, 2, 3]) == 6


def test_tuple_gives_every_block_and_the_cross_terms():
    f = sg.trace(lambda u, s: s**2 * np.sum(u**3), u="n")
    (uu, us), (su, ss) = f.hessian()([1, 2], 3)
    assert_array_equal(uu, np.diag([54, 108]))
    assert_array_equal(us, [18, 72])
    assert_array_equal(su, us)
    assert ss == 18
    by_u, by_s = f.hvp()([1, 2], 3, [1, 0], 1)
    assert_array_equal(by_u, [72, 72])
    assert by_s == 36


def test_dict_argument_takes_a_dict_of_tangents():
    f = sg.trace(lambda p, s: s * p["a"] * np.sum(p["b"]), p={"a": (), "b": "n"})
    p, direction = {"a": 2, "b": [1, 2]}, {"a": 1, "b": [10, 100]}
    assert f.jvp("p")(p, 1, direction) == 223
    assert f.jvp()(p, 1, direction, 1000) == 6223
    assert f.hvp("p")(p, 1, direction)["a"] == 110
    assert_array_equal(f.hessian("p")(p, 1)["a"]["b"], [1, 1])
    assert f.grad("a")(p, 1) == 3


def test_hvp_is_the_hessian_times_the_vector_when_that_is_not_symmetric():
    f = sg.trace(lambda u: u[0] * sg.stop_gradient(u[1]) + u[0] ** 2 * u[1], u=2)
    assert_array_equal(f.hvp()([2, 3], [1, 10]), f.hessian()([2, 3]) @ [1, 10])


@pytest.mark.parametrize(
    ("wrt", "text"),
    [(z, "z is no input"), ("z", "'z' is no input"), (x * y, r"x\*y"), (0, "0"), ([], "empty")],
)
def test_wrt_that_is_no_part_of_the_function_is_refused(wrt, text):
    with pytest.raises(sg.DerivativeError, match=text):
        sg.function([x, y], x * y).grad(wrt)


def test_broadcast_derivatives_are_one_for_each_element():
    f = sg.function([x, y], x**2 * y)
    xs = np.array([1.0, 2.0, 3.0])
    assert_array_equal(f.grad(y)(xs, 5), xs**2)
    assert_array_equal(f.hessian([x, y])(xs, 5), [[[10, 2 * v], [2 * v, 0]] for v in xs])
    assert_array_equal(f.jvp(y)(xs, 5, [1, 0, 2]), [1, 0, 18])
    assert_array_equal(f.jvp([x, y])(xs, 5, [[0, 1], [0, 0], [1, 0]]), [1, 0, 30])


def test_vjp_sums_over_the_axes_along_which_an_argument_was_broadcast():
    f = sg.function([x, y, [z]], [x * y * z, x])
    xs, ys = np.arange(1.0, 4.0)[:, None], np.arange(1.0, 5.0)
    ct = np.random.default_rng(0).normal(size=(3, 4, 2))
    value, (by_x, by_y, by_z) = f.vjp(value=True)(xs, ys, [2], ct)
    assert value.shape == (3, 4, 2)
    assert_allclose(by_x, (2 * ys * ct[..., 0] + ct[..., 1]).sum(1, keepdims=True), strict=True)
    assert_allclose(by_y, (2 * xs * ct[..., 0]).sum(0), strict=True)
    assert_allclose(by_z, [(xs * ys * ct[..., 0]).sum()], strict=True)
    assert_allclose(f.vjp([x, y, z])(xs, ys, [2], ct), np.r_[by_x.ravel(), by_y, by_z])
    for _ in range(2):
        by_x, by_y, _ = f.vjp()(3.0, ys, np.array([2.0]), ct[0].copy())
        assert type(by_x) is float
        assert_allclose(by_x, (2 * ys * ct[0, :, 0] + ct[0, :, 1]).sum())
        assert_allclose(by_y, 6 * ct[0, :, 0])
    with pytest.raises(sg.ShapeError, match=r"cotangent must have shape \(4, 2\)"):
        f.vjp()(3.0, ys, [2], ct)


def test_derivatives_of_a_broadcast_vjp_are_those_of_the_call_as_made():
    h = sg.function([x, y], x**2 * y).vjp(x)
    ys, ct = np.array([1.0, 2.0]), np.array([10.0, 100.0])
    assert h(3, ys, ct) == 6 * 210
    assert h.jvp(x)(3, ys, ct, 1) == 420
    assert h.jvp("cotangent")(3, ys, ct, [1, 0]) == 6
    by_x, by_y, by_ct = h.vjp()(3, ys, ct, 1)
    assert by_x == 420
    assert_array_equal([by_y, by_ct], [6 * ct, 6 * ys])


def test_gradient_along_each_edge():
    v = sg.array("v", "n")
    f = sg.function([v], sg.name(v, "skip") + sg.name(v**2, "square"))
    edges = f.vjp(v, by_edge=True)([1, 1, 1], [1, 2, 3])
    assert {key: list(edge) for key, edge in edges.items()} == {
        "skip": [1, 2, 3],
        "square": [2, 4, 6],
    }
    assert_array_equal(f.vjp(v, via="skip")([1, 1, 1], [1, 2, 3]), [1, 2, 3])
    assert f.vjp(v[1], by_edge=True)([1, 1, 1], [1, 2, 3]) == {"skip": 2, "square": 4}
    with pytest.raises(sg.DerivativeError, match="'other' is no named value"):
        f.vjp(v, via="other")


def test_named_intermediates_in_sympy():
    first = sg.name(x * y, "first")
    second = sg.name(first**2 + x, "second")
    f = sg.function([x, y], 3 * second + first)
    assert f.grad((first, "second"))(2, 3) == (37, 3)
    assert f.hessian(first)(2, 3) == 6
    assert f.grad("second").grad("second")(2, 3) == 0
    assert f.grad(x, via=[second, "first"])(2, 3) == 108
    by_x, by_y = f.grad((x, y), by_edge=True)(2, 3)
    assert sorted(by_x.values()) == [3, 111]
    assert by_y == {"first": 74}


def test_edges_of_an_entry_are_only_those_that_consume_it():
    edges = sg.function([[x, y]], x * y + sp.sin(y)).grad((x, y), by_edge=True)([1, 0])
    assert list(edges[0].values()) == [0]
    assert len(edges[1]) == 2
    assert edges[1]["sin(y)"] == 1


def test_slice_of_a_named_value():
    u = sg.array("u", "n")
    hidden = sg.name(2 * u, "hidden")
    assert_array_equal(sg.function([u], np.sum(hidden**2)).grad(hidden[1:])([1, 2, 3]), [8, 12])


def test_named_value_under_broadcasting_has_the_shape_that_it_takes_in_the_call():
    f = sg.function([x, y], sg.name(2 * x, "double") * y).vjp("double")
    assert_array_equal(f([1, 2], 3, [1, 10]), [3, 30])
    assert f(1, [1, 2], [1, 10]) == 21


def test_one_name_on_two_values_is_refused():
    with pytest.raises(sg.InputError, match="'o'"):
        sg.function([x], sg.name(x**2, "o") + sg.name(x**3, "o"))
    with pytest.raises(sg.InputError, match="'x' names both"):
        sg.function([x], sg.name(x**2, "x")).grad("x")


def test_name_inside_a_scan_gives_one_result_for_each_step():
    def product(u):
        return sg.scan(lambda total, item: (sg.name(total * item, "partial"), None), 1.0, u)[0]

    f = sg.trace(product, u="n")
    assert_array_equal(f.grad("partial")([2, 3, 4]), [12, 4, 1])
    assert f.jvp("partial")([2, 3, 4], [1, 0, 10]) == 22
