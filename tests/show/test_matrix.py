"""Matrix notation: each formula is evaluated from its text, and its LaTeX is rendered."""

import functools
import re

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.trees import flatten
from symgrad.show.matrix import sheet
from tests.show.models import MODELS
from tools import standard_results
from tools.standard_results import RESULTS

CASES = {result.title: result.derivative for result in RESULTS} | MODELS
WORDS = vars(special) | vars(np) | {k: getattr(np.linalg, k) for k in ("inv", "det", "norm")}
WORDS |= {"sigmoid": special.expit, "softplus": lambda z: np.logaddexp(0, z)}


@functools.cache
def made(name):
    f = CASES[name]()
    return f, f.formula()


def point(f):
    """Sizes and arguments by name, and the results of the program that goes to the compiler."""
    definition, random = f._definition, np.random.default_rng(1)
    sizes = {n.size_name: 2 + k for k, n in enumerate(g.sizes_in(definition.program.inputs))}
    for low in [-1] * 5 + [0.2]:
        values = {}
        for own, node in zip(definition.inputs, definition.program.inputs):
            value = random.uniform(low, 1, interpreter.evaluate(node.shape, {}, sizes))
            if own.assumption.symmetric:
                value = value @ value.T + np.eye(len(value))
            values[own.name] = value + 2 * np.eye(len(value)) if own.name == "F" else value
        results = interpreter.run(definition.program, list(values.values()), sizes)
        if all(np.isfinite(result).all() for result in results):
            return sizes | values, results
    raise AssertionError("no point inside the domain")


def assert_says_what_it_computes(f, text):
    scope, wanted = point(f)
    text = text.partition("\nfor ")[0]
    results, _, definitions = re.sub(r"\n +(?=[+-] )", " ", text).partition("\nwhere ")
    scope = WORDS | scope
    exec(re.sub(r"\n +", "\n", definitions), scope)
    for line, value in zip(results.split("\n"), wanted, strict=True):
        left, right = line.split(" = ")
        letters = re.findall(r"\w+(?=[,\]])", left)
        got = eval(right, scope | dict(zip(letters, np.indices(value.shape))))
        assert np.shape(got) == value.shape
        np.testing.assert_allclose(got, value, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_the_text_is_numpy_that_computes_the_derivative(name):
    f, formula = made(name)
    assert "range(" not in str(formula)
    assert_says_what_it_computes(f, str(formula))


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: result.title)
def test_a_standard_result_is_about_as_short_as_the_textbooks(result):
    def length(text):
        return len(re.findall(r"\w+|\*\*|[-+*/@]", text))

    sides = re.sub(
        r"(?m)^(df|d2f|vjp|jvp|hvp).*? = |where |^for .*", "", str(made(result.title)[1])
    )
    assert length(sides) <= 1.5 * length(result.textbook)


def test_the_latex_renders():
    mathtext = pytest.importorskip("matplotlib.mathtext")
    parser = mathtext.MathTextParser("path")
    rows = {row for name in CASES for row in made(name)[1].latex().split("\n")[1:-1]}
    # One of each set of commands: the renderer is slow.
    kinds = {
        frozenset(re.findall(r"\\[a-z]+|[_^]", row)): row for row in sorted(rows, key=len)[::-1]
    }
    covered = set()
    for commands, row in sorted(kinds.items(), key=lambda item: item[1]):
        if not commands <= covered:
            covered |= commands
            assert parser.parse(f"${row.removesuffix(chr(92) * 2).replace('&', '')}$").width > 0
    for row in rows:
        assert row.count("{") == row.count("}") and row.count(r"\left") == row.count(r"\right")
        assert not re.search(r"\^\{[^{}]*\}\^|_\{[^{}]*\}_", row)


SYMPY = ["Least squares", "Ridge regression: Hessian", "Logistic regression: Hessian", "Layer norm"]
SYMPY += ["Gaussian: covariance", "Attention", "Saint Venant-Kirchhoff stress", "huber", "sympy"]


@pytest.mark.parametrize("name", SYMPY)
def test_the_matrix_expression_goes_back_in_and_into_lambdify(name):
    f = made(name)[0]
    (scope, wanted), definition = point(f), f._definition
    found = flatten(f.to_sympy())[0]
    assert all(isinstance(own, sp.MatrixExpr) for own in found)
    arguments = [scope[own.name] for own in definition.inputs]
    inputs = [
        own.symbol
        if isinstance(own.symbol, sp.MatrixSymbol)
        else sg.array(own.name, sg.Array(node).shape)
        for own, node in zip(definition.inputs, definition.program.inputs)
    ]
    again = interpreter.run(sg.function(inputs, tuple(found))._definition.program, arguments)
    for own, back, value in zip(found, again, wanted):
        symbols = sorted(own.atoms(sp.MatrixSymbol) | own.free_symbols - sizes_in(own), key=str)
        columns = [
            np.reshape(scope[s.name], (len(scope[s.name]), -1)) if s.is_Matrix else scope[s.name]
            for s in symbols
        ]
        by_numpy = sp.lambdify(symbols, own)(*columns)
        for got in (back, by_numpy):
            np.testing.assert_allclose(np.reshape(got, value.shape), value, rtol=1e-8, atol=1e-10)


def sizes_in(expression):
    return {n for own in expression.atoms(sp.MatrixSymbol) for n in own.shape}


def test_the_matrix_expression_is_in_the_users_symbols():
    f = made("sympy hessian")[0]
    A = f._definition.inputs[0].symbol
    assert f.to_sympy() == 2 * A.T * A
    assert isinstance(f.to_sympy(m=2, n=2), sp.MatrixBase)


def test_the_page_of_results_is_current():
    assert standard_results.PAGE.read_text(encoding="utf-8") == standard_results.page()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Least squares", "df/dx = A.T @ (A @ x - b)"),
        ("Softmax: Jacobian", "df/dz = diag(p) - outer(p, p)\nwhere p = softmax(z)"),
        ("Gaussian graphical model", "df/dTheta = inv(Theta) - S\nfor positive definite Theta, S"),
        (
            "displaced",
            "df/dH = (lam*log(J) - mu)*inv(F).T + mu*F\nwhere F = H + eye(3)\n      J = det(F)",
        ),
        ("sympy hessian", "d2f/(dx dx) = 2*A.T @ A"),
    ],
)
def test_it_reads_as_in_a_textbook(name, text):
    assert str(made(name)[1]) == text


def test_values_keep_the_names_of_the_users_variables():
    text = str(made("Layer norm")[1])
    assert all(f"{name} = " in text for name in ("mu", "sigma", "xhat"))
    slope = sg.grad(standard_results.poisson).function(np.ones(2), np.ones((3, 2)), np.ones(3))
    assert str(slope.formula()).endswith("X.T @ (y - mu)\nwhere mu = exp(X @ w)")


def test_index_notation_has_the_users_variables_too():
    def length(x):
        rise = x[1:] - x[:-1]
        return np.sum(np.sqrt(1 + rise**2))

    assert "rise[i] = x[i + 1] - x[i]" in str(sg.trace(length, x="n").grad().formula())


def test_a_name_that_is_used_again_stands_for_one_value_in_the_formula():
    def twice(x, W):
        for _ in range(2):
            x = np.tanh(W @ x)
        return np.sum(x)

    f = sg.trace(twice, x="n", W=("n", "n")).grad("W")
    assert "x_2 = tanh(W @ x)" in str(f.formula())
    assert_says_what_it_computes(f, str(f.formula()))


def test_a_transpose_stays_unless_the_matrix_is_symmetric():
    n = sp.Symbol("n", integer=True)
    S = sp.MatrixSymbol("S", n, n)
    value = sp.log(sp.Determinant(S))
    assert str(sg.function([S], value).grad().formula()) == "df/dS = inv(S).T"
    with sp.assuming(sp.Q.symmetric(S)):
        within = sg.function([S], value)
    definite = sg.function([S], value, assume=sp.Q.positive_definite(S))
    for f, word in ((within, "symmetric"), (definite, "positive definite")):
        assert str(f.grad().formula()) == f"df/dS = inv(S)\nfor {word} S"


def test_a_formula_ends_with_its_assumptions():
    A, mu = sg.array("A", ("n", "n"), assume="symmetric"), sg.array("mu", "n", assume="positive")
    formula = sg.function([A, mu], mu @ A @ mu).grad(mu).formula()
    assert str(formula) == "df/dmu = 2*A @ mu\nfor symmetric A and positive mu"
    assert formula.latex().split("\n")[-2] == r"&\text{for symmetric }A\text{ and positive }\mu"


@pytest.mark.parametrize(
    ("assume", "text"), [("symmetric", "df/dW = 2*S @ W @ inv(W.T @ S @ W)\n"), ((), "S.T")]
)
def test_a_product_is_symmetric_if_its_middle_is(assume, text):
    S, W = sg.array("S", ("n", "n"), assume=assume), sg.array("W", ("n", "k"))
    f = sg.function([W, S], np.linalg.slogdet(W.T @ S @ W)[1]).grad(W)
    assert text in str(f.formula())


@pytest.mark.parametrize(
    ("ddof", "text"), [(0, "u/(n*sqrt(mean(u**2)))"), (1, "u/((n - 1)*sqrt(sum(u**2)/(n - 1)))")]
)
def test_the_gradient_of_a_standard_deviation_has_no_guards(ddof, text):
    x = sg.array("x", "n")
    f = sg.function([x], np.std(x, ddof=ddof)).grad(x)
    assert str(f.formula()) == f"df/dx = {text}\nwhere u = x - mean(x)"
    assert_says_what_it_computes(f, str(f.formula()))


def test_stencils_and_gathers_keep_their_indices():
    stencil = sg.trace(lambda x: np.sum(np.diff(x) ** 2), x="n")
    gather = sg.trace(lambda x, k: np.sum(x[k] ** 2), x="n", k=sg.array("k", "m", int))
    for f in (stencil.grad("x"), gather.grad("x")):
        assert str(f.formula()) == str(f.formula(style="index"))
    with pytest.raises(sg.InputError, match="matrix"):
        stencil.formula("tensor")


def test_a_routine_is_shown_by_its_name_and_is_not_called():
    def solver(x):
        raise AssertionError

    box = sg.custom("(n)->(n)", solver, vjp=lambda x, cotangent: solver(x))
    f = sg.trace(lambda A, x: np.sum(box(A @ x) ** 2), A=("n", "n"), x="n")
    assert str(f.formula()) == "f = sum(u**2)\nwhere u = solver(A @ x)"


def test_a_wrong_rewrite_is_never_printed(monkeypatch):
    monkeypatch.setattr(sheet.m, "transposed", lambda form: form)
    f = sg.trace(lambda A, x: np.sum(np.sin(A @ x)), A=("n", "n"), x="n").grad("x")
    assert str(f.formula()) == str(f.formula("index"))


def test_odd_names_are_printed_and_never_evaluated():
    x = sg.array("__import__('os').abort()", "n")
    formula = sg.function([x], np.sum(sg.name(np.sin(x), "\\end{aligned}") ** 2)).grad().formula()
    assert "[i]" not in str(formula) and formula.latex().count(r"\end") == 1
