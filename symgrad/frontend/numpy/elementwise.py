"""Ufuncs, and the other functions that act on each element alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import functions
from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend import dispatch, dtypes, unshaped
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.dispatch import RULES, implements
from symgrad.frontend.lifting import as_node, parse_dtype
from symgrad.frontend.numpy import integers
from symgrad.frontend.tracking import released
from symgrad.functions.reals import by_precision
from symgrad.functions.zeros import masked_out, plus_zero
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit, spread
from symgrad.graph.shapes import fixed_int


def elementwise(operation: str, formula: Callable[..., Node], *values: Any) -> Node:
    """A formula in scalars, applied to operands that broadcast."""
    nodes = [as_node(value) for value in values]
    if not any(node.shape for node in nodes):
        return _without_overflow(formula, nodes)
    fit = Fit(operation, *nodes)
    shape = fit.broadcast(node.shape for node in nodes)
    return fit.tabulate(
        shape, lambda *at: _without_overflow(formula, [spread(node, at) for node in nodes])
    )


def _without_overflow(formula: Callable[..., Node], operands: Sequence[Node]) -> Node:
    """Integers wrap as in NumPy. In Python `1 / (n*n*n)` cannot overflow, so here it must not."""
    value = formula(*operands)
    if value.dtype == g.REAL:
        wide = [_widened(a) if g.may_overflow(a) else integers.as_real(a) for a in operands]
        return value if wide == list(operands) else formula(*wide)
    if formula not in _SAME_WHEN_WRAPPED:
        atoms = list(map(g.as_atom, operands))
        return value if atoms == list(operands) else formula(*atoms)
    if value.dtype == g.BOOL:
        return value
    if any(not -(2**63) <= c < 2**63 for c in g.terms(value).values()):
        if not value.free:
            return formula(*[_widened(a) if a.dtype == g.INT else a for a in operands])
        value = formula(*map(g.as_atom, operands))
    # An array's elements become atoms now, as its readers will not see their formula.
    return g.as_atom(value) if value.free and not value.plain else value


def _widened(a: Node) -> Node:
    if a.op is not Op.POLY:
        return g.to_real(a)
    rough = g.add_all(math.prod(map(g.to_real, m), start=g.real(c)) for m, c in g.terms(a).items())
    # Where the result fits, integers are exact even if their terms wrap around.
    return g.select(absolute(functions.make("shift", rough)) < 2.0**62, g.to_real(a), rough)


def add(a: Node, b: Node) -> Node:
    if a.dtype == b.dtype == g.BOOL:
        return a | b
    for zero, other in ((a, b), (b, a)):
        if g.is_value(zero, 0) and math.copysign(1, zero.value) > 0 and other.dtype == g.REAL:
            return plus_zero(other)
    return g.add(a, b)


def subtract(a: Node, b: Node) -> Node:
    return add(a, -b) if b.dtype == g.REAL and g.is_value(a, 0) else g.sub(a, b)


def multiply(a: Node, b: Node) -> Node:
    """A product. A Boolean factor is a mask: what it does not select has no slope."""
    if a.dtype == b.dtype == g.BOOL:
        return a & b
    if g.BOOL in (a.dtype, b.dtype):
        mask, value = (a, b) if a.dtype == g.BOOL else (b, a)
        return g.select(mask, value, masked_out(value) if value.dtype == g.REAL else 0)
    return g.mul(a, b)


_SAME_WHEN_WRAPPED = {add, subtract, g.sub, multiply, g.neg, g.equal}

maximum, minimum, absolute = (
    functools.partial(functions.make, name) for name in ("maximum", "minimum", "abs")
)


def isinf(a: Node) -> Node:
    return g.equal(absolute(a), math.inf) if a.dtype == g.REAL else g.FALSE


def _isfinite(a: Node) -> Node:
    return absolute(a) < math.inf if a.dtype == g.REAL else g.TRUE


def _xor(a: Node, b: Node) -> Node:
    return (a & ~b) | (~a & b)


def _logical(formula: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *operands: formula(*map(g.to_bool, operands))


def _bitwise(formula: Callable[..., Node]) -> Callable[..., Node]:
    def on_booleans(*operands: Node) -> Node:
        if any(a.dtype != g.BOOL for a in operands):
            raise UnsupportedError(
                "& | ^ and ~ take only Booleans. Put comparisons in brackets, as in "
                "(a > 0) & (a < 1), and use // and % for the bits of an integer."
            )
        return formula(*operands)

    return on_booleans


#: The ufuncs that are not in the table of scalar functions, or that differ from it on integers.
FORMULAS: dict[np.ufunc, Callable[..., Node]] = {
    np.add: add,
    np.subtract: subtract,
    np.multiply: multiply,
    np.divide: g.div,
    np.negative: g.neg,
    np.power: integers.power,
    np.square: lambda a: integers.power(a, g.integer(2)),
    np.reciprocal: lambda a: 1 / a if a.dtype == g.REAL else g.to_int(1 / a),
    np.positive: lambda a: a,
    np.less: g.less,
    np.less_equal: g.less_equal,
    np.greater: lambda a, b: g.less(b, a),
    np.greater_equal: lambda a, b: g.less_equal(b, a),
    np.equal: g.equal,
    np.not_equal: lambda a, b: ~g.equal(a, b),
    np.logical_and: _logical(Node.__and__),
    np.logical_or: _logical(Node.__or__),
    np.logical_xor: _logical(_xor),
    np.logical_not: _logical(g.negate),
    np.bitwise_and: _bitwise(Node.__and__),
    np.bitwise_or: _bitwise(Node.__or__),
    np.bitwise_xor: _bitwise(_xor),
    np.invert: _bitwise(g.negate),
    np.isnan: g.isnan,
    np.isinf: isinf,
    np.isfinite: _isfinite,
    np.signbit: lambda a: functions.make("copysign", g.ONE, g.to_real(a)) < 0,
}


def _apply(name: str, formula: Callable[..., Node], *values: Any, dtype: Any = None) -> Node:
    # The dtype is that of the result. A test such as `less` still compares the numbers.
    if dtype is not None and parse_dtype(dtype) != g.BOOL:
        values = tuple([astype(value, dtype) for value in values])
    return astype(elementwise(name, formula, *values), dtype)


@implements(np.ufunc)
def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What `__array_ufunc__` does."""
    if method not in ("__call__", "outer"):
        return dispatch.call(getattr(ufunc, method), args, kwargs)
    if method == "outer":
        a, b = map(as_node, args)
        rank = len(a.shape)
        args = g.tabulate((*a.shape, *[1] * len(b.shape)), lambda *at: g.read(a, at[:rank])), b
    if ufunc in RULES:
        return dispatch.call(ufunc, args, kwargs)
    formula: Callable[..., Any] | None = FORMULAS.get(ufunc) or functions.for_ufunc(ufunc)
    if formula is None:
        raise dispatch.unsupported(ufunc)
    name = dispatch.numpy_name(ufunc)
    if ufunc.nout > 1:
        parts: list[Any] = [lambda *at, k=k: formula(*at)[k] for k in range(ufunc.nout)]
        return tuple([dispatch.call_rule(_apply, name, (name, p, *args), kwargs) for p in parts])
    return dispatch.call_rule(_apply, name, (name, formula, *args), kwargs)


def apply(ufunc: np.ufunc, *args: Any) -> Any:
    """A ufunc on nodes."""
    return call_ufunc(ufunc, "__call__", args, {})


@implements(np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Node, Node]:
    return apply(np.floor_divide, a, b), apply(np.remainder, a, b)


@implements(np.modf)
def _modf(x: Any) -> tuple[Node, Node]:
    whole = apply(np.trunc, astype(x, float))
    return elementwise("np.modf", lambda a, b: g.select(isinf(a), 0, a - b), x, whole), whole


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Node:
    if x is None or y is None:
        raise UnsupportedError(
            "The size of np.where(mask) would depend on the data. Use np.where(mask, a, b)."
        )
    return elementwise("np.where", lambda c, a, b: g.select(g.to_bool(c), a, b), condition, x, y)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    conditions, choices = list(condlist), list(choicelist)
    if len(conditions) != len(choices):
        raise InputError("np.select takes one choice for each condition.")

    def first(value: Node, *rest: Node) -> Node:
        for condition, choice in zip(rest[: len(conditions)][::-1], rest[::-1]):
            value = g.select(g.to_bool(condition), choice, value)
        return value

    return elementwise("np.select", first, default, *conditions, *choices)


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Array:
    conditions = list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    whole = asarray(x)
    pieces = [_on_each(f, whole, args, kwargs) if callable(f) else f for f in funclist]
    met_double = dtypes.Operands(pieces).met_double
    if len(pieces) - len(conditions) not in (0, 1):
        raise InputError("np.piecewise takes a function for each condition, and at most one more.")
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    # Here the last condition that holds decides, and in np.select the first.
    chosen = select(conditions[::-1], pieces[::-1], default)
    result = Array(
        elementwise("np.piecewise", lambda value, _: value, cast_like(chosen, whole._node), x)
    )
    result._met_double = met_double
    return result


def _on_each(function: Any, whole: Array, args: Sequence[Any], kwargs: Any) -> Array:
    """NumPy gives a function of np.piecewise the selected entries, whose number is not known."""
    array, part = as_node(whole), unshaped.Unshaped()
    slots = [array, *(g.placeholder(array.dtype, array.shape[k + 1 :]) for k in range(whole.ndim))]
    entry = Array(slots[-1])
    entry._leading, entry._dtype = unshaped.Leading(frozenset([part])), dtypes.dtype_of(whole)
    value = function(entry, *args, **kwargs)
    unshaped.passed_on(value)
    others = unshaped.parameters_of(value) - {part}
    unshaped.Leading(others).tie("a function of np.piecewise")
    node = as_node(released(value))
    if part.use or node.shape:
        raise UnsupportedError(
            "The functions of np.piecewise must act on each element alone, but one uses "
            f"{part.use or 'another array'}. Write it with np.where, and where= in a reduction."
        )
    for k in reversed(range(whole.ndim)):
        [node] = g.batch([node], {slots[k + 1]: slots[k]}, array.shape[k])
    result = Array(node)
    result._met_double = dtypes.Operands([value]).met_double
    return result


@implements(np.choose)
def _choose(a: Any, choices: Any) -> Node:
    items = list(choices)
    diagnostic = g.Diagnostic("index", f"np.choose: an index is not in range({len(items)}).")
    if as_node(a).dtype == g.REAL or not items:
        raise InputError("np.choose takes integer indices and at least one choice.")

    def pick(k: Node, *options: Node) -> Node:
        k = g.to_int(k)
        return g.require((k >= 0) & (k < len(options)), g.choose(k, options), diagnostic)

    return elementwise("np.choose", pick, a, *items)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    steps = [(f, bound) for f, bound in ((maximum, low), (minimum, high)) if bound is not None]

    def clipped(value: Node, *bounds: Node) -> Node:
        for (limit, _), bound in zip(steps, bounds):
            value = limit(value, bound)
        return value

    return elementwise("np.clip", clipped, a, *[bound for _, bound in steps])


@implements(np.round, np.around)
def _round(a: Any, decimals: Any = 0) -> Node:
    digits = fixed_int(decimals or 0, "The number of decimals")
    scale = g.real(10.0 ** min(abs(digits), 308) if digits else 1)

    def rounded(x: Node) -> Node:
        if digits < 0:
            return g.convert(functions.make("rint", x / scale) * scale, x.dtype)
        return functions.make("rint", x * scale) / scale if x.dtype == g.REAL else x

    return elementwise("np.round", rounded, a)


@implements(np.astype)
def astype(x: Any, dtype: Any) -> Node:
    """The values in another dtype, rounded or wrapped around. With none, as they are."""
    if dtype is None:
        return as_node(x)
    return elementwise("astype", lambda a: converted(a, dtype), x)


_NEGATIVE = g.Diagnostic("shape", "A uint64 value is 2**63 or more, or was negative. Use int64.")


def converted(a: Node, dtype: Any) -> Node:
    value, own = g.convert(a, parse_dtype(dtype)), np.dtype(dtype)
    bits = 8 * own.itemsize
    if own.kind == "f" and bits < 64 and not dtypes.follows_arguments(dtype):
        return functions.make(f"to_float{bits}", value)
    if not dtypes.is_narrow_integer(own) or a.dtype == g.BOOL:
        return value
    if bits == 64:
        return g.require(value >= 0, value, _NEGATIVE)
    low = int(np.iinfo(own).min)
    return g.as_atom(value - low) % 2**bits + low


def cast_like(value: Any, array: Node) -> Node:
    """A value that NumPy puts into an array, which keeps its kind of number."""
    node = as_node(value)
    return node if node.dtype == array.dtype else astype(node, g.NUMPY_DTYPES[array.dtype])


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Node:
    def finite(a: Node, for_nan: Node, high: Node, low: Node) -> Node:
        if a.dtype != g.REAL:
            return a
        return g.select(g.isnan(a), for_nan, g.select(isinf(a), g.select(a > 0, high, low), a))

    if not copy:
        raise UnsupportedError(
            "np.nan_to_num cannot change a symbolic array. Leave out copy=False."
        )
    largest = by_precision(np.finfo(float).max, float(np.finfo(np.float32).max))
    limits = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return elementwise("np.nan_to_num", finite, x, nan, *limits)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    def close(x: Node, y: Node, relative: Node, gap: Node) -> Node:
        near = (absolute(x - y) <= gap + relative * absolute(y)) & _isfinite(y)
        return near | g.equal(x, y) | (g.boolean(equal_nan) & g.isnan(x) & g.isnan(y))

    return elementwise("np.isclose", close, a, b, rtol, atol)


@implements(np.sinc)
def _sinc(x: Any) -> Node:
    return elementwise("np.sinc", lambda a: functions.make("sinc", a * g.real(sp.pi)), x)


@implements(np.i0)
def _i0(x: Any) -> Any:
    from scipy.special import i0

    return apply(i0, x)


@implements(np.real, np.copy, np.real_if_close)
def _itself(a: Any) -> Node:
    return as_node(a)


implements(np.fix)(lambda x: apply(np.trunc, x))
implements(np.imag)(lambda a: elementwise("np.imag", lambda x: g.zero(x.dtype), a))
implements(np.isposinf)(lambda x: apply(np.equal, x, math.inf))
implements(np.isneginf)(lambda x: apply(np.equal, x, -math.inf))
implements(np.iscomplexobj)(lambda x: False)
implements(np.isrealobj)(lambda x: True)
