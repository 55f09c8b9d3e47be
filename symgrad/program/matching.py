"""Which argument goes to which input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp

from symgrad.base.errors import InputError
from symgrad.base.trees import (
    COMPLEX,
    Splittable,
    Tree,
    is_sequence,
    leaves_like,
    tree_text,
    whole_values,
)
from symgrad.frontend.array import Array
from symgrad.frontend.sympy import excerpt, is_leaf
from symgrad.frontend.sympy.complex_symbols import split
from symgrad.graph import Op
from symgrad.program.arguments import complex_parts
from symgrad.program.definition import Definition, Parameter


class CallError(InputError, TypeError):
    """Arguments are missing or left over."""


def by_position(
    definition: Definition, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Any, ...]:
    """One value for each parameter."""
    origin, signature = definition.origin, definition.signature
    if origin and origin.method == "vjp" and origin.parent.results.tree and args and not kwargs:
        # The cotangents may come as the outputs do, in one dict or tuple.
        cotangents = leaves_like(whole_values(origin.parent.results.tree), args[-1])
        if cotangents and len(args) - 1 + len(cotangents) == len(definition.arguments.parameters):
            return (*args[:-1], *cotangents)
    try:
        matched = signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = [name for name in kwargs if name not in signature.parameters]
        reason = f"it has no argument {listed(unknown)}" if unknown else error
        raise CallError(f"This Function takes {signature}: {reason}.") from None
    matched.apply_defaults()
    return matched.args


def by_slot(definition: Definition, args: tuple[Any, ...]) -> dict[int, Any]:
    """The value for each input that is not bound."""
    if len(args) != len(definition.arguments.parameters) or (args and type(args[-1]) is dict):
        args = by_position(definition, args, {})
    given = {}
    for parameter, value in zip(definition.arguments.parameters, args):
        if parameter.tree is None:
            given[parameter.slots[0]] = value
        else:
            given.update(zip(parameter.slots, parts_of(parameter, value)))
    return given


def parts_of(parameter: Parameter, value: Any, of_complex: Any = complex_parts) -> list[Any]:
    """The value for each of a parameter's slots."""

    def parts(tree: Tree, item: Any, path: str) -> list[Any]:
        if tree is None:
            return [item]
        if tree == COMPLEX:
            return list(of_complex(item, path))
        _, keys, children = tree
        if keys is not None and isinstance(item, Mapping) and set(item) == set(keys):
            items = [item[key] for key in keys]
        elif keys is None and is_sequence(item) and len(item) == len(children):
            keys, items = tuple(range(len(children))), list(item)
        else:
            found = f"has the keys {list(item)}" if isinstance(item, Mapping) else "is not"
            if keys is not None and hasattr(item, "columns"):
                found += f". For the columns of a DataFrame, pass dict(df[{list(keys)}])"
            kind = "tuple" if keys is None else "dict"
            raise InputError(f"{path} must be a {kind} like {tree_text(tree)}, but {found}.")
        triples = zip(children, items, keys)
        return [
            leaf for child, part, key in triples for leaf in parts(child, part, f"{path}[{key!r}]")
        ]

    return parts(parameter.tree, value, parameter.name)


def identity_of(item: Any) -> Any:
    """The key of an input in `Symbols.leaves`, given its name or the user's object for it."""
    if isinstance(item, Splittable):
        return None
    if isinstance(item, Array):
        attr = item._node.identity if item._node.op is Op.INPUT else None
        # The parameter of a trace has a name that equals no other.
        return str(attr) if isinstance(attr, str) else attr
    return item if isinstance(item, str) or is_leaf(item) else None


def parameters_for(definition: Definition, item: Any, method: str) -> list[Parameter]:
    """The arguments that a name or one of the user's objects stands for. A tuple is several."""
    if isinstance(item, tuple):
        return [p for part in item for p in parameters_for(definition, part, method)]
    for parameter in definition.arguments.parameters:
        if isinstance(item, str) and parameter.name == item:
            return [parameter]
    item = split(item) if not isinstance(item, list) else item
    leaf, nodes = definition.symbols.leaves.get(identity_of(item)), definition.program.inputs
    entries = entries_of(item)
    for parameter in definition.arguments.parameters:
        if parameter.tree == COMPLEX and isinstance(item, Splittable):
            if (
                definition.symbols.leaves.get(identity_of(item._parts[0]))
                is nodes[parameter.slots[0]]
            ):
                return [parameter]
        elif parameter.tree is None:
            [k] = parameter.slots
            if nodes[k] is leaf or (entries and entries == entries_of(definition.inputs[k].symbol)):
                return [parameter]
    if isinstance(item, list) and item:
        return parameters_for(definition, tuple(item), method)
    raise InputError(
        f"{method} needs whole arguments of this Function, which takes {definition.signature}, "
        f"but was given {short_text(item)}."
    )


def entries_of(item: Any) -> list[Any] | None:
    """The SymPy objects in a list, `Matrix` or `Array` of them."""
    if isinstance(item, sp.MatrixBase | sp.NDimArray):
        return list(sp.flatten(item.tolist()))
    if isinstance(item, list) and all(isinstance(entry, sp.Basic) for entry in item):
        return item
    return None


def short_text(item: Any) -> str:
    """One of the user's objects, for a message."""
    if isinstance(item, Splittable):
        return f"the complex value of {short_text(item._parts[0])}"
    if isinstance(item, Array):
        node = item._node
        return str(node.identity) if node.op in (Op.INPUT, Op.NAME) else repr(node)
    if isinstance(item, sp.Basic):
        return excerpt(item)
    return repr(item) if isinstance(item, str | int | float | None) else f"a {type(item).__name__}"


def listed(names: Iterable[str], most: int = 8) -> str:
    shown = list(names)
    return ", ".join(shown[:most]) + ", ..." * (len(shown) > most)
