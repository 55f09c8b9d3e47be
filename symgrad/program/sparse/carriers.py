"""What a sparse Function differentiates, held so that `bind`, `pack` and pickling apply to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.base.progress import stage, waiting
from symgrad.base.trees import Tree, flatten, unflatten
from symgrad.compile import derivative_program
from symgrad.derive.jacobian import picked_jacobian
from symgrad.derive.marking import Marker, with_order_raised
from symgrad.frontend.array import Array
from symgrad.functions.marks import unmarked
from symgrad.graph import Check, Node, Op, Program
from symgrad.native.float_mode import in_default_mode
from symgrad.program import derivatives, packing
from symgrad.program.definition import Definition, Origin, Piece, Target
from symgrad.program.targets import bases_of, gather_all
from symgrad.rewrite.careful.haste import with_haste

_PACKED = "a packed input"


class Layout(NamedTuple):
    """What the outputs of a carrier are: the values, what is differentiated, and then for each
    piece of each target its base (unless that is a label), an array of its shape, and its position.
    """

    values: int
    outputs: int
    #: For each piece of each target, the label that is its base, if one is, and the base's rank.
    pieces: tuple[tuple[tuple[str | None, int], ...], ...]
    #: How the values and the matrices nest together, and the matrices alone.
    tree: Tree
    matrices: Tree


@waiting("differentiating")
@stage("deriving")
def carried(origin: Origin, checks: Sequence[Check]) -> tuple[Definition, Layout]:
    """The carrier: a Definition with the arguments of the derivative, which is never compiled."""
    parent = origin.parent
    outputs, tree = derivatives.differentiated(origin)
    values = parent.program.outputs if origin.value else ()
    roots, pieces = [*values, *outputs], []
    for target in origin.wrt:
        own = []
        for base, shape, position in target.pieces:
            roots += [base] if isinstance(base, Node) else []
            roots += [g.build(shape, i) for i in (g.integer(0), *position)]
            own.append((None if isinstance(base, Node) else base, len(position)))
        pieces.append(tuple(own))
    roots = with_order_raised(roots, bases_of(origin.wrt), derivatives.steps_of(origin))
    program = derivative_program(parent.program.inputs, roots, [*parent.program.checks, *checks])
    program = with_haste(program, False)  # The pattern follows from the masks.
    sums = parent.results.sums if origin.value else {}
    blocks = unflatten(tree, [unflatten(origin.wrt_tree, [0] * len(pieces))] * len(outputs))
    whole = (unflatten(parent.results.tree, values), blocks) if origin.value else blocks
    layout = Layout(len(values), len(outputs), tuple(pieces), flatten(whole)[1], flatten(blocks)[1])
    return parent.computing(program, flatten(program.outputs)[1], sums), layout


def parts(
    carrier: Definition, layout: Layout
) -> tuple[Sequence[Node], Sequence[Node], list[Target]]:
    """The values, what is differentiated, and the targets, each as one vector."""
    roots, count = carrier.program.outputs, layout.values + layout.outputs
    rest = iter(roots[count:])

    def piece(label: str | None, rank: int) -> Piece:
        base, shape = next(rest) if label is None else label, next(rest).shape
        return Piece(base, shape, tuple([g.peek(g.element(next(rest))) for _ in range(rank)]))

    targets = []
    for own in layout.pieces:
        pieces = tuple([piece(*one) for one in own])
        targets.append(
            Target("", (sum((g.volume(p.shape) for p in pieces), g.integer(0)),), pieces)
        )
    return roots[: layout.values], roots[layout.values : count], targets


def packed(
    carrier: Definition, layout: Layout, by_object: Any, by_name: Mapping[str, Any]
) -> Definition:
    # An input that becomes a part of another must stay a node of its own to differentiate by.
    bases = bases_of(parts(carrier, layout)[2])
    named = {b: g.name(b, _PACKED) for b in bases if isinstance(b, Node) and b.op is Op.INPUT}
    program = carrier.program.with_roots(g.replace(carrier.program.roots, named))
    return packing.pack(
        carrier.computing(program, carrier.results.tree, carrier.results.sums), by_object, by_name
    )


def outline(carrier: Definition, layout: Layout) -> Definition:
    """A Definition with the right arguments and shapes, and zeros for the matrices."""
    values, outputs, targets = parts(carrier, layout)
    zeros = [g.build((g.volume(o.shape), *t.shape), g.ZERO) for o in outputs for t in targets]
    program = Program(carrier.program.inputs, (*values, *zeros))
    return carrier.computing(program, layout.tree, carrier.results.sums)


@in_default_mode
def dense(carrier: Definition, layout: Layout) -> Definition:
    """The derivative with an array of two axes for each matrix."""
    values, outputs, targets = parts(carrier, layout)
    bases, roots = bases_of(targets), list(values)
    rows = picked_jacobian([*map(unmarked, outputs)], bases, partial(gather_all, targets))
    marker = Marker(outputs)
    for output, row in zip(outputs, rows):
        height = Array(g.volume(output.shape))
        roots += [
            marker(Array(block).reshape(height, Array(*target.shape))._node, bases)
            for block, target in zip(row, targets)
        ]
    roots = g.transform(
        roots, lambda n: n.args[0] if (n.op is Op.NAME and n.label == _PACKED) else n
    )
    program = derivative_program(carrier.program.inputs, roots, carrier.program.checks)
    return carrier.computing(program, layout.tree, carrier.results.sums)
