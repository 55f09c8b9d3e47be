"""NumPy's operations on the reader's values: by the rules of `frontend.numpy`, and with views."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import Error
from symgrad.base.limits import LimitError
from symgrad.base.trees import flatten, unflatten
from symgrad.frontend import dispatch, dtypes
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.python import native
from symgrad.frontend.python.captured import is_numeric, is_pandas, is_plain
from symgrad.frontend.python.memory import Offset, certain, root_of
from symgrad.frontend.python.reading import ASSUMED, Reading
from symgrad.frontend.python.values import (
    MISSING,
    Refusal,
    Rows,
    Scalar,
    Tagged,
    dtype_for,
    is_number,
    is_whole,
    node_of,
    scalar,
)
from symgrad.graph import Node, Op

_VIEWS = (
    "transpose matrix_transpose swapaxes moveaxis rollaxis reshape ravel squeeze expand_dims "
    "atleast_1d atleast_2d atleast_3d broadcast_to broadcast_arrays flip flipud fliplr rot90 "
    "diagonal real split array_split hsplit vsplit dsplit unstack einsum diag"
)
#: The functions that may give views.
VIEWS = {vars(np)[name] for name in _VIEWS.split() if name in vars(np)}
VIEWS.add(np.lib.stride_tricks.sliding_window_view)
#: A larger array from outside is an input even for taking a view: its numbers are not compared.
_WORTH_COMPARING = 4096


class NoRuleError(Exception):
    """The operation cannot be done on symbolic values. NumPy may still do it on numbers."""


def to_array(r: Reading, value: Any, deep: bool = False) -> Any:
    """The value as the rules take it. If `deep`, what is in dicts and named tuples too."""
    value = r.resolved(value)
    if type(value) is Scalar or (
        isinstance(value, np.ndarray) and value.ndim and is_numeric(value)
    ):
        is_scalar = type(value) is Scalar
        if not is_scalar and not r.heap.is_symbolic(value) and value not in r.captured:
            return value
        array = Array(value.node if is_scalar else r.contents(value))
        kind = value.kind if is_scalar else value.dtype
        array._dtype = kind if kind in (float, int) and is_scalar else np.dtype(kind)
        return array
    if isinstance(value, np.ndarray) and r.heap.is_symbolic(value):
        return Array(r.contents(value))
    if (
        type(value) is Tagged
        or is_pandas(value)
        or (isinstance(value, np.ndarray) and type(value) is not np.ndarray)
    ):
        raise NoRuleError
    if isinstance(value, list) and any(type(item) is Rows for item in value):
        rows = [
            Array(x.node) if type(x) is Rows else np.expand_dims(_lifted(r, x), 0) for x in value
        ]
        return np.concatenate(rows) if rows[1:] else rows[0]
    if isinstance(value, slice):
        return slice(*[to_array(r, part) for part in native.parts_of(value)])
    r.captured.freeze(value)
    if type(value) in (list, tuple) and not is_plain(value):
        return type(value)([to_array(r, item, deep) for item in value])
    if deep and isinstance(value, dict):
        return {key: to_array(r, item, deep) for key, item in value.items()}
    if deep and hasattr(value, "_fields"):
        return type(value)(*[to_array(r, item, deep) for item in value])
    if isinstance(value, native.Interpreted):
        raise NoRuleError
    return value


def unless(failed: Node, result: Any) -> Any:
    """Arrays in any nest, which raise where the condition holds."""
    if failed is g.FALSE:
        return result
    leaves, tree = flatten(result)
    twins = [leaf if leaf is None else lifted_array(leaf).__copy__() for leaf in leaves]
    for twin in twins:
        if twin is not None:
            twin._node = g.require(~failed, twin._node, ASSUMED)
    return unflatten(tree, twins)


def lifted_array(value: Any) -> Array:
    return value if isinstance(value, Array) else asarray(value)


def _lifted(r: Reading, value: Any) -> Array:
    return lifted_array(to_array(r, value))


def from_array(r: Reading, result: Any, is_operator: bool = False) -> Any:
    if isinstance(result, Array):
        node, dtype = result._node, dtypes.dtype_of(result)
        dtype = np.dtype(np.float64) if isinstance(dtype, frozenset) else dtype
        if not all(length.op is Op.CONST for length in node.shape):
            raise NoRuleError
        if node.shape:
            return r.heap.array(node, np.dtype(dtype))
        return scalar(
            node,
            dtype
            if is_operator and dtype in (float, int) and isinstance(dtype, type)
            else np.dtype(dtype).type,
        )
    if isinstance(result, dict):
        return {key: from_array(r, part) for key, part in result.items()}
    if isinstance(result, tuple | list):
        parts = [from_array(r, part) for part in result]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    return result


def by_rule(r: Reading, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of a function that takes `Array`s."""
    if r.is_literal:  # So that NumPy raises what it would.
        shown = native.concrete(r, (args, kwargs), "", is_shown=True)
        quiet: Any = {key: "ignore" for key, how in np.geterr().items() if how != "raise"}
        with np.errstate(**quiet), r.own_errors():
            getattr(function, "natively", function)(*shown[0], **shown[1])
    try:
        given = to_array(r, args), {key: to_array(r, value) for key, value in kwargs.items()}
        if (
            function in dispatch.RULES
            and not isinstance(function, np.ufunc)
            and function.__module__ != "_operator"
        ):
            result = Array.__array_function__(None, function, (), *given)  # type: ignore[arg-type]
        elif isinstance(function, np.ufunc):
            result = Array.__array_ufunc__(None, function, "__call__", *given[0], **given[1])  # type: ignore[arg-type]
        else:
            result = function(*given[0], **given[1])
        return from_array(r, result, getattr(function, "__module__", "") == "_operator")
    except LimitError as error:
        raise Refusal(error) from None
    except (Error, TypeError, ValueError, IndexError) as error:
        raise NoRuleError from error


def apply(r: Reading, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """By the rules if they can, and else on numbers."""
    try:
        return by_rule(r, function, *args, **kwargs)
    except NoRuleError as error:
        return on_numbers(r, function, args, kwargs, error.__cause__)


def nodes_in(r: Reading, value: Any) -> list[Node]:
    parts = [x.values if type(x) is Tagged else x for x in native.reachable(r, value)]
    return [
        part.node if type(part) in (Scalar, Rows) else r.contents(part)
        for part in parts
        if type(part) in (Scalar, Rows)
        or (isinstance(part, np.ndarray) and r.heap.is_symbolic(part))
    ]


def on_numbers(r: Reading, function: Any, args: Any, kwargs: Any, cause: Any = None) -> Any:
    """Where there is no rule: NumPy's own error, or its result if no derivative goes through."""
    if not any(map(r.is_active, nodes_in(r, (function, args, kwargs)))):
        return native.run(r, getattr(function, "natively", function), *args, **kwargs)
    # An integer that has to be known, such as a size, does not stop a rule once it is.
    wholes = [x for x in native.reachable(r, (args, kwargs)) if type(x) is Scalar and is_whole(x)]
    if wholes and cause is not None:
        known = _with_known(r, (args, kwargs))
        return apply(r, function, *known[0], **known[1])
    name = dispatch.numpy_name(function) if hasattr(function, "__name__") else "this operation"
    if not r.guesses:
        shown = native.concrete(r, (args, kwargs), name, is_shown=True)
        with r.own_errors(), np.errstate(all="ignore"):
            getattr(function, "natively", function)(*shown[0], **shown[1])
    r.refuse(f"{name} has no derivative here" + (f" ({cause})" if isinstance(cause, Error) else ""))


def _with_known(r: Reading, value: Any) -> Any:
    if type(value) is Scalar and is_whole(value):
        return native.concrete(r, value, "a size or position")
    if isinstance(value, slice):
        return slice(*_with_known(r, native.parts_of(value)))
    if type(value) is dict:
        return {key: _with_known(r, part) for key, part in value.items()}
    return (
        type(value)([_with_known(r, x) for x in value]) if type(value) in (list, tuple) else value
    )


def viewed(r: Reading, array: np.ndarray) -> np.ndarray:
    """The array to take a view of, if its numbers are not to be looked at."""
    return r.proxy(array) if array.size > _WORTH_COMPARING and is_numeric(array) else array


def view(r: Reading, function: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    """A view of a symbolic array, if NumPy would make one. Else MISSING."""
    if not isinstance(array, np.ndarray) or not r.heap.is_symbolic(array):
        return MISSING
    if native.has_symbols(r, (args, kwargs)) or not array.size:
        return MISSING
    with np.errstate(all="ignore"):
        result = function(array, *args, **kwargs)
    views = result if isinstance(result, tuple | list) else [result]
    root = root_of(array)
    if not all(isinstance(own, np.ndarray) and root_of(own) is root for own in views):
        return MISSING
    for own in views if id(array) in r.heap.offsets else ():
        r.heap.offsets[r.heap.keep(own)] = r.heap.offsets[id(array)]
    return result


def bounds(r: Reading, index: Node) -> tuple[float, float]:
    """Between what an integer lies, by the ranges of the loops' counters."""
    if index in r.ranges:
        return r.ranges[index]
    if index.op is Op.GROUP:
        return bounds(r, index.args[0])
    if index.op is Op.FLOORDIV and (by := g.fixed(index.args[1]) or 0) > 0:
        low, high = bounds(r, index.args[0])
        return (low // by, high // by) if np.isfinite([low, high]).all() else (-np.inf, np.inf)
    if index.op not in (Op.CONST, Op.POLY):
        return -np.inf, np.inf
    low = high = 0.0
    for monomial, c in g.terms(index).items():
        ends = [float(c)]
        for atom in monomial:
            ends = [a and b and a * b for a in ends for b in bounds(r, atom)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def position(r: Reading, index: Node, length: int) -> Node:
    """A symbolic index as Python takes it: from the end if negative, and assumed to be in range."""
    if r.is_literal and not -length <= (value := int(r.value(index))) < length:
        r.has_effects = True
        raise IndexError(f"index {value} is out of bounds for an axis with size {length}")
    low, high = bounds(r, index)
    index = index if np.isfinite([low, high]).all() else g.as_atom(index)
    r.assume(g.all_of([index >= -length] * (low < -length) + [index < length] * (high >= length)))
    return (
        index if low >= 0 else index + length if high < 0 else g.wrapped(index, g.integer(length))
    )


def _basic(r: Reading, array: np.ndarray, index: Any) -> np.ndarray | None:
    """The view at integers and slices, some of which may be symbolic. None for any other index."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(
        p is None or p is ... or isinstance(p, slice) or (is_number(p) and is_whole(p))
        for p in parts
    ):
        return None
    offsets, plain, axis = list(r.heap.offsets.get(id(array), ())), [], 0
    for part in parts:
        count = sum(p is not None and p is not ... for p in parts)
        if axis < array.ndim and type(part) is Scalar:
            length = array.shape[axis]
            offsets.append(Offset(position(r, part.node, length), array.strides[axis], length))
            part = 0
        elif axis < array.ndim and isinstance(part, slice) and native.has_symbols(r, part):
            start, length = (
                node_of(part.start or 0) if type(part.start) is not Scalar else part.start.node,
                array.shape[axis],
            )
            width = (
                None
                if part.stop is None or part.step is not None
                else g.fixed(node_of(part.stop) - start)
            )
            if width is None or not 0 < width <= length or r.is_literal:
                part = native.concrete(r, part, "a slice")
            else:
                low, high = bounds(r, start)
                r.assume(
                    g.all_of(
                        [start >= 0] * (low < 0)
                        + [start <= length - width] * (high > length - width)
                    )
                )
                offsets.append(Offset(start, array.strides[axis], length - width + 1))
                part = slice(width)
        plain.append(part)
        axis += array.ndim - count if part is ... else part is not None
    own = array[(*plain, *[...] * all(part is not ... for part in plain))]
    if offsets:
        r.heap.offsets[r.heap.keep(own)] = tuple(offsets)
    return own  # type: ignore[no-any-return]


def _made_symbolic(r: Reading, array: np.ndarray) -> np.ndarray:
    """For a view at a symbolic index. From now on the array's own numbers are not used."""
    array = r.proxy(array)
    root = root_of(array)
    if r.heap.is_symbolic(array):
        return array
    if (
        not is_numeric(root)
        or root.dtype != array.dtype
        or (root in r.captured and not r.lessons.has_effects)
    ):
        return r.heap.array(g.data(array), array.dtype)
    r.heap.first[r.heap.keep(root)] = g.data(root)
    return array


def item(r: Reading, array: np.ndarray, index: Any) -> Any:
    """`array[index]`, of which one at least is symbolic."""
    parts = index if isinstance(index, tuple) else (index,)
    if not is_numeric(array):
        return native.run(r, operator.getitem, array, index)
    if _is_mask(index) and r.heap.is_symbolic(index):
        if index.shape == array.shape:
            return Tagged(r.heap.array(r.contents(array), array.dtype), mask=copied(r, index))
        index = native.concrete(r, index, "a mask")
    if len(parts) == array.ndim and all(is_number(p) and is_whole(p) for p in parts):
        at = [
            position(r, p.node, n) if type(p) is Scalar else range(n)[p]
            for p, n in zip(parts, array.shape)
        ]
        return scalar(g.read(r.contents(array), at), array.dtype.type)
    if all(not isinstance(p, np.ndarray | list | Tagged) for p in parts):
        own = _basic(r, _made_symbolic(r, array), index)
        if own is not None:
            return own
    index = tuple(
        [
            native.concrete(r, p, "a mask")
            if _is_mask(p) or is_pandas(p) or type(p) is Tagged
            else p
            for p in parts
        ]
    )
    index = tuple(
        [
            native.run(r, np.asarray, p) if is_pandas(p) or (_is_mask(p) and p in r.captured) else p
            for p in index
        ]
    )
    index = tuple([p.copy() if _is_mask(p) else p for p in index])
    return apply(r, _subscript, array, index)


def _subscript(array: Any, index: Any) -> Any:
    return lifted_array(array)[index]


def _replaced(array: Any, index: Any, value: Any) -> Any:
    return lifted_array(array).at[index].set(value)


def _assigned(array: Any, index: Any, value: Any) -> Any:
    (array := np.array(array))[index] = value
    return array


_subscript.natively, _replaced.natively = operator.getitem, _assigned  # type: ignore[attr-defined]


def _is_mask(index: Any) -> bool:
    return isinstance(index, np.ndarray) and index.dtype == bool


def copied(r: Reading, array: np.ndarray) -> np.ndarray:
    return r.heap.array(r.contents(array), array.dtype)


def is_writable_natively(r: Reading, array: np.ndarray) -> bool:
    return not (r.guesses or r.heap.is_symbolic(array) or array in r.captured)


def store(r: Reading, target: np.ndarray, value: Any) -> None:
    """`target[...] = value`."""
    if not target.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if target in r.captured or r.is_proxy(root_of(target)):
        r.changing_outside(root_of(target))
    if not is_numeric(target) or not is_numeric(root_of(target)):
        r.refuse(f"a symbolic value is put into an array of {target.dtype}")
    value = value.values if type(value) is Tagged and value.index is not None else value
    if type(value) is Tagged or is_pandas(value):
        value = unmasked(r, value) if type(value) is Tagged else native.run(r, np.asarray, value)
    try:
        node = _lifted(r, value)._node
    except (Error, NoRuleError):
        r.refuse(f"{type(value).__name__} cannot be put into an array")
    shape = [length.literal for length in node.shape]
    extra = max(len(shape) - target.ndim, 0)
    if any(n != 1 for n in shape[:extra]) or any(
        n not in (1, m) for n, m in zip(shape[::-1], target.shape[::-1])
    ):
        raise ValueError(
            f"could not broadcast input array from shape {tuple(shape)} into shape {target.shape}"
        )
    if target.dtype not in (np.float64, np.int64, np.bool_):
        node = Array(node).astype(target.dtype)._node

    def element(*at: Node) -> Node:
        own = [g.integer(0)] * len(shape) + list(at)
        read = g.read(
            node, [0 if n == 1 else i for n, i in zip(shape, own[len(own) - len(shape) :])]
        )
        return g.convert(read, dtype_for(target.dtype))

    root = root_of(target)
    stored = MISSING if root is target else certain(r.heap.stored(root))
    whole = g.data(root) if stored is MISSING and root is not target else stored
    r.heap.write(target, whole, g.tabulate(target.shape, element))


def unmasked(r: Reading, selected: Tagged) -> Any:
    """The entries that a mask selects as a plain array, whose length is then assumed."""
    return item(r, selected.values, native.concrete(r, selected.mask, "a mask"))


def set_item(r: Reading, array: np.ndarray, index: Any, value: Any) -> None:
    if is_writable_natively(r, array) and not native.has_symbols(r, (index, value)):
        native.run(r, operator.setitem, array, index, value)
    elif (own := _basic(r, array, index)) is not None:
        store(r, own, value)
    elif (
        _is_mask(index)
        and index.shape == array.shape
        and r.heap.is_symbolic(index)
        and _fits(r, value, index)
    ):
        new = value.values if type(value) is Tagged else value
        store(r, array, apply(r, np.where, index, new, array))
    else:
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(
            [native.run(r, np.array, p) if _is_mask(p) or is_pandas(p) else p for p in parts]
        )
        value = unmasked(r, value) if type(value) is Tagged and value.index is None else value
        if array.dtype.kind != "f":
            value = apply(r, np.astype, apply(r, np.asarray, value), array.dtype)
        store(r, array, apply(r, _replaced, array, parts, value))


def _fits(r: Reading, value: Any, mask: np.ndarray) -> bool:
    if type(value) is Tagged and value.index is None:
        return r.contents(value.mask) is r.contents(mask)
    return is_number(value)


def in_place(r: Reading, array: np.ndarray, result: Any) -> None:
    """The store of `array += x`, or of `out=array`."""
    found = (
        np.dtype(result.kind)
        if type(result) is Scalar
        else np.result_type(getattr(result, "values", result))
    )
    if not np.can_cast(found, array.dtype, "same_kind"):
        raise TypeError(
            f"Cannot cast ufunc output from {found!r} to {array.dtype!r} "
            "with casting rule 'same_kind'"
        )
    store(r, array, result)
