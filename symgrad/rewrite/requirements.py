"""Turning `require` nodes into the checks of a program.

A requirement fails only where its value is selected. If some path from it to an output passes no
select, that is everywhere. Otherwise its failure spreads forwards like a NaN: each node gets a
Boolean twin, of its own shape, that says where it is poisoned. A select passes on one side's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import TypeAlias

from symgrad import graph as g
from symgrad.graph import Check, Diagnostic, Node, Op

#: Where a node is poisoned, by cause. It is shared between nodes, and never changed.
Poison: TypeAlias = Mapping[Diagnostic, Node]

_NONE: Poison = {}
_MOST_WAYS = 6


def discharge(outputs: Sequence[Node]) -> tuple[list[Node], list[Check]]:
    """The outputs without `require` nodes, and the checks that take their place."""
    if not any(node.op is Op.REQUIRE for node in g.walk_steps(outputs)):
        return list(outputs), []
    propagation = _Propagation(outputs, _uses(outputs), {})
    for output in outputs:
        for diagnostic, where in propagation.poison.get(output, _NONE).items():
            propagation.fail(diagnostic, g.reduce_all("any", where))
    return [propagation.clean[output] for output in outputs], propagation.checks()


def program_of(
    inputs: Sequence[Node], outputs: Sequence[Node], inherited: Sequence[Check] = ()
) -> g.Program:
    """The program of outputs that may hold `require` nodes, with each check once."""
    clean, checks = discharge(outputs)
    return g.Program(tuple(inputs), tuple(clean), tuple(dict.fromkeys([*inherited, *checks])))


def impose(checks: Sequence[Check], outputs: Sequence[Node]) -> list[Node]:
    """The reverse of `discharge`, for outputs that become part of another formula."""
    result = list(outputs)
    for failed, diagnostic in checks:
        result = [g.require(~failed, output, diagnostic) for output in result]
    return result


def _uses(roots: Sequence[Node]) -> dict[Node, Node]:
    """When each node is used, if that is one condition for all its entries.

    Such a requirement can fail at once. The failure of any other is followed entry by entry.
    """
    order = g.walk(roots)
    ways: dict[Node, list[Node | None]] = {root: [g.TRUE] for root in roots}
    uses = {}
    for node in reversed(order):
        own = dict.fromkeys(ways.pop(node, [None]))
        if g.TRUE in own:
            uses[node] = g.TRUE
        elif None not in own and len(own) <= _MOST_WAYS:
            uses[node] = g.any_of(filter(None, own))
        when = uses.get(node)
        for arg, condition in zip(node.args, _conditions(node) if when else repeat(None)):
            both = when if condition is g.TRUE else when and condition and when & condition
            is_short = both and len(g.conjuncts(both)) <= _MOST_WAYS
            ways.setdefault(arg, []).append(both if is_short else None)
    return uses


def _conditions(node: Node) -> Iterable[Node | None]:
    """For each argument, when the node uses it. None where that differs from entry to entry."""
    if node.op is Op.SELECT:
        condition = node.args[0]
        if not condition.free:
            return [g.TRUE, condition, ~condition]
        # As in NumPy, an update uses both the array and the new value.
        parts = g.conjuncts(condition)
        is_update = all(part.op is Op.EQ0 and len(part.free) == 1 for part in parts)
        new = node.args[1].args if node.args[1].op is Op.ADD else node.args[1:2]
        is_update &= all(a is node.args[2] or a.free.isdisjoint(condition.free) for a in new)
        return [g.TRUE, *[g.TRUE if is_update and node.args[2].op is Op.READ else None] * 2]
    if node.op is Op.SCAN:
        inside = _uses(node.step.outputs)
        return [g.TRUE, *[g.TRUE if inside.get(x) is g.TRUE else None for x in node.step.inputs]]
    if node.op is Op.CHOOSE:
        return chain([g.TRUE], repeat(None))
    return repeat(None if _guards(node) else g.TRUE)


def _guards(node: Node) -> list[Node]:
    """The masks in a condition such as `(i < n - 1) & (x[i + 1] > 0)`."""
    return [part for part in node.args if part.plain] if node.op in (Op.AND, Op.OR) else []


def _merged(parts: Iterable[Poison]) -> Poison:
    distinct = list({id(part): part for part in parts if part}.values())
    if len(distinct) < 2:
        return distinct[0] if distinct else _NONE
    return {c: g.any_of([p[c] for p in distinct if c in p]) for c in _causes(distinct)}


def _causes(parts: Iterable[Poison]) -> list[Diagnostic]:
    return list(dict.fromkeys(diagnostic for part in parts for diagnostic in part))


def _each(poison: Poison, change: Callable[[Node], Node]) -> Poison:
    return {c: new for c, where in poison.items() if not g.is_zeros(new := change(where))}


def _nowhere(shape: g.Shape) -> Node:
    return g.build(shape, g.FALSE)


class _Propagation:
    """One walk over a graph, which strips the requirements and follows their failures."""

    def __init__(
        self, roots: Sequence[Node], used: Mapping[Node, Node], seeds: Mapping[Node, Poison]
    ):
        self.used = used
        self.clean: dict[Node, Node] = {}
        self.poison = dict(seeds)
        self.failures: dict[Diagnostic, list[tuple[Node, Node]]] = {}
        self.results: dict[Node, list[Poison]] = {}
        g.rewrite(roots, self.visit, done=self.clean)

    def visit(self, node: Node, new: Node) -> Node:
        args = [self.clean[arg] for arg in node.args]
        self.clean[node] = args[1] if node.op is Op.REQUIRE else new
        if poison := self.propagate(node, args):
            self.poison[node] = poison
        return self.clean[node]

    def fail(self, diagnostic: Diagnostic, condition: Node, when: Node = g.TRUE) -> None:
        self.failures.setdefault(diagnostic, []).append((condition, when))

    def checks(self) -> list[Check]:
        def clean(when: Node) -> Node:
            return g.rewrite([when], done=self.clean)[0]

        joined = [
            Check(g.any_of([failed & clean(when) for failed, when in parts]), diagnostic)
            for diagnostic, parts in self.failures.items()
        ]
        return [check for check in joined if check.failed is not g.FALSE]

    def propagate(self, node: Node, args: list[Node]) -> Poison:
        op = node.op
        if op is Op.RESULT:
            results = self.results.get(node.args[0])
            return results[node.number] if results else _NONE
        parts = [self.poison.get(arg, _NONE) for arg in node.args]
        if op is Op.SCAN:
            self.results[node] = self.through_scan(node, args, parts)
            return _NONE
        if op is Op.REQUIRE and node in self.used:
            self.fail(node.diagnostic, g.reduce_all("any", ~args[0]), self.used[node])
        elif op is Op.REQUIRE:
            parts.append(_each({node.diagnostic: args[0]}, g.negate))
        if not any(parts):
            return _NONE

        if op is Op.SELECT:
            (condition, *_), (own, yes, no) = args, parts
            if yes is not no:
                parts = [own, _each(yes, condition.__and__), _each(no, (~condition).__and__)]
        elif op is Op.CHOOSE:
            chosen = {
                c: g.choose(args[0], [item.get(c, g.FALSE) for item in parts[1:]])
                for c in _causes(parts[1:])
            }
            parts = [parts[0], chosen]
        elif op is Op.READ:
            parts[0] = _each(parts[0], lambda where: g.read(where, args[1:]))
        elif op is Op.BUILD:
            return _each(parts[0], lambda where: g.build(args[1:], where))
        elif op is Op.REDUCE:
            return _each(parts[0], lambda where: g.reduce("any", args[1:], where))
        elif op is Op.CALL:
            self.results[node] = _through_call(self.clean[node], parts)
            return _NONE
        elif guards := _guards(node):
            undecided = g.all_of(guards) if op is Op.AND else g.all_of(map(g.negate, guards))
            return _each(_merged(parts), undecided.__and__)
        return _merged(parts)

    def through_scan(self, node: Node, args: list[Node], parts: list[Poison]) -> list[Poison]:
        step, operands = node.step, parts[1:]
        inside = _uses(step.outputs) if node in self.used else {}
        # A first walk finds the causes. Then each input of the step gets a twin for each of them.
        inner = _Propagation(step.outputs, inside, {})
        outputs = tuple([inner.clean[out] for out in step.outputs])
        if step.control.exits:
            # What is read out of range could keep it going for ever.
            undefined = inner.poison.get(step.outputs[0], _NONE).values()
            failed = g.any_of([*undefined, *(check.failed for check in inner.checks())])
            outputs = (outputs[0] & ~failed, *outputs[1:])
        clean = dataclasses.replace(step, outputs=outputs)
        self.clean[node] = g.intern(Op.SCAN, tuple(args), clean, g.TUPLE)
        for failed, diagnostic in inner.checks():
            flag = g.placeholder(g.BOOL, ())
            [last] = _beside(clean, args, [(flag, g.FALSE, flag | failed)], [], [], [])
            self.fail(diagnostic, last, self.used[node])

        results: list[dict[Diagnostic, Node]] = [{} for _ in outputs]
        for diagnostic in _causes([*operands, *(inner.poison.get(o, {}) for o in step.outputs)]):
            twins = [
                g.placeholder(g.BOOL, slot.shape)
                if k < step.carries or diagnostic in part
                else None
                for k, (slot, part) in enumerate(zip(step.inputs, operands))
            ]
            seeds = {slot: {diagnostic: twin} for slot, twin in zip(step.inputs, twins) if twin}
            poison = _Propagation(step.outputs, inside, seeds).poison
            nexts = [poison.get(o, _NONE).get(diagnostic, _nowhere(o.shape)) for o in step.outputs]
            if step.control.exits and twins[0]:
                nexts[0] |= twins[0]
            pairs = [
                (twin, part.get(diagnostic, _nowhere(twin.shape))) if twin else None
                for twin, part in zip(twins, operands)
            ]
            rows = step.carries + step.xs
            carries = [(*pair, after) for pair, after in zip(pairs[: step.carries], nexts) if pair]
            xs, constants = (
                [p for p in own if p] for own in (pairs[step.carries : rows], pairs[rows:])
            )
            found = _beside(clean, args, carries, xs, constants, nexts[step.carries :])
            for result, where in zip(results, found):
                if step.control.exits:  # Without its condition, nothing is known.
                    where = g.build(where.shape, g.element(where) | found[0])
                result[diagnostic] = where
        return list(results)


def _beside(
    step: g.Step,
    args: Sequence[Node],
    carries: Sequence[tuple[Node, Node, Node]],
    xs: Sequence[tuple[Node, Node]],
    constants: Sequence[tuple[Node, Node]],
    ys: Sequence[Node],
) -> list[Node]:
    """The results of a loop that runs beside a scan, and repeats only what it needs of that.

    `carries` holds a placeholder, its first value and its next; `xs` and `constants` the first two.
    """
    length, *operands = args
    wanted = [*(following for _, _, following in carries), *ys]
    kept: list[int] = []
    while True:
        reached = set(g.walk([*wanted, *(step.outputs[k] for k in kept)]))
        needed = [k for k in range(step.carries) if step.inputs[k] in reached]
        needed = sorted({*needed, *range(step.control.own_carries)})
        if needed == kept:
            break
        kept = needed
    rows = [k for k in range(step.carries, step.carries + step.xs) if step.inputs[k] in reached]
    slots = {k: g.placeholder(step.inputs[k].dtype, step.inputs[k].shape) for k in kept + rows}
    mapping = {slot: slots.get(k, operands[k]) for k, slot in enumerate(step.inputs)}
    done = g.scan(
        length,
        [(slots[k], operands[k]) for k in kept] + [(slot, first) for slot, first, _ in carries],
        [(slots[k], operands[k]) for k in rows] + list(xs),
        g.replace([*(step.outputs[k] for k in kept), *wanted], mapping | dict(constants)),
        step.control,
    )
    return done[len(kept) :]


def _through_call(node: Node, parts: Sequence[Poison]) -> list[Poison]:
    """One poisoned entry of an operand poisons every result at that point of the batch."""
    site = node.site
    batch = g.axes(node.args[: site.rank])

    def at_point(where: Node, leading: tuple[int, ...]) -> Node:
        core = g.axes(where.shape[len(leading) :], site.rank)
        return g.reduce("any", core, g.read(where, [*(batch[k] for k in leading), *core]))

    points = _merged(
        {c: at_point(where, leading) for c, where in part.items()}
        for part, leading in zip(parts[site.rank :], site.leading)
    )
    return [
        {c: g.build(shape, where) for c, where in points.items()}
        for _, shape in g.result_types(node)
    ]
