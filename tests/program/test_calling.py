import concurrent.futures
import decimal
import fractions

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg

x, y, t, a, k, c = sp.symbols("x y t a k c")
scalars = sg.function([x, y], x + 10 * y)
weighted = sg.trace(lambda data, w: data * w, data="n", w="n")
gather = sg.trace(lambda u, at: u[at], u="n", at=sg.array("at", "m", int))
matrix = sg.trace(lambda M: 2 * M, M=("m", "n"))


def test_arguments_go_by_position_or_by_name():
    assert scalars(1, 2) == scalars(1.0, y=2.0) == scalars(y=2, x=1) == 21


@pytest.mark.parametrize(
    ("args", "kwargs"), [((1,), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1, 2), {"z": 1})]
)
def test_wrong_number_of_arguments_shows_the_signature(args, kwargs):
    scalars(1.0, 2.0)
    with pytest.raises(sg.InputError, match=r"\(x, y\)") as caught:
        scalars(*args, **kwargs)
    assert isinstance(caught.value, TypeError)


def unaligned(values):
    array = np.zeros(8 * len(values) + 1, np.uint8)[1:].view(np.float64)
    array[:] = values
    return array


def read_only(values):
    array = np.array(values, float)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "data",
    [
        [1, 2, 3],
        (1.0, 2.0, 3.0),
        range(1, 4),
        [True, np.float32(2), np.array(3)],
        [fractions.Fraction(1), decimal.Decimal(2), sp.sqrt(2) ** 2 + 1],
        sp.Matrix([1, 2, 3]),
        sp.Array([1, 2, 3]),
        np.array([1, 2, 3], np.uint8),
        np.array([1, 2, 3], np.float16),
        np.array([1, 2, 3], np.longdouble),
        np.array([1, 2, 3], object),
        np.array([1, 2, 3], ">f8"),
        np.array([3.0, 2.0, 1.0])[::-1],
        np.arange(1, 4, 0.5)[::2],
        np.ma.array([1.0, 2.0, 3.0]),
        unaligned([1, 2, 3]),
        read_only([1, 2, 3]),
    ],
    ids=lambda data: type(data).__name__,
)
def test_any_form_of_a_vector_gives_the_same_result(data):
    result = weighted(data, np.broadcast_to(2.0, 3))
    assert type(result) is np.ndarray
    assert result.dtype == np.float64
    assert_array_equal(result, [2, 4, 6])


def test_pandas_series_is_a_vector():
    pandas = pytest.importorskip("pandas")
    assert_array_equal(weighted(pandas.Series([1.0, 2.0], index=[5, 3]), [2, 2]), [2, 4])


@pytest.mark.parametrize(
    "one", [1, True, np.True_, np.int8(1), np.float32(1), np.array(1.0), sp.S.One, sp.Float(1)]
)
def test_any_form_of_a_scalar_gives_the_same_float(one):
    assert type(scalars(one, 2)) is float
    assert scalars(one, 2) == 21


def test_large_and_symbolic_numbers_are_just_numbers():
    assert scalars(10**30, 0) == 1e30
    assert scalars(sp.pi, 0) == np.pi
    assert scalars(sp.oo, 0) == np.inf
    assert_array_equal(scalars([10**30, 1], 0), [1e30, 1])


def test_layout_of_a_matrix_does_not_matter():
    M = np.arange(6.0).reshape(2, 3)
    for same in (np.asfortranarray(M), M.T.copy().T, M.tolist(), list(M), sp.Matrix(M)):
        assert_array_equal(matrix(same), 2 * M)
    assert matrix(sp.Matrix([1, 2])).shape == (2, 1)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ([1j, 2], "complex"),
        ([sp.I, 2], "holds I"),
        (["1", "2"], "text"),
        ("12", "text"),
        (None, "None"),
        ([1, None], "None"),
        ([[1], [2, 3]], "ragged"),
        ({1, 2}, "set"),
        ([10**400, 1], "too large"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ([1, np.ma.masked], "masked"),
        (np.array(["2020", "2021"], "M8[Y]"), "dates"),
        (scipy.sparse.eye_array(2), "toarray"),
        (1.0, r"shape \(n,\), but is a scalar"),
        (np.ones((2, 1)), r"shape \(n,\), but has shape \(2, 1\)"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_argument_is_named(data, text):
    weighted(np.ones(2), np.ones(2))
    with pytest.raises(sg.Error, match=f"^data .*{text}"):
        weighted(data, np.ones(2))


def test_list_that_holds_itself_is_refused():
    data = []
    data += [data, data]
    with pytest.raises(sg.ShapeError, match="data"):
        weighted(data, [1])


def test_named_sizes_must_agree():
    with pytest.raises(sg.ShapeError, match=r"w must have shape \(n,\).*\(1,\).*n is 2 in data"):
        weighted(np.ones(2), np.ones(1))
    with pytest.raises(sg.ShapeError, match=r"u must have shape \(3\*n,\), but has shape \(4,\)"):
        sg.trace(lambda u: u, u="3*n")(np.ones(4))


def test_indices_are_integers_in_range():
    assert_array_equal(gather([1, 2, 3], np.array([2, -3], np.int16)), [3, 1])
    assert gather([1, 2], []).shape == (0,)
    with pytest.raises(sg.InputError, match=r"^at .* integers"):
        gather([1, 2], [1.0])
    with pytest.raises(sg.InputError, match=r"^at .* fit"):
        gather([1, 2], np.array([2**64 - 1], np.uint64))
    with pytest.raises(sg.ShapeError) as caught:
        gather([1, 2], [2])
    assert isinstance(caught.value, IndexError)


def test_results_are_fresh_and_arguments_untouched():
    u = np.ones(3)
    first, second = sg.trace(lambda u: (u, u), u="n")(u)
    first += 1
    assert_array_equal(u, 1)
    assert_array_equal(second, 1)
    assert_array_equal(weighted(u, u), 1)


def test_scalar_inputs_broadcast_against_each_other():
    column, row = np.arange(3.0)[:, None], np.arange(4.0)
    for first, second in [
        (row, 2),
        (column, row),
        (row, row),
        (row, [1.0]),
        (np.ones((0, 4)), row),
    ]:
        assert_array_equal(scalars(first, second), first + 10 * np.array(second), strict=True)
    with pytest.raises(sg.ShapeError, match=r"x of shape \(4,\) and y of shape \(3,\)"):
        scalars(row, row[:3])


def test_broadcast_axes_lead_every_result():
    f = sg.function({"p": [a, k, c], "t": t}, (a * sp.exp(-k * t) + c, 1, [a, t]))
    model, constant, pair = f([1, 2, 3], np.zeros((5, 3)))
    assert model.shape == constant.shape == (5, 3)
    assert_array_equal(pair, np.broadcast_to([1, 0], (5, 3, 2)))
    assert f.jacobian("p")([1, 2, 3], np.linspace(0, 1, 100))[0].shape == (100, 3)


def test_integer_scalars_broadcast_too():
    i, n = sp.symbols("i n", integer=True)
    u = sp.IndexedBase("u")
    assert_array_equal(sg.function([u, i], u[i])([5, 6, 7], [[2], [0]]), [[7], [5]])
    series = sg.function([x, n], sp.Sum(x**i, (i, 0, n)))
    assert_array_equal(series([[2], [3]], [2, 0, 1, 2]), [[7, 1, 3, 7], [13, 1, 4, 13]])
    assert_array_equal(series(2, [1, 2]), [3, 7])
    assert series(2, np.zeros(0, int)).shape == (0,)
    assert series.vjp(x)(2, [1, 2], [1, 10]) == 51
    sized = sp.IndexedBase("v", shape=(n,))
    with pytest.raises(sg.ShapeError, match="n is the size of an array"):
        sg.function([sized, n], sized[0])([1], [1, 1])


def test_result_too_large_for_memory_is_refused():
    jacobian = sg.trace(lambda u: u**2, u="n").jacobian()
    for _ in range(2):
        with pytest.raises(sg.Error, match=r"\(4000000, 4000000\).*sparse=True.*vjp"):
            jacobian(np.zeros(4_000_000))
        assert_array_equal(jacobian(np.ones(2)), 2 * np.eye(2))


def test_threads_may_call_with_different_kinds_of_argument():
    f = sg.function([x, y], {"sum": x + 3 * y})

    def work(number):
        value = [float(number), np.full(3, number), np.full(2, number, np.float32)][number % 3]
        return all(np.all(f(value, 1.0)["sum"] == number + 3) for _ in range(50))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12)))


def test_functions_go_straight_into_minimize():
    f = sg.trace(lambda u: np.sum(100 * (u[1:] - u[:-1] ** 2) ** 2 + (1 - u[:-1]) ** 2), u="n")
    for second in ({"hess": f.hessian()}, {"hessp": f.hvp()}):
        found = scipy.optimize.minimize(
            f.value_and_grad(), np.zeros(4), jac=True, method="trust-ncg", tol=1e-9, **second
        )
        assert_allclose(found.x, 1, rtol=1e-6)


def test_functions_go_straight_into_fits():
    times = np.linspace(0, 3, 20)
    data = 2 * np.exp(-1.5 * times) + 0.5
    model = sg.function([t, a, k, c], a * sp.exp(-k * t) + c)
    found, _ = scipy.optimize.curve_fit(model, times, data, jac=model.jacobian([a, k, c]))
    assert_allclose(found, [2, 1.5, 0.5], rtol=1e-6)
    residual = sg.function([[a, k, c], t, y], a * sp.exp(-k * t) + c - y).bind(t=times, y=data)
    found = scipy.optimize.least_squares(residual, [1, 1, 1], residual.jacobian()).x
    assert_allclose(found, [2, 1.5, 0.5], rtol=1e-6)


def test_functions_go_straight_into_root_and_solve_ivp():
    f = sg.function([[x, y]], [x**2 + y**2 - 25, x - y + 1])
    assert_allclose(scipy.optimize.root(f.jacobian(value=True), [2, 5], jac=True).x, [3, 4])
    rate = sg.function([t, [x, y]], [y, -x])
    path = scipy.integrate.solve_ivp(
        rate, (0, 1), [0, 1], "Radau", jac=rate.jacobian([x, y]), rtol=1e-7, atol=1e-9
    )
    assert_allclose(path.y[:, -1], [np.sin(1), np.cos(1)], rtol=1e-6)
