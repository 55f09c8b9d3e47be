"""NumPy's operations on the reader's values: by the rules of `frontend.numpy`."""

from __future__ import annotations

import collections
import contextlib
import operator
import types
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
from symgrad.frontend.python import decisions, native
from symgrad.frontend.python.captured import (
    StandIn,
    is_library,
    is_numeric,
    is_of_pandas,
    is_pandas,
    is_plain,
)
from symgrad.frontend.python.integers import (
    with_windows,
)
from symgrad.frontend.python.reading import ASSUMED, Reading
from symgrad.frontend.python.records import remade
from symgrad.frontend.python.values import (
    Formal,
    Refusal,
    Rows,
    Scalar,
    Some,
    Tagged,
    Traits,
    is_complex_kind,
    is_selection,
    is_whole,
    plain_kind,
    sample,
    scalar,
    traits_of,
)
from symgrad.frontend.tracking import released
from symgrad.functions.complex_numbers import ComplexNode, stacked, unstacked
from symgrad.graph import Node, Op

#: The functions that may give views.
VIEWS = dispatch.VIEWS | {np.broadcast_arrays, np.einsum, np.lib.stride_tricks.sliding_window_view}
MATRIX = "np.matrix cannot be differentiated; use np.array, with @ for * and np.linalg.inv for .I"
_OVERRIDES = ("__array_ufunc__", "__array_function__", "__array_wrap__")
_HARMLESS = {"__new__", "__repr__", "__str__", "__doc__", "__reduce__", "__reduce_ex__"}
_HARMLESS |= {"__setstate__", "__array_finalize__", "__array_priority__", "__hash__"}


class NoRuleError(Exception):
    """The operation cannot be done on symbolic values. NumPy may still do it on numbers."""


def to_array(r: Reading, value: Any, deep: bool = False) -> Any:
    """The value as the rules take it. If `deep`, what is in dicts and named tuples too."""
    value = without_subclass(r, native.forced(r.resolved(value)))
    if isinstance(value, np.flatiter | collections.deque):
        value = (
            r.call(np.ravel, value.base)
            if isinstance(value, np.flatiter)
            else list(r.iterate(value))
        )
    if is_selection(value):
        value = r.subscript(value.values, native.concrete(r, value.mask, "a mask"))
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
    if isinstance(value, list) and any(type(item) in (Rows, Some) for item in value):
        rows = [own for x in value for own in _lifted_entry(r, x)]
        return np.concatenate(rows) if rows[1:] else rows[0] if rows else []
    if isinstance(value, slice):
        return slice(*[to_array(r, part) for part in native.parts_of(value)])
    r.captured.freeze(value)
    if type(value) in (list, tuple) and not is_plain(value):
        return type(value)([to_array(r, item, deep) for item in value])
    if deep and isinstance(value, dict):
        return {key: to_array(r, item, deep) for key, item in value.items()}
    if deep and hasattr(type(value), "_fields"):
        return remade(type(value), [to_array(r, item, deep) for item in value])
    if isinstance(value, native.Interpreted | StandIn):
        raise NoRuleError
    if isinstance(value, tuple | list) and native.has_symbols(r, value):
        return to_array(r, list(r.iterate(value)))
    if gives_array(r, value) and not any(hasattr(type(value), name) for name in _OVERRIDES):
        return to_array(r, r.call(np.asarray, value))
    # NumPy would run its methods as they are.
    if (not deep or hasattr(type(value), "__len__")) and native.has_symbols(r, value):
        raise NoRuleError
    return value


def without_subclass(r: Reading, value: Any) -> Any:
    """The plain view of an array whose class changes none of its operations, as patsy's does."""
    if not isinstance(value, np.ndarray) or type(value) in (np.ndarray, Formal):
        return value
    bases = set(type(value).__mro__) - {np.memmap, np.ndarray, object}
    if {name for base in bases for name in vars(base)} & vars(np.ndarray).keys() - _HARMLESS:
        return value
    own = r.parts_of_object(value, np.asarray)
    name, path = r.captured.names.get(id(value), ("", ""))
    if name:
        r.captured.fetched(f"{path}.plain", own, lambda: f"asarray({name})")
    return own


def gives_array(r: Reading, value: Any) -> bool:
    """Whether it has an `__array__` that is to be read."""
    is_python = isinstance(getattr(type(value), "__array__", None), types.FunctionType)
    is_python = is_python and not (is_of_pandas(value) or isinstance(value, StandIn))
    return is_python and (not is_library(value) or native.has_symbols(r, value))


def _lifted_entry(r: Reading, x: Any) -> list[Any]:
    """Its items along a first axis, if it has any."""
    if type(x) is Some:
        at = native.positions(r, x)
        return [own[at] for own in _lifted_entry(r, x.part)] if at.size else []
    return [_lifted_rows(r, x) if type(x) is Rows else np.expand_dims(as_lifted(r, x), 0)]


def _lifted_rows(r: Reading, rows: Rows) -> Any:
    if rows.columns and rows.kind.keys is not None:
        raise NoRuleError
    is_many = lambda own: own.kind and not own.columns and own.array.ndim > 1
    columns = [_lifted_rows(r, column) for column in rows.columns]
    if any(map(is_many, rows.columns)):
        parts = [x if is_many(own) else x[:, None] for x, own in zip(columns, rows.columns)]
        return np.concatenate(parts, axis=1)
    return np.stack(columns, axis=1) if columns else as_lifted(r, rows.array)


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


def as_lifted(r: Reading, value: Any) -> Array:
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
        return remade(type(result), [from_array(r, part) for part in result])
    return result


def by_rule(r: Reading, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of a function that takes `Array`s."""
    r.operations += 1
    theirs: Any = None
    if r.is_literal:  # So that NumPy raises what it would.
        shown = native.concrete(r, (args, kwargs), "", is_shown=True)
        quiet: Any = {
            key: "ignore"
            for key, how in np.geterr().items()
            if not (r.traps and how in ("raise", "warn"))
        }
        with np.errstate(**quiet), r.own_errors(args):
            theirs = getattr(function, "natively", function)(*shown[0], **shown[1])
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
        if (
            getattr(function, "__name__", "") in _BRANCHED
            and np.iscomplexobj(theirs)
            and np.isnan(r.value(r.node(own))).any()
        ):
            r.refuse("this matrix has an eigenvalue on the negative real axis; use np.linalg.eig")
        if type(own) is Formal and own.ndim > 1:
            operands = [x for x in args if isinstance(x, np.ndarray) and x.ndim > 1]
            own.is_contiguous = all(
                x.is_contiguous if type(x) is Formal else x.flags.c_contiguous for x in operands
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


#: Their rules give NaN where a real matrix would have a complex result.
_BRANCHED = ("sqrtm", "logm", "fractional_matrix_power")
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
        parts += [r.heap.array(x.mask)] if type(x) is Some else []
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
            return by_rule(r, function, *with_windows(r, args), **kwargs)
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
    name = _name(r, own := getattr(function, "natively", function))
    if not r.guesses and not r.is_abstract:
        shown = native.concrete(r, (args, kwargs), name, is_shown=True)
        with r.own_errors(), np.errstate(all="ignore"):
            result = own(*shown[0], **shown[1])
        is_changed = any(x.tobytes() != was.tobytes() for _, x, was in r.handed_over or ())
        is_scipys = str(getattr(own, "__module__", "")).startswith("scipy.")
        if is_scipys and decisions.is_discrete(result) and not is_changed:
            return decisions.decided(r, own, *args, **kwargs)
    things = list(native.reachable(r, (function, args, kwargs)))
    if any(x is np.matrix or isinstance(x, np.matrix) for x in things):
        r.refuse(MATRIX)
    if any(map(np.ma.isMaskedArray, things)):
        r.refuse("a masked array has no derivative here; use a plain array")
    is_telling = isinstance(cause, Error) and "not supported on symbolic" not in str(cause)
    r.refuse(f"{name} has no derivative here" + f" ({cause})" * is_telling)


def _name(r: Reading, function: Any) -> str:
    """The library's name for a function, and else what the code has written."""
    module = str(getattr(function, "__module__", None) or "symgrad")
    if module == "_operator":
        return f"the operator {function.__name__}"
    is_named = getattr(function, "__qualname__", ".").isidentifier()
    if isinstance(function, np.ufunc) or (is_named and not module.startswith("symgrad")):
        return dispatch.numpy_name(function)
    return r.spelling(r.site)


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
