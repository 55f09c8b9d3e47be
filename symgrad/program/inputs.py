"""The user's list of inputs: what each declares, and what its argument is called."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.assumptions import Assumption
from symgrad.base.errors import InputError
from symgrad.base.trees import Complex, Splittable, Tree, flatten, unflatten
from symgrad.frontend.array import Array
from symgrad.frontend.sympy import is_leaf
from symgrad.frontend.sympy.complex_symbols import split
from symgrad.graph import Node, Op
from symgrad.program.definition import Parameter, unused_name
from symgrad.program.matching import short_text

_FORMS = (
    "An input is a Symbol, a dynamic symbol q(t) or its derivative, a list, Matrix or Array of "
    "those, a MatrixSymbol, an IndexedBase, or the result of sg.array."
)


class Leaf(NamedTuple):
    """A symbol or an `sg.array`."""

    #: The `attr` of the input nodes that stand for it.
    identity: Hashable
    symbol: Any
    #: The node of an `sg.array`. That of a symbol depends on how it is used.
    node: Node | None
    assumption: Assumption = Assumption()


class Declared(NamedTuple):
    """One input: one leaf, or an array of scalar ones."""

    name: str
    leaves: tuple[Leaf, ...]
    shape: tuple[int, ...] | None


def parse_inputs(inputs: Any) -> tuple[list[Declared], tuple[Parameter, ...]]:
    """The inputs of a program, and the arguments that fill them."""
    if isinstance(inputs, Mapping):
        for name in inputs:
            if usable_name(name) != name:
                raise InputError(f"{name!r} cannot name an argument: use a Python identifier.")
        named = dict(inputs)
    else:
        items = _spliced(inputs) if isinstance(inputs, list | tuple | sp.Tuple) else [inputs]
        named = dict(zip(_argument_names(items), items))
    declared: list[Declared] = []
    parameters, used = [], set(named)
    for name, item in named.items():
        parts, tree = flatten(item)
        parts, tree = flatten(unflatten(tree, map(split, parts)))
        first = len(declared)
        for own, part in zip(leaf_names(name, tree), parts):
            declared.append(_declared(unused_name(own, used) if tree else name, part))
            used.add(declared[-1].name)
        parameters.append(Parameter(name, tuple(range(first, len(declared))), tree))
    seen = set()
    for leaf in (leaf for one in declared for leaf in one.leaves):
        if leaf.identity in seen:
            raise InputError(f"{leaf.identity} is among the inputs twice. List it once.")
        seen.add(leaf.identity)
    return declared, tuple(parameters)


def usable_name(name: Any) -> str | None:
    """The name as Python reads it in a call, if it can be an argument's."""
    if not isinstance(name, str):
        return None
    name = unicodedata.normalize("NFKC", str(name))
    return name if name.isidentifier() and not keyword.iskeyword(name) else None


def leaf_names(name: str, tree: Tree) -> list[str]:
    """A name for each leaf of a dict or tuple, such as `params_W`."""
    if tree is None:
        return [name]
    kind, keys, children = tree
    keys = Complex._fields if kind is Complex else keys
    labels = [usable_name(f"{name}_{key}") for key in keys or range(len(children))]
    return [
        leaf
        for k, (label, child) in enumerate(zip(labels, children))
        for leaf in leaf_names(label or f"{name}_{k}", child)
    ]


def _spliced(items: Any) -> list[Any]:
    """A tuple among the inputs is several arguments."""
    found, waiting = [], list(items)[::-1]
    while waiting:
        item = waiting.pop()
        if isinstance(item, tuple | sp.Tuple):
            waiting += list(item)[::-1]
        else:
            found.append(item)
    return found


def _argument_names(items: list[Any]) -> list[str]:
    chosen: dict[str, int] = {}
    for k, item in enumerate(items):
        if name := usable_name(own_name(item)):
            chosen.setdefault(name, k)
    by_position = {k: name for name, k in chosen.items()}
    return [by_position.get(k) or unused_name(f"arg{k}", chosen) for k in range(len(items))]


def whole_name(real_part: Any) -> Any:
    """That of a complex input, given that of its real part."""
    return real_part and "".join(str(real_part).rsplit("_real", 1))


def own_name(item: Any) -> Any:
    if isinstance(item, Splittable):
        return whole_name(own_name(item._parts[0]))
    if isinstance(item, Array):
        item = item._node.identity if item._node.op is Op.INPUT else None
    if isinstance(item, sp.Derivative) and len(item.variable_count) == 1 and is_leaf(item):
        order = int(item.derivative_count)
        return f"{item.expr.func.__name__}_{'d' * order}ot"
    if isinstance(item, sp.Dummy) and item.name.startswith("Dummy_"):
        return None
    return getattr(item, "name", item) if isinstance(item, sp.Basic | str) else None


def as_matrix(use: Node, arrays: Mapping[str, Node]) -> Node | None:
    """The array that a `MatrixSymbol` of its name and shape stands for, as in `to_sympy()`."""
    array = arrays.get(use.identity.name) if isinstance(use.identity, sp.MatrixSymbol) else None
    if array is None or not array.shape:
        return None
    if array.shape == (*use.shape, g.integer(1)):
        return g.tabulate(use.shape, lambda i: g.read(array, (i, 0)))
    return array if array.shape == use.shape else None


def _declared(name: str, item: Any) -> Declared:
    if isinstance(item, sp.MatrixBase | sp.NDimArray | np.ndarray):
        is_column = isinstance(item, sp.MatrixBase) and item.shape[1] == 1
        shape = tuple(map(int, item.shape[: 1 if is_column else None]))
        entries = list(item.flat) if isinstance(item, np.ndarray) else sp.flatten(item.tolist())
    elif isinstance(item, list):
        shape, entries = (len(item),), item
        while entries and all(isinstance(row, list) for row in entries):
            if len({len(row) for row in entries}) > 1 or len(shape) > 32:
                raise InputError(f"The rows of the input {name} must all have one length.")
            shape, entries = (*shape, len(entries[0])), [e for row in entries for e in row]
    else:
        return Declared(name, (_leaf(item),), None)
    leaves = tuple(map(_leaf, entries))
    for leaf in leaves:
        if not isinstance(leaf.symbol, sp.Expr) or _is_array_symbol(leaf.symbol):
            raise InputError(
                f"A list is one vector, so the input {name} can hold only scalars, but "
                f"{leaf.identity} is an array. Make it an input of its own; pack can join inputs."
            )
    return Declared(name, leaves, shape)


def _is_array_symbol(symbol: Any) -> bool:
    return isinstance(symbol, sp.IndexedBase) or hasattr(symbol, "shape")


def _leaf(item: Any) -> Leaf:
    if isinstance(item, Array) and item._node.op is Op.INPUT:
        node = item._node
        if isinstance(node.identity, str):
            plain = g.variable(str(node.identity), node.dtype, node.shape)
            return Leaf(node.identity, Array(plain).to_sympy(), node, item._assumption)
        item = node.identity
    if isinstance(item, sp.Basic) and is_leaf(item):
        return Leaf(item, item, None)
    if isinstance(item, sp.Indexed):
        raise InputError(f"{short_text(item)} cannot be an input. Use all of {item.base}.")
    raise InputError(f"{short_text(item)} cannot be an input. {_FORMS}")
