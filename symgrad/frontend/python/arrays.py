"""NumPy's operations on the reader's values: by the rules of `frontend.numpy`, and with views."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import Error
from symgrad.base.limits import LimitError
from symgrad.base.signatures import signature_of
from symgrad.base.trees import flatten, unflatten
from symgrad.frontend import dispatch, dtypes
from symgrad.frontend.array import Array, as_node, asarray
from symgrad.frontend.complex.array import ComplexArray, complex_dtype, real_dtype
from symgrad.frontend.python import lenses, native
from symgrad.frontend.python.captured import StandIn, is_numeric, is_pandas, is_plain
from symgrad.frontend.python.memory import Offset, certain, root_of
from symgrad.frontend.python.reading import ASSUMED, Reading
from symgrad.frontend.python.values import (
    MISSING,
    Named,
    Refusal,
    Rows,
    Scalar,
    Tagged,
    Traits,
    dtype_for,
    entry,
    holds_complex,
    is_complex_kind,
    is_number,
    is_whole,
    kind_of,
    node_of,
    plain_kind,
    sample,
    scalar,
    table_of,
    traits_of,
    untied,
)
from symgrad.frontend.tracking import released
from symgrad.functions.complex_numbers import ComplexNode, stacked, unstacked
from symgrad.graph import Node, Op

#: The functions that may give views.
VIEWS = dispatch.VIEWS | {np.broadcast_arrays, np.einsum, np.lib.stride_tricks.sliding_window_view}
#: A larger array from outside is an input even for taking a view: its numbers are not compared.
_WORTH_COMPARING = 4096


class NoRuleError(Exception):
    """The operation cannot be done on symbolic values. NumPy may still do it on numbers."""


def to_array(r: Reading, value: Any, deep: bool = False) -> Any:
    """The value as the rules take it. If `deep`, what is in dicts and named tuples too."""
    value = native.forced(r.resolved(value))
    if isinstance(value, np.flatiter | collections.deque):
        value = (
            r.call(np.ravel, value.base)
            if isinstance(value, np.flatiter)
            else list(r.iterate(value))
        )
    if type(value) is Scalar:
        return _as_array(value.untied, value.kind, value.traits)
    if is_numeric(value):
        if r.heap.is_symbolic(value) or (value.ndim and value in r.captured and not r.is_abstract):
            return _as_array(r.untied_contents(value), value.dtype, traits_of(value))
        r.captured.freeze(value)
        return value
    if (
        type(value) is Tagged
        or is_pandas(value)
        or (isinstance(value, np.ndarray) and type(value) is not np.ndarray)
    ):
        raise NoRuleError
    if isinstance(value, list) and any(type(item) is Rows for item in value):
        rows = [
            _lifted_rows(r, x) if type(x) is Rows else np.expand_dims(_lifted(r, x), 0)
            for x in value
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
    if isinstance(value, native.Interpreted | StandIn):
        raise NoRuleError
    return value


def _lifted_rows(r: Reading, rows: Rows) -> Any:
    if rows.columns and rows.kind.keys is not None:
        raise NoRuleError
    columns = [_lifted_rows(r, column) for column in rows.columns]
    return np.stack(columns, axis=1) if columns else _lifted(r, rows.array)


def _as_array(node: Node, kind: Any, traits: Traits) -> Array:
    if is_complex_kind(kind):
        real = float if kind is complex else real_dtype(kind)
        return ComplexArray(*[_as_array(part, real, traits) for part in unstacked(node)])
    array = Array(node)
    array._leading, array._dtype = traits.leading, traits.follows
    if traits.follows is None and dtypes.follows_arguments(kind):
        array._dtype = frozenset()
    elif traits.follows is None:
        array._dtype = kind if kind is float or kind is int else np.dtype(plain_kind(kind))
    return array


def on_arrays(r: Reading, function: Any) -> Callable[..., Any]:
    """The user's function for one of ours, such as `sg.scan`, which calls it on Arrays."""

    def formula(*given: Any, **named: Any) -> Any:
        result, failed = r.in_step(lambda: from_array(r, given), function, named)
        return unless(r, failed, to_array(r, result, deep=True))

    own = function.__signature__ if hasattr(function, "__signature__") else None
    with contextlib.suppress(TypeError, ValueError):
        formula.__signature__ = own or signature_of(function, follow_wrapped=False)  # type: ignore[attr-defined]
    return formula


def unless(r: Reading, failed: Node, result: Any) -> Any:
    """Arrays in any nest, which raise where the condition holds."""
    if failed is g.FALSE:
        return result
    leaves, tree = flatten(result)
    twins = [leaf if leaf is None else lifted_array(leaf).__copy__() for leaf in leaves]
    sites = ", ".join(dict.fromkeys(map(str, r.checks)))
    diagnostic = ASSUMED._replace(message=f"{ASSUMED.message} See {sites}.")
    for twin in twins:
        if twin is not None:
            twin._node = g.require(~failed, twin._node, diagnostic)
    return unflatten(tree, twins)


def lifted_array(value: Any) -> Array:
    return value if isinstance(value, Array) else asarray(value)


def _lifted(r: Reading, value: Any) -> Array:
    return lifted_array(to_array(r, value))


def from_array(r: Reading, result: Any, is_operator: bool = False, like: Any = None) -> Any:
    if isinstance(result, Array):
        result, *imag = flatten(result)[0]
        node, dtype = result._node, cast(Any, dtypes.dtype_of(result))
        follows = dtype if isinstance(dtype, frozenset) else None
        traits = Traits(follows if r.is_abstract else None, result._leading)
        dtype = np.dtype(np.float64) if follows is not None else dtype
        r.met_double |= result._met_double
        as_node(released(result))
        known = {*r.sizes.values(), *r.windows.sizes}
        if not r.is_abstract and not set(g.sizes_in(node.shape)) <= known:
            raise NoRuleError
        is_python = (is_operator or r.is_abstract) and (dtype is float or dtype is int)
        if imag:
            node = stacked(ComplexNode(node, as_node(released(imag[0]))))
            dtype = complex if is_python else complex_dtype(dtype)
        if result._node.shape:
            return r.heap.array(node, np.dtype(dtype), traits, like)
        return scalar(node, dtype if is_python else np.dtype(dtype).type, traits)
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
        is_operator = getattr(function, "__module__", "") == "_operator"
        own = from_array(r, result, is_operator, _layout(function, is_operator, args))
        if type(own) is Named and own.ndim > 1:
            operands = [x for x in args if isinstance(x, np.ndarray) and x.ndim > 1]
            own.is_contiguous = all(
                x.is_contiguous if type(x) is Named else x.flags.c_contiguous for x in operands
            )
        return own
    except LimitError as error:
        raise Refusal(error) from None
    except (Error, TypeError, ValueError, IndexError) as error:
        raise NoRuleError from error


def _layout(function: Any, is_operator: bool, args: Any) -> np.ndarray | None:
    """An array whose axes lie in memory as the result's would, if that is not C's order."""
    operands = [x for x in args if type(x) is np.ndarray and x.ndim]
    if all(x.flags.c_contiguous or x.ndim < 2 for x in operands) or function in _PRODUCTS:
        return None
    if is_operator or isinstance(function, np.ufunc) or function in (np.where, np.astype, np.clip):
        flags: Any = [["readonly"]] * len(operands) + [["writeonly", "allocate"]]
        return np.nditer([*operands, None], ["zerosize_ok"], flags).operands[-1]
    return None


_PRODUCTS = (operator.matmul, np.matmul, np.vecdot, operator.getitem)


def apply(r: Reading, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """By the rules if they can, and else on numbers."""
    try:
        return by_rule(r, function, *args, **kwargs)
    except NoRuleError as error:
        return on_numbers(r, function, args, kwargs, error.__cause__)


def nodes_in(r: Reading, value: Any) -> list[Node]:
    parts: list[Any] = []
    for x in native.reachable(r, value):
        parts += [x.values] if type(x) is Tagged else x.arrays if type(x) is Rows else [x]
    return [
        r.untied_contents(part) if isinstance(part, np.ndarray) else part.untied
        for part in parts
        if type(part) is Scalar or (isinstance(part, np.ndarray) and r.heap.is_symbolic(part))
    ]


def on_numbers(r: Reading, function: Any, args: Any, kwargs: Any, cause: Any = None) -> Any:
    """Where there is no rule: NumPy's own error, or its result if no derivative goes through."""
    if cause is not None and r.slots:
        with contextlib.suppress(NoRuleError):  # `np.arange(i)` and its like.
            return by_rule(r, function, *_with_windows(r, args), **kwargs)
    if r.sizes:
        r.fix_sizes()
    if r.is_abstract and cause is not None:
        cause.add_note(f"At {r.place}.")
        if args and isinstance(args[0], np.ndarray) and not isinstance(function, np.ufunc):
            options = [x.untied for x in native.reachable(r, (args, kwargs)) if type(x) is Scalar]
            cause.inputs = frozenset([x for x in g.walk(options) if x.op is Op.INPUT])
        raise cause if _numpy_raises(r, function, args, kwargs) else Refusal(cause)
    if not any(map(r.is_active, nodes_in(r, (function, args, kwargs)))):
        return native.run(r, getattr(function, "natively", function), *args, **kwargs)
    # An integer that has to be known, such as a size, does not stop a rule once it is.
    wholes = [x for x in native.reachable(r, (args, kwargs)) if type(x) is Scalar and is_whole(x)]
    if wholes and cause is not None:
        known = _with_known(r, (args, kwargs))
        return apply(r, function, *known[0], **known[1])
    own = getattr(function, "natively", function)
    is_named = getattr(own, "__module__", None) and not own.__module__.startswith("symgrad")
    is_named = is_named or isinstance(own, np.ufunc)
    name = dispatch.numpy_name(own) if is_named and hasattr(own, "__name__") else "this operation"
    if not r.guesses and not r.is_abstract:
        shown = native.concrete(r, (args, kwargs), name, is_shown=True)
        with r.own_errors(), np.errstate(all="ignore"):
            getattr(function, "natively", function)(*shown[0], **shown[1])
    r.refuse(f"{name} has no derivative here" + (f" ({cause})" if isinstance(cause, Error) else ""))


def _numpy_raises(r: Reading, function: Any, args: Any, kwargs: Any) -> bool:
    """Whether the code could catch an error here, which NumPy raises for these shapes too."""
    if not r.handlers or g.sizes_in([n for x in nodes_in(r, (args, kwargs)) for n in x.shape]):
        return False
    if any(type(x) is Scalar and x.kind is not np.float64 for x in native.reachable(r, args)):
        return False
    leaves, tree = flatten((args, kwargs))
    given, named = unflatten(tree, map(sample, leaves))
    try:
        with np.errstate(all="ignore"):
            getattr(function, "natively", function)(*given, **named)
    except (IndexError, ValueError) as error:
        return not isinstance(error, np.linalg.LinAlgError)
    except Exception:
        pass
    return False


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
    if type(array) is Named:
        return _through_lens(r, function, array, args, kwargs)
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


def _through_lens(r: Reading, function: Any, array: Named, args: Any, kwargs: Any) -> Any:
    try:
        given, named = to_array(r, (args, kwargs), deep=True)
        result = by_rule(r, function, array, *args, **kwargs)
    except NoRuleError as error:
        return on_numbers(r, function, (array, *args), kwargs, error.__cause__)
    if function is np.diag and array.ndim == 1:
        return result

    def attached(own: Any, take: Callable[[Array], Any]) -> Any:
        if not isinstance(own, np.ndarray):
            return own
        seen = r.untied_contents(array), r.untied_contents(own)
        view = Named.of(seen[1].shape[: own.ndim], own.dtype, traits_of(own))
        if lenses.attach(view, array, function, take, seen, (*given, *named.values())):
            return view
        r.heap.link(own, [root_of(array)], r.site)
        return own

    take = lambda a: function(a, *given, **named)
    if isinstance(result, tuple | list):
        parts = [attached(x, lambda a, k=k: take(a)[k]) for k, x in enumerate(result)]  # type: ignore[misc]
        return type(result)(parts)
    return attached(result, take)


def _part(r: Reading, array: Named, index: Any) -> Any:
    """The view at a basic index, even of one entry."""
    parts = index if isinstance(index, tuple) else (index,)
    counters = [p for p in parts if type(p) is Scalar and bounds(r, p.untied)[0] >= 0]
    is_counted = any(r.has_slots(p.untied) for p in counters) and len(parts) <= array.ndim
    if is_counted and len(counters) + sum(type(p) is int and p >= 0 for p in parts) == len(parts):
        # So that the steps of a loop are seen to be apart.
        array.traits.tie()
        lens = lenses.At([position(r, node_of(p), n) for p, n in zip(parts, array.shape)])
        own = Named.of(g.as_shape(array.shape[len(parts) :]), array.dtype, array.traits)
        own.parent, own.lens, own.is_contiguous = array, lens, array.is_contiguous
        own.flags.writeable = array.flags.writeable
        return own
    own = _through_lens(r, operator.getitem, array, (index,), {})
    if not isinstance(own, np.ndarray):
        seen, index = (r.untied_contents(array), untied(own)), to_array(r, index)
        own = Named.of((), array.dtype, traits_of(own))
        lenses.attach(own, array, operator.getitem, lambda a: a[index], seen, (index,))
    return own


def bounds(r: Reading, index: Node) -> tuple[float, float]:
    """Between what an integer lies, by the ranges of the loops' counters."""
    if index in r.ranges:
        return r.ranges[index]
    if index.op is Op.SIZE and not index.signed:
        return 0, np.inf
    if index.op is Op.POS:
        low, high = bounds(r, index.args[0])
        return max(low, 0), max(high, 0)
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


def position(r: Reading, index: Node, length: Any) -> Node:
    """A symbolic index as Python takes it: from the end if negative, and assumed to be in range."""
    length = length.literal if isinstance(length, Node) and length.op is Op.CONST else length
    if r.is_literal and not -length <= (value := int(r.value(index))) < length:
        r.has_effects = True
        raise IndexError(f"index {value} is out of bounds for an axis with size {length}")
    low, high = bounds(r, index)
    index = index if np.isfinite([low, high]).all() or low >= 0 else g.as_atom(index)
    least = bounds(r, length)[0] if isinstance(length, Node) else length
    r.assume(g.all_of([index >= -length] * (low < -least) + [index < length] * (high >= least)))
    return (
        index if low >= 0 else index + length if high < 0 else g.wrapped(index, g.constant(length))
    )


def _width(part: slice) -> int | None:
    if part.stop is None or part.step is not None:
        return None
    return g.fixed(node_of(part.stop) - node_of(0 if part.start is None else part.start))


def _as_size(r: Reading, value: Node, most: Any = None) -> Node:
    """An integer that differs from step to step, as a formula in a size that stands for it."""
    loops = [r.slots[node] for node in g.walk([value]) if node in r.slots]
    low, high = bounds(r, value)
    if not loops or (most is None and not np.isfinite([low, high]).all()):
        return value
    low = int(low if most is None else max(low, 0))
    most = g.integer(int(high)) if np.isfinite(high) else g.constant(most)
    size = r.windows.size_for(value - low, most - low, loop := max(loops, key=r.guesses.index))
    r.slots[size], r.ranges[size] = loop, (0, high - low)
    return size + low


def _with_windows(r: Reading, value: Any) -> Any:
    if type(value) is Scalar and is_whole(value):
        sizes = {
            x: _as_size(r, x) for x in g.walk([value.node]) if x.op is Op.INPUT and x in r.ranges
        }
        return Scalar(g.replace([value.node], sizes)[0], value.kind)
    return tuple([_with_windows(r, x) for x in value]) if type(value) is tuple else value


def _window(r: Reading, array: np.ndarray, parts: list[Any]) -> Named | None:
    """The view at a basic index, if the length of a slice in it differs from step to step."""
    rest, runs, lengths, axis, kept = list(parts), {}, {}, 0, 0
    skipped = array.ndim - sum(p is not None and p is not ... for p in parts)
    for k, part in enumerate(parts):
        if isinstance(part, slice) and axis < array.ndim:
            [n] = r.windows.padded([g.constant(array.shape[axis])])
            if run := _varying_run(r, part, n):
                rest[k], runs[kept] = slice(None), run[:2]
                lengths[kept] = _as_size(r, run[2], array.shape[axis])
        axis += skipped if part is ... else part is not None
        kept += skipped if part is ... else not is_number(part)
    if not runs or (whole := _basic(r, array, tuple(rest))) is None:
        return None
    traits_of(whole).tie()
    shape = g.as_shape([lengths.get(k, n) for k, n in enumerate(whole.shape)])
    own = Named.of(shape, whole.dtype, traits_of(whole))
    own.parent, own.lens, own.is_contiguous = whole, lenses.Window(runs, shape), False
    own.flags.writeable = whole.flags.writeable
    return own


def _varying_run(r: Reading, part: slice, n: Node) -> tuple[Node, int, Node] | None:
    """The start, step and length of a slice on an axis of length n, if the length varies."""
    given = [x for x in (part.start, part.stop) if type(x) is Scalar and is_whole(x)]
    step = 1 if part.step is None else part.step
    if type(step) is Scalar or not step or not any(r.has_slots(x.node) for x in given):
        return None
    if width := _width(part):
        low, high = bounds(r, node_of(part.stop))
        if not (-np.inf < low < width or bounds(r, n)[1] < high < np.inf):
            return None
    back = int(step < 0)

    def clipped(end: Any, default: Node) -> Node:
        if end is None:
            return default
        [at] = r.windows.padded([node_of(end)])
        (low, high), least = bounds(r, at), bounds(r, n)[0]
        ahead = at if high <= least - back else g.imin(at, n - back)
        behind = at + n if low >= -least - back else g.pos(at + n + back) - back
        return ahead if low >= 0 else behind if high < 0 else g.select(at < 0, behind, ahead)

    start = clipped(part.start, n - 1 if back else g.integer(0))
    gap = (clipped(part.stop, g.integer(-1) if back else n) - start) * (-1 if back else 1)
    length = (gap + abs(int(step)) - 1) // abs(int(step))
    return start, int(step), length if bounds(r, length)[0] >= 0 else g.pos(length)


def _basic(r: Reading, array: np.ndarray, index: Any) -> np.ndarray | None:
    """The view at integers and slices, some of which may be symbolic. None for any other index."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if not lenses.is_basic(index):
        return None
    if r.slots and (window := _window(r, array, parts)) is not None:
        return window
    if type(array) is Named:
        return _part(r, array, index)
    if (r.is_abstract or r.sizes) and any(
        isinstance(p, slice) and native.has_symbols(r, p) and not _width(p) for p in parts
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
            length, width = array.shape[axis], _width(part)
            if width is None or not 0 < width <= length or r.is_literal:
                part = native.concrete(r, part, "a slice")
            else:
                low, high = bounds(r, start := node_of(0 if part.start is None else part.start))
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
    return own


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
        return r.heap.array(table_of(array), array.dtype)
    r.heap.first[r.heap.keep(root)] = table_of(root)
    return array


class Positions(native.Deferred):
    """`np.where(mask)`, or the one array in it. As an index it is the mask."""

    is_kept = True

    def __init__(self, r: Reading, mask: np.ndarray, is_tuple: bool) -> None:
        super().__init__(r, self._whole)
        self.mask, self.is_tuple = mask, is_tuple
        # Once it is made the code may change it.
        self.made: dict[str, Any] = r.heap.born({})

    def _whole(self) -> Any:
        if not self.made:
            find = np.nonzero if self.is_tuple else np.flatnonzero
            self.r.put(self.made, "whole", native.run(self.r, find, self.mask))
        return self.r.resolved(self.made["whole"])

    def item(self, index: Any) -> Any:
        is_first = type(index) is int and index == 0 and not self.made
        if self.is_tuple and self.mask.ndim == 1 and is_first:
            return Positions(self.r, self.mask, False)
        return super().item(index)

    def length(self) -> Any:
        count = self.mask.ndim if self.is_tuple else apply(self.r, np.count_nonzero, self.mask)
        return scalar(node_of(count), int)


def _as_index(r: Reading, array: np.ndarray, index: Any) -> Any:
    if type(index) is Positions and not index.made and index.mask.shape == array.shape:
        return index.mask
    if type(index) is Scalar and index.untied.dtype == g.BOOL and not array.ndim:
        return r.heap.array(index.node, bool)
    return tuple(map(native.forced, index)) if type(index) is tuple else native.forced(index)


def item(r: Reading, array: np.ndarray, index: Any) -> Any:
    """`array[index]`, of which one at least is symbolic."""
    index = _as_index(r, array, index)
    parts = index if isinstance(index, tuple) else (index,)
    if not is_numeric(array):
        return native.run(r, operator.getitem, array, index)
    if _is_mask(index) and r.heap.is_symbolic(index):
        if index.shape == array.shape:
            return Tagged(copied(r, array), mask=copied(r, index))
        index = native.concrete(r, index, "a mask")
    if type(array) is Named and lenses.is_basic(index):
        own: Any = _basic(r, array, index)
        is_entry = not own.ndim and all(p is not ... for p in parts)
        return scalar(r.untied_contents(own), own.dtype.type, own.traits) if is_entry else own
    is_led = any(traits_of(p).leading for p in parts)
    if len(parts) == array.ndim and all(is_number(p) and is_whole(p) for p in parts) and not is_led:
        at = [
            position(r, p.node, n) if type(p) is Scalar else range(n)[p]
            for p, n in zip(parts, array.shape)
        ]
        return scalar(entry(r.node(array), at), array.dtype.type)
    if lenses.is_basic(index) and not is_led:
        array = _made_symbolic(r, array)
        if (own := _basic(r, array, index)) is None:
            r.heap.link(own := apply(r, _subscript, array, index), [root_of(array)], r.site)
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
    return lifted_array(array)[index[0] if isinstance(index, tuple) and len(index) == 1 else index]


def _replaced(array: Any, index: Any, value: Any) -> Any:
    return lifted_array(array).at[index].set(value)


def _assigned(array: Any, index: Any, value: Any) -> Any:
    (array := np.array(array))[index] = value
    return array


_subscript.natively, _replaced.natively = operator.getitem, _assigned  # type: ignore[attr-defined]


def _is_mask(index: Any) -> bool:
    return isinstance(index, np.ndarray) and index.dtype == bool


def copied(r: Reading, array: np.ndarray) -> np.ndarray:
    return r.heap.array(r.untied_contents(array), array.dtype, traits_of(array), array)


def is_writable_natively(r: Reading, array: np.ndarray) -> bool:
    is_shared = array in r.captured or id(root_of(array)) in r.heap.aliases
    return not (r.guesses or r.heap.is_symbolic(array) or is_shared)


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
        lifted = _lifted(r, value)
    except (Error, NoRuleError):
        r.refuse(f"{type(value).__name__} cannot be put into an array")
    if kind_of(value) is complex:
        np.zeros(1, target.dtype)[0] = 0j  # NumPy's error, if the array is real.
    if holds_complex(target) or isinstance(lifted, ComplexArray):
        lifted = lifted.astype(target.dtype)
    lifted, *imag = flatten(lifted)[0]
    own, node = traits_of(target), lifted._node
    r.met_double |= lifted._met_double
    if own.leading != lifted._leading or len(node.shape) != target.ndim:
        own.tie("an assignment to an array")
        Traits(leading=lifted._leading).tie("an assignment to an array")
    shape = [n.literal if n.op is Op.CONST else n for n in node.shape]
    wide = [*[1] * (len(shape) - target.ndim), *target.shape]
    for n, m in zip(shape[::-1], wide[::-1]):
        if n != 1 and n != m:
            if not (isinstance(n, Node) or isinstance(m, Node)):
                sides = f"from shape {tuple(shape)} into shape {target.shape}"
                raise ValueError(f"could not broadcast input array {sides}")
            r.assume(g.equal(g.constant(n), m))
    if target.dtype not in (np.float64, np.int64, np.bool_) and not imag:
        node = Array(node).astype(target.dtype)._node

    def element(node: Node, *at: Node) -> Node:
        own = [g.integer(0)] * len(shape) + list(at)
        read = g.read(
            node, [0 if n == 1 else i for n, i in zip(shape, own[len(own) - len(shape) :])]
        )
        return g.convert(read, dtype_for(target.dtype))

    root = root_of(target)
    stored = MISSING if root is target else certain(r.heap.stored(root))
    whole = table_of(root) if stored is MISSING and root is not target else stored
    nodes = [node, *[part._node for part in imag]]
    nodes = [g.tabulate(target.shape, functools.partial(element, part)) for part in nodes]
    r.heap.write(target, whole, stacked(ComplexNode(*nodes)) if imag else nodes[0])


def unmasked(r: Reading, selected: Tagged) -> Any:
    """The entries that a mask selects as a plain array, whose length is then assumed."""
    return item(r, selected.values, native.concrete(r, selected.mask, "a mask"))


def set_item(r: Reading, array: np.ndarray, index: Any, value: Any) -> None:
    index = _as_index(r, array, index)
    is_plain = not native.has_symbols(r, (index, value))
    if is_plain and is_writable_natively(r, array):
        native.run(r, operator.setitem, array, index, value)
    elif is_plain and array in r.captured and not np.size(r.subscript(sample(array), index)):
        return  # To write nothing is no effect.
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
        value = value.values if type(value) is Tagged else value
        if array.dtype.kind != "f" or holds_complex(value):
            value = apply(r, np.astype, apply(r, np.asarray, value), array.dtype)
        store(r, array, apply(r, _replaced, array, parts, value))


def _fits(r: Reading, value: Any, mask: np.ndarray) -> bool:
    if type(value) is Tagged and value.index is None:
        return r.contents(value.mask) is r.contents(mask)
    return is_number(value)


def in_place(r: Reading, array: np.ndarray, result: Any) -> None:
    """The store of `array += x`, or of `out=array`."""
    own = result.values if type(result) is Tagged else result
    found = np.dtype(getattr(own, "dtype", None) or kind_of(own))
    if getattr(own, "ndim", 0) > array.ndim:
        raise ValueError(f"non-broadcastable output operand with shape {array.shape}")
    if not np.can_cast(found, array.dtype, "same_kind"):
        raise TypeError(
            f"Cannot cast ufunc output from {found!r} to {array.dtype!r} "
            "with casting rule 'same_kind'"
        )
    store(r, array, result)


class Updater(native.Interpreted):
    """`a.at` and `a.at[index]`, which a symbolic array has beside what NumPy's have."""

    def __init__(self, r: Reading, array: Any, index: Any = ()) -> None:
        self.r, self.array, self.index = r, array, index

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        change = lambda a, index, value: getattr(lifted_array(a).at[index], name)(value)
        return native.Bound(lambda value: apply(self.r, change, self.array, self.index, value))
