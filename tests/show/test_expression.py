import inspect

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad.base.trees import flatten
from symgrad.show.expression import _against_zero
from tests.show import programs
from tests.show.programs import DERIVATIVES, LOOKALIKES, arguments, sizes_of, x, y


def inputs_of(f):
    """The user's own objects, or an array of the same name."""
    found = []
    for own, node in zip(f._definition.inputs, f._definition.program.inputs):
        shape = [sg.graph.brief(length) for length in node.shape]
        array = sg.array(own.name, shape, float if node.dtype == "real" else int)
        is_sympy = own.symbol is not None and getattr(own.symbol, "shape", ()) is not None
        found.append(own.symbol if is_sympy else array)
    return found


def assert_goes_back_in(f, **sizes):
    args = arguments(f)
    again = sg.function(inputs_of(f), f.to_sympy(**sizes))
    for got, wanted in zip(flatten(again(*args))[0], flatten(f(*args))[0], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_the_result_goes_back_in(name):
    f = DERIVATIVES[name]()
    assert_goes_back_in(f, **sizes_of(f))


@pytest.mark.parametrize("name", ["least squares", "cross-entropy", "gaussian", "logistic hessian"])
def test_a_size_that_is_left_out_stays_a_sum(name):
    f = DERIVATIVES[name]()
    sizes = {size: n for size, n in sizes_of(f).items() if size != "n"}
    assert all(part.has(sp.Sum) for part in flatten(f.to_sympy(**sizes))[0])
    assert_goes_back_in(f, **sizes)


@pytest.mark.parametrize(
    "code",
    [
        lambda k, v: np.sum(np.where(v > 1, k * v, k**2)),
        lambda k, v: np.sum(np.sum(np.where(v[:, None] >= v, k * v, 1), axis=1) ** 2),
        lambda k, v: np.where(np.sum((v > 0.7) & (v != 1)) > 1, k**2, k),
        lambda k, v: np.var(v**k) + np.var(k * v, ddof=1),
        lambda k, v: np.prod(1 + k * v),
        lambda k, v: np.sum(np.cumsum(k * v) ** 2),
    ],
)
def test_cases_and_running_totals_go_back_in_at_any_size(code):
    f = sg.trace(code, v="n").value_and_grad("k")
    again, v = sg.function(inputs_of(f), f.to_sympy()), np.array([0.5, 1, 2, 1.5])
    np.testing.assert_allclose(again(0.3, v)[0], code(0.3, v), rtol=1e-12)
    np.testing.assert_allclose(again(0.3, v), f(0.3, v), rtol=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        sp.sin(x) * sp.exp(-(y**2)),
        sp.sqrt(x**2 + y**2),
        sp.pi * x**3 / 7 + sp.sqrt(2) * x,
        sp.log(1 + x**2),
        sp.tanh(x),
        sp.erf(x),
        sp.Max(x, y),
        sp.Piecewise((x**2, x < 0), (sp.sin(x), True)),
    ],
)
def test_an_everyday_derivative_is_the_one_that_sympy_gives(formula):
    assert sg.function([x, y], formula).grad(x).to_sympy() == formula.diff(x)


def positions(v):
    return (sg if isinstance(v, sg.Array) else np).arange(v.shape[0])


def by_substitution(f, *args, **sizes):
    """SymPy's own value of `to_sympy`, with `doit` for the sums."""
    value, numbers = f.to_sympy(**sizes), {}
    given = dict(zip(inspect.signature(f).parameters, args))
    value = value.subs({s: 4 if s.name == "n" else given[s.name] for s in scalars_in(value)}).doit()
    for entry in value.atoms(sp.Indexed):
        numbers[entry] = np.asarray(given[entry.base.name])[entry.indices].item() * 1
    return float(value.xreplace(numbers))


def scalars_in(value):
    bases = {entry.base.name for entry in value.atoms(sp.Indexed)}
    return [s for s in value.free_symbols if isinstance(s, sp.Symbol) and s.name not in bases]


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_resembles_our_own_guards_is_kept(name):
    code, k = LOOKALIKES[name], sg.array("k", (), int)
    f = sg.trace(code, v="n", k=k)
    for at in (-3, 2) if "[k]" in name else (-400, -1, 2, 400):
        wanted = code(programs.V, at)
        np.testing.assert_allclose(by_substitution(f, programs.V, at, n=4), wanted, rtol=1e-12)


@pytest.mark.parametrize(
    "code",
    [
        lambda v, k: np.sum(np.tril(np.outer(v, v), -2)),
        lambda v, k: np.sum(np.triu(np.outer(v, v), 3)),
        lambda v, k: np.sum(np.where(positions(v) > k, v, 0)),
        lambda v, k: v[:-1][k - 8] + v[1:][k - 8],
    ],
)
def test_sympy_finds_the_same_value_in_a_sum_of_any_size(code):
    f = sg.trace(code, v="n", k=sg.array("k", (), int))
    assert by_substitution(f, programs.V, 7) == pytest.approx(code(programs.V, 7))


def test_a_boolean_array_is_a_condition():
    f = sg.trace(lambda v, b: np.sum(np.where(b, v, -v)), v="n", b=sg.array("b", "n", bool))
    mask = np.array([True, False, False, True])
    assert by_substitution(f, programs.V, mask) == pytest.approx(programs.V @ (2 * mask - 1))


def test_a_test_for_nan_that_matters_is_refused_and_survives_inlining():
    masked = sg.trace(lambda v: np.nanmean(np.where(v > 0, v, np.nan)), v=2)
    gaps = sg.trace(lambda a, v: np.nansum(a * v), v="n").bind(v=[1, np.nan])
    for f in (masked, gaps):
        with pytest.raises(sg.UnsupportedError, match="NaN"):
            f.to_sympy()
    cleaned = sg.trace(lambda u: np.where(np.isnan(u), 7, u))
    assert sg.function([x], cleaned(sp.sqrt(x)) + 1)([-1, 4]).tolist() == [8, 3]


def test_a_sum_captures_no_symbol_of_an_argument():
    i, j, k = sp.symbols("i j k", integer=True)
    f = sg.function([x], sp.Sum(x * k, (k, 0, 99)))
    assert f(2 * i + j).doit().expand() == 4950 * (2 * i + j)


def test_a_comparison_that_sympy_decides_is_kept():
    count = sp.Symbol("count", integer=True, nonnegative=True)
    assert _against_zero(sp.Ge, -count - 1) is sp.false
    assert _against_zero(sp.Ge, 2 - count) == (count <= 2)


def test_the_slopes_of_a_power_have_no_cases():
    assert sg.function([x, y], x**y).grad().to_sympy() == (y * x ** (y - 1), x**y * sp.log(x))


def test_a_point_that_the_user_has_patched_stays_patched():
    patched = sp.Piecewise((1, sp.Eq(x, 0)), (sp.sin(x) / x, True))
    f = sg.function([x], patched)
    assert f.to_sympy() == patched
    assert f.grad().to_sympy().subs(x, 0) == 0


def test_a_stable_softmax_shows_no_maximum():
    v = sp.IndexedBase("v")
    gradient = sg.trace(lambda v: sg.logsumexp(v), v="n").grad().to_sympy(n=2)
    assert gradient == sp.Matrix([sp.exp(v[0]), sp.exp(v[1])]) / (sp.exp(v[0]) + sp.exp(v[1]))


def test_the_gaussian_score_is_exact():
    f = programs.gaussian()
    (mu, sigma), data = (own.symbol for own in f._definition.inputs)
    [n], i = data.shape, sp.Symbol("i", integer=True)
    assert f.grad(mu).to_sympy() == sp.Sum(data[i] - mu, (i, 0, n - 1)) / sigma**2
    assert not f.hessian([mu, sigma]).to_sympy().has(sp.Piecewise, sp.Float)


def test_guards_become_the_limits_of_a_sum():
    i, j, n = sp.symbols("i j n", integer=True)
    v = sp.IndexedBase("v", n)
    triangle = sp.Sum(sp.sin(v[i] * v[j]), (j, 0, i - 1), (i, 0, n - 1))
    assert sg.function([v], triangle).to_sympy().dummy_eq(triangle)


def test_dynamic_symbols_and_matrix_symbols_come_back():
    q, M = sp.Function("q")(programs.t), sp.MatrixSymbol("M", 2, 2)
    f = sg.function([q, q.diff(), M], sp.cos(q) * q.diff() ** 2 * M[0, 1])
    assert f.grad(q.diff()).to_sympy() == 2 * sp.cos(q) * q.diff() * M[0, 1]


def test_containers_follow_the_rank_and_the_outputs():
    f = sg.function([x, y], {"one": x * y, "many": [x**2, y]})
    assert f.to_sympy() == {"one": x * y, "many": sp.Matrix([x**2, y])}
    third = sg.function([[x, y]], x**2 * y).hessian().jacobian().to_sympy()
    assert isinstance(third, sp.Array) and third.shape == (2, 2, 2) and third[0, 0, 1] == 2


def test_bound_data_is_put_in():
    w = sp.IndexedBase("w")
    f = programs.least_squares().grad("w").bind(X=[[2.0]], y=[3.0])
    assert sp.expand(f.to_sympy()[0]) == 8.0 * w[0] - 12.0
    wide = sg.function([x, y], x * y).bind(y=[2.0, 3.0])
    assert wide.to_sympy() == sp.Matrix([2.0 * x, 3.0 * x])


def test_a_long_sum_of_fixed_length_stays_a_sum():
    f = sg.trace(lambda a, v: np.sum(np.sin(a * v)), v=1_000_000).grad("a")
    assert f.to_sympy().limits[0][1:] == (0, 999_999)


@pytest.mark.parametrize(
    "make",
    [
        lambda: programs.nested(200).grad(),
        lambda: programs.least_squares().grad("w").bind(X=np.ones((10**5, 8)), y=np.ones(10**5)),
        lambda: sg.trace(lambda v: np.sum(v) ** 2, v=5000).hessian(),
        lambda: sg.trace(lambda w, X: np.sum((X @ w) ** 2), w=10**5, X=("n", 10**5)).grad("w"),
    ],
)
def test_what_is_too_large_points_to_formula(make):
    with pytest.raises(sg.UnsupportedError, match=r"too large.*formula\(\)"):
        make().to_sympy()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: programs.rosenbrock().grad(), r"shape \(n,\).*to_sympy\(n=3\)"),
        (programs.recurrent, "scan of length n"),
        (lambda: sg.trace(lambda v: v.max(), v="n"), "max over n"),
        (lambda: sg.custom("()->()", np.sin, finite_difference=True), "sin has no SymPy form"),
    ],
)
def test_what_has_no_sympy_form_is_named(make, message):
    with pytest.raises(sg.UnsupportedError, match=message):
        make().to_sympy()


def test_wrong_sizes_are_refused():
    f = sg.trace(lambda v: v[2], v="n")
    with pytest.raises(sg.InputError, match=r"given m.*sizes are n"):
        f.to_sympy(m=3)
    for size in (-1, 2.5, "3", True):
        with pytest.raises(sg.ShapeError, match="whole number"):
            f.to_sympy(n=size)
    with pytest.raises(IndexError):
        f.to_sympy(n=2)
