"""Proofs in index algebra: what they cover, and that no planted fault gets past them."""

import dataclasses
import pickle
import random

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.algebra.polynomials import BeyondAlgebraError
from symgrad.backends import interpreter
from symgrad.functions import make
from symgrad.graph import Op
from symgrad.program.assuming import with_ranges
from symgrad.program.checking import check
from symgrad.program.checking.all_sizes import doubts_of
from symgrad.program.checking.trial import last_rewrite
from tests.show import programs
from tests.show.models import MODELS
from tools.standard_results import RESULTS, gaussian


def _of_x(fn):
    return sg.trace(fn, x="n")


SLICES = {
    "rosenbrock": lambda: programs.rosenbrock().value_and_grad(),
    "its hessian": lambda: programs.rosenbrock().hessian(),
    "differences": lambda: _of_x(lambda x: np.sum(np.diff(x, 2) ** 2)).grad(),
    "ends": lambda: _of_x(lambda x: np.sum(np.sin(x[2:] * x[:-2])) + x[0] * x[-1]).hessian(),
    "head": lambda: _of_x(lambda x: np.sum(x[:100] ** 3)).grad(),
    "joined": lambda: _of_x(lambda x: np.sum(np.concatenate([x, x**2]) ** 2)).grad(),
    "ratios": lambda: _of_x(lambda x: np.exp(x[1:]) / x[:-1]).jacobian(),
    "roll": lambda: _of_x(lambda x: np.sum(np.roll(x, 1) * np.sin(x))).grad(),
    "strides": programs.DERIVATIVES["strides"],
    "triangle": programs.DERIVATIVES["triangle"],
    "sigmoid": lambda: _of_x(lambda x: np.sum(sg.sigmoid(x[1:] + x[0]) ** 2)).hvp(),
    "by a slice": lambda: _of_x(lambda x: np.sum(np.sin(x) * x[::-1])).vjp(),
    "grid": lambda: sg.trace(
        lambda u: np.sum(np.diff(u, axis=0) ** 2 * u[1:]), u=("m", "n")
    ).grad(),
}
CASES = {result.title: result.derivative for result in RESULTS} | SLICES
CASES |= {
    k: v
    for k, v in MODELS.items()
    if k not in ("per sample", "gelu", "isochoric", "displaced", "block")
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_proved_for_all_sizes(name):
    definition = CASES[name]()._definition
    assert doubts_of(definition, last_rewrite(definition.program.outputs)) == []


def mutated(outputs, generator):
    """With one node changed, as a fault in a rule might."""
    node = generator.choice([n for n in g.walk(outputs) if n.args and n.op is not Op.INDEX])
    ways = []
    if node.op is Op.READ and node.args[0].shape:
        array, *at = node.args
        ways += [g.read(array, [at[0] + step, *at[1:]]) for step in (1, -1)]
        ways += [g.read(array, at[::-1])] if array.shape == array.shape[::-1] else []
    if node.op is Op.GE0:
        ways += [node.args[0] + step >= 0 for step in (1, -1)]
    if node.dtype == g.REAL and not node.shape:
        ways += [-node, 2 * node, make("abs", node), make("sqrt", node * node)]
        for i in g.by_number(node.free)[:1]:
            n = g.extent(i)
            tests = [g.equal(i, 0), g.equal(i, n - 1), g.equal(i, 4), n > 4, g.equal(n, 1)]
            ways += [g.select(test, 0, node) for test in tests]
    return g.rewrite(outputs, done={node: generator.choice(ways)}) if ways else outputs


def differs(definition, outputs):
    inputs, numbers = definition.program.inputs, np.random.default_rng(0)
    for low, step in [(1, 0), (2, 0), (2, 1), (6, 0)]:
        sizes = {n.size_name: low + k * step for k, n in enumerate(g.sizes_in(inputs))}
        values = {}
        for node, own in zip(inputs, definition.inputs):
            value = numbers.uniform(-1, 1, interpreter.evaluate(node.shape, {}, sizes))
            values[node] = (
                value @ value.T + np.eye(len(value)) if own.assumption.symmetric else value
            )
        found = interpreter.evaluate([*definition.program.outputs, *outputs], values, sizes)
        for right, other in zip(found, found[len(outputs) :]):
            if (abs(right - other) > 1e-6 * (1 + abs(right))).any():
                return True
    return False


def faults_caught(name, count):
    definition, generator, caught = CASES[name]()._definition, random.Random(name), 0
    for _ in range(200):
        if caught == count:
            break
        outputs = mutated(list(definition.program.outputs), generator)
        if differs(definition, outputs):
            caught += 1
            try:
                assert doubts_of(definition, outputs), g.listing(outputs)
            except BeyondAlgebraError:
                continue
    return caught


@pytest.mark.parametrize("name", [*SLICES, "Layer norm", "trace", "Logistic regression", "huber"])
def test_no_planted_fault_is_proved(name):
    assert faults_caught(name, 5) == 5


def checked(definition, against=None):
    """With the interpreter for a kernel."""

    def run(values, _):
        return interpreter.run(definition.program, values)

    return check(definition, run, against, None)


@pytest.mark.parametrize(
    "where",
    [
        lambda i, n: g.equal(i, n - 1),
        lambda i, n: g.equal(i, 10**9),
        lambda i, n: n > 10**12,
        lambda i, n: g.equal(n, 1),
    ],
    ids=["last", "far", "large", "single"],
)
def test_a_fault_at_a_boundary_or_a_large_size_is_reported(where):
    right = _of_x(lambda x: np.sum(x**3)).grad()._definition
    [output] = right.program.outputs
    wrong = g.tabulate(
        output.shape, lambda i: g.select(where(i, g.extent(i)), 0, g.element(output))
    )
    program = dataclasses.replace(right.program, outputs=(wrong,))
    report = checked(dataclasses.replace(right, program=program, original=program))
    assert not report.proved and "for all sizes" not in str(report)


def test_the_report_says_for_which_sizes():
    assert "for all sizes" in str(checked(programs.least_squares().grad("w")._definition))
    report = checked(_of_x(lambda x: np.sum(np.cumsum(x) ** 2)).grad()._definition)
    assert report.proved and "for n = 3" in str(report)


def test_the_textbooks_gradient_in_a_covariance_is_right_only_if_that_is_symmetric():
    def textbook(x, mu, Sigma):
        u = np.linalg.solve(Sigma, x - mu)
        return (np.outer(u, u) - np.linalg.inv(Sigma)) / 2

    for assume, is_right in (("positive definite", True), ((), False)):
        f = sg.trace(gaussian, x="n", mu="n", Sigma=sg.array("Sigma", ("n", "n"), assume=assume))
        slope = pickle.loads(pickle.dumps(f.grad("Sigma")))
        report = checked(slope._definition, against=textbook)
        assert (report.ok, "for all sizes" in str(report)) == (is_right, is_right)


def test_the_report_ends_with_what_was_assumed():
    x, A = sg.array("x", "n"), sg.array("A", ("n", "n"), assume="symmetric")
    slope = sg.function([x, A], x @ A @ x).grad(x)._definition
    assert str(checked(slope, 2 * A @ x)).endswith("\nChecked only for symmetric A.")
    within = checked(with_ranges(slope, {"x": (1, 2)}))
    assert str(within).endswith(" for symmetric A and x from 1.0 to 2.0.")
    a, b = sp.Symbol("a", positive=True), sp.Symbol("b", negative=True)
    listed = sg.function({"p": [a, b]}, a * b).grad()._definition
    assert str(checked(listed)).endswith(" for positive a and negative b.")


@pytest.mark.parametrize("outer", [np.square, np.abs])
def test_an_inverse_is_no_kink(outer):
    def model(A, x):
        return np.linalg.slogdet(A)[1] + np.sum(outer(np.linalg.solve(A, x)))

    text = str(checked(sg.trace(model, A=(2, 2), x=2).grad("x")._definition))
    assert "where matrices are invertible" in text and ("kinks" in text) == (outer is np.abs)


def test_a_derivation_is_read_as_a_trace_is():
    def in_place(x):
        slope, d = np.zeros(len(x)), np.diff(x)
        slope[1:] += d
        slope[:-1] -= d
        return slope

    assert checked(
        _of_x(lambda x: x @ x / 2).hessian()._definition, lambda x: np.eye(len(x))
    ).proved
    slope = _of_x(lambda x: np.sum(np.diff(x) ** 2) / 2).grad()._definition
    assert checked(slope, in_place).proved


def padded(x):
    return -np.diff(np.pad(np.diff(x), 1))


def test_a_derivation_needs_the_right_shape_only_where_no_input_is_empty():
    slope = _of_x(lambda x: np.sum(np.diff(x) ** 2) / 2).grad()._definition
    assert "Proved for all sizes" in str(checked(slope, padded))
    assert not checked(slope, lambda x: -padded(x)).ok
    with pytest.raises(sg.ShapeError, match="against has shape"):
        checked(slope, lambda x: np.pad(np.diff(x, 2), 1))


def test_points_stay_within_their_ranges():
    T = sp.Symbol("T")
    slope = sg.function([T], sp.Abs(T - 100)).grad()
    assert not slope.check(against=1).ok
    assert slope.check(against=1, ranges={T: (200, 400)}).ok
    assert 200 <= slope.check(against=2, ranges={"T": (200, 400)}).point["T"] <= 400
    k = sp.Symbol("k")
    listed = sg.function({"p": [k, T]}, k * sp.Abs(T - 100)).grad(T)
    assert listed.check(against=k, ranges={T: (200, 400)}).ok
    for ranges in ({"U": (0, 1)}, {T: (2, 1)}, {T: 3}, [1, 2]):
        with pytest.raises(sg.InputError, match="range"):
            slope.check(ranges=ranges)


@pytest.mark.parametrize(("shape", "word"), [("n", "symmetric"), (("n", "n"), "orthogonal")])
def test_an_assumption_that_cannot_hold_is_refused(shape, word):
    with pytest.raises(sg.InputError, match=word):
        sg.array("A", shape, assume=word)
