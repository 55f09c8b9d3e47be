import sympy as sp

from symgrad import graph as g
from symgrad.graph import Op
from symgrad.show.expression import to_sympy

SYMBOLS = sp.symbols("a:d")
a, b, c, d = map(g.variable, SYMBOLS)


def test_a_sum_is_read_with_its_signs_and_added_again_in_its_own_grouping():
    total = (a + b) + (c - d)
    found = g.as_sum(total)
    assert set(found.terms) == {a, b, c, -d}
    assert found.node(found.terms) is total
    assert set(g.as_sum(a - (b - c)).terms) == {a, -b, c}


def test_a_product_is_read_with_its_sign_and_its_divisors():
    product = -(a * b) / (c / (a * g.powi(d, 2)))
    sign, factors = g.as_product(product)
    read = sp.Mul(*[to_sympy([f], {})[0] ** e for f, e in g.powers(factors).items()])
    assert len(factors) == 5 and sign * read == to_sympy([product], {})[0]


def test_a_part_that_the_view_refuses_stays_whole():
    total = d - (a + b)
    found = g.as_sum(total, lambda part: part if part is total or part.op is Op.NEG else None)
    assert set(found.terms) == {d, -(a + b)}
