"""The attributes and methods of pandas' objects. One that is not named here needs numbers."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from symgrad.frontend.python import native
from symgrad.frontend.python.captured import is_library, is_of_pandas, is_pandas
from symgrad.frontend.python.foreign import CHANGING, any_active, as_it_is
from symgrad.frontend.python.pandas import cells, computing, formulas, text
from symgrad.frontend.python.pandas.computing import dummy, is_labelled, on_dummies
from symgrad.frontend.python.pandas.formulas import REDUCTIONS
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, Tagged


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PROPERTIES = _words(
    "index columns axes shape size ndim empty name dtype dtypes T groups indices ngroups"
)
#: These hand cells to the user's function, and take cells from it.
_APPLYING = _words("pipe apply agg aggregate transform map assign")
#: These move cells, whatever their numbers are.
_MOVING = _APPLYING | _words(
    "__getitem__ __iter__ items iterrows itertuples get xs take item head tail shift reindex "
    "reindex_like rename rename_axis set_axis reset_index sort_index drop droplevel swaplevel copy "
    "to_frame tolist to_list to_dict squeeze transpose repeat filter melt unstack pivot align "
    "select_dtypes get_group ngroup cumcount size truncate between_time at_time asfreq add_prefix "
    "add_suffix reorder_levels to_period to_timestamp tz_localize tz_convert"
)
#: These do too, but for the columns that their arguments name.
_KEYED = _words("groupby resample rolling expanding set_index merge join")
#: These pick rows by comparing the cells of some columns. The others give no cells.
_PICKING = _words("sort_values nlargest nsmallest drop_duplicates")
_COMPARING = _PICKING | _words("duplicated rank idxmax idxmin argmax argmin")
#: These also look for NaN.
_SEEKING = _words("dropna fillna ffill bfill combine_first stack rolling expanding")
#: The parameters that take cells. Any other gets numbers.
_DATA = {"concat": "objs", "Series": "data", "DataFrame": "data", "merge": "left right"}
_DATA |= {"fillna": "value"}
_DATA |= dict.fromkeys(["join", "align", "combine_first"], "other")
_OPERATORS = _words("add sub mul truediv floordiv mod pow lt le gt ge eq ne")
_SYNONYMS = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
_SYNONYMS |= {"isnull": "isna", "notnull": "notna", "product": "prod", "rdiv": "rtruediv"}
_SYNONYMS |= {"kurtosis": "kurt"}


def _clipped(x: Any, lower: Any = None, upper: Any = None) -> Any:
    if lower is not None and upper is not None and not np.ndim(lower) + np.ndim(upper):
        lower, upper = np.where(lower > upper, upper, lower), np.where(lower > upper, lower, upper)
    x = x if lower is None else np.maximum(x, np.where(np.isnan(lower), x, lower))
    return x if upper is None else np.minimum(x, np.where(np.isnan(upper), x, upper))


#: On plain arrays, with pandas' names for the parameters. These are read, like the user's code.
_ELEMENTWISE: dict[str, Any] = {
    "abs": lambda x: np.abs(x),
    "round": lambda x, decimals=0: np.round(x, decimals),
    "isna": lambda x: np.isnan(x),
    "notna": lambda x: ~np.isnan(x),
    "fillna": lambda x, value: np.where(np.isnan(x), value, x),
    "where": lambda x, cond, other=np.nan: np.where(cond, x, other),
    "mask": lambda x, cond, other=np.nan: np.where(cond, other, x),
    "clip": _clipped,
}


class Indexer(native.Interpreted):
    """`loc` or its like, which sees later changes of the table."""

    def __init__(self, table: Any, name: str) -> None:
        self.table, self.name = table, name


def attribute(r: Reading, thing: Any, name: str) -> Any:
    if name in ("loc", "iloc", "at", "iat"):
        return Indexer(thing, name)
    if name == "values":
        return cells.lent(r, thing)
    own = dummy(r, thing)
    if isinstance(found := inspect.getattr_static(type(own), name, MISSING), types.FunctionType):
        return native.Bound(functools.partial(method, r, thing, name))
    if name in ("shape", "size", "ndim", "dtype", "index", "name") and hasattr(type(own), name):
        return getattr(own, name)
    if found is MISSING or name in _PROPERTIES:
        return cells.decoded(r, getattr(cells.encoded(r, thing), name))
    return type(own) if name == "__class__" else native.run(r, getattr, thing, name)


def applies(r: Reading, function: Any, args: Any, kwargs: Any) -> bool:
    """Whether a derivative may go through a call of anything of pandas'."""
    owner = getattr(function, "__self__", None)
    is_applying = is_of_pandas(owner) and function.__name__ in _APPLYING
    if is_applying and any(map(_is_users, (*args, *kwargs.values()))):
        return True
    if getattr(function, "__name__", "") in ("eval", "query") and "local_dict" not in kwargs:
        return True
    is_symbolic = native.has_symbols(r, (args, kwargs))
    return native.holds_codes(r, owner) or (is_symbolic and any_active(r, args, kwargs))


def call(r: Reading, function: Any, args: Any, kwargs: Any) -> Any:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if is_of_pandas(owner):
        return method(r, owner, name, *args, **kwargs)
    if name in _DATA and function is getattr(sys.modules["pandas"], name, None):
        return _moved(r, function, name, args, kwargs)
    if name in ("isna", "notna") and len(args) == 1:
        return r.call(_ELEMENTWISE[name], *args)
    if name == "eval":
        r.refuse("pd.eval cannot see the variables here; write its text as Python")
    if name == "to_numeric" and len(args) == 1 and set(kwargs) <= {"errors"}:
        own = cells.encoded(r, args[0])
        if np.asarray(own).dtype in (float, object):
            return cells.decoded(r, function(own, **kwargs))
    r.refuse(f"pandas' {name} has no derivative here; use .to_numpy() first")


def method(r: Reading, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    own, name = dummy(r, owner), _SYNONYMS.get(name, name)
    if name in ("__len__", "__contains__", "keys"):
        return getattr(own, name)(*native.concrete(r, args, "a label"))
    if name == "__setitem__" or (name == "__setattr__" and args[0] in getattr(own, "columns", ())):
        if is_pandas(own):
            return cells.set_item(r, owner, *args)
        return cells.set_item(r, own.obj, args[0], args[1], own.name)
    if name in ("eval", "query"):
        return text.evaluated(r, owner, name, *args, **kwargs)
    if (
        not kwargs.get("inplace")
        and (result := _by_rule(r, owner, name, args, kwargs)) is not MISSING
    ):
        return result
    if any_active(r, owner, args, kwargs):
        given = ", ".join(_given(getattr(own, name), args, kwargs))
        how = f" with {given}" * bool(given)
        r.refuse(f"pandas' {name} has no derivative here{how}; use .to_numpy() first")
    if kwargs.get("inplace") or name in CHANGING or name == "__setattr__":
        r.refuse(f"pandas' {name} would change a symbolic value; assign its result")
    return as_it_is(r, getattr(native.concrete(r, owner, name), name), args, kwargs)


def _by_rule(r: Reading, owner: Any, name: str, args: Any, kwargs: Any) -> Any:
    own = dummy(r, owner)
    options = _given(getattr(own, name), args, kwargs)
    is_change = name == "diff" or (name == "pct_change" and not _is_pandas_2())
    if is_change and set(options) <= {"periods"}:
        now, before = (method(r, owner, "shift", k) for k in (0, options.get("periods", 1)))
        if r.call(np.asarray, now).dtype != bool:
            change = r.call(operator.sub if name == "diff" else operator.truediv, now, before)
            return change if name == "diff" else r.call(operator.sub, change, 1)
    compute = _computed if is_pandas(own) else _grouped
    if (result := compute(r, owner, name, args, kwargs, options)) is not MISSING:
        return result
    if name in _COMPARING and is_pandas(own) and not options.keys() & {"key", "axis", "level"}:
        return _compared(r, cells.encoded(r, owner), name, native.concrete(r, options, name))
    is_seeded = name == "sample" and type(options.get("random_state")) is int
    is_seeded &= "weights" not in options
    if name in _SEEKING and is_pandas(own):
        is_gap = (lambda x: ~np.isfinite(x)) if name in ("rolling", "expanding") else np.isnan
        own = cells.with_gaps(r, cells.encoded(r, owner), is_gap)
    elif is_seeded or (name in _MOVING | _KEYED and "na_action" not in options):
        own = cells.encoded(r, owner)
    else:
        return MISSING
    return _moved(r, getattr(own, name), name, args, kwargs)


def _compared(r: Reading, table: Any, name: str, options: dict[str, Any]) -> Any:
    pandas = sys.modules["pandas"]
    keys = next((options[key] for key in ("by", "columns", "subset") if key in options), None)
    is_one = keys is not None and isinstance(keys, Hashable) and keys in table
    shown = cells.with_order(r, table, [keys] if is_one or np.isscalar(keys) else keys)
    if name not in _PICKING:
        return getattr(shown, name)(**options)
    # A last level of the index tells which rows were picked.
    is_renumbered, levels = options.pop("ignore_index", False), range(table.index.nlevels)
    labels = [*map(table.index.get_level_values, levels), np.arange(len(table))]
    picked = getattr(shown.set_axis(pandas.MultiIndex.from_arrays(labels)), name)(**options)
    own = table.take(picked.index.get_level_values(-1))
    return cells.decoded(r, own.reset_index(drop=True) if is_renumbered else own)


def changed(r: Reading, target: Any, result: Any) -> Any:
    """The value of `target += x`, which every other name for it has too."""
    like, own = dummy(r, target), cells.current(r, target)
    if target in r.captured:
        r.refuse("a value is put into a pandas object from outside; copy that first")
    values = computing.aligned(r, result, dict(enumerate(like.axes)))
    if type(own) is Tagged:
        r.put(r.parts_of_object(own, vars), "values", values)
        return own
    r.consuming(target)
    result = cells.labelled(r, values, like)
    if like.ndim == 1:
        r.stand_ins[r.heap.keep(target)] = result
        return result
    cells.set_item(r, target, list(like.columns), result)
    return target


def _is_pandas_2() -> bool:
    return sys.modules["pandas"].__version__ < "3"


def _given(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments by their names, but for those that repeat a default."""
    bound, found = inspect.signature(function).bind(*args, **kwargs), {}
    for key, value in bound.arguments.items():
        own = bound.signature.parameters[key]
        if own.kind is own.VAR_KEYWORD:
            found.update(value)
        elif value is not own.default:
            found[key] = value
    return found


def _computed(r: Reading, owner: Any, name: str, args: Any, kwargs: Any, options: Any) -> Any:
    """Of a Series or a DataFrame."""
    own, keys, first = dummy(r, owner), set(options), next(iter(options.values()), None)
    axis = native.concrete(r, options.get("axis"), name)
    axis = {"index": 0, "rows": 0, "columns": 1}.get(axis, axis)
    like = lambda: on_dummies(r, getattr(own, name), args, kwargs)
    if name.removeprefix("r") in _OPERATORS and keys <= {"other", "axis", "fill_value"}:
        function, fill = getattr(operator, name.removeprefix("r")), options.get("fill_value")
        operands = [owner, first][:: -1 if name.startswith("r") else 1]
        compute: Any = functools.partial(r.call, _filled, function, fill)
        return computing.elementwise(r, compute, operands, like(), 1 if axis is None else axis)
    if name in _ELEMENTWISE and keys <= set(inspect.signature(_ELEMENTWISE[name]).parameters):
        ranks = [dummy(r, x).ndim == own.ndim for x in options.values() if is_labelled(x)]
        is_plain = all(ranks) and not any(callable(x) or type(x) is dict for x in options.values())
        if is_plain and (own.ndim == 1 or name not in _SEEKING):
            compute = lambda x, *rest: r.call(_ELEMENTWISE[name], x, **dict(zip(options, rest)))
            return computing.elementwise(r, compute, [owner, *options.values()], own)
    if name in REDUCTIONS and keys <= {"axis", "ddof", "q"}:
        more = native.concrete(r, {k: options[k] for k in keys - {"axis"}}, name)
        result = getattr(own, name)(**more, **{"axis": axis} if "axis" in keys else {})
        axis = (axis or 0) if is_pandas(result) else None
        values = r.call(REDUCTIONS[name], cells.numbers(r, owner), axis, **more)
        return cells.labelled(r, values, result)
    if name in ("cov", "corr") and own.ndim == 1 and keys <= {"other", "ddof", "min_periods"}:
        given = [cells.numbers(r, x) for x in method(r, owner, "align", first, "inner")]
        more = {key: options[key] for key in keys - {"other"}}
        return r.call(formulas.covariance, *given, name == "corr", **more)
    if name in ("cov", "corr") and keys <= {"min_periods", "numeric_only"}:
        result = like()
        x = cells.numbers(r, (own[result.columns] if "numeric_only" in keys else own).astype(float))
        values = r.call(formulas.covariances, x, name == "corr", options.get("min_periods"))
        return cells.labelled(r, values, result)
    if name == "autocorr":
        return method(r, owner, "corr", method(r, owner, "shift", options.get("lag", 1)))
    if name == "ewm" and not keys & {"times", "method", "axis"} and any_active(r, owner, options):
        own.ewm(**{key: 1 if native.has_symbols(r, x) else x for key, x in options.items()})
        return computing.Weighted(r, method(r, owner, "copy"), options)
    if name == "interpolate" and keys <= {"method", "limit", "limit_direction", "limit_area"}:
        how = (more := native.concrete(r, options, name)).get("method", "linear")
        is_ordered = own.index.is_monotonic_increasing and own.index.is_unique
        if how == "linear" or (is_ordered and how in ("index", "values", "time")):
            return computing.interpolated(r, cells.encoded(r, owner), more)
    if name == "pivot_table" and keys <= {"values", "index", "columns", "aggfunc", "fill_value"}:
        return _pivoted(r, own, native.concrete(r, options, name))
    if name == "dot":
        return computing.product(r, operator.matmul, owner, first)
    if name == "to_numpy" and keys <= {"dtype", "copy"}:
        values = (cells.numbers if options.get("copy") else cells.lent)(r, owner)
        return r.call(np.array, values, options.get("dtype"))
    if name == "astype" and keys == {"dtype"} and first in (float, np.float64, "float64"):
        return cells.labelled(r, r.call(np.astype, cells.numbers(r, owner), float), own)
    if name == "copy" and type(owner) is Tagged:
        return cells.labelled(r, r.call(np.copy, owner.values), own)
    if name in ("apply", "map", "transform") and isinstance(first, np.ufunc) and len(keys) == 1:
        return r.call(first, owner)
    return MISSING


def _pivoted(r: Reading, table: Any, options: dict[str, Any]) -> Any:
    how, fill = options.pop("aggfunc", "mean"), options.pop("fill_value", None)
    if type(how) is not str or _has_coded_key("pivot_table", table, options):
        return MISSING
    table, groups = cells.with_gaps(r, table, np.isnan), computing.Groups(r, {})
    promised = table.pivot_table(**options, aggfunc=groups.recorder(how))
    like = table.pivot_table(**options, aggfunc=how)
    if fill is not None:
        like = like.reindex_like(table.pivot_table(**options, aggfunc=how, fill_value=fill))
    promised = promised.reindex_like(like).where(like.notna())
    return groups.fulfilled(promised, like if fill is None else like.fillna(fill))


def _filled(function: Any, fill: Any, a: Any, b: Any) -> Any:
    if fill is None:
        return function(a, b)
    is_one = np.isnan(a) != np.isnan(b)
    return function(*[np.where(is_one & np.isnan(x), fill, x) for x in (a, b)])


def _grouped(r: Reading, owner: Any, name: str, args: Any, kwargs: Any, options: Any) -> Any:
    """Of groups or windows."""
    own, is_reduction = cells.current(r, owner), name in REDUCTIONS
    is_window = hasattr(type(own), "apply") and not hasattr(type(own), "transform")
    is_running = type(own).__name__ == "Expanding" and set(options) <= {"ddof"}
    if is_running and name in ("sum", "mean", "var", "std", "max", "min"):
        like = getattr(own, name)(**(more := native.concrete(r, options, name)))
        run: Any = lambda x: r.call(formulas.expanding, cells.numbers(r, x), name, **more)
        table = (
            own.obj[like.columns if like.ndim == 2 else like.name] if own.obj.ndim == 2 else own.obj
        )
        return cells.decoded(r, cells.replaced(r, table, run, like).where(like.notna()))
    if is_window and name == "kurt" and sys.modules["pandas"].__version__ < "3.1":
        return MISSING  # That of a constant window was not that of a constant column.
    if is_reduction and set(options) <= {"ddof", "q", "numeric_only"}:
        more = native.concrete(r, {k: x for k, x in options.items() if k != "numeric_only"}, name)
        groups = computing.Groups(r, more)
        if np.ndim(more.get("q")):
            return MISSING
        run = own.transform if name.startswith("cum") else own.agg
        run = functools.partial(own.apply, raw=True) if is_window else run
        promised = run(groups.recorder(name))
    elif name in ("agg", "aggregate", "transform") and len(args) + bool(kwargs) == 1:
        if is_window or not all(map(_is_names, (*args, *kwargs.values()))):
            return MISSING
        groups = computing.Groups(r, {})

        def recording(spec: Any) -> Any:
            if type(spec) is dict:
                return {key: recording(part) for key, part in spec.items()}
            if type(spec) is tuple and kwargs:  # A column and its reduction.
                return spec[0], recording(spec[1])
            return groups.recorder(spec) if type(spec) is str else list(map(recording, spec))

        promised = getattr(own, name)(*map(recording, args), **recording(kwargs))
    else:
        return MISSING
    with np.errstate(all="ignore"):
        like = getattr(own, name)(
            *native.concrete(r, args, name), **native.concrete(r, kwargs, name)
        )
    for thing in native.reachable(r, (args, kwargs)):
        r.captured.freeze(thing)
    return groups.fulfilled(
        promised[like.columns] if is_reduction and like.ndim > 1 else promised, like
    )


def _is_names(spec: Any) -> bool:
    is_nest = type(spec) in (list, tuple, dict)
    return all(map(_is_names, native.parts_of(spec))) if is_nest else type(spec) is str


def _is_users(function: Any) -> bool:
    own = getattr(function, "__func__", function)
    return callable(function) and (isinstance(own, native.Interpreted) or not is_library(own))


def _moved(r: Reading, function: Any, name: str, args: Any, kwargs: Any) -> Any:
    """pandas' own function, on codes."""
    owner, options = getattr(function, "__self__", None), _given(function, args, kwargs)
    is_applying = name in _APPLYING and name != "assign"
    first = next(iter(options.values()), None)
    is_table = name == "map" and not (callable(first) or cells.has_codes(owner))
    if is_applying and not (_is_users(first) or is_table):
        return MISSING

    def given(value: Any, is_data: bool) -> Any:
        def callback(*args: Any, **kwargs: Any) -> Any:
            result = r.call(value, *cells.decoded(r, args), **cells.decoded(r, kwargs))
            return cells.encoded(r, result) if is_data else native.concrete(r, result, name)

        if type(value) is tuple:
            return tuple([given(part, is_data) for part in r.iterate(value)])
        if _is_users(value):
            return callback
        return cells.encoded(r, value) if is_data else native.concrete(r, value, name)

    for thing in native.reachable(r, (args, kwargs)):
        r.captured.freeze(thing)
    bound = inspect.signature(function).bind(*args, **kwargs)
    for key, value in bound.arguments.items():
        is_data = key in _DATA.get(name, "").split() or name in _APPLYING
        if bound.signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD:
            bound.arguments[key] = {k: given(x, is_data) for k, x in value.items()}
        else:
            bound.arguments[key] = given(value, is_data)
    is_cast = options.get("dtype", float) not in (float, np.float64)
    if is_cast or (name in _KEYED and _has_coded_key(name, owner, bound.arguments)):
        r.refuse(f"pandas' {name} needs numbers that depend on a parameter; use .to_numpy() first")
    return cells.decoded(r, function(*bound.args, **bound.kwargs))


def _has_coded_key(name: str, owner: Any, options: dict[str, Any]) -> bool:
    """Whether what it groups or joins by may be a column that has codes."""
    if not is_pandas(owner) and name != "merge":
        return True
    if name != "merge" and owner.ndim == 1:
        return False
    pandas = sys.modules["pandas"]
    tables = [owner] if name != "merge" else [options.get("left", owner), options["right"]]
    tables = [x.to_frame() if x.ndim == 1 else x for x in tables]
    if options.get("axis") or any(x.columns.nlevels > 1 for x in tables):
        return True
    keys: list[Any] = [
        options.get(key) for key in _words("by keys on left_on right_on index columns")
    ]
    if name == "merge" and all(x is None for x in keys):
        keys = [tables[0].columns.intersection(tables[1].columns)]
    keys += [x for key in keys if pandas.api.types.is_list_like(key) for x in key]
    keys = [x.key if isinstance(x, pandas.Grouper) else x for x in keys]
    coded = {key for x in tables for key, column in x.items() if cells.has_codes(column)}
    return any(isinstance(x, Hashable) and x in coded for x in keys)
