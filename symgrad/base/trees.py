"""Nested tuples and dicts, taken apart into leaves and put together again. A list is a leaf."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from symgrad.base.errors import DerivativeError, InputError

#: None for a leaf, else (tuple, dict or a named tuple's class; the keys or None; the children).
Tree: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Tree, ...]] | None"

_DEEPEST = 64


class Splittable:
    """A symbolic complex value, which is no leaf: its two parts are."""

    __slots__ = ()
    _parts: tuple[Any, Any]


class Complex(tuple[Any, Any]):
    """The place of a complex value in a tree. Parts that are values become one complex value.

    So a program has only real inputs and outputs. The gradient by the two parts, put together, is
    the gradient by the complex value as PyTorch defines it.
    """

    __slots__ = ()
    _fields = ("real", "imag")

    def __new__(cls, real: Any, imag: Any) -> Any:
        return from_parts(real, imag)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (*self,)

    def __repr__(self) -> str:
        return f"complex {self[0]!r}"


COMPLEX: Tree = Complex, None, (None, None)


def twice_complex() -> DerivativeError:
    return DerivativeError(
        "The Jacobian of a complex value by a complex argument, or the Hessian by one, is four "
        "real blocks. Use jvp, vjp or hvp, or pass the real and imaginary parts as real arguments."
    )


@functools.singledispatch
def from_parts(real: Any, imag: Any) -> Any:
    """`real + 1j*imag`, with its signed zeros. Other kinds of array register their own way."""
    if type(real) in (Complex, complex) or getattr(real, "dtype", None) in (complex, np.complex64):
        raise twice_complex()
    if isinstance(real, dict):
        return {key: from_parts(part, imag[key]) for key, part in real.items()}
    if isinstance(real, tuple):
        parts = map(from_parts, real, imag)
        return type(real)(*parts) if hasattr(real, "_fields") else tuple(parts)
    if hasattr(real, "toarray"):
        return real + 1j * imag
    if hasattr(real, "to_numpy"):
        return real.astype(complex).where(
            np.zeros(real.shape, bool), from_parts(real.to_numpy(), imag.to_numpy())
        )
    return real if real is None else tuple.__new__(Complex, (real, imag))


@from_parts.register(float)
@from_parts.register(np.floating)
@from_parts.register(np.ndarray)
def _from_numbers(real: Any, imag: Any) -> Any:
    if type(real) is type(imag) is float:
        return complex(real, imag)
    if np.iscomplexobj(real):
        raise twice_complex()
    shape = np.broadcast_shapes(np.shape(real), np.shape(imag))
    joined = np.empty(shape, np.result_type(real, imag, np.complex64))
    joined.real, joined.imag = real, imag
    return joined[()] if not shape and not isinstance(real, np.ndarray) else joined


def is_sequence(value: Any) -> bool:
    """Whether it may be given where a tuple is expected."""
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def flatten(value: Any) -> tuple[list[Any], Tree]:
    """The leaves in order, and the structure around them."""
    leaves: list[Any] = []

    def visit(item: Any, depth: int) -> Tree:
        if depth > _DEEPEST:
            raise InputError(f"Tuples and dicts can be nested at most {_DEEPEST} deep.")
        if isinstance(item, Mapping):
            return dict, tuple(item), tuple([visit(part, depth + 1) for part in item.values()])
        if isinstance(item, Splittable):
            leaves.extend(item._parts)
            return COMPLEX
        if isinstance(item, tuple):
            kind = type(item) if hasattr(item, "_fields") else tuple
            return kind, None, tuple([visit(part, depth + 1) for part in item])
        leaves.append(item)
        return None

    return leaves, visit(value, 0)


def unflatten(tree: Tree, leaves: Iterable[Any]) -> Any:
    """The structure with these leaves."""
    return _fill(tree, iter(leaves))


def _fill(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, keys, children = tree
    parts = [_fill(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, parts))
    return tuple(parts) if kind is tuple else kind(*parts)


def leaves_like(tree: Tree, value: Any) -> list[Any] | None:
    """The value's leaves in the order of `tree`, or None if it has another structure."""
    if tree is None:
        return None if isinstance(value, tuple | Mapping) else [value]
    kind, keys, children = tree
    if kind is Complex and not isinstance(value, tuple | Mapping):
        return [np.real(value), np.imag(value)]
    if keys is None and isinstance(value, tuple) and len(value) == len(children):
        parts = list(value)
    elif keys is not None and isinstance(value, Mapping) and set(value) == set(keys):
        parts = [value[key] for key in keys]
    else:
        return None
    leaves = []
    for child, part in zip(children, parts):
        found = leaves_like(child, part)
        if found is None:
            return None
        leaves += found
    return leaves


def whole_values(tree: Tree) -> Tree:
    """The tree in which a complex value is a leaf."""
    if tree is None or tree == COMPLEX:
        return None
    return tree[0], tree[1], tuple(map(whole_values, tree[2]))


def value_trees(tree: Tree) -> list[Tree]:
    """For each leaf of `whole_values(tree)`: `COMPLEX` or None."""
    if tree is None or tree == COMPLEX:
        return [tree]
    return [own for child in tree[2] for own in value_trees(child)]


def tree_text(tree: Tree) -> str:
    """The structure for a message, with `*` for each leaf."""
    if tree is None:
        return "*"
    if tree == COMPLEX:
        return "complex"
    _, keys, children = tree
    parts = [tree_text(child) for child in children]
    if keys is None:
        return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    return "{" + ", ".join(f"{key!r}: {part}" for key, part in zip(keys, parts)) + "}"
