import dataclasses
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import compile as compiler
from symgrad import functions
from symgrad import graph as g
from symgrad.functions.table import unsafe
from symgrad.program import calling, checking, making
from symgrad.program.checking import trial
from tests.show import programs
from tests.show.programs import DERIVATIVES, x, y

NIST = Path(__file__).parents[3] / "shared" / "data" / "nist_strd.json"


@pytest.fixture(autouse=True)
def _no_hurry(monkeypatch):
    """A slow machine must not turn a proof into a timeout."""
    monkeypatch.setattr(checking, "PROOF_SECONDS", 120.0)
    monkeypatch.setattr(checking, "NUMERIC_SECONDS", 120.0)


def assert_proved(report):
    assert report and report.ok and report.proved and report.max_error < 1e-10, report
    assert str(report).startswith("Proved")


def wave():
    return sg.function([x, y], sp.sin(x) * sp.exp(-(y**2)))


@pytest.mark.parametrize("name", DERIVATIVES)
def test_every_kind_of_derivative_is_proved(name):
    assert_proved(DERIVATIVES[name]().check())


def _named():
    v = sg.array("v", "n")
    h = sg.name(np.exp(v), "h")
    return sg.function([v], np.sum(sg.name(h * v, "o") ** 2 + h + v))


def _named_in_scan(a, x):
    return sg.scan(lambda s, v: (sg.name(np.sin(a * s + v), "s"), None), 0.0, x)[0]


k, n = sp.symbols("k n", integer=True)
OTHERS = {
    "no derivative": wave,
    "third order": lambda: wave().grad(x).grad(y).grad(x),
    "named values": lambda: _named().grad(("h", "o")),
    "via": lambda: _named().grad(via=["h", "o"]),
    "by edge": lambda: _named().grad(by_edge=True, value=True),
    "name in a scan": lambda: sg.trace(_named_in_scan, x="n").grad("s"),
    "stop_gradient": lambda: sg.trace(lambda x: x**2 * sg.stop_gradient(x)).hessian(),
    "sparse": lambda: sg.trace(lambda x: x[1:] * x[:-1] ** 2, x="n").jacobian(sparse=True),
    "sparse, bound and packed": lambda: (
        programs.poisson().hessian("w", sparse=True).bind(y=[1, 2, 3]).pack(w=2)
    ),
    "pack": lambda: programs.least_squares().pack(w=2, X=(3, 2)).grad("z"),
    "batch first": lambda: sg.trace(lambda w, x: w * x @ x, x="d").batch("x").jacobian("w"),
    "much data": lambda: programs.poisson().grad("w").bind(X=np.eye(10**5, 4), y=np.ones(10**5)),
    "a size as input": lambda: sg.function([x, n], sp.Sum(x**k, (k, 0, n))).grad(x),
    "an integer": lambda: sg.function([x, k], x**k * sp.factorial(k)).grad(x),
    "a least size": lambda: sg.trace(lambda v: v[6] * np.sum(v[9:] ** 2), v="n").grad(),
    "floats": lambda: sg.trace(lambda x: 0.1 * x**3 / 0.7 + (3 * x) ** 0.3).hessian(),
    "narrow domain": lambda: sg.function([x], sp.log(x - 100) + sp.log(101 - x)).grad(),
    "gamma": lambda: sg.function([x, y], sp.log(sp.gamma(x)) * sp.LambertW(y)),
    "constant": lambda: sg.trace(lambda x: np.sum(sg.softmax(x)), x="n").grad(),
    "cancellation": lambda: sg.function([x], (sp.exp(x / 99) - 1 - x / 99) / x**2).hessian(),
}


@pytest.mark.parametrize("name", OTHERS)
def test_every_way_of_making_a_function_is_followed(name):
    report = OTHERS[name]().check()
    assert report.ok and report.proved, report


@pytest.mark.skipif(not NIST.exists(), reason="needs NIST's models")
def test_the_gradient_of_every_nist_model_is_proved():
    for data in json.loads(NIST.read_text()).values():
        b, predictors = sp.symbols(data["parameters"]), sp.symbols(data["predictors"])
        model = sp.sympify(data["model"], {str(symbol): symbol for symbol in b + predictors})
        assert_proved(sg.function([b, *predictors], model).grad(b).check())


def test_a_wrong_derivative_rule_is_caught(monkeypatch):
    slope = lambda f, a: functions.make("cos", a) * (1 + 1e-7)
    wrong = dataclasses.replace(functions.FUNCTIONS["sin"], slopes={0: unsafe("", slope)})
    monkeypatch.setitem(functions.FUNCTIONS, "sin", wrong)
    for report in (wave().grad().check(), wave().check(), wave().jacobian(sparse=True).check()):
        assert not report and not report.proved and report.entry == "df/dx"


def test_a_wrong_stable_form_is_caught(monkeypatch):
    rule = lambda node: functions.make("expm1", *node.args) if node.op == "exp" else node
    faulty = compiler.Pass("faulty", lambda roots: g.transform(roots, rule))
    monkeypatch.setattr(compiler, "FORMULA_PASSES", [faulty])
    report = wave().grad(x).check()
    assert not report.ok and not report.proved


def test_a_rewrite_that_is_wrong_only_far_away_is_not_proved(monkeypatch):
    def simplify(roots):
        rule = lambda n: g.select(n.args[0] < 1e6, n, 0) if n.op == "cos" else n
        return g.transform(roots, rule)

    monkeypatch.setattr(trial, "simplify", simplify)
    report = wave().grad(x).check()
    assert report.ok and not report.proved and "Not proved" in str(report)


@pytest.mark.parametrize("only_long", [False, True])
def test_a_wrong_kernel_is_caught_and_blamed(monkeypatch, only_long):
    launch = calling.Caller.launch

    def spoiled(self, values, *others):
        [result] = launch(self, values, *others)
        result[-1] *= 1 + 1e-6 * (len(result) > 8 or not only_long)
        return [result]

    monkeypatch.setattr(calling.Caller, "launch", spoiled)
    report = programs.rosenbrock().grad().check()
    assert not report.ok and report.proved and "bug in symgrad" in str(report)
    assert report.entry == f"df/dx[{len(report.point['x']) - 1}]"


def test_a_misread_expression_is_caught(monkeypatch):
    lifted = making.lifted
    monkeypatch.setattr(making, "lifted", lambda values: [2 * root for root in lifted(values)])
    for f in (wave(), programs.gaussian()):
        report = f.grad().check()
        assert not report.ok and not report.proved and "reading" in str(report)


def test_a_right_derivation_is_proved_in_any_form():
    assert_proved(sg.function([x], sp.sin(x) ** 2).grad().check(against=sp.sin(2 * x)))
    gradient = [sp.cos(x) / sp.exp(y**2), -2 * y * sp.sin(x) * sp.exp(-(y**2))]
    assert_proved(wave().grad().check(against=gradient))
    assert_proved(wave().grad([x, y]).check(against=sp.Matrix([gradient])))
    w, X, b = sg.array("w", "d"), sg.array("X", ("n", "d")), sg.array("y", "n")
    assert_proved(programs.least_squares().grad("w").check(against=2 * X.T @ (X @ w - b)))


def test_a_derivation_that_is_off_by_a_millionth_is_located():
    right = [sp.cos(x) * sp.exp(-(y**2)), -2 * y * sp.sin(x) * sp.exp(-(y**2))]
    report = wave().grad([x, y]).check(against=[right[0], right[1] + 1e-6])
    assert not report.ok and not report.proved and report.entry == "df/dy"
    wanted = float(right[1].subs(report.point))
    assert report.max_error == pytest.approx(1e-6 / abs(wanted))
    assert "df/dy" in str(report) and f"x={report.point['x']}" in str(report)


def test_a_large_entry_does_not_hide_a_wrong_small_one():
    slope = sg.function([x, y], 1e15 * x + 1e-6 * y**2).grad([x, y])
    assert slope.check(against=[1e15, 2e-6 * y]).ok
    report = slope.check(against=[1e15, 2.000002e-6 * y])
    assert not report.ok and report.entry == "df/dy"
    assert report.max_error == pytest.approx(1e-6)


def test_a_derivation_may_be_numpy_code_or_a_function():
    loss = sg.trace(lambda w, X, y: np.sum((X @ w - y) ** 2), w="d", X=("n", "d"), y="n")
    slope = loss.grad("w")
    assert slope.check(against=lambda w, X, y: 2 * X.T @ (X @ w - y)).proved
    assert not slope.check(against=lambda w, X, y: X.T @ (X @ w - y)).ok
    assert slope.check(against=loss.jacobian("w")).proved


def test_a_derivation_with_a_copy_of_bound_data_is_refused_and_not_called_wrong():
    X = np.arange(15.0).reshape(5, 3)
    slope = sg.trace(lambda w, X: np.sum((X @ w) ** 2), w=3, X=("n", 3)).bind(X=X).grad()
    with pytest.raises(sg.InputError, match=r"cuts X .* before bind"):
        slope.check(against=lambda w: 2 * X.T @ (X @ w))


def test_assumptions_decide_whether_a_derivation_is_right():
    p = sp.Symbol("p", positive=True)
    assert not sg.function([x], sp.sqrt(x**2 + x**4)).grad().check(against=_positive_slope(x))
    assert_proved(sg.function([p], sp.sqrt(p**2 + p**4)).grad().check(against=_positive_slope(p)))


def _positive_slope(s):
    return (1 + 2 * s**2) / sp.sqrt(1 + s**2)


def test_a_branch_far_from_zero_is_visited():
    f = sg.function([x], sp.Piecewise((x, x < 1000), (2 * x, True)))
    assert f.grad().check(against=1).point["x"] > 1000


def test_a_derivation_of_the_wrong_kind_is_refused():
    with pytest.raises(sg.InputError, match="against uses z"):
        wave().grad(x).check(against=sp.Symbol("z"))
    with pytest.raises(sg.ShapeError, match=r"shape \(2,\)"):
        wave().grad(x).check(against=[x, y])
    with pytest.raises(sg.InputError, match="SymPy expression"):
        wave().grad(x).check(against="cos(x)")


def test_no_finite_point_is_not_ok():
    for report in (
        sg.function([x], sp.sqrt(-1 - x**2)).grad().check(),
        sg.function([x], sp.log(x)).grad().check(at=(-1.0,)),
    ):
        assert not report.ok and not report.proved and math.isnan(report.max_error)
        assert str(report).startswith("Could not be checked")


@pytest.mark.parametrize(
    "at", [(1000.0,), [-800], 3, {"x": 1}, {x: 2}, (np.linspace(-50, 50, 99),)]
)
def test_arguments_can_be_given_in_many_ways(at):
    assert_proved(sg.function([x], sp.log(1 + sp.exp(x))).grad().check(at=at))


def test_lost_digits_at_a_given_point_are_told_from_a_bug():
    report = sg.function([x], sp.exp(1 / x) - sp.exp(1 / (x + 1))).grad().check(at=9.1e8)
    assert not report.ok and "rounding" in str(report)


def test_large_arguments_are_cut_short():
    report = programs.least_squares().check(at=(np.ones(4), np.eye(10**5, 4), np.ones(10**5)))
    assert report.ok and "cut short" in str(report)


def test_what_sympy_cannot_differentiate_still_agrees_numerically():
    report = programs.nested(200).grad().check()
    assert report.ok and not report.proved and str(report).startswith("Agrees numerically")


def test_a_proof_that_takes_too_long_is_given_up_in_any_thread(monkeypatch):
    monkeypatch.setattr(checking, "PROOF_SECONDS", 0.0)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(programs.nested(5).grad().check).result()
    assert report.ok and not report.proved and "did not finish" in str(report)


def test_a_black_box_is_checked_against_differences():
    def box(factor):
        return sg.custom("(n)->(n)", lambda v: v**3, vjp=lambda v, c: factor * v**2 * c)

    right, wrong = box(3).check(), box(3.001).check()
    assert right.ok and not right.proved and "finite differences" in str(right)
    assert not wrong.ok and wrong.entry == "df[0]/dv[0]"


def test_a_wrong_fdiff_is_caught_though_sympy_repeats_it():
    class Mine(sp.Function):
        _imp_ = staticmethod(np.sinh)

        def fdiff(self, argindex=1):
            return sp.cos(self.args[0])

    report = sg.function([x], Mine(x)).grad().check()
    assert not report.ok and not report.proved


@pytest.mark.parametrize("dtype", [bool, int])
def test_a_formula_must_be_right_on_both_sides_of_a_scalar_switch(dtype):
    u, switch = sg.array("u", ()), sg.array("switch", (), dtype)
    slope = sg.function([u, switch], np.where(switch == 1, u**2, u**3)).grad("u")
    assert slope.check(against=np.where(switch == 1, 2 * u, 3 * u**2)).ok
    assert not slope.check(against=2 * u).ok
    assert not slope.check(against=3 * u**2).ok
