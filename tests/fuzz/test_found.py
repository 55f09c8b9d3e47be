"""One test for each kind of fault that random programs, or reading for them, have found."""

import pickle

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from tests.exported import run_c, run_python
from tests.fuzz.cases import Case
from tests.fuzz.checking import check
from tests.fuzz.guards import guarded
from tests.fuzz.interpreting import interpreting
from tests.fuzz.precise import check_formula
from tests.fuzz.special import Formula


def test_a_read_under_a_condition_on_sizes_stays_inside_an_empty_array():
    A, B = sg.array("A", ("n", "m")), sg.array("B", ("n", "k"))
    f = sg.function([A, B], np.sum(np.where(A.shape[1] > 0, A[:, 0][:, None] * B, 0), axis=1))
    assert f(*guarded([np.ones((4, 0)), np.ones((4, 30))], True)).tolist() == [0] * 4
    assert f(np.ones((4, 2)), np.ones((4, 30))).tolist() == [30] * 4


def test_a_large_array_of_sums_still_equals_its_own_minimum():
    def chamfer(x, y):
        distances = np.sum(np.tanh(x[:, None] - y) ** 2, axis=-1)
        return np.sum(np.min(distances, axis=1)) + np.sum(np.min(distances, axis=0))

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 75)), rng.normal(size=(40, 75))
    t = np.tanh(x[:, None] - y)
    d = np.sum(t**2, axis=-1)
    nearest = 1.0 * (d == d.min(axis=0)) + (d == d.min(axis=1, keepdims=True))
    gradient = sg.trace(chamfer, x=("n", "k"), y=("m", "k")).grad(("x", "y"))(x, y)
    np.testing.assert_allclose(gradient[0], np.einsum("ij,ijk->ik", nearest, 2 * t * (1 - t**2)))


def test_a_scaled_difference_of_equal_products_is_zero_under_a_root():
    def speeds(x, y):
        height = x * y
        return np.sqrt(19.6 * (np.max(height, axis=1, keepdims=True) - height))

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 3)), rng.normal(size=3)
    np.testing.assert_allclose(sg.trace(speeds, x=("n", 3), y=3)(x, y), speeds(x, y), 1e-12)


def test_a_load_in_a_long_formula_has_its_guard_ready():
    text = "return (xp.sum(xp.sin(y[1:] - y[:-1])) + xp.sum(xp.pad(y, 2, 'wrap')),)"
    assert check(Case({"y": (32, 4)}, text, "grad", ("y",)), extras=["pieces"])["differences"]


def test_an_outer_index_in_a_long_formula_is_still_known_in_the_next_loop():
    text = "return (xp.sum(xp.stack([x[0] * x[1], xp.sin(x[-1]), x[1]])[:, j] ** 2),)"
    case = Case({"x": ("n", "m"), "j": ("e",)}, text, "hvp", ("x",), mapped=("j",))
    assert check(case, {"n": 9}, extras=["pieces"])["differences"]


def test_a_long_formula_keeps_what_the_interior_of_its_loop_reads_later():
    text = "v = xp.pad(xp.pad(y[:, j], (1, 2)), (0, 2), 'reflect')\nreturn (v[:, None] - v[None],)"
    case = Case({"y": ("m", "m"), "j": ("e",)}, text, wrt=("y",))
    assert check(case, {"m": 9, "e": 7}, 100841, ("chunks", "pieces"))


@pytest.mark.parametrize("mode", ["grad", "hvp"])
@pytest.mark.parametrize("shape", ["x.shape", "(2,)", "(x.shape[0], 6)"])
def test_a_product_counts_a_factor_as_often_as_it_is_repeated(shape, mode):
    text = f"return (xp.prod(xp.broadcast_to(xp.cos(xp.mean(x)), {shape})),)"
    assert check(Case({"x": ("n",)}, text, mode, ("x",)), {"n": 3})["differences"]


def test_exported_source_sets_a_shared_condition_before_it_is_used():
    text = "v = x[xp.arange(x.shape[0]) // 2]\nreturn (xp.sum(xp.sin(xp.outer(v, v))),)"
    case = Case({"x": ("m", 5)}, text, "hessian", ("x",))
    assert check(case, {"m": 5}, extras=["python", "pieces"])["python"]


@pytest.mark.parametrize("part", [0, slice(2), slice(-2, None), [5, 1, 5]], ids=str)
@pytest.mark.parametrize(
    "total",
    [np.cumsum, lambda v: sg.scan(lambda c, t: (c + t, c + t), 0.0, v)[1]],
    ids=["cumsum", "scan"],
)
def test_a_few_columns_of_a_jacobian_do_not_need_room_for_all(total, part):
    x, values = sg.array("x", "n"), np.linspace(0, 1, 10**6)
    found = sg.function([x], total(np.sin(x))).jacobian(x[part])(values)
    rows = np.arange(len(values))
    np.testing.assert_allclose(
        found, np.greater_equal.outer(rows, rows[part]) * np.cos(values[part])
    )


@pytest.mark.parametrize("mode", ["jacobian", "sparse jacobian", "sparse hessian"])
@pytest.mark.parametrize("before", ["", "pickle"])
def test_a_derivative_that_computes_a_named_value_twice_can_be_called_in_a_formula(mode, before):
    def step(carry, row):
        picked = sg.name(row[np.array([1, 0, 1])], "picked")
        return 0.5 * carry + np.sin(np.sum(picked)), picked

    z, values = sg.array("z", (4, 2)), np.arange(8.0).reshape(4, 2)
    f = sg.function([z], np.sum(sg.scan(step, z[0], z)[0]))
    derivative = getattr(f, mode.split()[-1])(z, sparse="sparse" in mode)
    if before:
        derivative = pickle.loads(pickle.dumps(derivative))
    expected = getattr(f, mode.split()[-1])(z)(values)
    np.testing.assert_allclose(np.ravel(sg.function([z], derivative(z))(values)), expected.ravel())


def test_a_few_sparse_columns_in_a_formula_do_not_need_room_for_all():
    x, values = sg.array("x", "n"), np.linspace(0, 1, 10**6)
    columns = sg.function([x], np.cumsum(np.sin(x))).jacobian(x[:2], sparse=True)
    expected = np.tri(len(values), 2) * np.cos(values[:2])
    np.testing.assert_allclose(sg.function([x], columns(x))(values), expected)


def test_a_reduction_that_simplifies_while_it_is_cut_into_loops():
    def half_log_determinant(p, X, eye=sg.eye):
        r = np.linalg.norm((X[:, None] - X[None]) / np.exp(p[:3]), axis=-1)
        K = np.exp(p[3]) * ((1 + r) * np.exp(-r)) + np.exp(p[4]) * eye(X.shape[0])
        return np.log(np.diag(np.linalg.cholesky(K))).sum()

    X, steps = np.eye(3), 1e-4 * np.eye(5)
    value = lambda p: half_log_determinant(p, X, np.eye)
    expected = [
        [(value(a + b) - value(a - b) - value(b - a) + value(-a - b)) / 4e-8 for a in steps]
        for b in steps
    ]
    hessian = sg.trace(half_log_determinant, p=5, X=("n", 3)).hessian("p")
    np.testing.assert_allclose(hessian(np.zeros(5), X), expected, atol=1e-6)


def test_exported_code_skips_the_derivative_of_a_while_without_leaving_the_loop_around_it():
    def code(v):
        def row(total, x):
            last = sg.while_loop(lambda y: y < 3, lambda y: y * y + 0.5, x)
            return total + np.where(x > 0.5, last, x), None

        return sg.scan(row, 0.0, v)[0]

    slope, v = sg.trace(code, v="n").grad(), np.array([1.7, 0.2, 1.8])
    assert np.allclose(run_python(slope, v), [3.4, 1, 3.6])
    assert np.allclose(run_c(slope, v), [3.4, 1, 3.6])


def verdicts(text, mode="grad", wrt="x", is_sympy=False, **point):
    found = check_formula(Formula(text, is_sympy, tuple(wrt), mode), point)
    return {verdict.partition(": ")[2] for verdict in found}


def is_right(*args, **point):
    return "derivative right" in verdicts(*args, **point)


@pytest.mark.parametrize("text", ["log(x + y) - log(x)", "(arctanh(x + y) - arctanh(x)) / y"])
def test_a_mean_slope_does_not_reach_outside_the_domain(text):
    assert verdicts(text, x=-5.0, y=1e-3) == {"NaN as in NumPy"}


@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("(arctan2(x, -2) - arctan2(y, -2)) / (x - y)", -0.01, 0.01),
        ("(gammaln(x) - gammaln(y)) / (x - y)", -20.5, -22.45),
        ("arccosh(x + y) - arccosh(x)", 1.0001, 0.02),
        ("(x + y)**200.5 - x**200.5", 1.0, 0.03),
    ],
)
def test_a_mean_slope_is_not_taken_over_a_jump_a_pole_or_a_steep_bend(text, x, y):
    assert is_right(text, x=x, y=y)


def test_a_quotient_of_two_zeros_does_not_nest_their_mean_slopes():
    x, y = sg.array("x"), sg.array("y")
    f = sg.function([x, y], (np.hypot(x, y) - y) / np.log(np.hypot(x, y) / y))
    assert len(g.walk(f._definition.program.roots)) < 500


def test_a_huge_exponent_does_not_swallow_a_modest_one():
    assert is_right("log(1 + x**y)", "jvp", "y", x=0.665, y=-1e200)
    assert is_right("100 * x * sinh(y) / (3 + sinh(y) + cosh(y))", x=7.0, y=1e30)


@pytest.mark.parametrize("f", [lambda z: z + 2**z, sp.cos, lambda z: sp.sin(z) / z])
def test_a_modulus_is_real_as_sympy_expands_it(f):
    x, y = sp.symbols("x y", real=True)
    modulus = abs(f(y + sp.I * x))
    with interpreting():
        slope = sg.function([x, y], modulus).grad(x)(0.3, 0.4)
    assert slope == pytest.approx(complex(modulus.diff(x).subs({x: 0.3, y: 0.4})))


def test_a_phase_may_hold_empty_arrays_alone():
    code = """
        v1 = xp.name(xp.kron(x, x), 'v1')
        v2 = xp.name(v1[1:] - v1[:-1], 'v2')
        return (v2, v1,)
    """
    case = Case({"x": ("n", "m")}, code, wrt=("x",), fixed={"n": 1, "m": 6})
    check(case, {}, 2013738, ("bind after deriving",))


def test_a_modulus_may_hold_its_squared_parts_beyond_what_is_probed():
    def f(x):
        return np.sum(abs(np.tanh(np.sqrt(x + 0.11 + 1j * (x + 0.07)) - 0.17 - 0.43j) + 0.19))

    x = np.array([0.4, -0.7])
    expected = [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    with interpreting():
        assert sg.grad(f)(x) == pytest.approx(expected)


def test_the_spread_of_equal_complex_numbers_has_slope_0():
    f = lambda x: np.std((1 + 2j) * x)
    with interpreting():
        assert sg.grad(f)(np.ones(2)).tolist() == [0, 0]
        assert sg.grad(f)(np.array([1.0, 3])) == pytest.approx(5**0.5 * np.array([-0.5, 0.5]))
