"""The walk over a SymPy expression: no recursion, and each shared object once.

A rule returns its result, or is a generator. A generator yields each subexpression that it needs,
or an `Ask` for another reading or context, and is sent the result.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import GeneratorType
from typing import Any, NamedTuple, TypeAlias

import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.frontend.markers import Embedded
from symgrad.frontend.sympy.complex_symbols import ComplexFoundError, is_declared_complex
from symgrad.frontend.sympy.leaves import ARRAY_SYMBOLS, Leaves, unnamed_shape
from symgrad.frontend.sympy.messages import unsupported
from symgrad.frontend.sympy.tensors import finished
from symgrad.functions.complex_numbers import ComplexNode

Steps: TypeAlias = Generator[Any, Any, Any]
Rule: TypeAlias = Callable[["Context", Any], Any]


@dataclass(frozen=True)
class Context:
    """What the symbols mean at one place in an expression."""

    leaves: Leaves
    #: The values of the variables of the sums and substitutions around it.
    bound: tuple[tuple[sp.Basic, g.Node], ...] = ()
    #: Whether leaves stand for themselves even if they are known, as inside a derivative.
    generic: bool = False

    def binding(self, symbol: sp.Basic, value: g.Node) -> Context:
        others = [pair for pair in self.bound if pair[0] != symbol]
        return replace(self, bound=(*others, (symbol, value)))

    def value_of(self, symbol: sp.Basic) -> g.Node | None:
        return next((value for name, value in self.bound if name == symbol), None)


class Manner:
    """One way to read expressions, such as "as a value" or "as an index": a rule for each class."""

    def __init__(self) -> None:
        self._rules: dict[type, Rule] = {}

    def rule(self, *classes: type) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self._rules.update(dict.fromkeys(classes, rule))
            return rule

        return register

    def rule_for(self, kind: type) -> Rule:
        return self._rules.get(kind) or next(
            self._rules[c] for c in kind.__mro__ if c in self._rules
        )


#: Gives a real or Boolean node, or a `Tensor`.
VALUE = Manner()
#: As `VALUE`, but `x/49` is a division, so that `floor(x/49)` steps exactly at 49.
SHARP = Manner()
#: The same as `VALUE`, or a `ComplexNode` of two. It takes over whatever is complex.
COMPLEX = Manner()
#: It takes over a real sum or product of complex values.
PAIRED = Manner()


class Ask(NamedTuple):
    reading: Manner
    expr: Any
    context: Context


def each(requests: Iterable[Any]) -> Steps:
    """The results of several requests, for `yield from`."""
    results = []
    for request in requests:
        results.append((yield request))
    return results


def from_sympy(value: Any, known: Mapping[Any, g.Node] | None = None) -> g.Node:
    """The graph of a scalar, Boolean, list, matrix or array. A column matrix gives a vector."""
    return from_sympy_all([value], known)[0]


def from_sympy_all(
    values: Sequence[Any], known: Mapping[Any, g.Node] | None = None
) -> list[g.Node]:
    """`from_sympy` of several values, which share their work and their leaves.

    `known` gives the nodes of some leaves. Any other is one `g.variable` with the leaf as its
    `attr`. It is real unless it is used as an index, and an `IndexedBase` without a shape has the
    rank that it is used with. A symbol in a shape or a bound is the `g.size` of its name.
    """
    results = from_complex_sympy(values, known)
    for value, result in zip(values, results):
        if isinstance(result, ComplexNode):
            raise unsupported(
                value, "it is complex. Use re and im, or call a Function that is made of it."
            )
    return results


def from_complex_sympy(
    values: Sequence[Any],
    known: Mapping[Any, g.Node] | None = None,
    is_complex: Callable[[Any], bool] = is_declared_complex,
) -> list[Any]:
    """`from_sympy_all`, with a `ComplexNode` for each complex value."""
    leaves = Leaves(known or {}, is_complex)
    while True:
        # A symbol that was taken for a real number may turn out to be an index or a size. Until
        # the next pass it has two nodes, so that sizes which are equal may seem to differ.
        try:
            results = _convert(values, Context(leaves))
        except ComplexFoundError:
            assert not leaves.has_complex
            leaves.has_complex = True
            continue
        except ShapeError:
            if leaves.restart():
                continue
            raise
        if not leaves.restart():
            return list(map(finished, values, results))


def leaf(obj: Any, rank: int = 1) -> g.Node:
    """The real input that stands for a leaf. `rank` is for an `IndexedBase` without a shape."""
    if isinstance(obj, sp.IndexedBase) and obj.shape is None:
        return g.variable(obj, g.REAL, unnamed_shape(obj, rank))
    return from_sympy(obj) if isinstance(obj, ARRAY_SYMBOLS) else g.variable(obj)


def _convert(values: Sequence[Any], context: Context) -> list[Any]:
    """What the rules of `VALUE` make of each value."""
    # An entry holds its expression too, so that no other object can take that id.
    done: dict[Any, tuple[Any, Any]] = {}
    symbols = _Symbols()
    root = context
    stack: list[tuple[Steps, Context, Any, Any]] = [(each(values), context, None, None)]
    result = None
    while stack:
        steps, context, key, expr = stack[-1]
        try:
            request = steps.send(result)
        except StopIteration as stop:
            result = stop.value
            done[key] = expr, result
            stack.pop()
            continue
        reading, expr = VALUE, request
        if type(request) is Ask:
            reading, expr, context = request
        if root.leaves.has_complex and reading in (VALUE, SHARP):
            own = root.leaves.complexity
            reading = COMPLEX if own(expr) else PAIRED if id(expr) in own.paired else reading
        if context is root and reading is VALUE:
            key = id(expr)
        else:
            context = symbols.narrowed(context, expr)
            context = context if context.bound or context.generic else root
            is_usual = context is root and reading is VALUE
            key = id(expr) if is_usual else (id(expr), reading, context.bound, context.generic)
        if key in done:
            result = done[key][1]
            continue
        result = reading.rule_for(type(expr))(context, expr)
        if type(result) is GeneratorType:
            stack.append((result, context, key, expr))
            result = None
        else:
            done[key] = expr, result
    return result  # type: ignore[return-value]


class _Symbols:
    """Which symbols occur in each expression, as bits.

    A part that does not use the index of a sum is then converted once, not once for each sum.
    """

    def __init__(self) -> None:
        self._bits: dict[sp.Basic, int] = {}
        self._masks: dict[int, tuple[Any, int]] = {}

    def narrowed(self, context: Context, expr: Any) -> Context:
        if not context.bound:
            return context
        used = self._mask(expr)
        kept = tuple([pair for pair in context.bound if self._mask(pair[0]) & used])
        return context if len(kept) == len(context.bound) else replace(context, bound=kept)

    def _mask(self, root: Any) -> int:
        masks, stack = self._masks, [root]
        while stack:
            expr = stack[-1]
            if id(expr) in masks:
                stack.pop()
                continue
            args = expr.args if isinstance(expr, sp.Basic) else ()
            if waiting := [arg for arg in args if id(arg) not in masks]:
                stack += waiting
                continue
            mask = 0
            if isinstance(expr, sp.Symbol):
                mask = self._bits.setdefault(expr, 1 << len(self._bits))
            elif isinstance(expr, Embedded) or not isinstance(expr, sp.Basic):
                mask = -1
            for arg in args:
                mask |= masks[id(arg)][1]
            masks[id(expr)] = expr, mask
        return masks[id(root)][1]
