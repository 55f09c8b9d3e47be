"""The edges that leave a value, and what to call them."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from symgrad import graph as g
from symgrad.derive.sweep import active_nodes
from symgrad.derive.targets import named_in
from symgrad.graph import Node, Op


class Uses:
    """The operations that consume a value. Reading or rounding it is no operation of its own."""

    def __init__(self, order: Sequence[Node], value: Node, outputs: Container[Node]) -> None:
        #: The nodes that only pass the value on, each with the read that picks its element.
        self.passing: dict[Node, Node | None] = {value: None}
        rounded: set[Node] = set()
        for node in order:
            if not node.args or node.args[0] not in self.passing or node in outputs:
                continue
            source = self.passing[node.args[0]]
            is_copy = node.op is Op.BUILD and node.shape == value.shape and node.args[0] in rounded
            if node.op == "rounded":
                self.passing[node] = source
            elif node.op is Op.READ:
                self.passing[node] = node
            elif is_copy and source and source.args[1:] == g.axes(node.shape):
                self.passing[node] = None
            if node in self.passing and (node.op == "rounded" or node.args[0] in rounded):
                rounded.add(node)

        #: For each consumer, the node that stands for its operation.
        self.operation: dict[Node, Node] = {}
        # An operation such as `std` rounds its operand, and then reads it in several passes.
        later: dict[Node, Node] = {}
        for node in reversed(order):
            if node not in self.passing and any(arg in self.passing for arg in node.args):
                is_pass = not rounded.isdisjoint(node.args)
                self.operation[node] = later.setdefault(node, node) if is_pass else node
            if node in later and node.op not in (Op.NAME, Op.STOP):
                later |= {arg: later[node] for arg in node.args if arg not in self.passing}
        loops = _continuing(order, outputs)
        self.operation = {node: loops.get(own, own) for node, own in self.operation.items()}


def _continuing(order: Sequence[Node], outputs: Container[Node]) -> dict[Node, Node]:
    """For each node that only continues a loop to its limit, that loop."""
    written, loops = {node for node in order if node in outputs}, dict[Node, Node]()
    for node in reversed(order):
        if node not in written:
            loops |= dict.fromkeys(node.args if node in loops else (), loops.get(node, node))
        elif node.op is Op.LIMIT:
            written.add(node.args[0])
            own = g.walk(node.args[:1], lambda part: part.op is not Op.SCAN)
            loops |= {arg: scan for arg in node.args[1:] for scan in own if scan.op is Op.SCAN}
        else:
            written.update(node.args)
    return {node: loop for node, loop in loops.items() if node not in written}


def edge_keys(
    outputs: Sequence[Node], consumers: Sequence[Node | None], names: Mapping[Node, str]
) -> dict[Node | None, str]:
    """A distinct key for each consumer, in the order of the graph. None is "is itself an output".

    It is the nearest name that all the consumer's paths go through and no other consumer's do.
    """
    order = g.walk(outputs)
    place = {node: k for k, node in enumerate(order)}
    operations = sorted(filter(None, consumers), key=lambda node: place.get(node, 0))
    active = active_nodes(order, operations)
    always: dict[Node, frozenset[Node]] = dict.fromkeys(outputs, frozenset())
    ever: dict[Node, frozenset[Node]] = dict(always)
    for node in reversed(order):
        if node not in active or node not in always:
            continue
        if node.op is Op.NAME:
            always[node], ever[node] = always[node] | {node}, ever[node] | {node}
        for arg in node.args:
            always[arg] = always.get(arg, always[node]) & always[node]
            ever[arg] = ever.get(arg, ever[node]) | ever[node]

    crossings = Counter(name for node in operations for name in ever.get(node, ()))
    in_use = {node.label for node in order if node.op is Op.NAME}
    keys: dict[Node | None, str] = {}
    for consumer in [*operations, *[None] * (None in consumers)]:
        own = (
            [name for name in always.get(consumer, ()) if crossings[name] == 1] if consumer else []
        )
        if own:
            keys[consumer] = min(own, key=place.__getitem__).label
            continue
        key = text = _short(consumer, names) if consumer else "output"
        copies = 1
        while key in in_use:
            copies += 1
            key = f"{text} #{copies}"
        in_use.add(key)
        keys[consumer] = key
    return keys


def named_apart(
    roots: Sequence[Node], label: str, names: Mapping[Node, str], labels: dict[str, str]
) -> list[Node]:
    """The roots with a name of its own on each edge that leaves a value inside a scan.

    `labels` gains that name, under the key of the edge.
    """

    def rule(node: Node, new: Node) -> Node:
        if not named_in(node, label):
            return new
        step = node.step
        words = ["carry"] * step.carries + ["x"] * step.xs
        words += [_short(operand, names) for operand in node.args[1 + len(words) :]]
        inner = dict(zip(step.inputs, words))
        outputs = _split(named_apart(step.outputs, label, inner, labels), label, inner, labels)
        step = dataclasses.replace(step, outputs=tuple(outputs))
        return g.scan_of(step, new.args[0], new.args[1:])[0].args[0]

    return g.rewrite(roots, rule)


def _split(
    outputs: Sequence[Node], label: str, names: Mapping[Node, str], labels: dict[str, str]
) -> Sequence[Node]:
    order = g.walk(outputs)
    value = next((node for node in order if (node.op is Op.NAME and node.label == label)), None)
    if value is None:
        return outputs
    uses, active = Uses(order, value, outputs), active_nodes(order, [value])
    smooth = set(g.walk(outputs, active.__contains__)) & active
    operations = {node: own for node, own in uses.operation.items() if node in smooth}
    consumers = [*dict.fromkeys(operations.values()), *[None] * (value in outputs)]
    copies = {
        consumer: g.name(value, labels.setdefault(key, f"{label} to {key}"))
        for consumer, key in edge_keys(outputs, consumers, names).items()
    }
    done: dict[Node, Node] = {}

    def rule(node: Node, new: Node) -> Node:
        if node not in operations:
            return new
        mapping = {value: copies[operations[node]]}
        args = [g.replace([a], mapping)[0] if a in uses.passing else done[a] for a in node.args]
        return g.rebuild(node, args)

    g.rewrite(outputs, rule, done=done)
    return [copies[None] if out is value else done[out] for out in outputs]


def _short(node: Node, names: Mapping[Node, str]) -> str:
    """The top of an operation's formula, in the words of NumPy."""

    def text(part: Node, depth: int) -> str:
        op, args = part.op, part.args
        if part in names or op is Op.NAME:
            return names.get(part, part.attr)
        if op in _UNSEEN or (op is Op.READ and args[1:] == g.axes(args[0].shape)):
            return text(args[-1] if op is Op.REQUIRE else args[0], depth)
        if op is Op.INDEX:
            return _LETTERS[part.number] if 0 <= part.number < len(_LETTERS) else g.brief(part)
        if op in (Op.SCAN, Op.CALL):
            return getattr(part.site, "name", "scan")
        if op is Op.DATA:
            return "table"
        if depth == 0 and args and op is not Op.INPUT:
            return "..."
        if op in _WORDS or op is Op.REDUCE:
            shown = args[:1] if op is Op.REDUCE else args[op is Op.CHOOSE :]
            listed = [_bare(text(arg, depth - 1)) for arg in shown[:_MOST_SHOWN]]
            listed += ["..."] * (len(shown) > _MOST_SHOWN)
            return f"{_WORDS.get(op, part.attr)}({', '.join(listed)})"
        return g.node_text(part, lambda arg: text(arg, max(depth - 1, 0)))

    return _bare(text(node, 3))


def _bare(text: str) -> str:
    """Without parentheses around the whole."""
    depths = list(itertools.accumulate((c == "(") - (c == ")") for c in text))
    return text[1:-1] if len(text) > 1 and all(depths[:-1]) else text


_UNSEEN = {Op.BUILD, "rounded", Op.RESULT, Op.TO_REAL, Op.GROUP, Op.STOP, "shift", Op.REQUIRE}
_WORDS = {Op.SELECT: "where", Op.CHOOSE: "stack", "norm_root": "sqrt", "gap": "subtract"}
_LETTERS, _MOST_SHOWN = "ijkl", 3
