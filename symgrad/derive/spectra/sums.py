"""Sums over a spectrum, as traces and entries of a function of the matrix.

    sum(k) h(w[k])                is the trace of h(m)
    sum(k) x[k] * h(w[k]) * y[k]  is x @ h(m) @ y, if x and y are linear in the vectors

The factors may be spread over several arrays and products, and the sum may leave out some k.
A complex vector has two parts. Its terms count together, if they are the same for `1j` times it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import Counter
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
    is_values,
    opened,
)
from symgrad.graph import Node, Op
from symgrad.routines.redirect import Redirect, redirected
from symgrad.routines.spectral import Spectral, Spectrum

#: The operations that are looked at for one sum, and the terms that it may have.
_MOST_STEPS, _MOST_TERMS = 400, 32
_FLAT = {Op.STOP, "sign", "floor", "ceil", "rint", "trunc"}
_NOT_ELEMENTWISE = {Op.INDEX, Op.READ, Op.REDUCE, Op.CHOOSE, Op.STOP, Op.NAME, Op.LIMIT, "user"}


def with_matrix_functions(roots: Sequence[Node]) -> list[Node]:
    order, live = g.walk(roots), differentiated(roots)
    touched = g.dependents(order, filter(is_decomposition, order))
    first = 1 + max([node.number for node in order if node.op is Op.INDEX], default=0)
    numbers, flat = itertools.count(first), dict[Node, bool]()

    complex_calls = [x for x in order if is_decomposition(x) and basis_of(x).copies > 1]
    in_parts = g.dependents(order, complex_calls)

    def rule(old: Node, node: Node) -> Node | None:
        is_sum = (node.op is Op.ADD and old in in_parts) or node.op is Op.REDUCE
        if is_sum and old in touched and old in live and node.dtype == g.REAL:
            with contextlib.suppress(UnmatchedError):
                body, indices = _as_one_sum(node, numbers)
                for k in indices:
                    with contextlib.suppress(UnmatchedError):
                        return redirected(node, _Sum(k, numbers, flat).rewritten(body, indices))
        return None

    return g.rewrite(roots, rule)


def _as_one_sum(node: Node, numbers: Iterator[int]) -> tuple[Node, Sequence[Node]]:
    """The body and indices of a sum, or of a few alike that are added, as in a complex product."""
    if node.op is Op.REDUCE and node.kind == "sum":
        return node.args[0], node.args[1:]
    indices: list[Node] = []

    def body(own: Node, depth: int) -> Node:
        own = opened(own)
        if own.op in (Op.ADD, Op.NEG) and depth:
            return g.rebuild(own, [body(arg, depth - 1) for arg in own.args])
        if own.op is not Op.REDUCE or own.kind != "sum":
            raise UnmatchedError
        lengths = list(map(g.extent, own.args[1:]))
        indices[:] = indices or [g.index(next(numbers), n) for n in lengths]
        if lengths != list(map(g.extent, indices)):
            raise UnmatchedError
        return g.substitute(own.args[0], dict(zip(own.args[1:], indices)))

    return body(node, 8), indices


class _Term(NamedTuple):
    """The sum, over the indices `over`, of the product of the rest where the mask holds."""

    #: Of the value, for which it has a placeholder.
    function: Node = g.ONE
    #: Of k in any other way.
    weight: Node = g.ONE
    #: Each is linear in one vector, for which it has a column of a placeholder for its frame.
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
        self.value, self.first = g.placeholder(g.REAL, ()), next(numbers)
        #: The matrix, and which of its values belongs to k.
        self.found: tuple[Decomposed, Node] | None = None
        self.function, self.terms = functools.cache(self._function), functools.cache(self._terms)

    def rewritten(self, body: Node, indices: Sequence[Node]) -> Node:
        terms = self.terms(body)
        if self.found is None or any(len(term.vectors) == 1 for term in terms):
            raise UnmatchedError
        if self.basis.copies > 1:
            terms = [t for t in terms if not t.vectors] + self.paired(
                [t for t in terms if t.vectors]
            )
        others = [i for i in indices if i is not self.k]
        total = g.add_all(
            g.reduce("sum", [*others, *t.over], g.select(t.mask, t.factor * self.total(t), g.ZERO))
            for t in terms
        )
        return g.replace([total], {self.slots[x]: own for x, own in self.basis.frames.items()})[0]

    def paired(self, terms: Sequence[_Term]) -> list[_Term]:
        """One of each two that `1j` exchanges. It stands for both: the frames have both vectors."""
        (x, y), waiting, kept = self.slots.values(), Counter[tuple[Node, bool]](), []
        for t in terms:
            product = t.factor * t.function * t.weight * (t.vectors[0] * t.vectors[1])
            is_negative = product.op is Op.NEG
            whole = g.select(t.mask, -product if is_negative else product, g.ZERO)
            own = g.reduce("sum", t.over, whole), is_negative
            if waiting[own]:
                waiting[own] -= 1
                continue
            is_mixed = (y in g.walk(t.vectors[:1])) != (y in g.walk(t.vectors[1:]))
            waiting[g.replace([own[0]], {x: y, y: x})[0], is_negative != is_mixed] += 1
            kept.append(t)
        if waiting.total():
            raise UnmatchedError
        return kept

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
            self.column = g.index(self.first, self.basis.values.shape[-1])
            self.slots = {
                x: g.placeholder(g.REAL, own.shape) for x, own in self.basis.frames.items()
            }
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
        if op == "shift":
            return []
        # A product is taken apart first, so that the function has as few parameters as may be.
        is_product = op in (Op.MUL, Op.NEG)
        if not is_product and (function := self.function(node)) is not None:
            return [_Term(function)]
        if not is_product and self.is_flat(node):
            return [_Term(weight=node)]
        if place := Decomposed.of(node):
            self.locate(place, node)
            if frame := self.slots.get(args[0]):
                return [_Term(vectors=(g.read(frame, [*args[1:-1], self.column]),))]
        elif op is Op.CHOOSE and all(self.k not in item.free for item in args[1:]):
            # Factors that are listed, as in `np.diag([1, 1, det])`. They must not hide the values.
            if not any(map(is_values, g.walk(args[1:], _is_elementary))):
                return [_Term(weight=node)]
        elif op is Op.ADD:
            return self.terms(args[0]) + self.terms(args[1])
        elif op is Op.NEG:
            return [term._replace(factor=-term.factor) for term in self.terms(args[0])]
        elif op is Op.POWI and node.exponent == 2 and (root := opened(args[0])).op == "hypot":
            return self.terms(g.powi(root.args[0], 2) + g.powi(root.args[1], 2))
        elif op is Op.MUL or (op is Op.POWI and node.exponent == 2):
            return _products(self.terms(args[0]), self.terms(args[-1]))
        elif op is Op.DIV and args[0] is not g.ONE:
            return _products(self.terms(args[0]), self.terms(1 / args[1]))
        elif op is Op.SELECT:
            return self.either(*args)
        elif op is Op.REDUCE and node.kind == "sum":
            return self.inner(node)
        raise UnmatchedError

    def either(self, condition: Node, a: Node, b: Node) -> list[_Term]:
        """Sides that differ by a number, as after `u[:, -1] *= -1`, are one term with weights."""
        if condition.op is Op.EQ0 and (line := g.offset(condition.args[0]))[0] is self.k:
            a = self.in_column(a, g.integer(-line[1]))
        is_by_value = self.k in condition.free and self.function(condition) is not None
        match self.terms(a), self.terms(b):
            case [s], [t] if s.vectors and not is_by_value:
                weight = g.select(condition, s.weight * s.factor, t.weight * t.factor)
                s, t = (own._replace(weight=weight, factor=g.ONE) for own in (s, t))
                if s == t and self.found and weight.free <= {self.k, *self.found[0].batch}:
                    return [s]
        return self.where(condition, a) + self.where(~condition, b)

    def in_column(self, node: Node, column: Node) -> Node:
        """A multiple of the vector in that column, as one of vector k."""
        if not node.free:
            return node
        node = self.visit(node)
        if Decomposed.of(node) and node.args[-1] is column and not is_values(node.args[0]):
            return g.read(node.args[0], [*node.args[1:-1], self.k])
        if node.op in (Op.NEG, Op.MUL, Op.DIV):
            return g.rebuild(node, [self.in_column(arg, column) for arg in node.args])
        return node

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
                product = t.factor * t.vectors[0]
                sign = -g.ONE if product.op is Op.NEG else g.ONE
                vector = g.reduce("sum", indices, g.select(t.mask, sign * product, g.ZERO))
                terms.append(_Term(t.function, t.weight, (g.stored(vector),), sign))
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
        j, own = self.fresh(g.extent(i)), i // basis.copies
        if position is self.k and g.extent(position) * basis.copies is g.extent(i):
            weight = g.substitute(term.weight, {position: own})
        else:
            weight = g.reduce(
                "sum", [self.k], g.select(g.equal(position, own), term.weight, g.ZERO)
            )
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
            return g.read(array, outer) / basis.copies
        near, far = sorted(term.vectors, key=lambda vector: len(vector.free))
        half = g.reduce("sum", [j], g.read(array, [*outer, i, j]) * g.substitute(near, {i: j}))
        return g.reduce("sum", [i], far * g.stored(half))


def _is_elementary(node: Node) -> bool:
    """Whether it is no sum that has been found already, which treats tied values alike."""
    return node.op is not Op.CALL or not isinstance(node.site.routine, Redirect)


def _products(left: Sequence[_Term], right: Sequence[_Term]) -> list[_Term]:
    if len(left) * len(right) > _MOST_TERMS:
        raise UnmatchedError
    return [a.times(b) for a in left for b in right]
