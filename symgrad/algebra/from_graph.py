"""From a graph to polynomials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import sympy as sp

from symgrad import graph as g
from symgrad.algebra.atoms import NAMED_ROWS, TensorAlgebra
from symgrad.algebra.polynomials import (
    BRACKET,
    DELTA,
    ONE,
    ZERO,
    BeyondAlgebraError,
    Polynomial,
    fresh,
    of_condition,
    of_sizes,
    product,
    rational,
    total,
)
from symgrad.functions import FUNCTIONS
from symgrad.graph import Node, Op

_PASSED_ON = (Op.NAME, Op.TO_REAL, Op.GROUP, "derived", "order", "rounded", "by_precision")
_KEPT = NAMED_ROWS | {"exp", "log", "sign", "pow", "shift"}
_LOGIC = {Op.LT: "less", Op.EQ: "equal", Op.NOT: "not", Op.AND: "and", Op.OR: "or"}
_MOST_NODES = 4000


def is_known(result: Node) -> bool:
    """Whether a result is that of an inverse or a determinant. Any other is taken as an input."""
    call = result.args[0]
    return (
        call.op is Op.CALL
        and call.site.routine.display == "inline"
        and call.site.name in ("inv", "det")
    )


def without_tests_for_infinity(roots: Sequence[Node]) -> list[Node]:
    """As if all that is compared were finite."""

    def rule(node: Node) -> Node:
        if node.op in (Op.LT, Op.LE, Op.EQ) and any(map(_is_special, node.args)):
            left, right = (arg.value if _is_special(arg) else 0 for arg in node.args)
            return g.boolean(node.op is not Op.EQ and left < right)
        return node

    return g.transform(roots, rule)


class PolynomialReader:
    """It takes reads to be in range, and a float for the decimal that it prints as."""

    def __init__(self, algebra: TensorAlgebra) -> None:
        self.algebra = algebra
        self._values: dict[Node, Polynomial] = {}

    def read(self, root: Node) -> Polynomial:
        """A scalar in its free indices, or an array in its axes."""

        def enter(node: Node) -> bool:
            if node.op is Op.RESULT:
                return is_known(node)
            return not _is_leaf(node)

        order = g.walk([root], enter, self._values)
        if len(order) > _MOST_NODES:
            raise BeyondAlgebraError
        for node in order:
            if node.dtype != g.TUPLE and not (node.dtype == g.INT and node.plain):
                self._values[node] = self._value(node)
        return self._of(root)

    def _of(self, node: Node) -> Polynomial:
        if node.dtype == g.INT and node.plain and not node.shape:
            if node.free:
                raise BeyondAlgebraError
            return of_sizes(node)
        if node not in self._values:
            raise BeyondAlgebraError
        return self._values[node]

    def _entry(self, array: Node, at: Sequence[Node]) -> Polynomial:
        if not all(position.plain for position in at):
            raise BeyondAlgebraError
        return self._of(array).substituted(dict(zip(g.axes(array.shape), at)))

    def _value(self, node: Node) -> Polynomial:
        op, algebra = node.op, self.algebra
        if node.dtype == g.BOOL and _is_leaf(node) and not node.shape and node.plain:
            return of_condition(node)
        if op is Op.CONST:
            value = node.value
            if node.exact is None and math.isfinite(value):
                return rational(Fraction(repr(value)))
            return algebra.from_sympy(sp.sympify(value) if node.exact is None else node.exact, {})
        if op in (Op.INPUT, Op.DATA) or (op is Op.RESULT and not is_known(node)):
            return algebra.variable(node, g.axes(node.shape))
        if op is Op.RESULT:
            return self._of_matrix(node)
        if op is Op.READ:
            return self._entry(node.args[0], node.args[1:])
        if op is Op.BUILD:
            return algebra.group(self._of(node.args[0]))
        if op is Op.REDUCE:
            body, over = self._of(node.args[0]), node.args[1:]
            if node.kind == "any":
                return algebra.apply("less", ZERO, body.summed(over))
            if node.kind == "prod":
                raise BeyondAlgebraError
            if node.kind != "sum":
                return algebra.extreme(node.kind, body, over)
            return algebra.group(algebra.group(body).summed(over))
        if op is Op.CHOOSE:
            return self._chosen(node.args[0], list(map(self._of, node.args[1:])))
        if op in _PASSED_ON:
            return self._of(node.args[0])
        if op is Op.REQUIRE:
            return self._of(node.args[1])
        args = list(map(self._of, node.args))
        is_test = op in (Op.LT, Op.LE, Op.EQ)
        if is_test and any(n.op is Op.CONST and n.value != n.value for n in g.walk(node.args)):
            raise BeyondAlgebraError
        if op is Op.LE:
            return algebra.apply("not", algebra.apply("less", *args[::-1]))
        if op in _LOGIC:
            return algebra.apply(_LOGIC[op], *args)
        if op is Op.SELECT:
            return self._selected(node, *args)
        if op in (Op.ADD, Op.NEG):
            return total(args) if op is Op.ADD else args[0].scaled(-1)
        if op in (Op.MUL, Op.DIV):
            return algebra.times(args[0], algebra.power(args[1], 1 if op is Op.MUL else -1))
        if op is Op.POWI:
            return algebra.power(args[0], node.exponent)
        if op == "shift" and node.args[0].op is Op.STOP:
            return algebra.apply("shift", self._of(node.args[0].args[0]))
        if op is Op.STOP:
            return algebra.apply("stop", *args)
        if op not in FUNCTIONS or node.attr is not None:
            raise BeyondAlgebraError
        return self._row(str(op), args)

    def _row(self, name: str, args: Sequence[Polynomial]) -> Polynomial:
        algebra = self.algebra
        if name in ("maximum", "minimum") and len(args) != 2:
            return algebra.by_formula(FUNCTIONS[name].sympy, args)
        if name in _KEPT:
            return algebra.apply(name, *args)
        if name == "sigmoid_slope":
            value = algebra.apply("sigmoid", *args)
            return algebra.times(value, ONE - value)
        if name == "inverse_mills":
            density = algebra.by_formula(lambda x: sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi), args)
            return algebra.times(density, algebra.power(algebra.apply("ndtr", *args), -1))
        return algebra.by_formula(FUNCTIONS[name].sympy, args)

    def _selected(
        self, node: Node, condition: Polynomial, yes: Polynomial, no: Polynomial
    ) -> Polynomial:
        algebra, test = self.algebra, node.args[0]
        if test.plain and test.dtype == g.BOOL and not any(map(_is_special, node.args)):
            return condition * algebra.group(yes) + (ONE - condition) * algebra.group(no)
        if test.op is Op.AND and not no:
            masks = [self._of(part) for part in test.args if part.plain]
            for part in test.args:
                yes = yes if part.plain else algebra.apply("where", self._of(part), yes, no)
            return product([*masks, yes])
        if test.op is Op.OR and not (ONE - TensorAlgebra({}, strict=True).adopt(condition)):
            return yes
        return algebra.apply("where", condition, yes, no)

    def _chosen(self, position: Node, items: Sequence[Polynomial]) -> Polynomial:
        if not position.plain:
            raise BeyondAlgebraError
        last = len(items) - 1
        tests = [DELTA(position, g.integer(k)) for k in range(len(items))]
        if g.in_range([position], [g.integer(len(items))]) is not g.TRUE:
            tests[0], tests[last] = BRACKET(-position), BRACKET(position - last)
        return total(test * self.algebra.group(item) for test, item in zip(tests, items))

    def _of_matrix(self, result: Node) -> Polynomial:
        call, axes = result.args[0], g.axes(result.shape)
        row, column = (fresh(call.args[-1].shape[-1]) for _ in range(2))
        matrix = self._entry(call.args[-1], [*[axes[k] for k in call.site.leading[0]], row, column])
        if call.site.name == "inv":
            return self.algebra.inverse(matrix, row, column, *axes[-2:])
        return self.algebra.determinant(matrix, row, column)


def _is_leaf(node: Node) -> bool:
    if node.dtype == g.BOOL and node.plain and not node.shape:
        return all(part.dtype != g.REAL for part in g.walk([node]))
    return node.op in (Op.INPUT, Op.DATA) or (node.dtype == g.INT and node.plain)


def _is_special(node: Node) -> bool:
    return node.op is Op.CONST and not math.isfinite(node.value)
