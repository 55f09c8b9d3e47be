"""What every pass may take for granted, and must leave true."""

from __future__ import annotations

import functools
import itertools
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from symgrad.graph.arrays import Table, axes
from symgrad.graph.node import Node, walk
from symgrad.graph.opaque import Site, Step, result_types, walk_steps
from symgrad.graph.ops import BOOL, INT, REAL, TUPLE, Level, Op, Operation
from symgrad.graph.printing import brief
from symgrad.graph.program import Diagnostic

_KINDS = ("sum", "prod", "max", "min", "any")
#: The arguments that have the node's own dtype.
_LIKE_RESULT = {
    **dict.fromkeys([Op.SELECT, Op.CHOOSE, Op.REQUIRE], slice(1, None)),
    **dict.fromkeys([Op.READ, Op.REDUCE, Op.BUILD, Op.NAME], slice(1)),
}


class MalformedGraphError(AssertionError):
    """A bug in a pass."""


def verify(
    roots: Sequence[Node], level: Level = Level.PROGRAM, verified: set[Node] | None = None
) -> None:
    """Raises unless the roots are closed, and each node is as its operation is declared.

    The nodes in `verified` are passed over, and the others are added to it.
    """
    verified = set() if verified is None else verified
    for node in walk_steps(roots) if not verified.issuperset(roots) else ():
        if node not in verified:
            for fault in _faults(node, level):
                raise MalformedGraphError(f"{node.op} {fault}: {_shown(node)}")
            verified.add(node)
    for root in roots:
        if root.free:
            raise MalformedGraphError(f"a root has free indices: {_shown(root)}")


def _shown(node: Node) -> str:
    try:
        return brief(node, 3)
    except (AttributeError, IndexError, TypeError):
        return f"{node.op}({', '.join(arg.op for arg in node.args)})"


def _faults(node: Node, level: Level) -> Iterator[str]:
    op, args = node.op, node.args
    if op.level not in (Level.PROGRAM, level):
        yield f"is {op.level.name.lower()}, and may not stand here"
    kinds = _argument_kinds(op, len(args))
    if len(kinds) != len(args) or not all(map(_is_of_kind, args, kinds)):
        yield f"takes ({', '.join(op.args)})"
    if node.dtype != (op.dtype or node.dtype) or (node.dtype == TUPLE) != (op.dtype == TUPLE):
        yield f"cannot be {node.dtype}"
    if not isinstance(node.attr, _attribute_type(op.attr)):
        yield f"has the attribute {node.attr!r}"
    if any(arg.dtype != node.dtype for arg in args[_LIKE_RESULT.get(op, slice(0))]):
        yield f"is {node.dtype}, and its arguments are not"
    if node.shape != _shape(node) or any(length.free for length in node.shape):
        yield "has a wrong shape"
    if node.free and (node.shape or node.dtype == TUPLE):
        yield "is no scalar, yet has free indices"
    if op is Op.READ and not 0 < len(args) - 1 == len(args[0].shape):
        yield "needs one index for each axis"
    elif op is Op.BUILD and not args[0].free.issubset(axes(node.shape)):
        yield "does not bind all the indices of its body"
    elif op is Op.REDUCE and (node.kind not in _KINDS or not node.free.isdisjoint(args[1:])):
        yield "is of an unknown kind, or does not bind its indices"
    elif op is Op.RESULT and node.dtype != result_types(args[0])[node.number][0]:
        yield "has not the dtype that its source gives"
    elif op is Op.CALL and len(args) != node.site.rank + len(node.site.leading):
        yield "has not the operands that its site lists"
    elif op is Op.SCAN:
        yield from _scan_faults(node.step, *args)


@functools.cache
def _argument_kinds(op: Operation, count: int) -> list[str]:
    if not (op.args and op.args[-1].startswith("*")):
        return op.args
    return [*op.args[:-1], *itertools.repeat(op.args[-1][1:], count - len(op.args) + 1)]


def _is_of_kind(arg: Node, kind: str) -> bool:
    if kind in (REAL, INT, BOOL, TUPLE):
        return arg.dtype == kind and not arg.shape
    if kind == "index":
        return arg.op is Op.INDEX
    return arg.dtype != TUPLE and (kind == "value" or not arg.shape)


@functools.cache
def _attribute_type(field: str | None) -> Any:
    if field is None:
        return type(None)
    records = {kind.__name__: kind for kind in (Diagnostic, Site, Step, Table)}
    hint = typing.get_type_hints(Node, localns=records)[field]
    if isinstance(hint, types.UnionType):
        return hint
    return object if hint is Any else typing.get_origin(hint) or hint


def _shape(node: Node) -> tuple[Node, ...]:
    if node.op is Op.RESULT:
        return result_types(node.args[0])[node.number][1]
    if node.op is Op.NAME:
        return node.args[0].shape
    if node.op is Op.BUILD:
        return node.args[1:]
    return node.args if node.op in (Op.INPUT, Op.DATA) else ()


def _scan_faults(step: Step, length: Node, *operands: Node) -> Iterator[str]:
    if len(operands) != len(step.inputs):
        yield "has not one operand for each input of its step"
    for k, (slot, operand) in enumerate(zip(step.inputs, operands)):
        rows = (length,) * (step.carries <= k < step.carries + step.xs)
        if (operand.dtype, len(operand.shape)) != (slot.dtype, len(rows + slot.shape)):
            yield f"has an operand {k} that does not fit its step"
    for slot, following in zip(step.inputs[: step.carries], step.outputs):
        if (slot.dtype, len(slot.shape)) != (following.dtype, len(following.shape)):
            yield "changes the type of a carry"
    is_counted = [slot.dtype for slot in step.inputs[: min(step.carries, 2)]] == [BOOL, INT]
    if step.control.exits and (step.xs or len(step.outputs) > step.carries or not is_counted):
        yield "is a while with rows, or without its condition and count"
    if step.control.size in walk([n for a in (*operands, *step.outputs) for n in a.shape]):
        yield "has its size outside its step"
    used = {node for node in walk(step.outputs) if node.op is Op.INPUT or node in step.outputs}
    if any(node.free or (node.op is Op.INPUT and node not in step.inputs) for node in used):
        yield "has a step that is not closed"
