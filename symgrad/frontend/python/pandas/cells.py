"""Symbolic numbers in pandas' own objects, each as a *code*: a float that names its position.

pandas selects, aligns and joins codes as it would any floats, and what comes out is a gather. So
for `s = b * df.x`, `s.shift()` runs on `[c0, c1, c2]` and gives `[nan, c0, c1]`.

A Series of numbers is `Tagged` between such calls. Any other object keeps its codes, and has an
entry in `Reading.stand_ins`, so that no code gets at it without `native.concrete`.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import indexing, native
from symgrad.frontend.python.captured import is_numeric, is_of_pandas, is_pandas
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import Scalar, Tagged, node_of

#: Codes are the 2**32 floats that follow 1.57009e137.
_FIRST = 0x5C6B_0085 << 32


def codes_at(positions: Any) -> Any:
    return np.asarray(np.add(positions, _FIRST)).view(float)


def positions_of(numbers: Any) -> Any:
    """-1 for what is no code."""
    bits = np.asarray(numbers, float).view(np.int64)
    return np.where(bits >> 32 == _FIRST >> 32, bits & 0xFFFF_FFFF, -1)


def has_codes(thing: Any) -> bool:
    if isinstance(thing, dict) or (is_pandas(thing) and thing.ndim == 2):
        return any(has_codes(part) for _, part in thing.items())
    if isinstance(thing, list | tuple):
        return any(has_codes(part) for part in thing if type(part) is not str)
    if not (isinstance(thing, float | complex | np.ndarray) or is_pandas(thing)):
        return False
    if (cells := np.asarray(thing)).dtype == object:
        return has_codes(cells.ravel().tolist())
    return cells.dtype.kind in "fc" and bool((positions_of(cells.real) >= 0).any())


def codes_for(r: Reading, value: Any) -> Any:
    """Of a number or an array. One that no derivative goes through gives its numbers."""
    node = r.node(value)
    if r.sizes:
        r.fix_sizes()
    dtype = value.dtype if is_numeric(value) else np.dtype(value.kind)
    if dtype != np.float64 or not (r.is_active(node) or r.moves(node) or r.is_abstract):
        return native.concrete(r, value, "pandas")
    shape = native.concrete(r, r.call(np.shape, value), "pandas")
    if node not in r.cells:
        start = next(reversed(r.cells.values()), (0, 0, None))[1]
        own = r.call(np.ravel, indexing.copied(r, value)) if is_numeric(value) else [value]
        r.cells[node] = start, start + int(np.prod(shape)), own
    return codes_at(np.arange(*r.cells[node][:2]).reshape(shape))[()]


def values_of(r: Reading, numbers: np.ndarray) -> Any:
    """The array that floats stand for, of which some may be codes."""
    at = positions_of(numbers)
    if not (is_code := at >= 0).any():
        return numbers.copy()
    starts, ends, sources = zip(*r.cells.values())
    used, which = np.unique(np.searchsorted(ends, at[is_code], "right"), return_inverse=True)
    lengths = np.subtract(ends, starts)[used]
    index = np.zeros(at.shape, int)
    index[is_code] = at[is_code] - (np.take(ends, used) - np.cumsum(lengths))[which]
    whole = r.call(np.concatenate, [sources[k] for k in used])
    first = int(index.flat[0])
    if np.array_equal(index.ravel(), np.arange(first, first + index.size)):
        found = r.call(np.reshape, r.subscript(whole, slice(first, first + at.size)), at.shape)
    else:
        found = r.subscript(whole, index)
    rest = np.nan if np.isnan(numbers[~is_code]).all() else np.where(is_code, 0, numbers)
    return found if is_code.all() else r.call(np.where, is_code, found, rest)


class Coded(native.Interpreted):
    """The entry in `stand_ins` for an object. `own` has the codes."""

    def __init__(self, own: Any) -> None:
        self.own = own

    def _with_numbers(self, r: Reading, convert: Callable[[Any], Any]) -> Any:
        if not is_pandas(self.own):
            r.refuse(f"a {type(self.own).__name__} is used as a value; reduce it first")
        if self.own.ndim == 1:
            return self.own.map(lambda cell: convert(decoded(r, cell)))
        plain = self.own.copy()
        for k, (_, column) in enumerate(self.own.items()):
            if has_codes(column):
                plain.isetitem(k, convert(decoded(r, column)).array)
        return plain


def current(r: Reading, thing: Any) -> Any:
    """A `Tagged`, or the object that has the codes, in place of one that has been changed."""
    if id(thing) not in r.stand_ins and is_of_pandas(thing) and native.is_symbolic(r, thing):
        native.concrete(r, thing, "pandas")  # It was taken before the change, and is refused.
    own = r.stand_ins.get(id(thing), thing)
    r.captured.freeze(own)
    return own.own if type(own) is Coded else own


def encoded(r: Reading, value: Any) -> Any:
    """Data for pandas, in lists, tuples and dicts too."""
    value = current(r, native.forced(r.resolved(value)))
    if type(value) is Tagged and value.index is not None:
        values = encoded(r, value.values)
        return sys.modules["pandas"].Series(values, value.index, name=value.name)
    if type(value) is Tagged:
        return encoded(r, indexing.unmasked(r, value))
    if type(value) is Scalar or (is_numeric(value) and r.heap.is_symbolic(value)):
        return codes_for(r, value)
    if type(value) is dict:
        return {key: encoded(r, r.subscript(value, key)) for key in value}
    if type(value) in (list, tuple):
        return type(value)([encoded(r, part) for part in r.iterate(value)])
    return value if is_of_pandas(value) else native.concrete(r, value, "pandas")


def decoded(r: Reading, thing: Any) -> Any:
    """What pandas has made of codes, as a value of the reader."""
    if isinstance(thing, float) and positions_of(thing) >= 0:
        return Scalar(node_of(r.subscript(values_of(r, np.array([thing])), 0)), type(thing))
    if isinstance(thing, np.ndarray) and has_codes(thing):
        if thing.dtype != float:
            r.refuse("pandas gives an array of objects here; select the numeric columns first")
        return values_of(r, thing)
    if isinstance(thing, dict):
        return r.heap.born({key: decoded(r, part) for key, part in thing.items()})
    if isinstance(thing, Iterator):
        return r.call(iter, decoded(r, list(thing)))
    if isinstance(thing, list | tuple):
        parts = [decoded(r, part) for part in thing]
        return r.heap.born(getattr(thing, "_make", type(thing))(parts))
    if not is_of_pandas(thing) or id(thing) in r.stand_ins:
        return thing
    holder = native.table_behind(thing)
    for axis in getattr(holder, "axes", ()):
        if any(has_codes(axis.get_level_values(k)) for k in range(axis.nlevels)):
            r.refuse("a label depends on a parameter; keep that in a column")
    if holder is not None and has_codes(holder):
        if thing is holder and thing.ndim == 1 and thing.dtype == np.float64:
            return labelled(r, values_of(r, thing.to_numpy()), thing)
        r.stand_ins[id(r.heap.born(thing))] = Coded(thing)
    return thing


def labelled(r: Reading, values: Any, like: Any) -> Any:
    """The values with the labels of pandas' own result, if that has any."""
    if not is_pandas(like) or isinstance(like, sys.modules["pandas"].Index):
        return values
    if not hasattr(like, "axes"):
        r.refuse(f"a {type(like).__name__} has no derivative here; use .to_numpy() first")
    if like.ndim == 1 and native.has_symbols(r, values):
        return r.heap.born(Tagged(values, like.index, name=like.name))
    named = {"name": like.name} if like.ndim == 1 else {"columns": like.columns}
    return decoded(r, type(like)(encoded(r, values), like.index, **named))


def numbers(r: Reading, value: Any) -> Any:
    """The plain array of a Series or DataFrame."""
    if type(value := current(r, value)) is Tagged:
        return indexing.unmasked(r, value) if value.index is None else value.values
    own = np.asarray(value)
    if own.dtype == object and all(isinstance(x, int | float) for x in own.flat):
        own = own.astype(float)  # Such as a row that has a Boolean.
    return decoded(r, own.copy())


def lent(r: Reading, value: Any) -> Any:
    """The same for the user's code, which in pandas gets a view."""
    r.lent.add(r.node(own := numbers(r, value)))
    return own


def _refuse_if_viewed(r: Reading, columns: Iterable[Any]) -> None:
    """Whether a view follows a write depends on what else shares the memory."""
    for column in columns:
        is_plain = is_pandas(column) and not has_codes(column)
        held = [location.get() for location, _ in r.heap.journal] if is_plain else ()
        views = [x for x in held if type(x) is np.ndarray]
        is_viewed = any(np.may_share_memory(x, column.to_numpy()) for x in views)
        if is_viewed or (r.lent and not is_plain and r.node(numbers(r, column)) in r.lent):
            r.refuse("this changes what a view was taken of; take .to_numpy(copy=True) instead")


def replaced(r: Reading, table: Any, change: Callable[[Any], Any], like: Any = None) -> Any:
    """A copy of the table or its like, with new values for each column that has codes."""
    own = (table if like is None else like).copy()
    if table.ndim == 1 and has_codes(table):
        return type(own)(encoded(r, change(table)), own.index, name=own.name)
    for k, (_, column) in enumerate(table.items()) if table.ndim == 2 else ():
        if has_codes(column):
            own.isetitem(k, encoded(r, change(column)))
    return own


def with_gaps(r: Reading, table: Any, is_gap: Any) -> Any:
    """For what looks for NaN: with that in place of the codes that are gaps in this call."""

    def masked(column: Any) -> Any:
        gaps = r.call(is_gap, numbers(r, column))
        found = np.array(r.value(r.node(gaps), "pandas"))
        r.assume(g.constant(node_of(r.call(np.all, r.call(operator.eq, gaps, found)))))
        return column.mask(found).array

    return replaced(r, table, masked)


def with_order(r: Reading, table: Any, keys: Any) -> Any:
    """For what only compares: with this call's numbers in these columns. Their order is assumed."""

    def shown(column: Any) -> Any:
        if keys is not None and column.name not in keys:
            return column.array
        found = np.array(r.value(r.node(values := numbers(r, column)), "pandas"))
        ordered = r.subscript(values, np.argsort(found, kind="stable"))
        native.concrete(r, r.call(_comparisons, ordered), "an order")
        return found

    return replaced(r, table, shown)


def _comparisons(x: Any) -> Any:
    return x[:-1] < x[1:], x[:-1] == x[1:], np.isnan(x)


class _Columns(dict[str, Any]):
    """Hands the columns that the code has set on to a DataFrame from outside, as numbers."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.names: list[Any] = []

    def __setitem__(self, key: str, twin: Any) -> None:
        super().__setitem__(key, twin)
        for name in self.names if twin is not self.setdefault("twin", twin) else ():
            self.frame[name] = twin[name]


def set_item(r: Reading, table: Any, key: Any, value: Any, indexer: str = "") -> None:
    """An object that had no codes never gets any: a twin stands in for it from then on."""
    plain = lambda x: native.concrete(r, r.call(x, table) if callable(x) else x, "a label")
    key = tuple(map(plain, key)) if type(key) is tuple else plain(key)
    own, value, pandas = current(r, table), encoded(r, value), sys.modules["pandas"]
    names = key if isinstance(key, list) else [key]
    is_frame = isinstance(own, pandas.DataFrame)
    is_whole = is_frame and not indexer and all(type(name) in (str, int, tuple) for name in names)
    if not (is_whole or pandas.__version__ >= "3" or pandas.options.mode.copy_on_write is True):
        r.refuse("this may write to another table too; set pd.options.mode.copy_on_write = True")
    if table in r.captured and (r.is_abstract or not is_frame):
        r.refuse("a value is put into a pandas object from outside; copy that first")
    if not is_frame:
        _refuse_if_viewed(r, [own])
        series = encoded(r, table).copy()
        (getattr(series, indexer) if indexer else series)[key] = value
        return _set_series(r, table, series)
    r.consuming(table)
    if id(table) not in r.stand_ins:
        own = r.heap.born(own.copy())
        r.stand_ins[r.heap.keep(table)] = r.stand_ins[id(own)] = Coded(own)
    before = own.copy(deep=False) if r.lent and not is_whole else {}
    (getattr(own, indexer) if indexer else own)[key] = value
    _refuse_if_viewed(r, [x for name, x in before.items() if not x.equals(own[name])])
    if table in r.captured:
        if not is_whole and len(own) != len(table):
            r.refuse("a row is added to a DataFrame from outside; copy that first")
        r.changing_outside(columns := r.parts_of_object(table, _Columns))
        columns.names += names if is_whole else list(own.columns)
        r.put(columns, "frame", own)


def _set_series(r: Reading, target: Any, series: Any) -> None:
    if type(own := current(r, target)) is not Tagged:
        r.consuming(target)
        new = decoded(r, series)
        r.stand_ins[r.heap.keep(target)] = new if type(new) is Tagged else Coded(new)
        return
    if not series.index.equals(own.index):
        r.consuming(own)
        own.index = series.index
    r.put(r.parts_of_object(own, vars), "values", numbers(r, series))
