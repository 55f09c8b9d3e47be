"""Every spelling in the table finds its row, and means what SymPy, NumPy or SciPy means by it."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
import sympy.codegen.cfunctions as cfunctions
import sympy.codegen.numpy_nodes as numpy_nodes
import sympy.codegen.scipy_nodes as scipy_nodes
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.frontend.array import Array
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.table import ALIASES, for_sympy, for_ufunc, load
from tests.functions.kernels import X, Y, computed

SPELLINGS = [*FUNCTIONS.values(), *ALIASES.values()]
CLASSES = {
    name: kind
    for module in (sp.core, sp.functions, cfunctions, numpy_nodes, scipy_nodes)
    for name, kind in vars(module).items()
    if isinstance(kind, sp.FunctionClass)
    and name == kind.__name__
    and "Function" != name != "WildFunction"
}
UFUNCS = [path for spelling in SPELLINGS for path in spelling.ufuncs if "._ufuncs." not in path]


def test_no_name_is_both_a_row_and_an_alias():
    assert not FUNCTIONS.keys() & ALIASES.keys()


def test_every_class_in_the_table_is_one_of_sympys():
    assert {name for spelling in SPELLINGS for name in spelling.classes} - CLASSES.keys() <= {"Pow"}


def test_a_namesake_of_a_known_function_is_not_taken_for_it():
    assert for_sympy(sp.Function("sin")) is None
    assert for_sympy(type("sin", (sp.Function,), {})) is None
    assert for_ufunc(np.frompyfunc(np.sin, 1, 1)) is None


def test_looking_up_a_ufunc_and_expanding_an_error_function_import_no_scipy():
    script = (
        "import sys, numpy as np, sympy as sp, symgrad as sg; x = sp.Symbol('x')\n"
        "sg.function([x], sp.erfc(x) * sp.LambertW(x)).grad(x)(1.0)\n"
        "sg.trace(lambda x: np.cbrt(x))\n"
        "assert 'scipy.special' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def applications(kind):
    """The class on symbols, at each number of arguments that it takes."""
    counts = [n for n in range(1, 5) if n in kind.nargs] if kind.nargs.is_FiniteSet else [1, 2, 3]
    for count in counts:
        symbols = sp.symbols(f"x:{count}")
        try:
            yield symbols, kind(*symbols)
        except (TypeError, ValueError, AttributeError):
            continue


#: Points for arguments that must be whole, or that come first and are orders.
_POINTS = [
    (0.625, 0.375, 0.25, 0.75),
    (3, 1, 0.5, 0.25),
    (2, 1.5, 0.75, 0.875),
    (-1.25, 2, 0.5, 0.125),
]
_LEFT_OUT = {
    "Piecewise",
    "KroneckerDelta",
    "LeviCivita",
    "DiracDelta",
    "multigamma",
    "isnan",
    "isinf",
}
#: SymPy rounds a fractional degree of these down.
_WHOLE_FIRST = {"assoc_laguerre", "gegenbauer", "jacobi"}
#: A negative shape is outside the domain of the distribution.
_NOT_AT = {"betainc_regularized": -1.25}


def by_sympy(applied, symbols, point):
    """The real value, or None where SymPy has none."""
    try:
        exact = applied.xreplace(dict(zip(symbols, map(sp.Rational, point))))
        value = complex(
            sp.expand(exact, func=type(exact).__module__ == cfunctions.__name__).evalf(25)
        )
    except (TypeError, ValueError, ZeroDivisionError, NotImplementedError):
        return None
    return value.real if np.isfinite(value) and abs(value.imag) < 1e-20 else None


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - _LEFT_OUT))
def test_each_function_of_sympy_is_right_or_is_refused(name):
    from symgrad.frontend.sympy import from_sympy
    from symgrad.functions.mathlib.expand import expand

    compared = 0
    for symbols, applied in applications(CLASSES[name]):
        inputs = [g.variable(k) for k in range(len(symbols))]
        try:
            nodes = g.transform([from_sympy(applied, dict(zip(symbols, inputs)))], expand)
        except sg.UnsupportedError as error:
            assert name in str(error) or not applied.has(CLASSES[name])
            continue
        for point in _POINTS:
            whole = name not in _WHOLE_FIRST or point[0] % 1 == 0
            expected = (
                by_sympy(applied, symbols, point)
                if whole and point[0] != _NOT_AT.get(name)
                else None
            )
            if expected is not None:
                [got] = evaluate(nodes, dict(zip(inputs, point)))
                assert got == pytest.approx(expected, rel=1e-13, abs=1e-15), (applied, point)
                compared += 1
    assert compared or not for_sympy(CLASSES[name]) or name in _NO_NUMBERS


#: SymPy cannot evaluate these itself, or only with a constant argument that is tested below.
_NO_NUMBERS = {"erf2inv", "erfcinv"}


def test_functions_that_sympy_cannot_evaluate_follow_their_definitions():
    x, y = sp.symbols("x y")
    formulas = (
        sp.multigamma(x + 2, 3, evaluate=False),
        sp.erf2inv(x, y),
        sp.LambertW(-x, -1),
        sp.DiracDelta(x, 1),
    )
    expected = [
        np.exp(sc.multigammaln(2.25, 3)),
        sc.erfinv(0.5 + sc.erf(0.25)),
        sc.lambertw(-0.25, -1).real,
        0,
    ]
    assert_allclose(sg.function([x, y], formulas)(0.25, 0.5), expected, rtol=1e-14)


def test_every_ufunc_in_the_table_computes_what_it_does_on_numbers():
    from symgrad.functions.mathlib.expand import expand

    for path in UFUNCS:
        ufunc = load(path)
        inputs = [g.variable(k) for k in range(ufunc.nin)]
        nodes = for_ufunc(ufunc)(*inputs)
        nodes = g.transform(nodes if ufunc.nout > 1 else [nodes], expand)
        takes_whole = "eval_" in path or path.endswith(("expn", ".yn", ".kn", "lpmv"))
        for point in [(3, 4, 0.5, 0.25), (2, 1, 0.75, 0.5), *([] if takes_whole else _POINTS)]:
            point = (*point[:1], 2) if ufunc is np.ldexp else point
            point = (
                point[: ufunc.nin]
                if takes_whole or ufunc is np.ldexp
                else tuple(map(float, point[: ufunc.nin]))
            )
            with np.errstate(all="ignore"):
                expected = ufunc(*point)
            got = evaluate(nodes, dict(zip(inputs, point)))
            assert_allclose(
                got, np.ravel(expected), rtol=1e-13, atol=1e-15, err_msg=f"{path}{point}"
            )


def test_scipys_wrappers_and_ufuncs_of_several_results_work_on_arrays():
    def formulas(x):
        return (
            *sc.airy(x),
            *sc.sici(-x),
            *sc.fresnel(x),
            sc.zeta(x + 1, 2),
            sc.zeta(x + 1),
            sc.lambertw(x),
        )

    x = np.array([0.5, 2.25])
    assert_allclose(sg.trace(formulas, x="n")(x), np.real(formulas(x)), rtol=1e-13)


def test_kinks_steps_and_remainders_match_numpy_at_every_extreme():
    values = [
        0.0,
        -0.0,
        0.1,
        0.5,
        1.0,
        1.5,
        2.5,
        -2.5,
        -7.0,
        1e300,
        1e-300,
        np.inf,
        -np.inf,
        np.nan,
    ]
    x, y = np.array(list(itertools.product(values, repeat=2))).T
    ufuncs = [np.abs, np.sign, np.floor, np.ceil, np.trunc, np.rint, np.copysign, np.heaviside]
    ufuncs += [np.mod, np.fmod, np.floor_divide, np.maximum, np.minimum, np.fmax, np.fmin]
    got = computed([for_ufunc(f)(*(X, Y)[: f.nin]) for f in ufuncs], x, y)
    with np.errstate(all="ignore"):
        for f, values in zip(ufuncs, got):
            assert_array_equal(values, f(*(x, y)[: f.nin]), err_msg=f.__name__)


def test_integers_stay_integers_where_numpy_keeps_them():
    a, b = (sg.array(name, dtype=int)._node for name in "ab")
    ufuncs = [np.abs, np.sign, np.mod, np.fmod, np.floor_divide, np.maximum, np.minimum]
    nodes = [for_ufunc(f)(*(a, b)[: f.nin]) for f in ufuncs]
    assert {node.dtype for node in nodes} == {g.INT}
    function = sg.function([Array(a), Array(b)], tuple(map(Array, nodes)))
    for pair in itertools.product([-7, -2, 0, 3, 7], repeat=2):
        with np.errstate(all="ignore"):
            assert list(function(*pair)) == [f(*pair[: f.nin]) for f in ufuncs]


def test_a_whole_power_of_the_base_has_an_exact_logarithm():
    k = np.arange(-300.0, 301)
    got = computed(
        [make("log2", X), make("log10", Y)], 2.0**k, np.array([float(f"1e{n:.0f}") for n in k])
    )
    assert_array_equal(got, [k, k])


def test_a_power_simplifies_when_its_exponent_becomes_known():
    power = make("pow", X, Y)
    assert g.replace([power], {Y: g.real(3)}) == [g.powi(X, 3)]
    assert g.replace([power], {Y: g.real(0.5)}) == [make("sqrt", X)]
