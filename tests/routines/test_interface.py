"""A routine is known to its own file, and the rest of the compiler asks it through `Routine`."""

import ast
import importlib
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.frontend.array import wrap
from symgrad.frontend.lifting import as_node
from symgrad.program import pickling
from tests.test_imports import MODULES


@dataclass(frozen=True)
class Totals(g.Routine):
    """The running totals of a vector, from either end."""

    backwards: bool = False

    def result_types(self, shapes):
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch, operands):
        step = -1 if self.backwards else 1
        return [np.cumsum(operands[0][..., ::step], axis=-1)[..., ::step]]

    def pullback(self, operands, results, cotangents, wanted):
        return g.call(Totals(not self.backwards), cotangents)


@pytest.fixture(scope="module")
def f():
    return sg.trace(lambda x: np.sum(wrap(g.call(Totals(), [as_node(x)])[0]) ** 3), x="n")


def test_shapes_value_and_pullback_give_every_derivative_and_a_batch(f):
    x = sp.symbols("x:4")
    value = sum(sum(x[: k + 1]) ** 3 for k in range(4))
    exact = sp.lambdify([x], [value, [value.diff(own) for own in x], sp.hessian(value, x)])
    points = np.random.default_rng(0).normal(size=(3, 4))
    for function, expected in zip([f, f.grad(), f.hessian()], zip(*map(exact, points))):
        assert_allclose(function(points[0]), expected[0], rtol=1e-12)
        assert_allclose(function.batch("x")(points), expected, rtol=1e-12)
    assert_allclose(f.jvp()(*points[:2]), exact(points[0])[1] @ points[1], rtol=1e-12)


def test_a_minimal_routine_is_shown_checked_and_pickled(f):
    assert "totals(x)" in str(f.formula())
    report = f.grad().check()
    assert report.ok and not report.proved
    assert pickle.loads(pickle.dumps(f))([1.0, 2.0]) == 1**3 + 3**3


@pytest.mark.parametrize(
    "use", [lambda f: f.source(), lambda f: f.source("c"), lambda f: f.to_sympy(n=2)]
)
def test_a_form_that_a_routine_lacks_is_refused_by_its_name(f, use):
    with pytest.raises(sg.UnsupportedError, match=r"^totals has no"):
        use(f)


def routines_used_by(module):
    """The classes of `routines/` that it imports, or takes from a module that it imports."""
    tree, scope = ast.parse(MODULES[module].read_text(encoding="utf-8")), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("symgrad.routines"):
            source = importlib.import_module(node.module)
            scope |= {own.asname or own.name: getattr(source, own.name) for own in node.names}
    found = list(scope.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in scope:
            found.append(getattr(scope[node.value.id], node.attr, None))
    return {x.__name__ for x in found if isinstance(x, type) and issubclass(x, g.Routine)}


def test_only_the_front_end_names_a_routine():
    inside = ("symgrad.routines", "symgrad.frontend", "symgrad.derive.spectra")
    outside = [m for m in MODULES if not m.startswith(inside)]
    assert {module: names for module in outside if (names := routines_used_by(module))} == {
        # It is the front end of black boxes.
        "symgrad.program.custom": {"BoxCaller", "Forward", "Backward", "Jacobian", "Tangent"},
        # A black box ends a loop of the reference that would not end.
        "symgrad.program.checking.loops": {"Forward"},
        # At a tie, max is the entry that a sort picks.
        "symgrad.rewrite.stable.picks": {"Argsort"},
        # The stable form of log(det(a)) is slogdet.
        "symgrad.rewrite.stable.kinds": {"Determinant"},
    }


def test_every_routine_has_tags_of_its_own():
    kinds = [g.Routine]
    for kind in kinds:
        kinds += kind.__subclasses__()
    ours = {kind for kind in kinds if kind.__module__.startswith("symgrad.routines")}
    # What only `formula()` makes is never stored.
    stored = {kind for kind in ours if not kind.__subclasses__() and kind.display != "inline"}
    assert len(stored) > 10
    for kind in stored:
        assert {pickling.RECORDS[tag] for tag in vars(kind)["tags"]} == {kind}
