"""Putting an array's formula where the array is read, when that costs little or nothing."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import elements, points, price_up_to
from symgrad.graph.searching import Holding
from symgrad.rewrite.deltas import equations, unmasked

#: How many operations may be repeated to save storing an element and loading it again.
_RECOMPUTE = 20
#: A longer stack stays an array: a loop that inlined it would have to be unrolled.
LONGEST_CHOICE = 16
#: The nodes, and the reductions inside each other, of a formula that is inlined at other indices.
_MOST_MOVED, _DEEPEST_MOVED = 512, 6


def _inline(roots: Sequence[Node], wanted: Callable[[Node, Node], bool]) -> list[Node]:
    """`wanted(old, new)` decides for an array, given also what it has become."""
    done: dict[Node, Node] = {}
    chosen: set[Node] = set()
    substitutions: dict[tuple[tuple[Node, ...], ...], dict[Node, Node]] = {}
    for node in g.walk(roots):
        args = [done[arg] for arg in node.args]
        if node.op is Op.READ and node.args[0] in chosen:
            own, at = g.axes(args[0].shape), tuple(args[1:])
            known = substitutions.setdefault((own, at), {})
            [done[node]] = g.substitute_all([args[0].args[0]], dict(zip(own, at)), known)
            continue
        done[node] = g.rebuild(node, args)
        if node.op is Op.BUILD and done[node].op is Op.BUILD and wanted(node, done[node]):
            chosen.add(node)
    return [done[root] for root in roots]


def _is_view(body: Node) -> bool:
    return (body.args[0] if body.op is Op.NEG else body).op is Op.READ


def inline_views(roots: Sequence[Node], among: Callable[[Node], bool] = bool) -> list[Node]:
    return _inline(roots, lambda old, new: _is_view(new.args[0]) and among(old))


def inline_arrays(roots: Sequence[Node], arrays: Container[Node]) -> list[Node]:
    return _inline(roots, lambda old, _: old in arrays)


def inline_elementwise(roots: Sequence[Node]) -> list[Node]:
    """Inline every array but those that are reductions, whatever it costs."""
    return _inline(roots, lambda _, new: new.args[0].op is not Op.REDUCE)


def inline_strided(roots: Sequence[Node]) -> list[Node]:
    """Inline the arrays along a raveled axis that the roots read at `2*i` and `2*i + 1`.

    A loop over that axis could share nothing with the loops over `i`.
    """

    def is_strided(at: Node) -> bool:
        line = g.affine(at, *at.free) if at.plain and len(at.free) == 1 else None
        return line is not None and (g.fixed(line[0]) or 0) > 1

    def axes_read(order: Sequence[Node]) -> list[tuple[Node, Node, Node]]:
        reads = [node for node in order if node.op is Op.READ and node.args[0].op is Op.BUILD]
        return [(r.args[0], n, at) for r in reads for n, at in zip(r.args[0].shape, r.args[1:])]

    own = g.walk([root.args[0] for root in roots if root.op is Op.BUILD], _has_index)
    raveled = {n for _, n, at in axes_read(own) if is_strided(at) and (g.fixed(n) or 64) >= 64}
    if not raveled:
        return list(roots)
    order, last = g.walk(roots), {at for _, _, at in axes_read(own) if is_strided(at)}
    kept = compared(order).union(*[node.args for node in order if node.dtype == g.TUPLE])
    kept.update(
        a for a, _, at in axes_read(order) if at.free and at.op is not Op.INDEX and at not in last
    )
    scattering = Holding(_has_equation, _has_index)
    return _inline(
        roots,
        lambda old, new: (
            old not in kept and not raveled.isdisjoint(old.shape) and not scattering(new.args[0])
        ),
    )


def inline_cheap(roots: Sequence[Node]) -> list[Node]:
    """Inline arrays whose elements are each read once, and those that are cheap to repeat."""
    order = g.walk(roots)
    reads: dict[Node, list[Node]] = {}
    kept = set(roots)
    for node in order:
        if node.op is Op.READ:
            reads.setdefault(node.args[0], []).append(node)
        elif node.dtype == g.TUPLE:
            kept.update(node.args)
    exact, owners = compared(order), _owners(order)
    reducing = Holding(lambda n: _has_index(n) and n.op is Op.REDUCE, _has_index)
    sharing = Holding(lambda n: len(owners.get(n, ())) > 1 and price_up_to(n, 8) > 8, _has_index)

    def wanted(old: Node, new: Node) -> bool:
        body, uses = new.args[0], reads.get(old, [])
        if _is_view(body):
            return True
        if old in exact or not uses or _has_long_choice(body):
            return False
        is_moved = any(read.args[1:] != g.axes(old.shape) for read in uses)
        if is_moved and _is_deep(body):
            return False
        # Any other position could turn a scatter's equation into one that has no solution.
        if reducing(body) and not all(_is_permutation(read) for read in uses):
            return False
        repeats = sum(_passes(read) * len(owners.get(read, [read])) for read in uses)
        # Under other indices, what it has in common with another array would be computed anew.
        repeats -= old not in kept and not (is_moved and sharing(body))
        return repeats <= 0 or repeats * price_up_to(body, _RECOMPUTE) <= _RECOMPUTE

    return _inline(roots, wanted)


def _has_index(node: Node) -> bool:
    return bool(node.free)


def _has_equation(node: Node) -> bool:
    return node.op is Op.REDUCE and bool(equations(unmasked(node.args[0])[0]))


def _owners(order: Sequence[Node]) -> dict[Node, frozenset[Node]]:
    """For each node with indices, the first few arrays and closed reductions that it is part of."""
    owners: dict[Node, frozenset[Node]] = {}
    for node in reversed(order):
        own = owners.get(node) or frozenset([node])
        for arg in node.args:
            if arg.free and len(known := owners.get(arg, frozenset())) < 8:
                owners[arg] = known | own if known else own
    return owners


def _is_deep(body: Node) -> bool:
    """Whether moving it to other indices at each link of a long chain would take quadratic time."""
    stack, seen = [(body, 0)], {body}
    while stack and len(seen) <= _MOST_MOVED:
        node, loops = stack.pop()
        loops += node.op is Op.REDUCE
        if loops > _DEEPEST_MOVED:
            return True
        fresh = [arg for arg in node.args if arg.free and arg not in seen]
        seen.update(fresh)
        stack += [(arg, loops) for arg in fresh]
    return bool(stack)


def _is_permutation(read: Node) -> bool:
    moving = [at for at, n in zip(read.args[1:], read.args[0].shape) if g.fixed(n) != 1]
    return all(at.op is Op.INDEX for at in moving) and len(set(moving)) == len(moving)


def _passes(read: Node) -> int:
    """About how many times a read visits each element."""
    if not all(i.plain for i in read.args[1:]):
        return 4
    return min(-(-points(read.free) // max(elements(read.args[0]), 1)), 4) if read.free else 1


def _has_long_choice(body: Node) -> bool:
    tops = g.walk([body], lambda node: node.op in (Op.CHOOSE, Op.NEG) and bool(node.free))
    tops += body.args if body.op in (Op.ADD, Op.SELECT) else ()
    return any(node.op is Op.CHOOSE and len(node.args) > LONGEST_CHOICE + 1 for node in tops)


def compared(order: Sequence[Node]) -> set[Node]:
    """Arrays that a maximum is taken of. Finding its place needs the very same bits again."""
    found: set[Node] = set()
    for node in reversed(order):
        is_extreme = node.op is Op.REDUCE and node.kind in ("max", "min") and node.dtype == g.REAL
        if is_extreme or (node in found and node.op is Op.READ):
            found.add(node.args[0])
        elif node in found and node.op in (Op.NEG, Op.SELECT):
            found.update(node.args[node.op is Op.SELECT :])
    return found
