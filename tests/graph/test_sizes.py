import pytest

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.graph.sizes import bind_sizes, size_rules

n, m = g.size("n"), g.size("m")


def arrays(*shapes):
    return [g.variable(k, g.REAL, shape) for k, shape in enumerate(shapes)]


def bound(inputs, *shapes):
    sizes = bind_sizes(inputs, "uvw", [g.as_shape(shape) for shape in shapes], {})
    return {size.attr[0]: value.attr for size, value in sizes.items()}


def test_rules_use_only_earlier_sizes():
    first, second = size_rules(arrays([n * m + n], [2, 2 * n + 1]))
    assert first == (n, 1, 1, g.integer(1), g.integer(2))
    assert second == (m, 0, 0, n, n)


def test_size_that_is_an_input_gets_no_rule():
    assert [rule.size for rule in size_rules([g.variable(0, g.REAL, [n, m]), n])] == [m]


def test_plain_length_is_preferred_to_a_product_that_may_be_zero():
    assert bound(arrays([n], [n * m], [m]), [0], [0], [5]) == {"n": 0, "m": 5}


def test_length_that_is_not_affine_decides_nothing():
    assert size_rules(arrays([n * n], [m // 2 + m])) == []


def test_lengths_that_no_size_fits_are_refused():
    with pytest.raises(ShapeError, match="n cannot be negative, but u of shape"):
        bound(arrays([n + 2]), [1])
    with pytest.raises(ShapeError, match=r"v must have shape \(n\*n,\).*n is 2 in u"):
        bound(arrays([n], [n * n]), [2], [5])
