"""NumPy's functions on complex arrays, in terms of their rules for real ones."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.frontend import dispatch
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.complex.array import elementwise, joined, parts, real_dtype
from symgrad.frontend.lifting import is_complex
from symgrad.frontend.scan import scan
from symgrad.functions import complex_numbers as c
from symgrad.functions import make
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.functions.reals import PI
from symgrad.graph import Node
from symgrad.routines import analytic

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
#: From a NumPy function to its rule, which takes the user's arguments and gives Arrays.
COMPLEX_RULES: dict[Any, Callable[..., Any]] = {}


def on_complex(*functions: Any) -> Callable[[_Rule], _Rule]:
    """As `implements`, for calls with a complex argument."""

    def register(rule: _Rule) -> _Rule:
        COMPLEX_RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def refusal(function: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{dispatch.numpy_name(function)} does not take these complex arguments here. "
        "Work on .real and .imag, or wrap a routine for those with sg.custom."
    )


def real_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """By its rule, even if no argument is an Array."""
    if isinstance(function, np.ufunc):
        return Array.__array_ufunc__(None, function, "__call__", *args, **kwargs)  # type: ignore[arg-type]
    return Array.__array_function__(None, function, (), args, kwargs)  # type: ignore[arg-type]


def _is_dtype(value: Any) -> bool:
    return isinstance(value, type | np.dtype | str) and is_complex(value)


@dispatch.implements(complex)
def call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_operator: bool = False
) -> Any:
    """What a NumPy function gives where an argument is complex, or the dtype that is asked for."""
    name, owner = dispatch.numpy_name(function), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and function.__name__ == "outer":
        a, b = map(asarray, args)
        return call(owner, (a[(..., *[None] * b.ndim)], b), kwargs)
    if isinstance(function, np.ufunc) and function.signature is None:
        return dispatch.call_rule(_ufunc, name, (function, is_operator, *args), kwargs)
    if function in COMPLEX_RULES:
        return dispatch.call_rule(COMPLEX_RULES[function], name, args, kwargs)
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    asked = [key for key, value in given.items() if _is_dtype(value)]
    given |= {key: real_dtype(given[key]) for key in asked}

    def run(changes: Mapping[Any, Any]) -> Any:
        own = given | dict(changes)
        return real_call(function, *[own.pop(k) for k in range(len(args))], **own)

    found = [key for key, value in given.items() if is_complex(value)]
    if not found:
        return joined(real := run({}), np.zeros_like(real))
    if not asked and any(isinstance(value, type | np.dtype) for value in given.values()):
        raise refusal(function)
    if function in _MULTILINEAR and all(type(key) is int for key in found):
        return _expanded(run, {k: given[k] for k in found}, _MULTILINEAR[function])
    linear = [key for key in given if _LINEAR.get(function) == "*" and type(key) is int]
    linear += [key for key in given if str(key) in _LINEAR.get(function, "").split()]
    if not set(found) <= set(linear):
        raise refusal(function)
    split = {key: parts(given[key]) for key in linear}
    real, imag = (run({key: pair[k] for key, pair in split.items()}) for k in range(2))
    return (
        type(real)(map(joined, real, imag)) if type(real) in (list, tuple) else joined(real, imag)
    )


def _named(names: str) -> list[Any]:
    """The newest are missing from the oldest NumPy."""
    own = [name for name in names.split() if hasattr(np, name.partition(".")[0])]
    return [operator.attrgetter(name)(np) for name in own]


_MOVING = """copy transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis expand_dims
squeeze broadcast_to ravel reshape diagonal trace linalg.diagonal linalg.trace diag diagflat tril
triu concatenate stack hstack vstack dstack column_stack block delete split array_split vsplit
hsplit dsplit unstack flip flipud fliplr rot90 roll tile lib.stride_tricks.sliding_window_view
repeat take take_along_axis cumsum cumulative_sum add.accumulate mean trapezoid gradient round
around"""
#: These act on each part by itself. The positions and keywords of the arguments that have parts.
_LINEAR: dict[Any, str] = {
    **dict.fromkeys([operator.getitem, *_named(_MOVING)], "0"),
    **dict.fromkeys(_named("atleast_1d atleast_2d atleast_3d"), "*"),
    np.sum: "0 initial",
    np.add.reduce: "0 initial",
    np.where: "1 2",
    np.select: "1 2 choicelist default",
    np.choose: "1 choices",
    np.append: "0 1 values",
    np.insert: "0 2 values",
    np.full: "1 fill_value",
    np.linspace: "0 1 start stop",
    np.diff: "0 3 4 prepend append",
    np.ediff1d: "0 1 2 to_end to_begin",
    np.interp: "2 3 4 fp left right",
    np.pad: "0 constant_values",
}
_PRODUCTS = """matmul linalg.matmul matvec tensordot linalg.tensordot dot inner outer linalg.outer
kron cross linalg.cross convolve einsum"""
#: These are linear in each argument. The position of the one that is conjugated, if any.
_MULTILINEAR: dict[Any, int | None] = {
    **dict.fromkeys(_named(_PRODUCTS)),
    **dict.fromkeys(_named("vdot vecdot linalg.vecdot vecmat"), 0),
    np.correlate: 1,
}


def _expanded(run: Callable[..., Any], factors: Mapping[int, Any], conjugated: int | None) -> Any:
    """The product of sums `a + i*b`, multiplied out."""
    split = {k: parts(value) for k, value in factors.items()}
    totals: list[Any] = [None, None]
    for choice in itertools.product(range(2), repeat=len(split)):
        term = run({k: pair[side] for (k, pair), side in zip(split.items(), choice)})
        turns = sum(-side if k == conjugated else side for k, side in zip(split, choice))
        term, before = -term if turns % 4 > 1 else term, totals[turns % 2]
        totals[turns % 2] = term if before is None else before + term
    return joined(*totals)


# Ufuncs


def _precedes(a: ComplexNode, b: ComplexNode, last: Callable[[Node, Node], Node]) -> Node:
    """NumPy orders by the real parts, and then by the imaginary ones."""
    is_less = (a.real < b.real) & ~g.isnan(a.imag) & ~g.isnan(b.imag)
    return is_less | (g.equal(a.real, b.real) & last(a.imag, b.imag))


def _is_true(z: ComplexNode) -> Node:
    return g.to_bool(z.real) | g.to_bool(z.imag)


#: By a ufunc's name, its formula in `ComplexNode`s.
UFUNCS: dict[str, Callable[..., Any]] = {
    **c.ELEMENTARY,
    **analytic.SPECIAL,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "rint": lambda z: z.map(functools.partial(make, "rint")),
    "equal": c.equal,
    "not_equal": lambda a, b: ~c.equal(a, b),
    "less": lambda a, b: _precedes(a, b, g.less),
    "less_equal": lambda a, b: _precedes(a, b, g.less_equal),
    "greater": lambda a, b: _precedes(b, a, g.less),
    "greater_equal": lambda a, b: _precedes(b, a, g.less_equal),
    "maximum": lambda a, b: c.select(c.is_nan(a) | _precedes(b, a, g.less_equal), a, b),
    "minimum": lambda a, b: c.select(c.is_nan(a) | _precedes(a, b, g.less_equal), a, b),
    "isnan": c.is_nan,
    "isinf": lambda z: g.any_of([g.equal(make("abs", x), math.inf) for x in z]),
    "isfinite": lambda z: g.all_of([make("abs", x) < math.inf for x in z]),
    "logical_not": lambda z: ~_is_true(z),
    "logical_and": lambda a, b: _is_true(a) & _is_true(b),
    "logical_or": lambda a, b: _is_true(a) | _is_true(b),
}


def _ufunc(ufunc: np.ufunc, is_operator: bool, /, *args: Any, dtype: Any = None) -> Any:
    if ufunc.__name__ == "voigt_profile" and not is_complex(args):
        return elementwise("voigt_profile", analytic.voigt_profile, *args)
    if ufunc.__name__ not in UFUNCS or not is_complex(complex if dtype is None else dtype):
        raise refusal(ufunc)
    formula = UFUNCS[ufunc.__name__]
    return elementwise(
        dispatch.numpy_name(ufunc),
        lambda *operands: formula(*map(ComplexNode.of, operands)),
        *(args if dtype is None else [_cast(arg, dtype) for arg in args]),
        is_operator=is_operator,
    )


# Kinds and parts


@on_complex(np.asarray, np.array, np.astype)
def _cast(a: Any, dtype: Any = None) -> Any:
    real, imag = map(asarray, parts(a))
    if dtype is None:
        return joined(real, imag)
    if not is_complex(dtype):
        return (real != 0) | (imag != 0) if np.dtype(dtype) == bool else real.astype(dtype)
    return joined(real.astype(real_dtype(dtype)), imag.astype(real_dtype(dtype)))


def _filled_like(function: Any) -> None:
    @on_complex(function)
    def make_like(a: Any, *args: Any, dtype: Any = None, shape: Any = None, **named: Any) -> Any:
        given = [*args, *named.values()]
        value = given.pop(0) if function is np.full_like else int(function is np.ones_like)
        dtype = given[0] if given else dtype
        own = real_dtype(dtype) if is_complex(dtype) else dtype
        full = lambda x: real_call(np.full_like, parts(a)[0], x, own, shape=shape)
        pair = list(map(full, parts(value)))
        return joined(*pair) if is_complex(a if dtype is None else dtype) else pair[0]


for _function in dispatch.LIKES:
    _filled_like(_function)
for _function in np.shape, np.ndim, np.size:
    on_complex(_function)(
        functools.partial(
            lambda f, a, *rest, **named: f(asarray(parts(a)[0]), *rest, **named), _function
        )
    )
on_complex(np.real)(lambda val: np.real(asarray(parts(val)[0])))
on_complex(np.imag)(lambda val: np.real(asarray(parts(val)[1])))
on_complex(np.iscomplexobj)(lambda x: True)
on_complex(np.isrealobj)(lambda x: False)
on_complex(np.iscomplex)(lambda x: np.imag(x) != 0)
on_complex(np.isreal)(lambda x: np.imag(x) == 0)
on_complex(np.result_type)(
    lambda *values: np.result_type(*[x.dtype if isinstance(x, Array) else x for x in values])
)
on_complex(np.sinc)(lambda x: elementwise("np.sinc", lambda z: c.sinc(z.scaled(PI)), x))


@dispatch.implements(np.angle)
@on_complex(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    real, imag = map(asarray, parts(z))
    radians = np.arctan2(imag, real)
    return radians * (180 / math.pi) if deg else radians


def _updating(function: Any) -> None:
    @on_complex(function)
    def update(a: Any, index: Any, value: Any) -> Any:
        if not is_complex(a):
            raise UnsupportedError(
                "A complex value is put into a real array. Make the array complex with "
                ".astype(complex), or take .real of the value."
            )
        return joined(*[real_call(function, x, index, y) for x, y in zip(parts(a), parts(value))])


_updating(operator.setitem)
_updating(operator.iadd)


def _each_by_itself(function: Any) -> None:
    @on_complex(function)
    def apply(*values: Any, **options: Any) -> Any:
        real, imag = (real_call(function, *x, **options) for x in zip(*map(parts, values)))
        return tuple([joined(a, b) if is_complex(x) else a for x, a, b in zip(values, real, imag)])


_each_by_itself(np.broadcast_arrays)
_each_by_itself(np.meshgrid)


@on_complex(np.nan_to_num)
def _nan_to_num(x: Any, *args: Any, **options: Any) -> Any:
    return joined(*[real_call(np.nan_to_num, part, *args, **options) for part in parts(x)])


# Reductions


def _of_truths(function: Any) -> None:
    on_complex(function)(lambda a, *args, **named: function(asarray(a) != 0, *args, **named))


for _function in np.any, np.all, np.count_nonzero:
    _of_truths(_function)


@on_complex(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = asarray(a), asarray(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


on_complex(np.allclose)(lambda *args, **named: np.all(_isclose(*args, **named)))
on_complex(np.array_equal)(
    lambda a1, a2: operator.and_(*map(np.array_equal, parts(asarray(a1)), parts(asarray(a2))))
)


def _leading(a: Any, axis: Any) -> Any:
    """With the axes that are reduced as one, in front."""
    a = asarray(a)
    if axis is None:
        return a.ravel()
    axes = axis if isinstance(axis, tuple) else (axis,)
    moved = np.moveaxis(a, axes, range(len(axes)))
    return moved.reshape(-1, *moved.shape[len(axes) :]) if axes[1:] else moved


def _products(rows: Any) -> tuple[Any, Any]:
    one = np.ones_like(rows, shape=rows.shape[1:])
    return scan(lambda product, row: (product * row,) * 2, one, rows)


@on_complex(np.prod)
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = _cast(a, dtype)
    rows = _leading(a, axis)
    is_short = type(rows.shape[0]) is int and 0 < rows.shape[0] <= 8
    product = functools.reduce(operator.mul, rows) if is_short else _products(rows)[0]
    every = tuple(range(a.ndim)) if axis is None else axis
    return np.expand_dims(product, every) if keepdims else product


@on_complex(np.cumprod)
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.moveaxis(_products(_leading(_cast(a, dtype), axis))[1], 0, axis or 0)


on_complex(np.multiply.reduce)(lambda array, axis=0, **named: _prod(array, axis, **named))
on_complex(np.multiply.accumulate)(lambda array, axis=0: _cumprod(array, axis))


@on_complex(np.var)
def _var(a: Any, *args: Any, **options: Any) -> Any:
    return operator.add(*[np.var(asarray(part), *args, **options) for part in parts(a)])


@on_complex(np.std)
def _std(*args: Any, **options: Any) -> Any:
    return elementwise("np.std", lambda s: make("norm_root", s), _var(*args, **options))


on_complex(np.nansum)(lambda a, *args, **named: np.sum(np.where(np.isnan(a), 0, a), *args, **named))
on_complex(np.nanmean)(lambda a, axis=None, **named: np.mean(a, axis, where=~np.isnan(a), **named))


@on_complex(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if is_complex(weights):
        raise refusal(np.average)
    own = [real_call(np.average, x, axis, weights, keepdims=keepdims) for x in parts(a)]
    return joined(*own)


@on_complex(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    real, imag = parts(np.ravel(a) if axis is None else asarray(a))
    axis = axis or 0
    first = np.argsort(imag, axis, stable=True)
    second = np.argsort(np.take_along_axis(real, first, axis), axis, stable=True)
    return np.take_along_axis(first, second, axis)


@on_complex(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(np.ravel(a) if axis is None else a, _argsort(a, axis), axis or 0)


def _extreme(find: Any, functions: Sequence[Any], worst: float) -> None:
    @on_complex(find)
    def place(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        real, imag = parts(asarray(a))
        is_level = (real == functions[0](real, axis, keepdims=True)) | np.isnan(real)
        return find(np.where(is_level, imag, worst), axis, keepdims=keepdims)

    @on_complex(*functions)
    def value(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if axis is None:
            entry = np.ravel(a)[place(a)]
            return entry[(None,) * a.ndim] if keepdims else entry
        kept = np.take_along_axis(a, place(a, axis, keepdims=True), axis)
        return kept if keepdims else np.squeeze(kept, axis)


_extreme(np.argmax, (np.max, np.amax), -math.inf)
_extreme(np.argmin, (np.min, np.amin), math.inf)


# Polynomials and products


@on_complex(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = asarray(p), asarray(x)
    zero = np.zeros_like(x + np.sum(p, axis=0) * 0j)
    if type(p.shape[0]) is int and p.shape[0] <= 32:
        return functools.reduce(lambda total, term: total * x + term, p, zero)
    return scan(lambda total, term: (total * x + term, None), zero, p)[0]


@on_complex(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    powers = np.stack([x**k for k in range(len(x) if N is None else N)], axis=1)
    return powers if increasing else powers[:, ::-1]


on_complex(np.linalg.multi_dot)(lambda arrays: functools.reduce(np.dot, map(asarray, arrays)))
on_complex(np.logspace)(
    lambda start, stop, num=50, endpoint=True, base=10.0: (
        base ** np.linspace(asarray(start), stop, num, endpoint)
    )
)


@on_complex(np.cov)
def _cov(m: Any, *, rowvar: bool = True, **options: Any) -> Any:
    rows = np.atleast_2d(m if rowvar else np.transpose(m))
    n, both = rows.shape[0], np.cov(np.concatenate(parts(rows)), **options)
    whole = joined(both[:n, :n] + both[n:, n:], both[n:, :n] - both[:n, n:])
    return whole[0, 0] if type(n) is int and n == 1 else whole
