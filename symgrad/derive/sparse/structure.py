"""What sizes and integer arguments alone say about a graph: all that a pattern may depend on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symgrad import graph as g
from symgrad.graph import FALSE, TRUE, Node, Op
from symgrad.graph.searching import Holding

_PASSING_ZEROS = {Op.ADD, *g.PRODUCT_OPS, Op.NAME, Op.STOP, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD}


class Structure:
    """Answers about nodes, remembered, since the streams of a Jacobian share most of theirs.

    No real number counts as structural: two kernels may round it differently. See `known`.
    """

    def __init__(
        self, varying: Iterable[Node] = (), masks: Iterable[Node] = (), known: Iterable[Node] = ()
    ) -> None:
        """Of the inputs, `varying` ones hold data, `masks` are upper bounds, and `known` exact."""
        self._has_data = Holding(_is_data, lambda node: node.dtype != g.REAL)
        self._has_data.known |= dict.fromkeys(varying, True) | dict.fromkeys(known, False)
        self._bounds = {mask: (g.build(mask.shape, FALSE), mask) for mask in masks}
        self._scans: dict[Node, dict[int, Node]] = {}
        self._support: dict[Node, Node] = {}

    def is_structural(self, node: Node) -> bool:
        is_simple = node.plain and node.dtype == g.INT and node.op in (Op.CONST, Op.INDEX, Op.SIZE)
        return is_simple or not self._has_data(node)

    def possible(self, condition: Node) -> Node:
        """A structural condition, or array of them, that holds wherever this one can."""

        def is_open(node: Node) -> bool:
            return node.dtype == g.BOOL and not self.is_structural(node)

        for node in g.walk([condition], is_open, self._bounds):
            if node.dtype == g.BOOL:
                self._bounds[node] = self._bounded(node) if is_open(node) else (node, node)
        return self._bounds[condition][1]

    def _bounded(self, node: Node) -> tuple[Node, Node]:
        """Where the node is true whatever the data, and where it is for some."""
        op, args, bounds = node.op, node.args, self._bounds
        if op is Op.NOT:
            return ~bounds[args[0]][1], ~bounds[args[0]][0]
        if op is Op.SELECT:
            when, yes, no = (bounds[arg] for arg in args)
            low, high = ((when[k] & yes[k]) | (~when[1 - k] & no[k]) for k in (0, 1))
            return low, high
        if op is Op.NAME:
            return bounds[args[0]]
        is_monotone = op in (Op.AND, Op.OR, Op.REDUCE, Op.BUILD, Op.READ, Op.CHOOSE)
        if is_monotone and all(arg.dtype == g.BOOL or self.is_structural(arg) for arg in args):
            sides = [[bounds[a][k] if a.dtype == g.BOOL else a for a in args] for k in (0, 1)]
            return g.rebuild(node, sides[0]), g.rebuild(node, sides[1])
        high = g.build(node.shape, TRUE)
        if op is Op.RESULT and args[0].op is Op.SCAN and not args[0].step.control.is_dynamic:
            if args[0] not in self._scans:
                self._scans[args[0]] = self._scanned(args[0])
            high = self._scans[args[0]][node.number]
        return g.build(node.shape, FALSE), high

    def _scanned(self, node: Node) -> dict[int, Node]:
        """The upper bound of each Boolean result, from a scan of the masks alone."""
        step, (length, *operands) = node.step, node.args
        slots = [g.placeholder(slot.dtype, slot.shape) for slot in step.inputs]
        outputs = g.replace(step.outputs, dict(zip(step.inputs, slots)))
        masks = [slot for slot in slots if slot.dtype == g.BOOL]
        varying = {slot for slot, value in zip(slots, operands) if not self.is_structural(value)}
        while True:
            inner = Structure(varying, masks)
            carried = zip(slots[: step.carries], outputs)
            more = {slot for slot, out in carried if not inner.is_structural(out)}
            if more <= varying:
                break
            varying |= more

        values = {
            k: self.possible(value) if value.dtype == g.BOOL else value
            for k, value in enumerate(operands)
            if value.dtype == g.BOOL or slots[k] not in varying
        }
        first_constant = step.carries + step.xs
        carries = [k for k in values if k < step.carries]
        kept = carries + [
            k for k, o in enumerate(outputs) if k >= step.carries and o.dtype == g.BOOL
        ]
        nexts = [inner.possible(o) if o.dtype == g.BOOL else o for o in (outputs[k] for k in kept)]
        results = g.scan(
            length,
            [(slots[k], values[k]) for k in carries],
            [(slots[k], values[k]) for k in values if step.carries <= k < first_constant],
            g.replace(nexts, {slots[k]: values[k] for k in values if k >= first_constant}),
            step.control,
        )
        return dict(zip(kept, results))

    def support(self, value: Node) -> Node:
        """A structural condition outside which a constant factor, like `eye(n)`, makes it zero."""

        def is_open(node: Node) -> bool:
            return node.dtype == g.REAL and node.op in _PASSING_ZEROS

        for node in g.walk([value], is_open, self._support):
            if node.dtype == g.REAL:
                self._support[node] = self._supported(node)
        return self._support[value]

    def _supported(self, node: Node) -> Node:
        op, args = node.op, node.args
        if op is Op.CONST:
            return g.boolean(node.value != 0)
        if op is Op.DATA and not node.table.values.all():
            return g.data(node.table.values != 0)
        if op not in _PASSING_ZEROS:
            return g.build(node.shape, TRUE)
        parts: Sequence[Node] = [self._support[a] if a.dtype == g.REAL else a for a in args]
        if op in (Op.NEG, Op.DIV, Op.NAME, Op.STOP):
            return parts[0]
        if op in (Op.ADD, Op.MUL):
            return (g.any_of if op is Op.ADD else g.all_of)(parts)
        if op is Op.SELECT and not (node.plain and self.is_structural(args[0])):
            return parts[1] | parts[2]  # the adjoint's own mask has this condition already
        if all(arg.dtype == g.REAL or self.is_structural(arg) for arg in args):
            return g.rebuild(node, parts)
        return TRUE


def _is_data(node: Node) -> bool:
    if node.op is Op.SCAN:
        return any(part.dtype == g.REAL for part in g.walk_steps([node]))
    return (
        node.dtype == g.REAL or node.op is Op.CALL or (node.op is Op.INPUT and node.dtype != g.INT)
    )
