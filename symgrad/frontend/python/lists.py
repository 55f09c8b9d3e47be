"""Lists at symbolic positions.

To be read so, their items are put into arrays. To be written so, a list of numbers is *held* in an
array from then on: its one entry is `Rows` of that, and the rows of a table are views of one
matrix. A loop then carries it as it does any array. Holding must begin before any copy of the items
is about, so a reading that finds the need too late notes where to begin, and starts again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import choices, entries, indexing, integers, native
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.carries import Form
from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.records import taken_apart
from symgrad.frontend.python.values import (
    GROUPS,
    MISSING,
    NUMBERS,
    Either,
    Restart,
    Rows,
    Scalar,
    Some,
    Spot,
    Unknown,
    dtype_for,
    entry,
    is_held,
    is_number,
    is_whole,
    kind_of,
    node_of,
    part_of,
    plain_kind,
    scalar,
    table_of,
    traits_of,
    untied,
    widened,
    wider,
)
from symgrad.graph import Node

#: From a position that is in range to the item.
Lookup: TypeAlias = Callable[[Node], Any]
#: The kinds of numbers that lose nothing in an array of the widest.
_HELD = {bool, int, float, complex, Either, np.bool_, np.int64, np.float64, np.complex128}
#: A list of lists with no longer rows is taken for records, whose fields have their own types.
_LONGEST_RECORD = 8
_MOST_ARRAYS = 64


def has_groups(items: Any) -> bool:
    return isinstance(items, list) and not GROUPS.isdisjoint(map(type, items))


def _storage(items: Any) -> Rows | None:
    is_one = type(items) is list and len(items) == 1
    return part_of(items[0]) if is_one and is_held(items[0]) else None


def _form(items: Sequence[Any]) -> Form | None:
    """That of the items, if they are numbers or records of numbers."""
    form = entries.common_form(items, lambda _: False)
    own = entries.leaves(form) if form else []
    return form if all(x[0] == "number" and not x[2].leading for x in own) else None


def _kind(items: Any) -> Any:
    """That of a list of numbers, all of which are surely there. Else None."""
    if type(items) is not list or not items:
        return None
    kinds = set(map(type, items))
    if all(issubclass(kind, NUMBERS) for kind in kinds):
        is_exact = int not in kinds or all(abs(x) <= 2**53 for x in items if type(x) is int)
        return functools.reduce(wider, kinds) if is_exact else None
    is_flat = all(is_number(x) or (type(x) is Rows and not x.columns) for x in items)
    form = _form(items) if is_flat else None
    return form[1] if form and form[0] == "number" else None


def copied(r: Reading, items: Sequence[Any]) -> list[Any]:
    """The entries for another list."""
    r.captured.freeze(items)
    return [copy_of(r, x) for x in items] if has_groups(items) else list(items)


def copy_of(r: Reading, x: Any) -> Any:
    if not is_held(x):
        return x
    rows = Rows(indexing.copied(r, part_of(x).array), part_of(x).kind)
    return Some(rows, x.mask, x.site, x.count) if type(x) is Some else rows


def selection(r: Reading, items: Any, of_records: bool = True) -> Any:
    """The array of a list whose items may be absent, as one that a mask selects. Else None."""
    if type(items) is not list or Some not in map(type, items) or r.is_literal:
        return None
    if not (form := entries.common_form(items, lambda _: False)) or form[0] == "choice":
        return None
    if form[0] == "items" and (
        not of_records or form[1].keys or any(x[0] != "number" for x in form[2])
    ):
        return None
    columns, mask = entries.packed(r, items, form)
    values = r.call(np.asarray, [entries.rows_of(r, iter(columns), form, r.site)])
    if values.ndim > 1:  # That of an empty list has one axis.
        r.assume(node_of(native.length(r, items)) > 0)
    return indexing.selection(r, values, r.heap.array(mask))


def as_array(r: Reading, value: Any) -> Any:
    """Anything but such a list is left as it is."""
    return value if (found := selection(r, value)) is None else found


# Reading


def item(r: Reading, items: Any, index: Any, site: Spot) -> Any:
    """`items[index]`, of a list, a tuple, a range or a text."""
    _hold_if_learned(r, items, site)
    is_position, is_grouped = is_number(index) and is_whole(index), has_groups(items)
    if is_grouped and is_position and (found := _counted_off(r, items, index)) is not MISSING:
        return r.resolved(found)
    if type(index) is slice and (found := _sliced(r, items, index)) is not None:
        return r.heap.born(found)
    is_looked_up = is_position and (type(index) is Scalar or is_grouped) and not r.failures(site)
    if is_looked_up and (lookup := by_position(r, items, site) or _of_others(r, items, index)):
        count = native.length(r, items) if is_grouped else len(items)
        return lookup(integers.position(r, node_of(index), node_of(count)))
    index = native.concrete(r, index, "an index into a list")
    value = (native.expanded(r, items) if is_grouped else items)[index]
    if items in r.captured and r.captured.variable(items)[0]:
        r.captured.outline(items)
        if isinstance(index, slice) or r.captured.is_long_and_plain(items):
            r.captured.freeze(items)
        else:
            return r.fetched(value, r.captured.item(items, int(index), value), "item")
    if isinstance(index, slice):
        return r.heap.born(value)
    if type(value) is type(items) is list:  # Those in a tuple are seldom the rows of a table.
        r.list_sites.setdefault(r.heap.keep(value), site)
    return r.resolved(value)


def _counted_off(r: Reading, items: list[Any], index: Any) -> Any:
    """The item, if it is a fixed number of items from one end."""
    if type(index) is Scalar:
        is_counted = all(type(x) is not Unknown or x.count is not None for x in items)
        behind = g.fixed(index.node - node_of(native.length(r, items))) if is_counted else None
        if behind is None or not -len(items) <= behind < 0 or has_groups(items[behind:]):
            return MISSING
        return items[behind]
    left = int(index if index >= 0 else -1 - index)
    for x in items if index >= 0 else reversed(items):
        count = x.count if type(x) is Rows else None if isinstance(x, Unknown) else 1
        if type(count) is not int:
            break
        if left < count:
            at = left if index >= 0 else count - 1 - left
            return native.row(r, x, at) if type(x) is Rows else x
        left -= count
    if index == -1 and type(last := items[-1]) is Rows:
        r.assume(node_of(last.count) > 0)
        return native.row(r, last, node_of(last.count) - 1)
    return MISSING


def _sliced(r: Reading, items: Any, index: slice) -> list[Any] | None:
    """Without taking a list of numbers apart, or needing the ends of the slice."""
    is_moving = any(type(x) is Scalar and r.has_slots(x.node) for x in native.parts_of(index))
    if not (is_moving or has_groups(items)):
        return None
    if kind := _kind(items):
        part = r.subscript(r.call(np.array, items), index)
        return [Rows(indexing.copied(r, part), kind)] if part.size != 0 else []
    is_end = type(index.start) is int and index.start < 0 and index.stop is index.step is None
    if is_end and type(items[0]) in (Unknown, Some) and items[0].count is not None:
        count = node_of(native.length(r, items))
        if integers.bounds(r, count)[0] >= -index.start:
            return [item(r, items, k, r.site) for k in range(index.start, 0)]
    return None


def by_position(r: Reading, items: Any, site: Spot) -> Lookup | None:
    """None if the items are too unlike."""
    _hold_if_learned(r, items, site)
    if isinstance(items, range):
        return lambda k: scalar(items.start + k * items.step, int)
    if has_groups(items):
        if lookup := _in_groups(r, items, site):
            return lookup
        items = native.expanded(r, items)
    if len(items) < 2 or not (lookup := _table_of_lists(r, items, site) or _table(r, items)):
        return None

    def found(k: Node) -> Any:
        r.captured.freeze(items)
        own = lookup(k)
        if type(own) is list:
            keys = {r.heap.keep(row) for row in [own, *items]}
            first = next((x for key, x in r.list_sites.items() if key in keys), site)
            r.list_sites |= dict.fromkeys(keys, first)
        return own

    return found


def _of_others(r: Reading, items: Any, index: Any) -> Lookup | None:
    """For labels and arrays. A loop over those is better written out, unless it needs the index."""
    if type(index) is not Scalar or has_groups(items) or not items:
        return None
    if lookup := choices.table(r, items, _loop_of(r, index.node)):
        return lookup
    if len(items) > _MOST_ARRAYS or not (is_number(items[0]) or is_numeric(items[0])):
        return None
    own = [item(r, items, k, r.site) for k in range(len(items))]
    if not (form := entries.common_form(own, lambda _: False)) or form[-1].leading:
        return None
    if form[0] == "array" and len({x.dtype for x in own}) == 1:
        rows = entries.rows_of(r, iter(entries.packed(r, own, form)[0]), form, r.site)
        r.heap.link(rows.array, map(root_of, own), site := _loop_of(r, index.node))
        r.heap.aliases[id(rows.array)][id(rows.array)] = site
        return functools.partial(native.row, r, rows)
    return _table(r, own) if len(own) == 1 else None


def _in_groups(r: Reading, items: list[Any], site: Spot) -> Lookup | None:
    first, *rest = items
    is_leading = type(first) is Some and first.count is not None
    if not rest and (is_leading or type(first) is Rows):
        return functools.partial(native.row, r, part_of(first))
    if not (form := _form(items)):
        return None
    if is_leading and form[0] == "number" and (later := _in_groups(r, rest, site)):

        def either(k: Node) -> Any:
            sides = native.row(r, first.part, k), later(k - first.count)
            nodes = [widened(x, untied(x), form[1]) for x in sides]
            both = g.select(k < first.count, *map(g.element, nodes))
            return scalar(g.build(nodes[0].shape, both), *form[1:])

        return either
    columns, mask = entries.packed(r, items, form)
    rows = entries.rows_of(r, iter(columns), form, site)
    for x in map(part_of, items):
        if type(x) is list:
            r.keep_unchanged(x, site)
    if Some not in map(type, items):
        return functools.partial(native.row, r, rows)

    def present(k: Node) -> Any:
        counts = r.call(np.cumsum, r.heap.array(mask))
        return native.row(r, rows, node_of(r.call(np.searchsorted, counts, scalar(k + 1, int))))

    return present


def _table(r: Reading, items: Sequence[Any]) -> Lookup | None:
    """If all are numbers that are alike, or records of such."""
    if any(traits_of(x).leading for x in items):
        return None
    kinds = {x.kind if type(x) is Scalar else type(x) for x in items}
    if len(kinds) > 1 and not kinds <= {int, float, np.float64, Either}:
        return None
    kind = functools.reduce(wider, kinds)
    if not issubclass(kind, NUMBERS):
        return _table_of_records(r, items)
    if int in kinds and any(type(x) is int and abs(x) >= 2**62 for x in items):
        return None
    is_symbolic = any(type(x) is Scalar for x in items)
    table = (
        g.stack([widened(x, untied(x), kind) for x in items])
        if is_symbolic
        else table_of(np.array(items, plain_kind(kind)))
    )
    return lambda k: scalar(entry(table, [k]), kind)


def _loop_of(r: Reading, k: Node) -> Spot:
    return r.slots.get(next((x for x in g.walk([k]) if x in r.slots), k), r.site)


def _table_of_records(r: Reading, items: Sequence[Any]) -> Lookup | None:
    """What is no number in them cannot be used."""
    records = [own for own in map(taken_apart, items) if own]
    if len(records) < len(items) or len({(maker, len(x)) for maker, x in records}) > 1:
        return None
    maker, is_whole = records[0][0], records[0][0].kind in (tuple, list)
    is_nested = lambda column: not is_whole and taken_apart(column[0])
    columns = [None if is_nested(x) else _table(r, x) for x in zip(*[x for _, x in records])]
    if not any(columns) or (is_whole and None in columns):
        return None

    def record(k: Node) -> Any:
        site = _loop_of(r, k)
        other = Unknown(site, "its items hold more than numbers")
        parts = [own(k) if own else other for own in columns]
        for own in items if maker.kind is not tuple else ():
            r.keep_unchanged(own, site)
        return r.rebuilt(maker, parts, site)

    return record


def _table_of_lists(r: Reading, items: Sequence[Any], site: Spot) -> Lookup | None:
    """For lists of numbers, which need not be of one length."""
    if type(items[0]) is not list or not all(kinds := list(map(_kind, items))):
        return None
    lengths = [native.length(r, x) for x in items]
    if any(type(n) is not int for n in lengths):
        return None
    storages = [own for own in map(_storage, items) if own]
    places = [own.place for own in storages if own.place]
    if len(places) == len(items) and all(table is places[0][0] for table, _ in places):
        order, rows = [k for _, k in places], Rows(places[0][0], storages[0].kind, is_held=True)
        return lambda k: _stand_in(r, rows, _at(order, k), _at(lengths, k), storages[0].site)
    is_regular = len(set(lengths)) == 1 and not any(map(has_groups, items))
    is_mixed = lambda: len({dtype_for(kind_of(x)) for x in items[0]}) > 1
    if is_regular and (lengths[0] <= _LONGEST_RECORD or is_mixed()) and taken_apart(items[0]):
        return None
    rows = Rows(_matrix(r, items, kind := functools.reduce(wider, kinds)), kind)

    def copy(k: Node) -> Any:
        loop = _loop_of(r, k)
        for own in items:
            r.keep_unchanged(own, loop)
        r.heap.link(rows.array, [root_of(own.array) for own in storages], loop)
        return _stand_in(r, rows, k, _at(lengths, k), loop)

    return copy


def _at(numbers: Sequence[Any], k: Node) -> Node:
    steps = set(map(operator.sub, numbers[1:], numbers))
    return k * steps.pop() + numbers[0] if len(steps) == 1 else g.read(g.data(numbers), [k])


def _stand_in(r: Reading, table: Rows, k: Node, length: Node, site: Spot) -> list[Any]:
    rows, width = native.row(r, table, k), table.array.shape[1]
    rows.site = site
    if g.fixed(length) != width:
        if length.op is g.Op.READ:
            r.ranges[length] = 0, width
        rows = Some(rows, g.tabulate([width], lambda j: j < length), site, length)
    return r.keep_unchanged(r.heap.born([rows]), site)


def _matrix(r: Reading, lists: Sequence[Any], kind: Any) -> np.ndarray:
    """A copy of lists of numbers, padded with zeros."""
    width, dtype = max(native.length(r, x) for x in lists), np.dtype(plain_kind(kind))
    if not native.has_symbols(r, lists):
        return r.heap.born(np.array([[*x, *[0] * (width - len(x))] for x in lists], dtype))
    form = "number", kind, traits_of(0)
    rows = [[*x, *[0] * (width - native.length(r, x))] for x in lists]
    return r.heap.array(g.stack([entries.packed(r, x, form)[0][0] for x in rows]), dtype)


# Writing


def set_item(r: Reading, items: list[Any], index: Any, value: Any) -> None:
    site = r.site
    if is_number(index) and is_whole(index) and is_number(value) and items not in r.captured:
        if not _storage(items):
            _hold_for_writing(r, items, index, kind_of(value), site)
        if rows := _storage(items):
            _widen(r, rows, kind_of(value))
            if type(items[0]) is Some:
                index = scalar(integers.position(r, node_of(index), items[0].count), int)
            return indexing.set_item(r, rows.array, index, value)
    index = native.concrete(r, index, "an index into a list")
    if isinstance(index, slice):
        value, rows = r.call(list, value), _storage(items)
        is_all = index.start is index.stop is index.step is None
        kind = is_all and rows and type(items[0]) is Rows and _kind(value)
        if rows and kind and node_of(native.length(r, value)) is node_of(rows.count):
            _widen(r, rows, kind)
            return indexing.set_item(r, rows.array, ..., r.call(np.array, value))
        if is_all:
            r.changing(items)
            items[:] = value
            return None
        value = native.expanded(r, value)
    opened(r, items)[index] = value
    return None


def opened(r: Reading, items: list[Any]) -> list[Any]:
    """The same list with each item by itself, and about to be changed."""
    own = native.expanded(r, items)
    r.changing(items)
    items[:] = own
    return items


def _lesson(r: Reading, site: Spot) -> Any:
    """The least kind to hold the lists in that are met at a site. None if they are not held."""
    kind, loop = r.lessons.held.get(site, (None, site))
    return kind if max(r.failures(site), r.failures(loop)) < 2 else None


def _learn(r: Reading, site: Spot, kind: Any) -> None:
    """Starts again, unless this is known or has been tried."""
    known = _lesson(r, site)
    kind = wider(known or kind, kind)
    if kind is not known and r.failures(site) < 2:
        loops = [own for own in r.guesses if own.kind in ("for", "while")]
        r.lessons.held[site] = kind, loops[-1] if loops else site
        if _lesson(r, site):
            raise Restart("")


def _hold_if_learned(r: Reading, items: Any, site: Spot) -> None:
    if site in r.lessons.held and type(items) in (list, tuple) and items:
        hold(r, items, site) if type(items[0]) is list and not _storage(items[0]) else None


def _hold_for_writing(r: Reading, items: list[Any], index: Any, kind: Any, site: Spot) -> None:
    if r.is_literal or kind not in _HELD:
        return
    is_passed_on = r.is_unchanging(items)
    if type(index) is Scalar or is_passed_on or has_groups(items):
        if (first := r.list_sites.get(id(items))) and _kind(items):
            _learn(r, first, kind)
        hold(r, [items], site, kind) if r.failures(site) < 2 else None
    elif _lesson(r, site):
        hold(r, [items], site, kind)
    elif r.guesses:
        r.list_sites.setdefault(r.heap.keep(items), site)


def _widen(r: Reading, rows: Rows, kind: Any) -> None:
    if kind not in _HELD or _stored(wider(rows.kind, kind)) is not rows.kind:
        _learn(r, rows.site, wider(rows.kind, kind)) if kind in _HELD else None
        raise Restart("the numbers in a list change their type", rows.site)


def _stored(kind: Any) -> Any:
    """Few kinds, so that a later number seldom needs a wider one."""
    return {float: Either, np.float64: Either, complex: np.complex128}.get(kind, kind)


def hold(r: Reading, lists: Sequence[Any], site: Spot, kind: Any = None) -> bool:
    """They mean the same afterwards, so this is in no journal, and a loop may start from it."""
    kind, is_table = kind or _lesson(r, site), len(lists) > 1
    lists = list({id(x): x for x in lists}.values())
    if not kind or not all(_is_free(r, x) and _kind(x) in _HELD for x in lists):
        return False
    lengths = [native.length(r, x) for x in lists]
    kind = _stored(
        functools.reduce(wider, map(_kind, lists), wider(kind, _lesson(r, site) or kind))
    )
    if is_table and any(type(n) is not int for n in lengths):
        return False
    if is_table:
        array = _matrix(r, lists, kind)
        for k, (items, n) in enumerate(zip(lists, lengths)):
            items[:] = [Rows(array[k, :n], kind, site=site, is_held=True, place=(array, k))]
    else:
        array = r.call(np.array, lists[0], plain_kind(kind))
        lists[0][:] = [Rows(array, kind, site=site, is_held=True)]
    r.list_storage.add(key := r.heap.keep(root_of(array)))
    r.heap.births[key] = min(r.heap.births.get(id(x), -1) for x in lists)
    return True


def _is_free(r: Reading, items: Any) -> bool:
    is_own = type(items) is list and not (items in r.captured or r.is_unchanging(items))
    return is_own and not any(map(is_held, items))


def make_like(r: Reading, items: Any, other: Any, site: Spot) -> bool:
    """Gives a list from before a loop the form that it has after a step. False if it cannot."""
    is_rows = type(other) is list and len(other) == 1 and type(rows := other[0]) is Rows
    if not (is_rows and _kind(other) and _is_free(r, items) and (kind := _kind(items))):
        return False
    if node_of(native.length(r, items)) is not node_of(rows.count):
        return False
    if rows.is_held:
        return hold(r, [items], rows.site or site, rows.kind)
    if len(items) == 1 and type(items[0]) is Rows:
        return False
    items[:] = [Rows(r.heap.array(r.node(r.call(np.array, items)), plain_kind(kind)), kind)]
    return True
