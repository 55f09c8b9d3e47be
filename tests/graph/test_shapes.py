import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.graph.shapes import parse_shape

n, m = g.size("n"), g.size("m")
N = sp.Symbol("n")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((), ()),
        (3, (3,)),
        ([np.int32(2), "n"], (2, n)),
        (" 3*n + 1", (3 * n + 1,)),
        ("n*(n-1)//2", (n * (n - 1) // 2,)),
        ("n**2 - m", (n * n - m,)),
        ("lambda", (g.size("lambda"),)),
        ((N + 1, sp.floor(N / 2), sp.Integer(4)), (n + 1, n // 2, 4)),
        (sg.array("x", ("n", 2)).shape, (n, 2)),
        (sg.array("m", dtype=int) + 1, (m + 1,)),
    ],
)
def test_a_shape_is_ints_names_and_expressions(given, expected):
    assert parse_shape(given) == g.as_shape(expected)


@pytest.mark.parametrize(
    "given",
    [
        "",
        "2n",
        "n/2",
        "n.real",
        "f(n)",
        "1.5",
        "n**m",
        "9**99",
        "(" * 99,
        "-" * 9999 + "n",
        "n, m",
        -1,
        2.0,
        None,
        True,
        10**30,
        N / 2,
        sg.array("a"),
        sg.array("i", 2, int),
        ((2, 3),),
    ],
    ids=lambda given: repr(given)[:20],
)
def test_anything_else_is_refused(given):
    with pytest.raises(sg.ShapeError):
        parse_shape(given)


def test_the_text_of_a_size_is_not_run(tmp_path):
    with pytest.raises(sg.ShapeError):
        parse_shape(f"open({str(tmp_path / 'made')!r}, 'w')")
    assert list(tmp_path.iterdir()) == []
