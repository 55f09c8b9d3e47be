"""A graph without the care that only floating point needs: shifts, and guards at single points."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import make
from symgrad.symbolic.precise import FLAT, Point, as_variables, is_rough
from symgrad.symbolic.ranges import unwrap
from symgrad.symbolic.scalars import Expansion, TooLargeError

_KINKED = FLAT | {"select", "choose", "maximum", "minimum", "abs", "copysign", "mod", "fmod"}
#: Finite wherever their arguments are.
_TOTAL = {"const", "input", "index", "size", "data", "read", "build", "reduce", "select", "name"}
_TOTAL |= {"stop", "require", "to_real", "add", "mul", "neg", "powi", "exp", "sin", "cos", "tanh"}
_TOTAL |= {"atan", "erf", "sigmoid", "softplus", "maximum", "minimum", "abs", "sign", "heaviside"}


def plain(roots: Sequence[Node], written: Sequence[Node]) -> list[Node]:
    """The same real functions almost everywhere. `written` is what the user wrote.

    Tests for equality stay if the user has made any: one may patch a point that matters.
    """
    ours = not any(map(_is_point_test, g.walk_steps(written)))
    roots = without_shifts(on_paper(roots))
    return g.transform(roots, _Unguarded()) if ours else roots


def on_paper(roots: Sequence[Node]) -> list[Node]:
    """The part of `plain` that is worth doing again once arrays have been inlined."""
    return g.transform(roots, _on_paper)


def _on_paper(node: Node) -> Node:
    """A real number is finite, and needs no shift."""
    op, args = node.op, node.args
    if op in ("shift", "by_precision"):
        return g.ZERO if op == "shift" else args[0]
    if op == "eq" and args[0] is args[1]:
        return g.TRUE
    if op in ("eq", "lt", "le") and any(map(_is_infinite, args)):
        a, b = (arg.value if _is_infinite(arg) else 0 for arg in args)
        return g.boolean(op != "eq" and a < b)
    if op == "select" and _is_nan(args[1]) and args[2] is g.ONE:  # the mark of a singular matrix
        return g.ONE
    if op == "select" and args[2] is g.ZERO and args[0].plain:
        needed = [c for c in g.conjuncts(args[0]) if c.free or not _vanishes(args[1], c)]
        return g.select(g.all_of(needed), *args[1:])
    if op == "add" and all(arg.op == "select" for arg in args):
        return _one_choice(node)
    if op in ("exp", "log") and args[0] is (g.ZERO if op == "exp" else g.ONE):
        return g.ONE if op == "exp" else g.ZERO
    return _step(node)


def _vanishes(value: Node, nonempty: Node) -> bool:
    """Whether the value is zero anyway where the condition fails, as a sum of no terms is."""
    zero: dict[Node, bool] = {}
    linear = ("add", "mul", "div", "neg", "select", "read", "build", "name", "stop")
    for node in g.walk([value], lambda part: part.op in linear):
        op, parts = node.op, [zero.get(arg, False) for arg in node.args]
        if op == "to_real":
            zero[node] = (node.args[0] > 0) is nonempty and g.nonnegative(node.args[0])
        elif op == "reduce" and node.attr == "sum":
            zero[node] = any((g.extent(i) > 0) is nonempty for i in node.args[1:])
        elif op in ("add", "select", "mul"):
            zero[node] = any(parts) if op == "mul" else all(parts[-2:])
        else:
            zero[node] = node is g.ZERO or (op in linear and parts[0])
    return zero[value]


def _one_choice(total: Node) -> Node:
    """A sum of branches that exclude each other, as the one choice that it came from."""
    sides = [_branches(arg) for arg in total.args]
    pairs = [(a & b) for a, _ in sides[0] for b, _ in sides[1]]
    if not pairs or any(both is not g.FALSE for both in pairs):
        return total
    branches = sorted(sides[0] + sides[1], key=lambda branch: len(g.conjuncts(branch[0])))
    chain, known = [], g.TRUE
    while branches:
        needed = [g.all_of({*g.conjuncts(c)} - {*g.conjuncts(known)}) for c, _ in branches]
        k = min(
            range(len(needed)), key=lambda k: (len(g.conjuncts(needed[k])), needed[k].op == "not")
        )
        chain.append((needed[k], branches.pop(k)[1]))
        known &= ~needed[k]
    choice = g.ZERO
    for condition, value in reversed(chain):
        choice = g.select(condition, value, choice)
    return choice


def _branches(choice: Node) -> list[tuple[Node, Node]]:
    """Each value that is not zero, and where it is chosen; none if that is a matter of indices."""
    found: list[tuple[Node, Node]] = []
    stack = [(g.TRUE, choice)]
    while stack and len(found) + len(stack) < 32:
        where, node = stack.pop()
        if node.op == "select" and not node.args[0].plain:
            stack += [(where & ~node.args[0], node.args[2]), (where & node.args[0], node.args[1])]
        elif node is not g.ZERO and where is not g.FALSE:
            own = g.conjuncts(where)
            single = g.all_of(c for c in own if c.op != "not" or c.args[0].op != "and")
            needed = [c for c in own if c in g.conjuncts(single) or single & ~c is not g.FALSE]
            found.append((g.all_of(needed), node))
    return [] if stack else found


def _is_point_test(node: Node) -> bool:
    if node.op != "eq":
        return False
    return node.args[0] is not node.args[1] and not any(map(_is_infinite, node.args))


def _is_infinite(node: Node) -> bool:
    return node.op == "const" and math.isinf(node.value)


def _is_nan(node: Node) -> bool:
    return node.op == "const" and node.value != node.value


def _step(node: Node) -> Node:
    """The slope of a maximum, as the step function that it is."""
    if node.op != "select":
        return node
    condition, yes, no = node.args
    if condition.op == "eq" and _is_nan(no) and yes.op != "const":
        return yes
    if condition.op != "lt":
        return node
    low, high = condition.args
    if yes is g.ONE and no.op == "select" and no.args[0] is g.equal(low, high):
        return make("heaviside", high - low) if g.is_value(no.args[1], 0.5) else node
    if yes is g.ZERO and _has_factor(no, make("heaviside", low - high)):
        parts = g.walk([no], lambda part: part.dtype == g.REAL and part.op != "heaviside")
        is_finite = all(
            part.dtype != g.REAL
            or (part.op in _TOTAL and not (part.op == "powi" and part.attr < 0))
            for part in parts
        )
        return no if is_finite else node
    return node


def _has_factor(product: Node, factor: Node) -> bool:
    return factor in g.walk([product], lambda part: part.op in ("mul", "neg"))


class _Unguarded:
    """A smooth value equals a constant almost nowhere."""

    def __init__(self) -> None:
        self._kinked: dict[Node, bool] = {}

    def __call__(self, node: Node) -> Node:
        if node.op == "eq" and node.args[0].op == "const" and not self._is_kinked(node.args[1]):
            return g.FALSE
        return node

    def _is_kinked(self, value: Node) -> bool:
        known = self._kinked
        for node in g.walk([value], lambda part: part.dtype == g.REAL, known):
            if node.dtype != g.REAL:  # a position says nothing, but a scan may hide anything
                known[node] = node.dtype == g.TUPLE
            else:
                own = node.op in _KINKED or node.op == "to_real"
                own = own or (node.op == "reduce" and node.attr in ("max", "min"))
                known[node] = own or any(known[arg] for arg in node.args)
        return known[value]


def without_shifts(roots: Sequence[Node]) -> list[Node]:
    """Without the maxima that are subtracted under `exp`, wherever they cancel.

    That they do is tested at high precision, which serves for a user's own softmax too.
    """
    roots = list(roots)
    shifts = _shifts(roots)
    for chosen in [shifts, *([[shift] for shift in shifts[::-1]] if 1 < len(shifts) <= 8 else [])]:
        if chosen and _agree(roots, candidate := _with_zero(roots, chosen)):
            roots = on_paper(candidate)
            if chosen is shifts:
                break
    return roots


def _shifts(roots: Sequence[Node]) -> list[Node]:
    found: dict[Node, None] = {}
    passes = ("add", "rounded", "neg", "read", "build", "name", "mul", "div", "gap", "require")
    exponents = [node.args[0] for node in g.walk_steps(roots) if node.op == "exp"]
    for node in g.walk(exponents, lambda node: node.op in passes and node.dtype == g.REAL):
        if node.op == "reduce" and node.attr == "max":
            found[node] = None
        elif node.op == "stop":
            inside = g.walk([node], lambda n: n.op in (*passes, "stop", "select"))
            if any(n.op == "maximum" or (n.op == "reduce" and n.attr == "max") for n in inside):
                found[node] = None
    return list(found)


def _with_zero(roots: Sequence[Node], shifts: Sequence[Node]) -> list[Node]:
    marks = {shift: g.placeholder(g.REAL, ()) for shift in shifts}
    every = set(marks.values())

    def unselected(node: Node) -> Node:
        # The slope of a maximum goes to the terms that are not below it. Here it goes to none.
        if node.op == "lt" and node.args[1] in every and node.args[0].op != "const":
            return g.TRUE
        return node

    marked = g.transform(_replaced(roots, marks), unselected)
    return _replaced(marked, dict.fromkeys(every, g.ZERO))


def _replaced(roots: Sequence[Node], mapping: dict[Node, Node]) -> list[Node]:
    """`g.replace` for any nodes, in the steps of scans too."""
    done = dict(mapping)
    for node in g.walk(roots, done=mapping):
        new = g.rebuild(node, [done[arg] for arg in node.args])
        done[node] = g.in_step(new, lambda nodes: _replaced(nodes, mapping))
    return [done[root] for root in roots]


def _agree(these: Sequence[Node], those: Sequence[Node]) -> bool:
    sizes = {size: g.integer(3) for size in g.sizes_in([*these, *those])}
    both = g.replace([*these, *those], sizes)
    inputs = [node for node in g.walk(both) if node.op == "input"]
    if sum([g.volume(node.shape).attr for node in inputs]) > 100_000:
        return False
    generator = random.Random(0)
    variables = dict(zip(inputs, as_variables(inputs)))
    for node, array in variables.items():
        if node.dtype != g.REAL:
            for place in np.ndindex(array.shape):
                array[place] = g.convert(generator.randrange(2), node.dtype)
    expansion, pairs = Expansion(200_000, inputs=variables), []
    try:
        for a, b in zip(both, both[len(these) :]):
            count = g.volume(a.shape).attr
            for flat in sorted({0, *generator.sample(range(count), min(count, 40))} - {count}):
                at = [
                    flat // g.volume(a.shape[k + 1 :]).attr % n.attr for k, n in enumerate(a.shape)
                ]
                pairs.append((expansion.entry(a, at), expansion.entry(b, at)))
    except TooLargeError:
        return False
    scalars = g.walk([scalar for pair in pairs for scalar in pair])
    if any(map(is_rough, scalars)):
        return False
    compared = set()
    for low, high in ((0.1, 1), (-2, 2), (-300, 300)):
        numbers = {node: generator.uniform(low, high) for node in scalars if node.op == "input"}
        point = Point(numbers, bits=200)
        for pair in pairs:
            a, b = map(point.value, pair)
            if a - a == 0:
                compared.add(pair)
                if not abs(a - b) <= 1e-40 * (1 + abs(a)):
                    return False
    return len(compared) == len(set(pairs))


def extents_in(roots: Sequence[Node]) -> set[Node]:
    """The lengths of all axes and loops, also without their clip at 0."""
    extents = {g.extent(node) for node in g.walk_steps(roots) if node.op == "index"}
    extents |= {length for root in roots for length in root.shape}
    return extents | {length.args[0] for length in extents if length.op == "pos"}


def without_empty_cases(roots: Sequence[Node], extents: set[Node]) -> list[Node]:
    """For sizes at which none of these lengths is 0."""
    holding = {length > 0 for length in extents} - {g.TRUE, g.FALSE}
    failing = {~condition for condition in holding} | {g.eq0(length) for length in extents}

    def rule(node: Node) -> Node:
        if node.op == "pos" and node.args[0] in extents:
            return node.args[0]
        return g.TRUE if node in holding else g.FALSE if node in failing - {g.TRUE} else node

    return g.transform(roots, rule)


def without_wrapping(roots: Sequence[Node]) -> list[Node]:
    """For index data that is in range, and not negative."""

    positions = set()

    def is_known_negative(index: Node) -> bool:
        return any(n.op == "data" and (n.attr.values < 0).any() for n in g.walk([index]))

    def unwrapped(node: Node) -> Node:
        if (found := unwrap(node)) and not is_known_negative(found[0]):
            positions.add(found)
            return found[0]
        return node

    roots = g.transform(roots, unwrapped)
    holding = {c for i, n in positions for c in (i >= 0, i < n)}
    return g.transform(roots, lambda node: g.TRUE if node in holding else node)
