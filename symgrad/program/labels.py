"""What formulas, drawings and reports call a Function's inputs and outputs."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.trees import flatten, unflatten
from symgrad.graph import Op
from symgrad.program.definition import Definition, Target
from symgrad.program.inputs import leaf_names, own_name
from symgrad.program.targets import is_whole
from symgrad.show.formula import Head, Label, left_side
from symgrad.show.text import PlainText


def entry_names(definition: Definition, k: int) -> np.ndarray | None:
    """For an input that the user wrote as a list of symbols, the name of each."""
    symbol = definition.inputs[k].symbol
    if not isinstance(symbol, sp.NDimArray):
        return None
    names = [_shown(entry) for entry in sp.flatten(symbol.tolist())]
    return np.array(names, object).reshape(symbol.shape)


def input_name(definition: Definition, k: int) -> str:
    name, symbol, *_ = definition.inputs[k]
    return name if symbol is None or isinstance(symbol, sp.NDimArray) else _shown(symbol)


def _shown(symbol: Any) -> str:
    return str(own_name(symbol) or getattr(symbol, "name", symbol))


def heads(definition: Definition) -> list[Head]:
    """What to call each output."""
    origin, outputs = definition.origin, definition.program.outputs
    if origin is None:
        used = definition.names() | {*definition.labels}
        tree = definition.results.tree
        keys = tree[1] if tree and not any(tree[2]) else None
        stem = next((name for name in "fFgG" if name not in used), "result")
        names = [str(key) for key in keys] if keys else leaf_names(stem, tree)
        return [Head(Label(name, len(out.shape))) for name, out in zip(names, outputs)]
    inner = heads(origin.parent)
    if origin.method == "pack":
        return inner
    if origin.method == "batch":
        return [head._replace(of=Label(head.of.name, head.of.rank + 1)) for head in inner]
    by = [_label(origin.parent, target) for target in origin.wrt]
    if origin.method in ("grad", "hessian"):  # the output has one element, and its axes are gone
        of = [Head(Label(inner[0].of.name, 0), tuple(map(_only_entry, inner[0].by)))]
    else:
        of = inner
    if origin.method in ("vjp", "hvp"):
        stem = origin.method
        found = [Head(Label(f"{stem}_{x.name}" if len(by) > 1 else stem, x.rank)) for x in by]
    elif origin.method == "jvp":
        names = leaf_names("jvp", origin.parent.results.tree)
        found = [Head(Label(n, len(o.shape))) for n, o in zip(names, origin.parent.program.outputs)]
    else:
        pairs = (
            [(x, y) for x in by for y in by] if origin.method == "hessian" else [(x,) for x in by]
        )
        found = [Head(head.of, (*head.by, *pair)) for head in of for pair in pairs]
    if origin.by_edge:
        found = [
            head._replace(of=head.of._replace(name=f"{head.of.name} via {key}"))
            for head, edges in zip(found, edges_of(definition))
            for key in edges
        ]
    return [*inner, *found] if origin.value else found


def entry_name(definition: Definition, k: int, at: tuple[int, ...] | None) -> str:
    """Such as `df/dx[2]`, or all of `df/dx`. By edge, `k` counts the sums over the edges."""
    origin = definition.origin
    if origin and origin.by_edge:
        definition = dataclasses.replace(definition, origin=origin._replace(by_edge=False))
    head, notation = heads(definition)[k], PlainText({}, lambda *_: "")
    return output_name(head) if at is None else left_side(notation, head, g.as_shape(at))


def output_name(head: Head) -> str:
    """Such as `df/dx`."""
    return PlainText({}, lambda *_: "").derivative(head.of.name, [x.name for x in head.by])


def edges_of(definition: Definition) -> list[dict[str, int]]:
    """For each target of a derivative by edge, the position of each edge's output."""
    origin = definition.origin
    assert origin
    nested = unflatten(definition.results.tree, range(len(definition.program.outputs)))
    pending, found = [(origin.wrt_tree, nested[1] if origin.value else nested)], []
    while pending:
        tree, value = pending.pop()
        if tree is None:
            found.append({key: flatten(k)[0][0] for key, k in value.items()})
        else:
            pending += list(zip(tree[2], value.values() if tree[1] else value))[::-1]
    return found


def _only_entry(label: Label) -> Label:
    return Label(label.name if label.entries is None else label.entries.flat[0], 0)


def _label(parent: Definition, target: Target) -> Label:
    rank, base = len(target.shape), target.pieces[0].base
    if is_whole(target):
        if isinstance(base, str) or base.op is not Op.INPUT:
            return Label(target.name, rank)
        return Label(input_name(parent, base.identity), rank, entry_names(parent, base.identity))
    if any(piece.shape for piece in target.pieces):
        return Label(target.name, rank)
    names: list[Any] = []
    for base, _, position in target.pieces:
        name = base if isinstance(base, str) else base.attr
        entries = None if isinstance(name, str) else entry_names(parent, name)
        at = tuple(map(g.fixed, position))
        if entries is not None and None not in at:
            names.append(entries[at])
        else:
            name = name if isinstance(name, str) else input_name(parent, name)
            names.append(f"{name}[{', '.join(map(g.brief, position))}]" if at else name)
    return Label(target.name, rank, np.array(names, object).reshape([n.attr for n in target.shape]))
