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
from symgrad.base.trees import COMPLEX, unflatten
from symgrad.frontend.solvers.odes.showing import Equations, has_solves
from symgrad.frontend.solvers.showing import BoundVariables
from symgrad.graph import Node, Op
from symgrad.program.binding import bound_sizes
from symgrad.program.definition import Definition, first_of, unused_name
from symgrad.program.inlining import inlined
from symgrad.program.inputs import whole_name
from symgrad.program.labels import entry_names, heads, input_name
from symgrad.program.matching import listed, short_text
from symgrad.program.paper import facts_of, sheet_of, with_variables
from symgrad.program.stepwise import by_steps, has_limit
from symgrad.rewrite.simplify import simplify
from symgrad.show import expression
from symgrad.show.formula import Formula, Sheet
from symgrad.show.matrix.to_sympy import MatrixExpressions
from symgrad.show.scalars import TooLargeError
from symgrad.show.unfolding import running_totals
from symgrad.show.unguarded import on_paper, unguarded

#: SymPy takes exponential time over some small formulas, such as conditions on conditions.
_MOST_SECONDS = 60.0
_AT_LIMIT = "If a loop has converged, it goes on without its test until the derivative settles."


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
