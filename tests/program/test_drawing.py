import json
import re
import shutil
import sys

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from tests.show import programs
from tests.show.programs import DERIVATIVES, arguments, x, y

graphviz = pytest.importorskip("graphviz")


def edges(dot):
    """The label and the width of each edge, by the names at its ends."""
    names = dict(re.findall(r'^\t(v\d+) \[label="?([^\s"\\]+)', dot.source, re.MULTILINE))
    found = {}
    for source, target, style in re.findall(r"(v\d+) -> (v\d+)(.*)", dot.source):
        label, width = re.search(r'label=" ∂ (.*?)"', style), re.search(r"penwidth=([\d.]+)", style)
        found[names[source], names[target]] = label and (label[1], float(width[1]))
    return found


def test_without_arguments_it_shows_the_structure():
    dot = sg.function([x, y], sg.name(sp.sin(x), "s") * y).draw()
    assert isinstance(dot, graphviz.Digraph) and "s = sin(x)" in dot.source
    assert edges(dot) == {("x", "s"): None, ("s", "f"): None, ("y", "f"): None}


def test_each_edge_shows_its_own_share_of_the_gradient():
    f = sg.trace(lambda v: np.sum(sg.name(v, "skip") + sg.name(100 * v**2, "square")), v="n")
    found = edges(f.draw([1, 2]))
    assert found["v", "skip"][0] == "[1, 1]" and found["v", "t1"][0] == "[200, 400]"
    assert found["v", "t1"][1] > found["v", "skip"][1]


def test_a_large_graph_collapses_to_its_named_values():
    def program(x):
        for level in range(3):
            for _ in range(30):
                x = np.sin(x) + 0.5 * x
            x = sg.name(x, f"h{level}")
        return x**2

    f = sg.trace(program)
    found = edges(f.draw(x=0.3))
    assert list(found) == [("x", "h0"), ("h0", "h1"), ("h1", "h2"), ("h2", "f")]
    assert float(found["h1", "h2"][0]) == pytest.approx(f.grad("h1")(0.3), rel=1e-3)
    assert list(edges(programs.nested(200).draw())) == [("x", "f")]


def test_a_gradient_that_is_not_finite_is_red():
    assert "#d0021b" in sg.function([x], sp.sqrt(x)).draw(0.0).source


@pytest.mark.parametrize("name", ["cross-entropy", "scan", "solve", "model", "pieces", "triangle"])
def test_any_function_can_be_drawn(name):
    derivative = DERIVATIVES[name]()
    f = sg.Function(derivative._definition.origin.parent)
    assert any(edges(f.draw(*arguments(f))).values())
    assert edges(derivative.draw())


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_odd_names_stay_text():
    names = ['a"b', "<b>c</b>", "back\\", "\\N &amp;", "x\ny"]
    symbols = [sp.Symbol(name) for name in names]
    page = json.loads(sg.function(symbols, sp.Add(*symbols)).draw().pipe(format="json"))
    shown = {op["text"] for node in page["objects"] for op in node["_ldraw_"] if "text" in op}
    assert shown >= {*names[:-1], "x\\ny"}


def test_wrong_arguments_are_refused():
    with pytest.raises(sg.ShapeError):
        programs.rosenbrock().draw(np.ones((2, 2)))
    with pytest.raises(sg.InputError, match="numbers"):
        sg.function([x], x).draw(y)


def test_without_the_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"symgrad\[draw\]") as caught:
        sg.function([x], x).draw()
    assert isinstance(caught.value, sg.Error)
