"""Which values of a formula are written where they are used, and which get a line and a name.

A value with a line of its own is a `name` node. Ours have a `Hint` for a label.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, make, row_of
from symgrad.functions.forms import read_form
from symgrad.functions.template import Template
from symgrad.graph import ARITHMETIC, Node, Op
from symgrad.rewrite.deltas import exists
from symgrad.show.expression import constant_to_sympy, uses_of
from symgrad.show.ranges import extents_in, without_empty_cases
from symgrad.show.terms import Summand, product, summands, term_of, tidy, total


class Hint(NamedTuple):
    """The letter that such a value usually has, if there is one."""

    letter: str = ""


#: Lengths, in symbols and functions. While terms may still cancel, lines are allowed to be long.
_SHARED_EARLY, _LONGEST_EARLY, _SHARED, _NESTED, _LONGEST = 30, 100, 4, 12, 22
#: Up to this length, an axis whose entries are told apart by position is shown entry by entry.
_SHORT_AXIS, _MOST_ENTRIES = 12, 2500
#: Functions that are better known by name than by their definition.
BY_NAME = frozenset({"sigmoid", "softplus", "maximum", "minimum", "sqrt", "pow", "lgamma"})


def readable(roots: Sequence[Node], places: Mapping[Node, int]) -> list[Node]:
    """The same values, tidied, with a name for each that is shared or too long for a line.

    `places` orders the axes of a value that we name, by their lengths.
    """
    lengths, extents = _Lengths(), extents_in(roots)
    current = _tidied(_through_names(roots), lengths)
    current = [_by_entry(root) for root in current]
    for _ in range(2):
        previous, current = current, _tidied(without_empty_cases(current, extents), lengths)
        if current == previous:
            break
    current = _shared(g.transform(current, _softmax), lengths)
    current = g.transform(current, _with_named_operands)
    return g.transform(current, functools.partial(_with_axes_in_order, places))


def _with_named_operands(node: Node) -> Node:
    if node.op is not Op.CALL:
        return node
    return g.rebuild(node, [_named(a, Hint()) if a.op is Op.BUILD else a for a in node.args])


def _through_names(roots: Sequence[Node]) -> list[Node]:
    """A slope may use what the user named without going through the name."""
    names = {node.args[0]: node for node in g.walk(roots) if node.op is Op.NAME}
    names |= {a.args[0]: n for a, n in names.items() if a.op is Op.BUILD and _uses_all_axes(a)}
    names = {
        a: n for a, n in names.items() if not a.plain and a.op not in (Op.INPUT, Op.READ, Op.NAME)
    }
    bare: dict[Node, Node] = {}

    def rule(node: Node, new: Node) -> Node:
        if node.op is Op.NAME or (node.op is Op.BUILD and node in names):
            new = g.rebuild(node, [bare[arg] for arg in node.args])
        bare[node] = new
        if not (name := names.get(node)):
            return new
        if node is name.args[0]:
            return g.name(new, name.label)
        return g.element(g.name(g.build(name.shape, new), name.label))

    return g.rewrite(roots, rule)


def _uses_all_axes(array: Node) -> bool:
    return len(array.args[0].free) == len(array.shape)


def _with_axes_in_order(places: Mapping[Node, int], node: Node) -> Node:
    if not _is_ours(node) or node.op is not Op.READ:
        return node
    name, *at = node.args
    order = sorted(range(len(at)), key=lambda k: places.get(name.shape[k], 0))
    axes = g.axes(name.shape)
    array = g.array_over([axes[k] for k in order], g.peek(g.element(name.args[0])))
    return g.read(_named(array, name.label), [at[k] for k in order])


def _named(value: Node, label: Hint | str) -> Node:
    if not value.free:
        return g.intern(Op.NAME, (value,), label, value.dtype, value.shape)
    array, indices = _abstracted(value)
    return g.read(_named(array, label), indices)


def _abstracted(value: Node) -> tuple[Node, Sequence[Node]]:
    """An array and where to read it. It is the same array whatever the indices are numbered."""
    by_extent = sorted(g.by_number(value.free), key=lambda i: g.extent(i).key)
    groups = [list(group) for _, group in itertools.groupby(by_extent, g.extent)]
    orders: Iterable[Sequence[Node]] = [by_extent]
    if len(by_extent) <= 4:
        choices = itertools.product(*map(itertools.permutations, groups))
        orders = [[i for group in choice for i in group] for choice in choices]
    return min([(g.array_over(order, value), order) for order in orders], key=lambda p: p[0].key)


class _Lengths:
    """How much there is to read in a node, not counting what has a name."""

    def __init__(self) -> None:
        self._known: dict[Node, int] = {}

    def __call__(self, root: Node) -> int:
        known = self._known
        for node in g.walk([root], _is_open, known):
            parts = [known[arg] for arg in node.args] if _is_open(node) else []
            if node.op in (Op.BUILD, Op.CHOOSE):
                known[node] = parts[0] if node.op is Op.BUILD else max(parts)
            elif node.op is Op.READ:
                known[node] = 1 + sum(
                    [n for n, a in zip(parts, node.args) if (a.free - {a} and n > 2) or _nests(a)]
                )
            else:
                own = node.op not in (*ARITHMETIC, Op.SELECT) and node.dtype != g.BOOL
                known[node] = sum(parts) + (own or node.op is Op.POWI) + (node.op == "sigmoid")
        return known[root]


def _nests(position: Node) -> bool:
    """Whether it is a gather of a gather, of which there may be a long chain."""
    return position.op is Op.READ and any(i.op is Op.READ for i in position.args[1:])


def _is_open(node: Node) -> bool:
    return node.op not in (Op.NAME, Op.INPUT, Op.DATA, Op.RESULT, Op.INDEX)


def case_indices(indices: Iterable[Node], body: Node) -> list[Node]:
    """The indices of fixed extent at whose values the body has different formulas."""
    order = g.walk([body], lambda node: bool(node.free))
    listed = {i for node in order if node.op is Op.CHOOSE for i in node.args[0].free}
    compared = {i for n in order if n.op is Op.EQ0 and n.plain and len(n.free) == 1 for i in n.free}
    found = [
        i
        for i in indices
        if (length := g.fixed(g.extent(i)))
        and (i in listed or (i in compared and length <= _SHORT_AXIS))
    ]
    return found if math.prod([g.extent(i).literal for i in found]) <= _MOST_ENTRIES else []


def instances(indices: Sequence[Node], body: Node) -> list[Node]:
    """The body at each value of these indices, in C order."""
    values = [body]
    for index in indices:
        positions = [g.integer(k) for k in range(g.extent(index).literal)]
        values = [_at(value, index, k) for value in values for k in positions]
    return values


def _at(value: Node, index: Node, position: Node) -> Node:
    if value.op is Op.CHOOSE and value.args[0] is index:  # spares a walk through all the others
        value = value.args[1 + min(position.literal, len(value.args) - 2)]
    return g.substitute(value, {index: position})


def _by_entry(array: Node) -> Node:
    indices = case_indices(g.axes(array.shape), array.args[0]) if array.op is Op.BUILD else []
    if not indices:
        return array
    values = instances(indices, array.args[0])
    for index in reversed(indices):
        count = g.extent(index).literal
        values = [g.choose(index, values[k : k + count]) for k in range(0, len(values), count)]
    return g.build(array.shape, values[0])


def _tidied(roots: Sequence[Node], length: _Lengths) -> list[Node]:
    users = uses_of(g.walk(roots), roots)

    def rule(node: Node, new: Node) -> Node:
        new = _simpler(new)
        # The inside of a sum waits for the whole, so that its grouping makes no difference.
        if not (node.op is Op.ADD and users[node] == [Op.ADD]) or length(new) > _LONGEST_EARLY:
            new = tidy(new)
        most = _SHARED_EARLY if len(users[node]) > 1 else _LONGEST_EARLY
        is_part = users[node] not in (["root"], [Op.NAME], [Op.BUILD]) and new.dtype != g.TUPLE
        is_long = is_part and length(new) > most and not _is_listed(new)
        return _named(new, Hint()) if is_long else new

    return g.rewrite(roots, rule)


def _is_listed(node: Node) -> bool:
    return (node.args[0] if node.op is Op.BUILD else node).op is Op.CHOOSE


def _simpler(node: Node) -> Node:
    op, args = node.op, node.args
    if op in (Op.STOP, Op.REQUIRE, "rounded"):
        return args[-1]
    if op is Op.READ:
        return g.peek(node)
    if op is Op.NAME and node.free:
        return _named(args[0], node.attr)
    if op is Op.REDUCE and node.kind == "any":
        listed = case_indices(args[1:], args[0])
        return exists(
            [i for i in args[1:] if i not in listed], g.any_of(instances(listed, args[0]))
        )
    if op is Op.REDUCE and node.kind == "sum" and (listed := case_indices(args[1:], args[0])):
        rest = [i for i in args[1:] if i not in listed]
        return g.reduce("sum", rest, g.add_all(instances(listed, args[0])))
    if op not in FUNCTIONS or node.attr is not None:
        return node
    if all(arg.op is Op.CONST and arg.exact is not None for arg in args):
        exact = row_of(node).sympy(*map(constant_to_sympy, args))
        if exact.is_real and exact.is_number and sp.count_ops(exact) < 8:
            return g.real(exact)
    if op == "sigmoid_slope":
        return make("sigmoid", *args) * (1 - make("sigmoid", *args))
    static = tuple([int(arg.value) for arg in args[: row_of(node).static]])
    definition = None if op in BY_NAME else _definition(op, static, len(args))
    return definition(args) if definition else node


@functools.cache
def _definition(op: str, static: tuple[int, ...], arity: int) -> Template | None:
    """A row that exists for the sake of floating point, in the functions of a textbook."""
    dummies = [sp.Dummy(real=True) for _ in range(arity)]
    form = sp.sympify(FUNCTIONS[op].sympy(*map(sp.Integer, static), *dummies[len(static) :]))
    if isinstance(form, sp.Function) and form.args == (*static, *dummies[len(static) :]):
        return None
    known = {dummy: g.variable(k) for k, dummy in enumerate(dummies)}
    return Template(g.transform([read_form(form, known)], _plain_root)[0])


def _plain_root(node: Node) -> Node:
    return make("sqrt", *node.args) if node.op == "norm_root" else node


def _softmax(node: Node) -> Node:
    """Names `exp(z[k])/sum(exp(z))` where a product holds it."""
    if node.op not in (Op.MUL, Op.DIV):
        return node
    term = term_of(node)
    tops = [f for f, power in term.factors.items() if f.op == "exp" and power > 0]
    for bottom, power in term.factors.items():
        if power > 0 or bottom.op is not Op.REDUCE or bottom.kind != "sum" or len(bottom.args) != 2:
            continue
        for top in tops:
            if any(g.reduce("sum", [i], top) is bottom for i in top.free - bottom.free):
                count = min(term.factors[top], -power)
                ratio = _named(top / bottom, Hint("p"))
                swapped = term.times(Summand(g.ONE, {top: -count, bottom: count, ratio: count}))
                return _softmax(product(swapped))
    return node


def parts(node: Node) -> list[Node]:
    """What a reader sees as the operands: the factors in a sum of products, for instance."""
    if node.op not in ARITHMETIC:
        return list(node.args)
    terms = summands(node)
    return [part for term in terms for part in (*term.factors, *g.conjuncts(term.guard))]


def _shared(roots: Sequence[Node], length: _Lengths) -> list[Node]:
    @functools.cache
    def identity(node: Node) -> Node:
        return _abstracted(node)[0] if node.free and node.args and node.dtype == g.REAL else node

    uses: Counter[Node] = Counter()
    inside: set[Node] = set()
    hints: dict[Node, Hint] = {}
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        # An array is the identity of its own body, which must not count as seen on that account.
        if (mark := (identity(node), bool(node.shape))) not in seen:
            seen.add(mark)
            own = parts(node)
            stack += own
            # A named array is counted through its body, which has the same identity.
            uses.update(identity(p) for p in own if node.op is not Op.NAME or p.op is not Op.BUILD)
            if node.op is Op.NAME and isinstance(node.label, Hint):
                hints[identity(g.peek(g.element(node.args[0])))] = node.label
            if node.op in FUNCTIONS and node.op not in ("log", "sqrt"):
                for arg in own:
                    whole = arg.op is Op.ADD and _is_linear(arg)
                    loops = [p for p in (arg, *parts(arg)) if p.op is Op.REDUCE and p.free]
                    inside.update(map(identity, [arg] if whole else loops))
            elif node.op in (Op.LT, Op.LE, Op.EQ) or (
                node.op is Op.REDUCE and length(node) > _NESTED
            ):
                within = own if node.op is not Op.REDUCE else parts(own[0])
                inside.update(identity(part) for part in within if part.op is Op.REDUCE)

    def rule(node: Node, new: Node) -> Node:
        if node.op is Op.NAME and identity(g.peek(g.element(node.args[0]))) in hints:
            new = new.args[0] if isinstance(node.label, Hint) else new  # its body has the name
        elif node.op is Op.READ:
            new = g.peek(new)
            new = _named(new, Hint()) if _nests(new) and length(new) > _LONGEST else new
        if new.op is not Op.NAME and not new.shape and node.op not in (Op.READ, Op.CHOOSE):
            key, is_real = identity(node), new.dtype == g.REAL
            if is_real and length(new) > _LONGEST:
                new = _shortened(new, length)
            is_shared = uses[key] > 1 and (new.op is Op.REDUCE or length(new) >= _SHARED)
            if key in hints or key in inside or (is_real and is_shared):
                hint = hints.get(key, Hint())
                new = _named(new, Hint("z") if not hint.letter and _is_linear(new) else hint)
        return new

    return g.rewrite(roots, rule)


def _is_ours(node: Node) -> bool:
    holder = node.args[0] if node.op is Op.READ else node
    return holder.op is Op.NAME and isinstance(holder.label, Hint) and not node.shape


def _is_linear(node: Node) -> bool:
    """Whether it is a product of a matrix and a vector, perhaps with an offset."""
    loops = [part for part in (node, *parts(node)) if part.op is Op.REDUCE and part.free]
    return len(loops) == 1 and [p.op for p in parts(loops[0].args[0])] == [Op.READ, Op.READ]


def _shortened(node: Node, length: _Lengths) -> Node:
    """With a name for each long operand. A long sum is left, since it breaks into rows."""
    if node.op is Op.ADD or node.op is Op.SELECT:
        return node

    def short(part: Node) -> Node:
        is_long = part.dtype == g.REAL and not part.shape and length(part) > _LONGEST // 2
        return _named(part, Hint()) if is_long else part

    if node.op not in ARITHMETIC:
        return node if node.op is Op.REDUCE else g.rebuild(node, [*map(short, node.args)])
    term = term_of(node)
    if len(term.factors) == 1 and set(term.factors.values()) == {1}:
        return node
    return total([term._replace(factors={short(f): p for f, p in term.factors.items()})])
