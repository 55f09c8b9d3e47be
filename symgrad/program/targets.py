"""What to differentiate by: every form of `wrt`, as entries of inputs and named values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import DerivativeError, Error, InputError
from symgrad.base.trees import Tree, flatten, unflatten
from symgrad.derive.reverse import axes_of
from symgrad.frontend.array import Array, as_node
from symgrad.frontend.sympy.complex_symbols import split
from symgrad.graph import Check, Node, Op, Shape
from symgrad.program.definition import Definition, Parameter, Piece, Target
from symgrad.program.matching import identity_of, listed, short_text
from symgrad.rewrite.requirements import discharge


def resolve(definition: Definition, wrt: Any) -> tuple[tuple[Target, ...], Tree, list[Check]]:
    """The targets, how their results nest, and the checks that their indices are in range."""
    resolver = _Resolver(definition)
    if wrt is None:
        nested = resolver.everything()
    else:
        items, tree = flatten(wrt)
        items, tree = flatten(unflatten(tree, map(split, items)))
        nested = unflatten(tree, map(resolver.item, items))
    boxes, tree = flatten(nested)
    if not boxes:
        raise DerivativeError("wrt is empty. Leave it out to differentiate by every input.")
    return tuple([target for [target] in boxes]), tree, resolver.checks


def named_values(definition: Definition, via: Any) -> tuple[Node, ...]:
    """The nodes for the argument `via`."""
    found = []
    for item in via if isinstance(via, list | tuple) else [] if via is None else [via]:
        label = item if isinstance(item, str) else _label_of(item)
        node = definition.labels.get(label or "")
        if not isinstance(node, Node):
            problem = "is inside a scan" if node else "is no named value of this Function"
            hint = " In a scan, name the value that branches, and differentiate by it with by_edge."
            raise DerivativeError(
                f"via={short_text(item)} {problem}. It takes a value that sg.name has named, "
                f"outside any scan, or its name.{hint if node else ''}"
            )
        found.append(node)
    return tuple(found)


def _label_of(item: Any) -> str | None:
    if not isinstance(item, Array | sp.Basic | sp.MatrixBase | sp.NDimArray):
        return None
    node = as_node(item)
    return node.label if node.op is Op.NAME else None


def bases_of(targets: Sequence[Target]) -> list[Node | str]:
    return list(dict.fromkeys(piece.base for target in targets for piece in target.pieces))


def is_whole(target: Target) -> bool:
    """Whether the target is one input or named value, as it is."""
    if len(target.pieces) != 1:
        return False
    [(base, shape, position)] = target.pieces
    is_all = isinstance(base, str) or base.shape == shape
    return is_all and target.shape == shape and position == g.axes(shape)


def gather(target: Target, results: Mapping[Node | str, Node], lead: Shape = ()) -> Node:
    """The target's entries of arrays whose shapes are `lead + base.shape`."""
    if is_whole(target):
        return results[target.pieces[0].base]
    before, at = g.axes(lead), g.axes(target.shape, len(lead))

    def entry(piece: Piece, where: Sequence[Node]) -> Node:
        position = g.substitute_all(piece.position, dict(zip(g.axes(piece.shape), where)))
        return g.read(results[piece.base], (*before, *position))

    if len(target.pieces) == 1 and target.pieces[0].shape == target.shape:
        return g.build(lead + target.shape, entry(target.pieces[0], at))
    flat, start = g.flat_position(at, target.shape), g.integer(0)
    stretches = []
    for is_scalar, group in itertools.groupby(target.pieces, lambda piece: not piece.shape):
        if is_scalar:
            entries = [entry(piece, ()) for piece in group]
            stretches.append((start + len(entries), g.choose(flat - start, entries)))
            start += len(entries)
            continue
        for piece in group:
            end = start + g.volume(piece.shape)
            stretches.append((end, entry(piece, g.unravelled(flat - start, piece.shape))))
            start = end
    body = stretches.pop()[1]
    for end, value in reversed(stretches):
        body = g.select(flat < end, value, body)
    return g.build(lead + target.shape, body)


def gather_all(targets: Sequence[Target], results: Sequence[Node], lead: Shape = ()) -> list[Node]:
    """`gather` for each target, from one result for each of `bases_of(targets)`."""
    by_base = dict(zip(bases_of(targets), results))
    return [gather(target, by_base, lead) for target in targets]


def _located(scalar: Node) -> tuple[Node, tuple[Node, ...]] | None:
    """The input or named value that a scalar is an element of, and its position there."""
    scalar = g.peek(scalar)
    if scalar.op in (Op.INPUT, Op.NAME, Op.SIZE) and not scalar.free:
        return scalar, ()
    if scalar.op is Op.READ and scalar.args[0].op in (Op.INPUT, Op.NAME):
        return scalar.args[0], scalar.args[1:]
    if scalar.op is Op.TO_REAL:
        return _located(scalar.args[0])
    if scalar.op is Op.SELECT and scalar.args[0].plain:
        # An index that may be negative reads at one of two places.
        a, b = (_located(side) if side.free or side.args else None for side in scalar.args[1:])
        if a and b and a[0] is b[0]:
            return a[0], tuple([g.select(scalar.args[0], i, j) for i, j in zip(a[1], b[1])])
    return None


class _Resolver:
    """A target is boxed in a list, since it is a tuple itself and `flatten` would open it."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.nodes, self.parameters = definition.program.inputs, definition.arguments.parameters
        self.leaves, self.sizes = definition.symbols.leaves, definition.symbols.sizes
        self.checks: list[Check] = []

    def everything(self) -> Any:
        found = [self.parameter(p) for p in self.parameters if self.floating(p)]
        if not found:
            raise DerivativeError("This Function has no floating input to differentiate by.")
        return found[0] if len(found) == 1 else tuple(found)

    def floating(self, parameter: Parameter) -> bool:
        inputs = self.definition.inputs
        return any(
            self.nodes[k].dtype == g.REAL and not getattr(inputs[k].symbol, "is_integer", False)
            for k in parameter.slots
        )

    def parameter(self, parameter: Parameter) -> Any:
        slots = parameter.slots
        is_mixed = parameter.tree and any(self.nodes[k].dtype == g.REAL for k in slots)
        boxes = [
            None
            if is_mixed and self.nodes[k].dtype != g.REAL
            else [self.view(self.definition.inputs[k].name, self.nodes[k])]
            for k in slots
        ]
        return _without_none(unflatten(parameter.tree, boxes))

    def item(self, item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.dtype == object:
            return [self.joined(item.ravel().tolist(), item.shape)]
        if isinstance(item, np.ndarray | float | int):
            hint = "Name the input here, and pass its value to the Function that you get."
            if isinstance(item, int):
                hint = f"Positions are not accepted. {hint}"
            raise self.stranger(short_text(item), hint)
        if isinstance(item, list):
            return [self.joined(item, None)]
        if isinstance(item, sp.MatrixBase | sp.NDimArray) and not _label_of(item):
            is_column = isinstance(item, sp.MatrixBase) and item.shape[1] == 1
            return [self.joined(sp.flatten(item.tolist()), item.shape[: 1 if is_column else None])]
        if isinstance(item, str):
            return self.by_name(item)
        leaf = self.leaf(identity_of(item))
        if leaf is not None and not isinstance(item, Array):
            return [self.view(short_text(item), leaf)]
        return [self.expression(item)]

    def leaf(self, identity: Any) -> Node | None:
        """The `to_sympy()` of an `sg.array` stands for it too."""
        identity = str(identity) if isinstance(identity, str) else identity
        is_symbol = type(identity) in (sp.Symbol, sp.IndexedBase)
        return self.leaves.get(identity) or (self.leaves.get(identity.name) if is_symbol else None)

    def by_name(self, name: str) -> Any:
        definition = self.definition
        label = definition.labels.get(name)
        parameters = [p for p in self.parameters if p.name == name]
        leaves = [v for key, v in self.leaves.items() if getattr(key, "name", key) == name]
        leaves += [node for node, own in zip(self.nodes, definition.inputs) if own.name == name]
        if label and (parameters or leaves):
            if not (isinstance(label, Node) and label.args[0] in leaves):
                raise InputError(f"{name!r} names both an input and another value. Rename one.")
        elif label:
            return [self.named(label)]
        if parameters:
            return self.parameter(parameters[0])
        if len(set(leaves)) > 1:
            raise DerivativeError(f"Several inputs are called {name!r}. Pass the object itself.")
        if not leaves:
            own = (one.name for one in definition.inputs)
            if paths := [path for path in own if f"_{name}_" in f"{path}_"]:
                raise self.stranger(repr(name), f"Name an array by its path: {listed(paths)}.")
            hint = 'For a slice, use the array itself: x = sg.array("x", shape), then x[1:].'
            hint += " For an entry of a dict, give its key."
            raise self.stranger(repr(name), hint if "[" in name or "." in name else None)
        return [self.view(name, leaves[0])]

    def named(self, label: Node | str) -> Target:
        if isinstance(label, Node):
            return self.view(label.label, label)
        shape = tuple(map(g.extent, axes_of(label, self.definition.program.outputs)))
        return Target(label, shape, (Piece(label, shape, g.axes(shape)),))

    def view(self, text: str, value: Node) -> Target:
        """The target for a value in the program's terms, which only picks entries of a base."""
        if value.op is Op.NAME and value.free:
            raise DerivativeError(f"{text} depends on an index. Name a whole array instead.")
        place = _located(g.element(value))
        if place is None:
            raise self.stranger(text)
        base, position = place
        if base.dtype != g.REAL:
            raise DerivativeError(
                f"{text} holds {'Booleans' if base.dtype == g.BOOL else 'integers'}, or is used as "
                "a size or an index, so there is no derivative with respect to it."
            )
        if base.op is Op.INPUT and base.identity in self.definition.arguments.bound:
            raise DerivativeError(f"{text} has been bound. Take the derivative before bind.")
        return Target(text, value.shape, (Piece(base, value.shape, position),))

    def expression(self, item: Any) -> Target:
        """An entry or slice, or a named value, as the user wrote it."""
        definition, text = self.definition, short_text(item)
        if not isinstance(item, Array | sp.Basic | sp.MatrixBase | sp.NDimArray):
            raise self.stranger(text)
        try:
            node = as_node(item)
        except Error as error:
            raise self.stranger(text) from error
        if node.op is Op.NAME and node.label in definition.labels:
            return self.named(definition.labels[node.label])
        [node], checks = discharge([node])
        place = _located(g.element(node))
        if place is None:
            raise self.stranger(text)
        base, position = place
        value = (
            definition.labels.get(base.label) if base.op is Op.NAME else self.leaf(base.identity)
        )
        if not isinstance(value, Node):
            raise self.stranger(text)
        if isinstance(item, Array) and node is not base:
            text = f"{base.attr}[{'...' if node.shape else ', '.join(map(g.brief, position))}]"

        # After `batch`, the user's expression is about each row.
        extra = len(value.shape) - len(base.shape)
        lead, row = value.shape[:extra], value.shape[extra:]
        own = {n: m for n, m in zip(base.shape, row) if n.op is Op.SIZE}
        batches = sum(origin.method == "batch" for origin in definition.origins())
        if not 0 <= extra <= batches or tuple(self.translated(base.shape, own, text)) != row:
            raise DerivativeError(
                f"wrt has a {base.attr} of shape {g.shape_text(base.shape)}, but this Function's "
                f"has shape {g.shape_text(value.shape)}."
            )
        where = [g.build(node.shape, i) for i in position]
        moved = self.translated([*node.shape, *where, *(c.failed for c in checks)], own, text)
        rank, count = len(node.shape), len(where)
        shape, where = tuple(moved[:rank]), moved[rank : rank + count]
        self.checks += [Check(new, c.diagnostic) for new, c in zip(moved[rank + count :], checks)]
        inside = [g.peek(g.read(i, g.axes(shape, len(lead)))) for i in where]
        return self.view(text, g.build(lead + shape, g.read(value, (*g.axes(lead), *inside))))

    def translated(self, roots: Sequence[Node], sizes: dict[Node, Node], text: str) -> list[Node]:
        """Index arithmetic in the user's leaves, in the program's terms."""
        mapping = dict(sizes)
        order = g.walk(roots)
        for node in order:
            if node.op is Op.SIZE and node not in mapping:
                if node.size_name not in self.sizes:
                    raise self.stranger(text)
                mapping[node] = self.sizes[node.size_name]
        for node in order:
            if node.op is Op.INPUT:
                value = self.leaf(node.attr)
                value = value or self.sizes.get(getattr(node.attr, "name", node.attr))
                if value is None or value.shape != tuple(g.replace(node.shape, mapping)):
                    raise self.stranger(text)
                mapping[node] = value if value.shape else g.convert(value, node.dtype)
        return g.replace(roots, mapping)

    def joined(self, items: Sequence[Any], shape: Sequence[int] | None) -> Target:
        targets = []
        for item in items:
            parts, _ = flatten(item)
            targets += [t for part in parts for [t] in flatten(self.item(part))[0]]
        pieces = tuple([piece for target in targets for piece in target.pieces])
        if not pieces:
            raise DerivativeError("wrt is empty. Leave it out to differentiate by every input.")
        name = f"[{listed(target.name for target in targets)}]"
        # The user's own list of symbols is that input, whatever `batch` has made of it.
        are_symbols = all(identity_of(item) in self.leaves for item in items)
        if are_symbols and (base := _covered(pieces, tuple(shape or [len(pieces)]))):
            return self.view(name, base)
        total = sum((g.volume(piece.shape) for piece in pieces), g.integer(0))
        if shape is None or g.fixed(total) != math.prod(shape):
            return Target(name, (total,), pieces)
        return Target(name, g.as_shape(shape), pieces)

    def stranger(self, text: str, hint: str | None = None) -> DerivativeError:
        definition = self.definition
        names = listed(parameter.name for parameter in self.parameters) or "none"
        labels = f" Its named values are {listed(definition.labels)}." if definition.labels else ""
        naming = "To differentiate by an intermediate value, name it with sg.name first."
        if not hint and any(isinstance(key, sp.Basic) and str(key) == text for key in self.leaves):
            hint = (
                f"The input {text} is another object: SymPy tells symbols apart by their "
                f"assumptions too. Pass that symbol, or the name {text!r}."
            )
        return DerivativeError(
            f"{text} is no input of this Function, no entry or slice of one, and no named value "
            f"in it. Its inputs are {names}.{labels} {hint or naming}"
        )


def _covered(pieces: Sequence[Piece], shape: tuple[int, ...]) -> Node | None:
    """The base whose rows have this shape, if the pieces are all their entries, in order."""
    base, lead, _ = pieces[0]
    if not isinstance(base, Node) or base.shape != (*lead, *g.as_shape(shape)):
        return None
    entries = [Piece(base, lead, (*g.axes(lead), *g.as_shape(at))) for at in np.ndindex(shape)]
    return base if entries == list(pieces) else None


def _without_none(nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: _without_none(part) for key, part in nested.items() if part is not None}
    if isinstance(nested, tuple):
        parts = [_without_none(part) for part in nested if part is not None]
        is_named = hasattr(nested, "_fields") and len(parts) == len(nested)
        return type(nested)(*parts) if is_named else tuple(parts)
    return nested
