"""What Numba's type of an argument says about it, and the errors that need no more than that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numba.np.numpy_support import as_dtype

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.base.trees import COMPLEX, Tree, tree_text

_REALS = (types.Float, types.Integer, types.Boolean)


class KernelArgument(NamedTuple):
    """What the caller passes for one input."""

    text: str
    dtype: np.dtype[Any]
    rank: int
    #: Whether it is an array already, and whether a C-contiguous one.
    is_array: bool
    is_contiguous: bool


def leaves_of(tree: Tree, text: str, kind: Any, name: str) -> list[tuple[str, Any]]:
    """The text and the type of each part of an argument."""
    if tree is None:
        return [(text, kind)]
    if tree == COMPLEX:
        return _complex_parts(text, kind, name)
    _, keys, children = tree
    parts = _entries(kind, keys) if keys else None
    is_ordered = isinstance(kind, types.BaseTuple) and not (keys and hasattr(kind, "fields"))
    if parts is None and is_ordered and len(kind) == len(children):
        parts = [(f"[{k}]", own) for k, own in enumerate(kind)]
    if parts is None:
        raise InputError(
            f"{name} must be like {tree_text(tree)}, but has the type {kind}. f.kernel takes "
            "a tuple in that order, or a named tuple or one of Numba's dicts with those keys."
        )
    return [
        leaf
        for child, (at, own) in zip(children, parts)
        for leaf in leaves_of(child, text + at, own, name)
    ]


def _complex_parts(text: str, kind: Any, name: str) -> list[tuple[str, Any]]:
    is_array = isinstance(kind, types.Array)
    element = kind.dtype if is_array else kind
    if not isinstance(element, types.Complex):
        raise InputError(f"{name} must be a complex number or array, but has the type {kind}.")
    own = element.underlying_float
    own = kind.copy(dtype=own, layout="A") if is_array else own
    return [(f"{text}.real", own), (f"{text}.imag", own)]


def argument_of(text: str, kind: Any, name: str, node: g.Node) -> KernelArgument:
    element, rank, is_array = types.unliteral(kind), 0, isinstance(kind, types.Array)
    if is_array:
        element, rank = kind.dtype, kind.ndim
    elif isinstance(element, types.Tuple) and all(isinstance(t, _REALS) for t in element):
        dtypes = [as_dtype(t) for t in element]
        element, rank = from_dtype(np.result_type(*dtypes or [float])), 1
    while not is_array and isinstance(element, types.UniTuple | types.List):
        element, rank = element.dtype, rank + 1
    if not isinstance(element, _REALS):
        raise InputError(
            f"{name} must be a real number or an array of them, but has the type {kind}."
        )
    if node.dtype == g.INT and isinstance(element, types.Float):
        raise InputError(
            f"{name} is used as an index or a size, so it must hold integers, but holds floats. "
            "Convert it with int() or .astype(np.int64)."
        )
    if rank != len(node.shape):
        found = f"has {rank} {'axis' if rank == 1 else 'axes'}" if rank else "is a scalar"
        hint = " f.kernel does not broadcast: loop over it, or use batch." * (
            rank > len(node.shape)
        )
        raise ShapeError(f"{name} must have shape {g.shape_text(node.shape)}, but {found}.{hint}")
    return KernelArgument(
        text, as_dtype(element), rank, is_array, not is_array or kind.layout == "C"
    )


def _entries(kind: Any, keys: Sequence[Any]) -> list[tuple[str, Any]] | None:
    """If the type is a dict or named tuple with these keys: each entry's suffix and type."""
    if isinstance(kind, types.DictType):
        is_plain = all(type(key) in (str, int) for key in keys)
        return [(f"[{key!r}]", kind.value_type) for key in keys] if is_plain else None
    fields = list(getattr(kind, "fields", ()))
    if not fields or set(fields) != set(keys):
        return None
    kinds = [kind.types[fields.index(key)] for key in keys]
    if isinstance(kind, types.LiteralStrKeyDict):
        return [(f"[{key!r}]", own) for key, own in zip(keys, kinds)]
    return [(f"[{fields.index(key)}]", own) for key, own in zip(keys, kinds)]
