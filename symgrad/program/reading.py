"""A Function as SymPy, and as a formula, in the user's own names."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.algebra.atoms import long_axes
from symgrad.algebra.polynomials import BeyondAlgebraError
from symgrad.base.budget import within
from symgrad.base.errors import InputError, ShapeError, UnsupportedError
from symgrad.base.trees import COMPLEX, flatten, unflatten
from symgrad.frontend.solvers.odes.showing import Equations, has_solves
from symgrad.frontend.solvers.showing import BoundVariables
from symgrad.graph import Node, Op
from symgrad.program.binding import bound_sizes
from symgrad.program.definition import Definition, Target, unused_name
from symgrad.program.inlining import inlined
from symgrad.program.inputs import leaf_names, own_name, whole_name
from symgrad.program.matching import listed, short_text
from symgrad.program.paper import facts_of, sheet_of, with_variables
from symgrad.program.stepwise import by_steps, has_limit
from symgrad.program.targets import is_whole
from symgrad.rewrite.simplify import simplify
from symgrad.show import expression
from symgrad.show.formula import Formula, Head, Label, Sheet, left_side
from symgrad.show.matrix.to_sympy import MatrixExpressions
from symgrad.show.scalars import TooLargeError
from symgrad.show.text import PlainText
from symgrad.show.unfolding import running_totals
from symgrad.show.unguarded import on_paper, unguarded

#: SymPy takes exponential time over some small formulas, such as conditions on conditions.
_MOST_SECONDS = 60.0
_AT_LIMIT = "If a loop has converged, it goes on without its test until the derivative settles."


def first_of(definition: Definition) -> Definition:
    """The Function that the user wrote, from which this one was made."""
    while definition.origin:
        definition = definition.origin.parent
    return definition


def to_sympy(definition: Definition, given: Mapping[str, Any]) -> Any:
    try:
        return _by_entries(definition, given)
    except UnsupportedError as error:
        if isinstance(error, TooLargeError) or (found := _as_matrices(definition, given)) is None:
            raise
        return unflatten(definition.results.tree, found)


def _as_matrices(definition: Definition, given: Mapping[str, Any]) -> list[Any] | None:
    """Matrix expressions for the outputs, if some size is left symbolic and there are any."""
    program, sizes = definition.original, _given_sizes(definition, given)
    is_listed = any(isinstance(own.symbol, sp.NDimArray) for own in definition.inputs)
    if is_listed or definition.arguments.bound or sizes.keys() >= {*g.sizes_in(program.inputs)}:
        return None
    leaves = definition.sympy_leaves()
    numbers = {leaves[size]: n.literal for size, n in sizes.items() if size in leaves}
    leaves = {node: leaf.subs(numbers) for node, leaf in leaves.items()}
    leaves |= {size: sp.Integer(n.literal) for size, n in sizes.items()}
    names = {node: own.name for node, own in zip(program.inputs, definition.inputs)}
    roots = unguarded(program.outputs, first_of(definition).original.outputs)
    sheet = sheet_of(definition, roots, heads(definition), names)
    if sheet is None or any(
        len(f.shape) < len(long_axes(r.shape)) for f, r in zip(sheet.results, roots)
    ):
        return None
    try:
        found = list(map(MatrixExpressions(leaves).of, sheet.results))
    except BeyondAlgebraError:
        return None
    is_row = [len(root.shape) == 2 and long_axes(root.shape) == [1] for root in roots]
    return [sp.Transpose(value) if turn else value for value, turn in zip(found, is_row)]


def _by_entries(definition: Definition, given: Mapping[str, Any]) -> Any:
    definition = by_steps(definition)
    program, leaves = definition.original, definition.sympy_leaves()
    sizes = _given_sizes(definition, given)
    roots = list(program.outputs)
    if definition.arguments.bound:
        nodes = list(program.inputs)
        for k, (value, _) in definition.arguments.bound.items():
            nodes[k] = g.data(np.asarray(value, g.NUMPY_DTYPES[nodes[k].dtype]))
        fixed = g.replace(nodes, sizes)
        leaves |= {new: leaves[old] for old, new in zip(nodes, fixed) if old.op is Op.INPUT}
        roots = inlined(definition, fixed)
    roots = BoundVariables(roots, definition.names(), with_roots=False).roots
    roots = unguarded(roots, first_of(definition).original.outputs)
    for failed, diagnostic in program.checks:
        if g.replace([failed], sizes)[0] is g.TRUE:
            raise diagnostic.error()
    numbers = {size: value.literal for size, value in sizes.items()}
    roots = on_paper(simplify(running_totals(roots, sizes)))
    try:
        found = within(_MOST_SECONDS, lambda: expression.to_sympy(roots, leaves | numbers))
    except (TimeoutError, RecursionError):
        raise TooLargeError from None
    parts = {
        leaves[program.inputs[k]]: part(z)
        for parameter in definition.arguments.parameters
        if parameter.tree == COMPLEX and not program.inputs[parameter.slots[0]].shape
        for z in [sp.Symbol(whole_name(leaves[program.inputs[parameter.slots[0]]]), complex=True)]
        for k, part in zip(parameter.slots, (sp.re, sp.im))
    }
    return unflatten(definition.results.tree, [x.xreplace(parts) if parts else x for x in found])


def _given_sizes(definition: Definition, given: Mapping[str, Any]) -> dict[Node, Node]:
    known = {size.size_name: size for size in g.sizes_in(definition.program.inputs)}
    sizes = {size: n for size, n in bound_sizes(definition).items() if n.op is Op.CONST}
    for name, value in given.items():
        if name not in known:
            own = f"Its sizes are {listed(known)}." if known else "It has none."
            raise InputError(f"to_sympy was given {name}, which is no size of this Function. {own}")
        try:
            number = operator.index(value)
        except TypeError:
            number = None
        if number is None or isinstance(value, bool) or (number < 0 and not known[name].signed):
            raise ShapeError(
                f"The size {name} must be a whole number, 0 or more, not {short_text(value)}."
            )
        if sizes.setdefault(known[name], g.integer(number)).literal != number:
            raise ShapeError(f"The bound data make {name} {sizes[known[name]]}, not {number}.")
    return sizes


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


def formula(definition: Definition, style: str = "matrix") -> Formula:
    if style not in ("matrix", "index"):
        raise InputError(f'style is "matrix" or "index", not {short_text(style)}.')
    notes = [_AT_LIMIT] * has_limit(definition)
    definition = by_steps(definition)
    program = definition.original
    names: dict[Node, str] = {}
    mapping: dict[Node, Node] = {}
    used: set[str] = set()

    def claim(node: Node, name: str) -> Node:
        names[node] = unused_name(name, used)
        used.add(names[node])
        return node

    for k, node in enumerate(program.inputs):
        entries = entry_names(definition, k)
        if entries is None:
            claim(node, input_name(definition, k))
        elif entries.size:
            items = [claim(g.placeholder(node.dtype, ()), name) for name in entries.flat]
            for axis in reversed(g.axes(node.shape)):
                n = g.extent(axis).literal
                items = [g.choose(axis, items[j : j + n]) for j in range(0, len(items), n)]
            mapping[node] = g.build(node.shape, items[0])
    written = first_of(definition).original.outputs
    shown = BoundVariables(program.outputs, {*used, *definition.labels})
    program = dataclasses.replace(program, outputs=tuple(shown.roots))
    names, notes = names | shown.names, notes + shown.notes
    if has_solves(program.outputs):
        own = Equations(g.replace(program.outputs, mapping), names, heads(definition))
        return Formula(own.sheet(unguarded(own.roots, written)), [*notes, *own.notes])
    roots = unguarded(program.outputs, written)
    is_plain = style == "matrix" and not (mapping or shown.names)
    sheet = sheet_of(definition, roots, heads(definition), names) if is_plain else None
    if sheet:
        return Formula(sheet, notes, [(names[k], v) for k, v in facts_of(definition).items()])
    roots = g.replace(with_variables(definition, roots), mapping)
    return Formula(Sheet(roots, heads(definition), names), notes)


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
