"""Views of symbolic arrays, and reading and writing through an index."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import Error
from symgrad.base.trees import flatten
from symgrad.frontend.array import Array
from symgrad.frontend.complex.array import ComplexArray
from symgrad.frontend.python import lenses, native, text
from symgrad.frontend.python.arrays import (
    MATRIX,
    NoRuleError,
    apply,
    as_lifted,
    by_rule,
    lifted_array,
    on_numbers,
    to_array,
)
from symgrad.frontend.python.captured import is_numeric, is_pandas
from symgrad.frontend.python.integers import (
    as_size,
    bounds,
    position,
    varying_run,
    width_of,
)
from symgrad.frontend.python.memory import Offset, certain, root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Formal,
    Restart,
    Scalar,
    Tagged,
    Traits,
    dtype_for,
    entry,
    holds_complex,
    is_number,
    is_selection,
    is_whole,
    kind_of,
    node_of,
    sample,
    scalar,
    table_of,
    traits_of,
    untied,
)
from symgrad.functions.complex_numbers import ComplexNode, stacked
from symgrad.graph import Node, Op

#: A larger array from outside is an input even for taking a view: its numbers are not compared.
_WORTH_COMPARING = 4096


def viewed(r: Reading, array: np.ndarray) -> np.ndarray:
    """The array to take a view of, if its numbers are not to be looked at."""
    return r.proxy(array) if array.size > _WORTH_COMPARING and is_numeric(array) else array


def view(r: Reading, function: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    """A view of a symbolic array, if NumPy would make one. Else MISSING."""
    if not isinstance(array, np.ndarray) or not r.heap.is_symbolic(array):
        return MISSING
    if type(array) is Formal:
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


def _through_lens(r: Reading, function: Any, array: Formal, args: Any, kwargs: Any) -> Any:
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
        view = Formal.of(seen[1].shape[: own.ndim], own.dtype, traits_of(own))
        if lenses.attach(view, array, function, take, seen, (*given, *named.values())):
            return view
        r.heap.link(own, [root_of(array)], r.site)
        return own

    take = lambda a: function(a, *given, **named)
    if isinstance(result, tuple | list):
        parts = [attached(x, lambda a, k=k: take(a)[k]) for k, x in enumerate(result)]  # type: ignore[misc]
        return type(result)(parts)
    return attached(result, take)


def _part(r: Reading, array: Formal, index: Any) -> Any:
    """The view at a basic index, even of one entry."""
    parts = index if isinstance(index, tuple) else (index,)
    counters = [p for p in parts if type(p) is Scalar and bounds(r, p.untied)[0] >= 0]
    is_counted = any(r.has_slots(p.untied) for p in counters) and len(parts) <= array.ndim
    if is_counted and len(counters) + sum(type(p) is int and p >= 0 for p in parts) == len(parts):
        # So that the steps of a loop are seen to be apart.
        array.traits.tie()
        lens = lenses.At([position(r, node_of(p), n) for p, n in zip(parts, array.shape)])
        own = Formal.of(g.as_shape(array.shape[len(parts) :]), array.dtype, array.traits)
        own.parent, own.lens, own.is_contiguous = array, lens, array.is_contiguous
        own.flags.writeable = array.flags.writeable
        return own
    own = _through_lens(r, operator.getitem, array, (index,), {})
    if not isinstance(own, np.ndarray):
        seen, index = (r.untied_contents(array), untied(own)), to_array(r, index)
        own = Formal.of((), array.dtype, traits_of(own))
        lenses.attach(own, array, operator.getitem, lambda a: a[index], seen, (index,))
    return own


def _window(r: Reading, array: np.ndarray, parts: list[Any]) -> Formal | None:
    """The view at a basic index, if the length of a slice in it differs from step to step."""
    rest, runs, lengths, axis, kept = list(parts), {}, {}, 0, 0
    skipped = array.ndim - sum(p is not None and p is not ... for p in parts)
    for k, part in enumerate(parts):
        if isinstance(part, slice) and axis < array.ndim:
            [n] = r.windows.padded([g.constant(array.shape[axis])])
            if run := varying_run(r, part, n):
                rest[k], runs[kept] = slice(None), run[:2]
                lengths[kept] = as_size(r, run[2], array.shape[axis])
        axis += skipped if part is ... else part is not None
        kept += skipped if part is ... else not is_number(part)
    if not runs or (whole := _basic(r, array, tuple(rest))) is None:
        return None
    traits_of(whole).tie()
    shape = g.as_shape([lengths.get(k, n) for k, n in enumerate(whole.shape)])
    own = Formal.of(shape, whole.dtype, traits_of(whole))
    own.parent, own.lens, own.is_contiguous = whole, lenses.Window(runs, shape), False
    own.flags.writeable = whole.flags.writeable
    return own


def _basic(r: Reading, array: np.ndarray, index: Any) -> np.ndarray | None:
    """The view at integers and slices, some of which may be symbolic. None for any other index."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if not lenses.is_basic(index):
        return None
    if r.slots and (window := _window(r, array, parts)) is not None:
        return window
    if type(array) is Formal:
        return _part(r, array, index)
    if (r.is_abstract or r.sizes) and any(
        isinstance(p, slice) and native.has_symbols(r, p) and not width_of(p) for p in parts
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
            length, width = array.shape[axis], width_of(part)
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
    is_outside = root in r.captured and not r.lessons.has_effects
    if is_outside or not (is_numeric(root) and array.dtype in (root.dtype, root.real.dtype)):
        # A write to this copy would be lost.
        own = r.heap.array(table_of(array), array.dtype)
        own.flags.writeable = is_outside and array.flags.writeable
        return r.as_proxy(own) if is_outside else own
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
        r, mask = self.r, self.mask
        if type(index) is not int or self.made:
            return super().item(index)
        if self.is_tuple and mask.ndim == 1 and index == 0:
            return Positions(r, mask, False)
        if not _is_worth_keeping(r, mask):
            return super().item(index)
        if self.is_tuple:
            return self.along(index)
        if index in (0, -1):
            return r.call(np.max if index else np.min, self.along(0))
        return super().item(index)

    def along(self, axis: int) -> Any:
        shape = self.r.untied_contents(self.mask).shape
        places = self.r.heap.array(g.tabulate(shape, lambda *at: at[axis]), np.int64)
        return selection(self.r, places, self.mask)

    def attribute(self, name: str) -> Any:
        is_size = name == "size" and not self.is_tuple
        return self.length() if is_size else super().attribute(name)

    def __iter__(self) -> Iterator[Any]:
        is_lazy = self.is_tuple and not self.made and _is_worth_keeping(self.r, self.mask)
        return map(self.along, range(self.mask.ndim)) if is_lazy else super().__iter__()

    def length(self) -> Any:
        count = self.mask.ndim if self.is_tuple else apply(self.r, np.count_nonzero, self.mask)
        return scalar(node_of(count), int)


def _as_index(r: Reading, array: np.ndarray, index: Any) -> Any:
    is_fresh = type(index) is Positions and not index.made
    if is_fresh and index.mask.shape == array.shape[: index.mask.ndim]:
        return index.mask
    if type(index) is Scalar and index.untied.dtype == g.BOOL and not array.ndim:
        return r.heap.array(index.node, bool)
    plain = lambda x: unmasked(r, x) if is_selection(x) else native.forced(x)
    return tuple(map(plain, index)) if type(index) is tuple else plain(index)


def item(r: Reading, array: np.ndarray, index: Any) -> Any:
    """`array[index]`, of which one at least is symbolic."""
    index = _as_index(r, array, index)
    parts = index if isinstance(index, tuple) else (index,)
    if not is_numeric(array):
        return native.run(r, operator.getitem, array, index)
    if _is_mask(index) and r.heap.is_symbolic(index):
        is_leading = index.ndim and index.shape == array.shape[: index.ndim]
        if index.shape == array.shape or (is_leading and _is_worth_keeping(r, index)):
            return selection(r, copied(r, array), copied(r, index))
        index = native.concrete(r, index, "a mask")
    if type(array) is Formal and lenses.is_basic(index):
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
    r.operations += 1
    if not target.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if target in r.captured or r.is_proxy(root_of(target)):
        r.changing_outside(root_of(target))
    for key, site in r.heap.aliases.get(id(root_of(target)), {}).items():
        other = r.heap.objects[key]
        if not r.is_abstract and (other in r.captured or r.is_proxy(other)):
            raise Restart("an array that is changed in place may be one from outside", site)
    if isinstance(target, np.matrix):
        r.refuse(MATRIX)
    if not is_numeric(target) or not is_numeric(root_of(target)):
        r.refuse(f"a symbolic value is put into an array of {target.dtype}")
    value = value.values if type(value) is Tagged and value.index is not None else value
    if type(value) is Tagged or is_pandas(value):
        value = unmasked(r, value) if type(value) is Tagged else r.call(np.asarray, value)
    try:
        lifted = as_lifted(r, value)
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


def selection(r: Reading, values: np.ndarray, mask: np.ndarray) -> Any:
    """What the mask selects: see `selections`. It is a plain array if the code writes to it."""
    own = Tagged(values, mask=mask)
    own.site = r.site._replace(kind="mask")
    return unmasked(r, own) if own.site in r.lessons.failures else own


def unmasked(r: Reading, selected: Tagged) -> Any:
    """The entries that a mask selects as a plain array, whose length is then assumed."""
    own = r.subscript(selected.values, native.concrete(r, selected.mask, "a mask"))
    own = own if r.heap.is_symbolic(own) else r.heap.array(r.node(own), own.dtype)
    r.heap.link(own, [root_of(selected.values)], selected.site)
    return own


def _is_worth_keeping(r: Reading, mask: np.ndarray) -> bool:
    """A mask that data decide seldom changes, and the work on few entries is less."""
    node = r.untied_contents(mask)
    return r.site.is_users and (r.moves(node) or r.has_slots(node)) and not r.is_literal


def set_item(r: Reading, array: np.ndarray, index: Any, value: Any) -> None:
    index = _as_index(r, array, index)
    value = r.call(np.array, value, array.dtype) if text.is_in(r, value) else value
    is_plain = not native.has_symbols(r, (index, value))
    if is_plain and is_writable_natively(r, array):
        native.run(r, operator.setitem, array, index, value)
    elif is_plain and array in r.captured and not np.size(r.subscript(sample(array), index)):
        return  # To write nothing is no effect.
    elif (own := _basic(r, array, index)) is not None:
        store(r, own, value)
    elif (
        _is_mask(index)
        and index.shape == array.shape[: index.ndim]
        and r.heap.is_symbolic(index)
        and _fits(r, value, index, array)
    ):
        new = value.values if type(value) is Tagged else value
        if array.ndim > index.ndim:
            index = r.subscript(index, (..., *[None] * (array.ndim - index.ndim)))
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


def _fits(r: Reading, value: Any, mask: np.ndarray, array: np.ndarray) -> bool:
    if is_selection(value):
        return r.contents(value.mask) is r.contents(mask) and value.values.shape == array.shape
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
