"""Every slope is the derivative of its row's formula, and every reason is true."""

import dataclasses
import functools
import inspect
import itertools

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.frontend.sympy import from_sympy
from symgrad.functions import FUNCTIONS, make, row_of
from symgrad.functions.precise import partial_in
from symgrad.functions.slopes import derived, slope
from symgrad.functions.table import Missing, apply, no_formula, unsafe
from symgrad.functions.tangents import tangent
from symgrad.functions.values import values_of
from symgrad.graph import Op
from tests.functions.kernels import d

#: Slopes that SymPy has, but that are checked by numbers alone, like those that it lacks: kinks,
_KINKS = {"maximum", "minimum", "copysign"}
#: and what is equal by a recurrence, a reflection or a definition that `simplify` does not know.
_NO_PROOF = _KINKS | {"rgamma", "binom", "betainc", "betaincc", "lambertw", "zeta", "si"}
_NO_PROOF |= {"sigmoid_slope", "root_real", "root_imag"}

#: Of the points, only the second is in their domain.
_QUANTILES = {"gammaincinv", "gammainccinv", "betaincinv", "betainccinv", "stdtrit"}

_OPERATORS = {Op.ADD: sp.Add, Op.MUL: sp.Mul, Op.DIV: lambda a, b: a / b, Op.NEG: lambda a: -a}
#: Of the rows whose formula does not tell.
_ARITIES = {
    name: arity
    for arity, names in {
        1: "sqrt norm_root log ellipe lambertw",
        2: "pow maximum minimum derived is_single beta bernoulli ellipeinc ellippi hyp0f1",
        3: "ellippiinc hyp1f1",
        4: "hyp2f1",
    }.items()
    for name in names.split()
}
#: The rows whose arguments are nearly all constants, with None for the one that varies.
_CONSTANTS = {"series": [2, 0, None, *[0.5**k for k in range(16)]], "reach": [None, 1, 0.5, 0.25]}
_POINTS = [
    (2.3, 1.7, 0.4, 0.6),
    (0.3, 0.6, 0.2, 0.7),
    (-0.3, 0.8, 0.7, 0.2),
    (-2.3, -1.4, 0.6, -0.3),
]


def general(name):
    """The row on inputs, but for its orders and degrees."""
    row = FUNCTIONS[name]
    arity = _ARITIES.get(name) or max(
        getattr(row.sympy, "nargs", None) or [len(inspect.signature(row.sympy).parameters)]
    )
    fixed = [
        2 if j < row.static else (2 if j else 4) if isinstance(row.own_slope(j), Missing) else None
        for j in range(arity)
    ]
    values = _CONSTANTS.get(name, fixed)
    return apply(name, *[g.variable(f"x{j}") if v is None else v for j, v in enumerate(values)])


def slopes(*reasons):
    """The slopes that have one of the reasons. None stands for those that SymPy derives."""
    for name, row in FUNCTIONS.items():
        for k, arg in enumerate(general(name).args if row.sympy else ()):
            own = row.own_slope(k)
            if arg.op is Op.INPUT and (own and own.reason) in reasons:
                yield pytest.param(name, k, id=f"{name}-{k}")


def on_paper(node, inputs, takes=None):
    """The node in SymPy. `takes` says of a condition whether it holds."""
    done = dict(inputs)

    def form(part):
        if part in done:
            return done[part]
        if part.op is Op.SELECT:
            return form(part.args[1 if takes(part.args[0]) else 2])
        if part.op is Op.CONST:
            return sp.Rational(part.value) if part.exact is None else part.exact
        args = [form(arg) for arg in part.args]
        if part.op is Op.POWI:
            return args[0] ** part.exponent
        if part.op == "partial" and all(arg.is_number for arg in args):
            with mp.workdps(40):
                precise = functools.partial(FUNCTIONS[part.function.function].precise, mp.mp)
                at = [mp.mpf(arg.evalf(60)) for arg in args]
                return sp.Float(mp.diff(precise, at, part.function.orders), 40)
        function = sp.Id if part.op is Op.TO_REAL else _OPERATORS.get(part.op) or row_of(part).sympy
        return done.setdefault(part, sp.sympify(function(*args)))

    return form(node)


def always(side):
    """Takes one side of every condition, but for an equality: that picks out a point, or NaN."""
    return lambda condition: len(set(condition.args)) == 1 if condition.op is Op.EQ else side


def prove(node, k):
    """For positive arguments, on both sides of the slope's conditions."""
    symbols = {x: sp.Symbol(x.identity, positive=True) for x in node.args if x.op is Op.INPUT}
    _, value = slope(node, k) or (g.TRUE, g.ZERO)
    expected = sp.diff(on_paper(node, symbols), symbols[node.args[k]])
    for form in {on_paper(value, symbols, always(side)) for side in (False, True)}:
        gap = (form - expected).doit()
        steps = [sp.cancel, sp.simplify, lambda e: sp.simplify(sp.expand_func(e))]
        assert gap == 0 or any(step(gap) == 0 for step in steps), "no proof"


def agrees(node, k, point, side=None):
    """To 30 digits with a central difference of the formula. None where that is no real number."""
    given = dict(zip([x for x in node.args if x.op is Op.INPUT], np.array(point)))
    at = {x: sp.Float(sp.Rational(v), 60) for x, v in given.items()}
    x, step = node.args[k], sp.Float("1e-18", 60)
    ends = [on_paper(node, at | {x: at[x] + h}).evalf(60) for h in (step, -step)]
    if not all(end.is_Number and end.is_finite for end in ends):
        return None
    expected = (ends[0] - ends[1]) / (2 * step)
    mask, value = slope(node, k) or (g.TRUE, g.ZERO)
    holds = lambda condition: bool(values_of([condition], given)[condition])
    got = on_paper(value, at, holds if side is None else always(side)) if holds(mask) else 0
    return bool(abs(sp.N(got, 60) - expected) <= 1e-30 * max(1, abs(expected)))


@pytest.mark.parametrize(("name", "k"), list(slopes(None, "no formula", "unsafe", "slower")))
def test_a_slope_is_the_derivative_of_its_rows_formula(name, k):
    node, own = general(name), FUNCTIONS[name].own_slope(k)
    if own is None or (own.reason != "no formula" and name not in _NO_PROOF):
        prove(node, k)
    else:
        for side in [None] if name in _KINKS else [False, True]:
            assert agrees(node, k, _POINTS[name in _QUANTILES], side), "differs"
    # That says nothing of signs, which only a slope that is written out can get wrong.
    if own and (slope(node, k) or [g.ZERO])[-1].op != "partial" and name not in _QUANTILES:
        for point in _POINTS:
            assert agrees(node, k, point) is not False, f"differs at {point}"


@pytest.mark.parametrize(
    ("name", "wrong", "words"),
    [
        ("softplus", unsafe("", lambda f, x: make("sigmoid", -x)), "no proof"),
        ("log_abs", unsafe("", lambda f, x: 1 / make("abs", x)), "differs at .-0.3"),
        ("si", unsafe("", lambda f, x: make("sinc", x) * (1 + 2.0**-52)), "differs"),
        ("floor", no_formula(lambda f, x: g.ONE), "differs"),
        ("gammainc", no_formula(partial_in(1)), "differs"),
    ],
)
def test_a_wrong_slope_is_caught(name, wrong, words, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, name, dataclasses.replace(FUNCTIONS[name], slopes={0: wrong}))
    with pytest.raises(AssertionError, match=words):
        test_a_slope_is_the_derivative_of_its_rows_formula(name, 0)


def test_a_slope_without_a_reason_is_refused():
    with pytest.raises(TypeError, match="exp needs a reason"):
        dataclasses.replace(FUNCTIONS["exp"], slopes={0: lambda f, x: f}).own_slope(0)


# "unknown" is no function but a mark, whose slope is NaN on purpose.
@pytest.mark.parametrize(("name", "k"), [s for s in slopes("no formula") if s.id != "unknown-0"])
def test_sympy_has_no_formula_where_a_row_says_so(name, k):
    # The formula of a series exists only for given numbers.
    with pytest.raises(TypeError if name in _CONSTANTS else sg.UnsupportedError):
        derived(FUNCTIONS[name], len(general(name).args), k)


_HARD = [0.0, -0.0, 1.0, 1 + 1e-9, -1.0, 1e-9, 1e-200, 900.0, -900.0, 1e9, 1e100, np.inf]


@pytest.mark.parametrize(("name", "k"), list(slopes("unsafe")))
def test_sympys_form_fails_somewhere_if_a_row_calls_it_unsafe(name, k):
    row, args = FUNCTIONS[name], general(name).args
    inputs = {sp.Dummy(real=True): g.variable(j) for j in range(row.static, len(args))}
    symbols = [*[sp.Integer(2)] * row.static, *inputs]
    node = apply(name, *args[: row.static], *inputs.values())
    form = sp.diff(row.sympy(*symbols), symbols[k]).replace(sp.DiracDelta, lambda *_: 0)
    first = [from_sympy(form, inputs), g.select(*slope(node, k), 0.0)]

    def differ(pair, point):
        values = values_of(pair, dict(zip(inputs.values(), np.array(point))))
        theirs, ours = (values[part] for part in pair)
        return not (np.isnan(ours) or np.isclose(theirs, ours, rtol=1e-10, atol=0))

    def somewhere(pair):
        return any(differ(pair, point) for point in itertools.product(_HARD, repeat=len(inputs)))

    second = ([mode(part, node.args[k]) for part in first] for mode in (tangent, d))
    assert somewhere(first) or any(map(somewhere, second))
