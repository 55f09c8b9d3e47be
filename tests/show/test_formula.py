import contextlib
import functools
import math
import random
import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.special
import sympy as sp

import symgrad as sg
from symgrad.base.trees import flatten
from tests.show import programs
from tests.show.programs import DERIVATIVES, LOOKALIKES, arguments, sizes_of, x, y

WORDS = {
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "atan")},
    **{name: getattr(math, name) for name in ("atan2", "gamma", "lgamma", "prod", "pi", "erf")},
    **{name: getattr(math, name) for name in ("floor", "nan", "inf")},
    "sign": np.sign,
    "sigmoid": scipy.special.expit,
    "polygamma": scipy.special.polygamma,
    "softplus": lambda z: np.logaddexp(0, z),
    "heaviside": lambda z: np.heaviside(z, 0.5),
    "inv": np.linalg.inv,
}


class Lines:
    """An array that is given by lines of a formula, each for the positions that its left fits."""

    def __init__(self, scope):
        self.scope, self.lines = scope, []

    @functools.cache  # noqa: B019
    def __getitem__(self, at):
        at = at if isinstance(at, tuple) else (at,)
        for indices, right in self.lines:
            letters = {}
            for index, value in zip(indices, at):
                if (match := re.fullmatch(r"([a-z]\w*)( \+ 1)?", index)) and match[
                    1
                ] not in self.scope:
                    letters[match[1]] = value - bool(match[2])
                elif eval(index, self.scope) != value:
                    break
            else:
                return eval(right, self.scope | letters)
        raise AssertionError(f"no line for {at}")


def as_python(rows):
    parts = [re.split(r"   +(?=if |else if |otherwise)", row.strip()) for row in rows]
    if parts[-1][-1] == "otherwise":
        cases = [f"({value}) {note.removeprefix('else ')} else " for value, note in parts[:-1]]
        return "".join(cases) + parts[-1][0]
    return " ".join(
        f"+ ({part[0]} {part[1].removesuffix(', else 0')} else 0)" if part[1:] else part[0]
        for part in parts
    )


def read_aloud(f, args, words=WORDS):
    """Every entry of every result, from nothing but the printed text, as a reader would."""
    scope = sizes_of(f) | words
    for own, value in zip(f._definition.inputs, args):
        is_list = isinstance(own.symbol, sp.NDimArray)
        scope |= dict(zip(map(str, own.symbol), value)) if is_list else {own.name: value}
    results, _, definitions = str(f.formula("index")).partition("\nIf ")[0].partition("\nwhere ")
    outputs, scalars = [], []
    for text, is_result in ((definitions, False), (results, True)):
        for line in filter(None, re.split(r"\n(?=[^\n]* = )", text)):
            left, right = line.strip().split(" = ", 1)
            indices = [i for group in re.findall(r"\[(.*?)\]", left) for i in group.split(", ")]
            right = as_python(right.split("\n"))
            if is_result:
                outputs.append((indices, right))
            elif indices:
                scope.setdefault(left.split("[")[0], Lines(scope)).lines.append((indices, right))
            else:
                scalars.append((left, right))
    # The number of a loop's steps may stand after a line that uses it.
    for left, right in scalars * 3:
        with contextlib.suppress(NameError, AssertionError):
            scope[left] = eval(right, scope)
    entries = []
    for output in flatten(f(*args))[0]:
        first = len(entries)
        while len(entries) - first < np.size(output):
            indices, right = outputs.pop(0)
            letters = [i for i in indices if not i.isdigit()]
            for at in np.ndindex(np.shape(output)[np.ndim(output) - len(letters) :]):
                entries.append(eval(right, scope | dict(zip(letters, at))))
    return entries


def assert_says_what_it_computes(f, seed=0):
    args = arguments(f, seed)
    wanted = np.concatenate([np.ravel(output) for output in flatten(f(*args))[0]])
    np.testing.assert_allclose(read_aloud(f, args), wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_the_printed_text_computes_what_the_kernel_does(name):
    f = DERIVATIVES[name]()
    for seed in range(3):
        assert_says_what_it_computes(f, seed)


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_resembles_our_own_guards_is_kept(name):
    f = sg.trace(LOOKALIKES[name], v="n", k=sg.array("k", (), int))
    for k in (2,) if "[k]" in name else (-1, 400):
        wanted = LOOKALIKES[name](programs.V, k)
        np.testing.assert_allclose(read_aloud(f, (programs.V, k)), wanted, rtol=1e-12)


def test_a_running_total_that_an_inner_scan_reads_stays_a_recurrence():
    def nested(a, x):
        def step(total, _):
            return total + sg.scan(lambda h, v: (np.tanh(h * total + v), None), 0.0, x)[0], None

        return sg.scan(step, a, x)[0]

    assert_says_what_it_computes(sg.trace(nested, x="n"))


def test_a_condition_stands_on_the_row_of_all_that_it_is_for():
    f = sg.trace(lambda x: np.sum(np.sin(np.log(2 + np.cos(x)))), x="n")
    assert_says_what_it_computes(f.hessian())


def test_sums_over_different_ranges_stay_apart():
    f = sg.trace(lambda k, v: np.trapezoid(np.sin(k * v)), v="n")
    assert_says_what_it_computes(f.grad("k"))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, k: x[[2, 0, -1]],
        lambda x, k: (x[1:] * x[:-1])[[2, 0, -1]],
        lambda x, k: x[1:][np.where(x > 0.7, 0, -1)],
        lambda x, k: x[:-1][k - 1] * x[-k],
    ],
)
def test_an_index_that_the_formula_makes_negative_still_wraps(pick):
    f = sg.trace(lambda x, k: np.sum(pick(x, k) ** 3), x="n", k=sg.array("k", "n", int))
    assert_says_what_it_computes(f.value_and_grad("x"))


def test_random_formulas_keep_their_signs_and_brackets():
    steps = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: -a * b,
        lambda a, b: a / (2 + b * b),
        lambda a, b: (a - 0.5) ** 3,
        lambda a, b: np.sin(2 * a - b) / 3,
        lambda a, b: (1 + a * a) ** np.tanh(-b),
        lambda a, b: np.where(a < b, a * a, -b),
        lambda a, b: a - np.sum(a * b) / 4,
        lambda a, b: a * sg.sigmoid(-a - b),
        lambda a, b: np.concatenate([a[1:], b[:1]]),
    ]

    def program(u, v, *, seed):
        generator, results = random.Random(seed), []
        for _ in range(6):
            values = [u, v]
            for _ in range(5):
                values.append(generator.choice(steps)(values[-1], generator.choice(values)))
            results.append(np.sum(values[-1]))
        return tuple(results)

    for seed in range(3):
        seeded = functools.partial(program, seed=seed)
        assert_says_what_it_computes(sg.trace(seeded, u="n", v="n").jacobian("u", value=True))


TEXTBOOK = {
    programs.least_squares: """
df/dw[j] = 2*sum(X[i, j]*(sum(X[i, k]*w[k] for k in range(d)) - y[i]) for i in range(n))""",
    programs.logistic: """
df/dw[j] = -sum(X[i, j]*y[i]*sigmoid(-y[i]*z[i]) for i in range(n))
where z[i] = sum(X[i, j]*w[j] for j in range(d))""",
    programs.cross_entropy: """
df/dW[j, k] = sum(X[i, j]*(p[i, k] - (y[i] == k)) for i in range(n))/n
where z[i, k] = sum(X[i, j]*W[j, k] for j in range(d))
      p[i, k] = exp(z[i, k])/sum(exp(z[i, l]) for l in range(c))""",
    programs.rosenbrock: """
df/dx[i] = 200*(x[i] - x[i - 1]**2)                        if i >= 1
         - (2*(1 - x[i]) + 400*x[i]*(x[i + 1] - x[i]**2))   if i < n - 1""",
    programs.poisson: """
df/dw[j] = sum(X[i, j]*(y[i] - mu[i]) for i in range(n))
where z[i] = sum(X[i, j]*w[j] for j in range(d))
      mu[i] = exp(z[i])""",
    programs.gaussian: """
df/dmu = sum(x[i] - mu for i in range(n))/sigma**2
df/dsigma = sum((x[i] - mu)**2 for i in range(n))/sigma**3 - n/sigma""",
}


@pytest.mark.parametrize("make", TEXTBOOK)
def test_a_gradient_reads_as_in_a_textbook(make):
    f = make()
    text = str(f.grad(f._definition.arguments.parameters[0].name).formula("index"))
    assert text.split() == TEXTBOOK[make].split()


def test_a_scan_is_a_recurrence():
    assert "s[t + 1] = tanh(a*s[t] + x[t])" in str(programs.recurrent().formula("index"))


def test_a_maximum_that_does_not_cancel_stays():
    f = sg.trace(lambda x: np.sum(np.exp(x - sg.stop_gradient(x.max()))), x="n").grad()
    assert "max(" in str(f.formula("index"))
    assert_says_what_it_computes(f)


def test_a_deep_formula_takes_a_few_lines_for_each_level():
    f = programs.nested(200).grad()
    lines = str(f.formula("index")).splitlines()
    assert len(lines) < 1000 and max(map(len, lines)) < 200
    assert_says_what_it_computes(programs.nested(12).grad())


def test_our_names_and_indices_avoid_the_users():
    f = sg.trace(lambda i, z, u: np.sum(np.sin(z @ u) * i), i="j", z=("j", "k"), u="k").grad()
    assert_says_what_it_computes(f)


def test_a_black_box_is_shown_by_name():
    def solver(x):
        return x

    box = sg.custom("(n)->(n)", solver, vjp=lambda x, cotangent: cotangent)
    assert "solver(" in str(sg.trace(lambda x: np.sum(box(2 * x) ** 2), x="n").formula("index"))
    assert "solver" in box.vjp().formula("index").latex()
    assert "solver_vjp(x, cotangent)" in str(box.vjp().formula("index"))


def test_a_named_array_gets_one_line():
    def loss(w, X, y):
        return np.sum(np.tanh(sg.name(y * (X @ w), "margin")))

    text = str(sg.trace(loss, w="d", X=("n", "d"), y="n").grad("w").formula("index"))
    assert "where margin[i] = y[i]*sum(" in text and len(text.splitlines()) == 2


def test_latex_has_greek_letters_and_limits():
    formula = programs.gaussian().grad("theta").formula("index")
    score = r"\frac{\partial f}{\partial \mu} &= \frac{1}{\sigma^{2}} \sum_{i=0}^{n - 1}"
    assert score in formula.latex()
    assert formula.latex() in formula._repr_latex_()


def test_latex_tells_the_users_e_from_eulers():
    e = sp.Symbol("e")
    latex = sg.function([e, x], (e**x, sp.exp(x), sp.E * x)).formula("index").latex()
    assert re.findall(r"&= (\S+)", latex) == ["e^{x}", r"\mathrm{e}^{x}", r"\mathrm{e}\,x"]


HOSTILE = ['a"b', "line\nbreak", r"\input{x}", "</script>", "50%_$&#^~", "}{"]


def test_odd_names_stay_text():
    symbols = [sp.Symbol(name) for name in HOSTILE]
    formula = sg.function(symbols, sg.name(sp.prod(symbols), "\\end{aligned}") ** 2).formula(
        "index"
    )
    assert len(str(formula).splitlines()) == 2
    latex = formula.latex()
    assert r"\input" not in latex and "</" not in latex and latex.count(r"\end") == 1
    assert not re.search(r"(?<!\\)[%$#]", latex)


def test_names_that_are_latex_already_are_kept():
    own = sp.Symbol(r"\hat{\theta}_{1}")
    assert r"\hat{\theta}_{1}^{2}" in sg.function([own], own**2).formula("index").latex()


@pytest.mark.skipif(not shutil.which("latex"), reason="needs LaTeX")
def test_latex_compiles(tmp_path):
    symbols = [sp.Symbol(name) for name in HOSTILE]
    special = sp.besselj(1, x) ** 2 * sp.factorial(x + y) * sp.Abs(x) ** 3 * sp.exp(x) ** y
    functions = [make() for make in DERIVATIVES.values()]
    functions += [
        sg.function(symbols, sp.prod(symbols)).grad(),
        sg.function([x, y], special).grad(),
    ]
    body = "\n".join(rf"\[{f.formula('index').latex()}\]" for f in functions)
    start = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    (tmp_path / "page.tex").write_text(start + body + r"\end{document}")
    command = ["latex", "-interaction=nonstopmode", "-halt-on-error", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-600:]
