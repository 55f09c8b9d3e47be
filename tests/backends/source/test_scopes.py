"""A named value stays inside the loops that it depends on."""

import itertools

import pytest

from symgrad import graph as g
from symgrad.backends.source.formulas import Expressions
from symgrad.backends.source.python import Python
from symgrad.lower import loops as ir

i, j = g.axes([g.integer(4), g.integer(6)])
x = ir.Buffer(0, "input", g.REAL, (g.integer(4),))
both = (i >= 1) & (j >= 2) & (j <= 4)
# Long enough to get a name.
total = sum([g.floordiv(j, k) for k in (2, 3, 4, 5)], i - 3)


@pytest.mark.parametrize(
    ("named", "user", "expected"),
    [
        (both, g.select(both, ir.load(x, i), 0.0), lambda i, j: (i + 1) * (i > 0 and 1 < j < 5)),
        (both, ir.load(x, i, both), lambda i, j: (i + 1) * (i > 0 and 1 < j < 5)),
        (total, total >= 0, lambda i, j: j // 2 + j // 3 + j // 4 + j // 5 + i >= 3),
        (total, g.equal(total, 0), lambda i, j: j // 2 + j // 3 + j // 4 + j // 5 + i == 3),
    ],
    ids=["choice", "load", "comparison", "equality"],
)
def test_a_value_that_is_written_from_the_parts_of_a_named_one(named, user, expected):
    dialect = Python()
    f = Expressions(dialect, dialect.names())
    f.known[x] = "x"
    with f.block("for i in range(4):", (), (i, "i")), f.block("for j in range(6):", (), (j, "j")):
        f.shared.add(named)
        f.prepare([named])
        assert named in f.known
        f.line(f"found.append({f(user)})")
    found = []
    exec("\n".join(f.finish()), {"x": [1, 2, 3, 4], "found": found, "i": 0, "j": 0})
    assert found == list(itertools.starmap(expected, itertools.product(range(4), range(6))))
