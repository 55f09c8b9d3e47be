"""Sums over a spectrum, as traces and entries of a function of the matrix.

    sum(k) h(w[k])                is the trace of h(m)
    sum(k) x[k] * h(w[k]) * y[k]  is x @ h(m) @ y, if x and y are linear in the vectors

The factors may be spread over several arrays and products, and the sum may leave out some k.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.derive.spectra.places import (
    Decomposed,
    UnmatchedError,
    basis_of,
    closed,
    differentiated,
    for_each,
    is_decomposition,
    opened,
)
from symgrad.graph import Node, Op
from symgrad.routines.redirect import Redirect, with_derivatives_of
from symgrad.routines.spectral import Spectral, Spectrum

#: The operations that are looked at for one sum, and the terms that it may have.
_MOST_STEPS, _MOST_TERMS = 200, 16
_FLAT = {Op.STOP, "sign", "floor", "ceil", "rint", "trunc"}
_NOT_ELEMENTWISE = {Op.INDEX, Op.READ, Op.REDUCE, Op.CHOOSE, Op.STOP, Op.NAME, Op.LIMIT, "user"}


def with_matrix_functions(roots: Sequence[Node]) -> list[Node]:
    order, live = g.walk(roots), differentiated(roots)
    touched = g.dependents(order, filter(is_decomposition, order))
    first = 1 + max([node.number for node in order if node.op is Op.INDEX], default=0)
    numbers, flat = itertools.count(first), dict[Node, bool]()

    def rule(old: Node, node: Node) -> Node | None:
        if node.op is Op.REDUCE and node.kind == "sum" and old in touched and old in live:
            for k in node.args[1:] if node.dtype == g.REAL else ():
                with contextlib.suppress(UnmatchedError):
                    return _redirected(node, _Sum(k, numbers, flat).rewritten(node))
        return None

    return g.rewrite(roots, rule)


class _Term(NamedTuple):
    """The sum, over the indices `over`, of the product of the rest where the mask holds."""

    #: Of the value, for which it has a placeholder.
    function: Node = g.ONE
    #: Of k in any other way.
    weight: Node = g.ONE
    #: Each is linear in one vector, for which it has a column of the frame.
    vectors: tuple[Node, ...] = ()
    #: These do not depend on k.
    factor: Node = g.ONE
    mask: Node = g.TRUE
    over: tuple[Node, ...] = ()

    def times(self, other: _Term) -> _Term:
        if len(self.vectors + other.vectors) > 2 or set(self.over) & set(other.over):
            raise UnmatchedError
        return _Term(
            self.function * other.function,
            self.weight * other.weight,
            self.vectors + other.vectors,
            self.factor * other.factor,
            self.mask & other.mask,
            self.over + other.over,
        )


class _Sum:
    """An attempt to read a sum as one over a spectrum, by its index k."""

    def __init__(self, k: Node, numbers: Iterator[int], flat: dict[Node, bool]) -> None:
        self.k, self.numbers, self.flat, self.steps = k, numbers, flat, 0
        self.value = g.placeholder(g.REAL, ())
        #: The matrix, and which of its values belongs to k.
        self.found: tuple[Decomposed, Node] | None = None
        self.function, self.terms = functools.cache(self._function), functools.cache(self._terms)

    def rewritten(self, node: Node) -> Node:
        terms = self.terms(node.args[0])
        if self.found is None or any(len(term.vectors) == 1 for term in terms):
            raise UnmatchedError
        others = [i for i in node.args[1:] if i is not self.k]
        return g.add_all(
            g.reduce("sum", [*others, *t.over], g.select(t.mask, t.factor * self.total(t), g.ZERO))
            for t in terms
        )

    def fresh(self, length: Node) -> Node:
        return g.index(next(self.numbers), length)

    def visit(self, node: Node) -> Node:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise UnmatchedError
        return opened(node)

    def locate(self, place: Decomposed, read: Node) -> None:
        """All reads must be of one value and its vectors."""
        if self.found is None:
            self.found, self.basis = (place, read.args[-1]), basis_of(place.call)
            self.column = self.fresh(self.basis.values.shape[-1])
        is_elsewhere = any(self.k in i.free for i in read.args[1:-1])
        if is_elsewhere or self.found != (place, read.args[-1]) or self.column.op is not Op.INDEX:
            raise UnmatchedError

    def _function(self, node: Node) -> Node | None:
        """The formula in the placeholder, if it depends on k through the value alone."""
        if self.k not in node.free:
            return node
        node = self.visit(node)
        if self.k not in node.free:
            return node
        if (place := Decomposed.of(node)) and len(node.args) == len(place.batch) + 2:
            self.locate(place, node)
            return self.value
        if node.op in _NOT_ELEMENTWISE:
            return None
        args = []
        for arg in node.args:
            if (own := self.function(arg)) is None:
                return None
            args.append(own)
        return g.rebuild(node, args)

    def is_flat(self, node: Node) -> bool:
        """Whether it has no derivative."""
        enter = lambda own: own.dtype in (g.REAL, g.TUPLE) and own.op not in _FLAT
        for own in g.walk([node], enter, self.flat):
            is_made = own.op is not Op.INPUT
            self.flat[own] = not enter(own) or (is_made and all(map(self.flat.get, own.args)))
        return self.flat[node]

    def _terms(self, node: Node) -> list[_Term]:
        if self.k in node.free:
            node = self.visit(node)
        if self.k not in node.free:
            return [] if g.is_value(node, 0) else [_Term(factor=node)]
        op, args = node.op, node.args
        # A product is taken apart first, so that the function has as few parameters as may be.
        is_product = op in (Op.MUL, Op.NEG)
        if not is_product and (function := self.function(node)) is not None:
            return [_Term(function)]
        if not is_product and self.is_flat(node):
            return [_Term(weight=node)]
        if place := Decomposed.of(node):
            self.locate(place, node)
            if args[0] in self.basis.frames:
                frame = self.basis.frames[args[0]]
                return [_Term(vectors=(g.read(frame, [*args[1:-1], self.column]),))]
        elif op is Op.CHOOSE and all(self.k not in item.free for item in args[1:]):
            # Factors that are listed, as in `np.diag([1, 1, det])`. They must not hide the values.
            if not any(map(_is_values, g.walk(args[1:], _is_elementary))):
                return [_Term(weight=node)]
        elif op is Op.ADD:
            return self.terms(args[0]) + self.terms(args[1])
        elif op is Op.NEG:
            return [term._replace(factor=-term.factor) for term in self.terms(args[0])]
        elif op is Op.MUL or (op is Op.POWI and node.exponent == 2):
            return _products(self.terms(args[0]), self.terms(args[-1]))
        elif op is Op.DIV and args[0] is not g.ONE:
            return _products(self.terms(args[0]), self.terms(1 / args[1]))
        elif op is Op.SELECT:
            return self.where(args[0], args[1]) + self.where(~args[0], args[2])
        elif op is Op.REDUCE and node.kind == "sum":
            return self.inner(node)
        raise UnmatchedError

    def where(self, condition: Node, node: Node) -> list[_Term]:
        terms = self.terms(node)
        for own in g.conjuncts(condition):
            if self.k not in own.free:
                terms = [t._replace(mask=t.mask & own) for t in terms]
            elif (test := self.function(own)) is not None:
                terms = [t._replace(function=g.select(test, t.function, g.ZERO)) for t in terms]
            else:
                terms = [t._replace(weight=g.select(own, t.weight, g.ZERO)) for t in terms]
        return terms

    def inner(self, node: Node) -> list[_Term]:
        """A sum inside, as in `v.T @ b`."""
        indices = [self.fresh(g.extent(i)) for i in node.args[1:]]
        body = g.substitute(node.args[0], dict(zip(node.args[1:], indices)))
        for i in list(indices):
            if (only := self.pinned(body, i)) is not None:
                indices.remove(i)
                inside = g.in_range([only], [g.extent(i)])
                body = g.select(inside, g.substitute(body, {i: only}), g.ZERO)
        terms = []
        for t in self.terms(body):
            outer = [t.function, t.weight, *(self.found[0].batch if self.found else ())]
            is_linear = len(t.vectors) == 1 and not t.over
            if is_linear and all(own.free.isdisjoint(indices) for own in outer):
                vector = g.reduce("sum", indices, g.select(t.mask, t.factor * t.vectors[0], g.ZERO))
                terms.append(_Term(t.function, t.weight, (g.stored(vector),)))
            else:
                terms.append(t._replace(over=(*t.over, *indices)))
        return terms

    def pinned(self, product: Node, i: Node) -> Node | None:
        """The one i for which it is not 0, as a factor `np.diag(f)` has."""
        node = self.visit(product) if i in product.free else product
        parts = node.args if node.op is Op.MUL else ()
        if node.op == "sqrt" or (node.op is Op.POWI and node.exponent > 0):
            parts = node.args
        if node.op is Op.SELECT and g.is_value(node.args[2], 0):
            parts = node.args[1:2]
            for test in g.conjuncts(node.args[0]):
                for rest in (i - test.args[0], i + test.args[0]) if test.op is Op.EQ0 else ():
                    if i not in rest.free:
                        return rest
        found = (self.pinned(part, i) for part in parts if i in part.free)
        return next((own for own in found if own is not None), None)

    def total(self, term: _Term) -> Node:
        """The sum over k, but for the term's factor."""
        assert self.found
        (place, position), basis, i = self.found, self.basis, self.column
        j = self.fresh(g.extent(i))
        if position is self.k and g.extent(position) is g.extent(i):
            weight = g.substitute(term.weight, {position: i})
        else:
            weight = g.reduce("sum", [self.k], g.select(g.equal(position, i), term.weight, g.ZERO))
        formula, parameters = closed(term.function, [self.value])
        operands = [
            (g.read(basis.middle, [*place.batch, i, j]), [i, j]),
            (g.stop(g.read(basis.values, [*place.batch, i])), [i]),
            (g.read(basis.margins, [*place.batch, i]), [i]),
            (weight, [i]),
            *[(parameter, []) for parameter in parameters],
        ]
        routine = Spectral(formula, 0 if term.vectors else -1)
        array, outer = for_each(lambda x: [routine(Spectrum(*x[:4]), [], x[4:])], operands)
        if not term.vectors:
            return g.read(array, outer)
        near, far = sorted(term.vectors, key=lambda vector: len(vector.free))
        half = g.reduce("sum", [j], g.read(array, [*outer, i, j]) * g.substitute(near, {i: j}))
        return g.reduce("sum", [i], far * g.stored(half))


def with_single_values(roots: Sequence[Node]) -> list[Node]:
    """One value is a sum too, and so has all its derivatives however the others tie."""
    live = differentiated(roots)

    def rule(old: Node, node: Node) -> Node | None:
        is_value = old in live and Decomposed.of(node) and _is_values(node.args[0])
        if not is_value or node.args[-1].free:
            return None
        *batch, position = node.args[1:]
        [k] = g.fresh(node.args[0].shape[-1:], node)
        if k.op is not Op.INDEX:
            return None
        found = _Sum(k, itertools.count(k.number + 1), {})
        [term] = found.where(g.equal(k, position), g.read(node.args[0], [*batch, k]))
        return found.total(term)

    return g.rewrite(roots, rule)


def _redirected(value: Node, formula: Node) -> Node:
    """A scalar with the derivatives of another, which has no other free indices."""
    indices = g.by_number(value.free)
    new, old = (g.array_over(indices, own) for own in (formula, value))
    # With all of them as a batch, it keeps the masks and the sparsity of an adjoint.
    return g.read(with_derivatives_of(new, old, len(indices)), indices)


def _is_elementary(node: Node) -> bool:
    """Whether it is no sum that has been found already, which treats tied values alike."""
    return node.op is not Op.CALL or not isinstance(node.site.routine, Redirect)


def _is_values(node: Node) -> bool:
    is_result = node.op is Op.RESULT and is_decomposition(node.args[0])
    return is_result and len(node.shape) == node.args[0].site.rank + 1


def _products(left: Sequence[_Term], right: Sequence[_Term]) -> list[_Term]:
    if len(left) * len(right) > _MOST_TERMS:
        raise UnmatchedError
    return [a.times(b) for a in left for b in right]
