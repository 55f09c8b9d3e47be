"""The symbolic array: a node behind NumPy's operators, methods and protocols.

The operations themselves are in `frontend.numpy`, and reach this class through `dispatch`.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import sympy as sp
from sympy.core.sympify import CantSympify

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.assumptions import Assumption
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.base.trees import Complex, flatten, unflatten
from symgrad.compile import evaluate
from symgrad.frontend import dispatch, dtypes, unshaped
from symgrad.frontend.dispatch import RULES
from symgrad.frontend.lifting import Memory, Symbolic, as_node, is_complex, known, parse_dtype
from symgrad.frontend.tracking import released, tracked, twin_of
from symgrad.graph import Node, Op
from symgrad.graph.fitting import describe
from symgrad.graph.shapes import parse_shape
from symgrad.native.float_mode import in_default_mode

__all__ = ["Array", "array", "as_node", "asarray", "wrap"]

_OR_READ = "Or put the code in a function for sg.trace or sg.grad, which read it as it is."
_LIFT_LISTS = "To give NumPy a list or object array of symbolic scalars, lift it with sg.asarray."

_NOTHING = Assumption()


class NoValueError(UnsupportedError, TypeError):
    """Python asked for a value that exists only when the Function is called."""


class NoAttributeError(UnsupportedError, AttributeError):
    """NumPy's arrays have this attribute, and symbolic ones do not."""


class NoSympyError(UnsupportedError, sp.SympifyError):
    """SymPy takes this as its cue to leave an operator to the other operand."""

    def __str__(self) -> str:
        return str(self.args[0])


def _operator(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Array, *others: Any) -> Any:
        if function in (np.multiply, np.power):
            _refuse_matrix_operator(self, function, others[0])
        if function is np.multiply and isinstance(others[0], list | tuple):
            _refuse_repetition(self)
        operands = (*others, self) if reflected else (self, *others)
        return _ufunc(function, "__call__", operands, {}, is_operator=True)

    return method


def _operators(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, reflected=True)


def _in_place(plain: Callable[..., Any]) -> Callable[..., Any]:
    """In a formula that is built by hand. The reader of Python changes arrays as NumPy does."""

    def method(self: Array, other: Any) -> Any:
        result = plain(self, other)
        if self._node.shape:
            self._memory = self._memory or Memory()
            self._memory.is_outdated = True
            if self._node.op is Op.INPUT:  # It still names the input. Only its views are lost.
                self._memory = None
        return result

    return method


def _wrapping(rule: Callable[..., Any], *first: Any) -> Callable[[Any, Any], Any]:
    return lambda args, kwargs: wrap(rule(*first, args, kwargs))


@in_default_mode
def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A NumPy function's result, which remembers what it may be a view of."""
    if is_complex((*args, *kwargs.values())):
        return RULES[complex](function, args, kwargs)
    result = tracked(function, _wrapping(dispatch.call, function), args, kwargs)
    if function in dispatch.VIEWS and args and isinstance(base := args[0], Array):
        base._memory = base._memory or Memory()
        for part in [result] if isinstance(result, Array) else result:
            part._memory = base._memory if part._node.shape else None
    return result


@in_default_mode
def _ufunc(
    ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Any, is_operator: bool = False
) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if is_complex((*args, *kwargs.values())) or ufunc.__name__ in dispatch.THROUGH_COMPLEX:
        return RULES[complex](function, args, kwargs, is_operator)
    run = _wrapping(RULES[np.ufunc], ufunc, method)
    return tracked(function, run, args, kwargs, is_operator)


def _refuse_matrix_operator(a: Array, function: Any, other: Any) -> None:
    is_matrix = isinstance(other, np.matrix) or getattr(other, "is_Matrix", False)
    if is_matrix and (a._node.shape or function is np.power):
        kind = "an np.matrix" if isinstance(other, np.matrix) else "a SymPy matrix"
        raise UnsupportedError(
            f"* and ** mean one thing for {kind} and another for an array. "
            "Use @ for the matrix product, or lift the matrix with sg.asarray."
        )


def _refuse_repetition(a: Array) -> None:
    if not is_complex(a) and not a._node.shape and a._node.dtype == g.INT:
        raise UnsupportedError(
            "A list cannot be repeated a symbolic number of times. Use sg.zeros(n) or "
            "np.tile(sg.asarray(items), n), or np.array(items) * n to multiply the entries."
        )


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return _call(function, (self, *args), kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"`np.{function.__name__}` of this array."
    return method


class Array(Symbolic, CantSympify):
    """A symbolic array. It answers NumPy's operators, methods, indexing and functions.

    Make one with `array` or `asarray`.

    >>> X, w = array("X", ("n", 3)), array("w", 3)
    >>> np.tanh(X @ w)[1:].shape
    (max(n - 1, 0),)
    """

    __slots__ = ("__weakref__", "_assumption")
    __array_priority__ = __pandas_priority__ = _op_priority = 10_000

    def __init__(self, node: Node) -> None:
        limits.refuse_long_chain(node.height, "This formula")
        if not isinstance(node, Node):
            raise InputError("Make an Array with sg.array(name, shape) or sg.asarray(value).")
        self._node, self._memory, self._leading = node, None, None
        self._dtype, self._met_double, self._assumption = None, False, _NOTHING

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each fixed size, and an integer scalar Array for each other."""
        unshaped.tie(self, ".shape")
        return tuple([_number(n) for n in self._node.shape])

    @property
    def size(self) -> Any:
        """The number of elements."""
        unshaped.tie(self, ".size")
        return _number(g.volume(self._node.shape))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        unshaped.tie(self, ".ndim")
        return len(self._node.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """As in NumPy. Where the arguments decide it, `sg.trace` runs the code for each answer."""
        return dtypes.answer(self)

    @property
    def at(self) -> _Updater:
        """`a.at[index].set(v)` and `a.at[index].add(v)` give a changed copy."""
        return _Updater(self)

    def to_sympy(self) -> Any:
        """The `Symbol` or `IndexedBase` that stands for this input in SymPy formulas."""
        node = self._node
        if node.op is not Op.INPUT or not isinstance(node.identity, str | sp.Basic):
            raise UnsupportedError(
                "Only an input made by sg.array has a SymPy symbol. "
                "For a formula, use sg.function(inputs, value).to_sympy()."
            )
        if isinstance(node.identity, sp.Basic):
            return node.identity
        kind = {"integer": True} if node.dtype == g.INT else {}
        return (sp.IndexedBase if node.shape else sp.Symbol)(node.identity, **kind)

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__ = _operators(np.right_shift)
    __iadd__, __isub__, __imul__ = map(_in_place, (__add__, __sub__, __mul__))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (__truediv__, __floordiv__, __mod__))
    __ipow__, __imatmul__, __iand__ = map(_in_place, (__pow__, __matmul__, __and__))
    __ior__, __ixor__ = map(_in_place, (__or__, __xor__))
    __ilshift__, __irshift__ = map(_in_place, (__lshift__, __rshift__))
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __floor__, __ceil__ = _operator(np.floor), _operator(np.ceil)
    __trunc__, __round__ = _operator(np.trunc), _method(np.round)
    __getitem__ = _method(operator.getitem)
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str | None):
            return NotImplemented
        return _ufunc(np.equal, "__call__", (self, other), {}, is_operator=True)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if isinstance(other, str | None) else ~(self == other)

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    all, any, cumsum, cumprod = map(_method, (np.all, np.any, np.cumsum, np.cumprod))
    dot, trace, diagonal, take = map(_method, (np.dot, np.trace, np.diagonal, np.take))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    clip, round, repeat, copy = map(_method, (np.clip, np.round, np.repeat, np.copy))
    argsort, searchsorted, astype = map(_method, (np.argsort, np.searchsorted, np.astype))
    conj = conjugate = _operator(np.conjugate)
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real, imag = property(_method(np.real)), property(_method(np.imag))

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """`np.reshape` of this array. The sizes may be separate arguments."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def flatten(self, *args: Any, **kwargs: Any) -> Any:
        """`np.ravel` of a copy of this array."""
        return np.ravel(self.__copy__(), *args, **kwargs)

    def item(self, *index: Any) -> Any:
        """The one element, or that at a flat index or a position, as a symbolic scalar."""
        at = index[0] if len(index) == 1 else index
        source = self if isinstance(at, tuple) and len(at) != 1 else self.ravel()
        return source[at].__copy__().reshape(())

    def transpose(self, *axes: Any) -> Any:
        """`np.transpose` of this array. The axes may be separate arguments."""
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        return _call(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _ufunc(ufunc, method, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        # On an object array, np.exp calls the method `exp` of each element.
        is_ufunc = not name.startswith("_") and isinstance(vars(np).get(name), np.ufunc)
        if is_ufunc and not self._node.shape:
            return lambda *others: getattr(np, name)(self, *others)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            hint = f". Use np.{name}(a)." if isinstance(vars(np).get(name), np.ufunc) else ""
            hint = ". Use sg.stop_gradient(a)." if name == "detach" else hint
            raise AttributeError(f"'Array' object has no attribute {name!r}{hint}")
        advice = {"sort": " Use np.sort.", "flat": " Use ravel.", "tolist": " Use list(a)."}
        raise NoAttributeError(f"A symbolic array has no {name!r}.{advice.get(name, '')}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        caller = sys._getframe().f_back
        if caller and caller.f_globals.get("__name__", "").startswith("scipy.special"):
            advice = "Use SciPy's ufuncs, or SymPy's functions."
            return np.array(self._value(f"SciPy's {caller.f_code.co_name}", advice), dtype)
        # What NumPy then does with its array of objects cannot be seen.
        unshaped.tie(self, "np.asarray, np.array or a NumPy function of a list")
        # A sparse matrix leaves `@` to `__rmatmul__` only for an object that is no array.
        if self.ndim and not (caller and caller.f_code.co_name.endswith("mul_dispatch")):
            advice = (
                "Use sg.asarray for np.asarray, np.stack for np.array([a, b]), "
                "sg.asarray(table)[i] for table[i], and A @ x for A.dot(x)."
            )
            return np.array(self._value("A NumPy array", advice), dtype)
        if self._node.op is Op.CONST or not (dtype is None or dtype == np.object_):
            return np.array(self._value("A NumPy number", _LIFT_LISTS), dtype)
        holder = np.empty(1, object)
        holder[0] = self
        return holder.reshape(())

    @property
    def __sympy__(self) -> NoReturn:
        # `sympify` asks this first, so here it can be given a useful message.
        raise NoSympyError(
            "SymPy's functions do not take an sg.Array. Use NumPy's, such as np.sin(a), or make "
            "the SymPy formula a Function with sg.function and call that on the array."
        )

    def _value(self, asked: str, advice: str, error: type = NoValueError) -> Any:
        """The numbers, if it depends on no input and no size."""
        node = as_node(self)
        if (values := known(node)) is not None:
            return values[()]
        if not g.sizes_in([node]) and all(part.op is not Op.INPUT for part in g.walk([node])):
            return evaluate(node)
        shown = describe(node) if node.shape else g.brief(node, 3)
        raise error(f"{asked} needs the value of {shown}, which is symbolic. {advice} {_OR_READ}")

    def __bool__(self) -> bool:
        advice = (
            "Use np.where(condition, a, b) for `if`, & | ~ for `and`, `or`, `not`, and "
            f"np.maximum and np.minimum for max and min. {_LIFT_LISTS}"
        )
        if self._node.plain and not self.ndim:
            advice = (
                "A named size is known only at the call. Use np.where(condition, a, b) for `if` "
                "and sg.arange for np.arange, or declare the size as a number."
            )
        return bool(self._value("A truth test", advice))

    def __float__(self) -> float:
        advice = (
            "Use NumPy's functions, such as np.exp for math.exp, and collect results with "
            "np.stack or sg.zeros(shape).at[index].set(v)."
        )
        return float(self._value("float()", advice))

    def __int__(self) -> int:
        return int(self._value("int()", "Use a.astype(int)."))

    def __index__(self) -> int:
        advice = (
            "Use sg.zeros, sg.ones, sg.eye and sg.arange for NumPy's, sg.scan for a loop over "
            "range, and sg.asarray(table)[i] for table[i]."
        )
        # No TypeError, which NumPy would replace by a message of its own.
        return operator.index(self._value("A Python index or size", advice, UnsupportedError))

    def __len__(self) -> int:
        unshaped.tie(self, "len or a loop")
        if not self.ndim:
            raise NoValueError("A symbolic scalar has no length and cannot be iterated over.")
        length = g.fixed(self._node.shape[0])
        if length is None:
            raise NoValueError(
                f"len, iteration and unpacking need a fixed first size, but this is "
                f"{describe(self._node)}. Use a.shape[0] for the length, and np.sum or sg.scan "
                "for a loop, or declare the size as a number."
            )
        return length

    def __iter__(self) -> Iterator[Array]:
        limits.refuse_long_chain(len(self), "Iterating over this array")
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise NoValueError(
            "A symbolic array cannot be changed in place. Write `a = a.at[index].set(v)` for "
            "`a[index] = v`, and `a = a.at[index].add(v)` for `a[index] += v`."
        )

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "A symbolic array cannot be pickled. Pickle a Function made from it."
        )

    def __copy__(self) -> Array:
        as_node(released(self))
        return twin_of(self)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    def __repr__(self) -> str:
        node = self._node
        if node.dtype == g.INT and node.plain and not node.shape:
            return g.brief(node)
        body = g.brief(node.args[0] if node.op is Op.BUILD else node, 3)
        with dtypes.assuming(np.float64):
            return f"Array({body}, shape={g.shape_text(node.shape)}, dtype={self.dtype})"


class _Updater:
    """`a.at`, and `a.at[index]`."""

    def __init__(self, target: Array, index: Any = ()) -> None:
        self._target, self._index = target, index

    def __getitem__(self, index: Any) -> _Updater:
        return _Updater(self._target, index)

    def __iter__(self) -> NoReturn:
        raise NoValueError("a.at is for updates: a.at[index].set(v) or a.at[index].add(v).")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NoAttributeError(
            f"a.at[index] has set and add, but no {name!r}. Read with a[index], and write other "
            "updates out, as in a.at[index].set(a[index] * v), if no index repeats."
        )

    @in_default_mode
    def set(self, value: Any) -> Array:
        """A copy with these entries replaced. Where an index repeats, the last value stays."""
        return self._changed(operator.setitem, value)

    @in_default_mode
    def add(self, value: Any) -> Array:
        """A copy with the value added to these entries, once for each time that one is named."""
        return self._changed(operator.iadd, value)

    def _changed(self, function: Any, value: Any) -> Array:
        return cast(Array, _call(function, (self._target, self._index, value), {}))


def _number(length: Node) -> Any:
    return length.literal if length.op is Op.CONST else Array(length)


def wrap(result: Any) -> Any:
    """A rule's result, with a new Array for each node and Array."""
    if isinstance(result, Node):
        return Array(result)
    if isinstance(result, Array):
        return result.__copy__()
    if isinstance(result, tuple | list):
        parts = [wrap(part) for part in result]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    return result


@in_default_mode
def array(name: str, shape: Any = (), dtype: Any = float, *, assume: Any = ()) -> Array:
    """A symbolic input. A size is an int, a name, or an expression in names.

    `assume` is "positive", "symmetric" or "positive definite", or several. Formulas are simplified
    by it and `check` keeps within it. A call does not test it.

    >>> array("X", ("n+1", 3))
    Array(X, shape=(n + 1, 3), dtype=float64)
    """
    if not isinstance(name, str) or not name:
        raise InputError(
            'sg.array takes a name and a shape, as in sg.array("x", "n"). '
            "To lift existing values, use sg.asarray."
        )
    if is_complex(dtype):
        return cast(Array, Complex(array(f"{name}_real", shape), array(f"{name}_imag", shape)))
    made = Array(g.variable(name, parse_dtype(dtype), parse_shape(shape)))
    made._assumption = parse_assumption(assume, name, made._node)
    return made


def parse_assumption(given: Any, name: str, node: Node, known: Assumption = _NOTHING) -> Assumption:
    """What is known of an input, and these words."""
    for word in given if isinstance(given, tuple | list | set) else [given] * (given is not None):
        if not isinstance(word, str) or word not in ("positive", "symmetric", "positive definite"):
            raise InputError(
                f'{name} can be assumed "positive", "symmetric" or "positive definite", '
                f"not {word!r}."
            )
        if word == "positive":
            known = known._replace(positive=True)
        elif len(node.shape) < 2 or node.shape[-1] is not node.shape[-2] or node.dtype != g.REAL:
            raise InputError(
                f"{name} cannot be {word}: that takes square matrices of floats, and it has shape "
                f"{g.shape_text(node.shape)} and kind {node.dtype}."
            )
        else:
            known = known._replace(symmetric=True, definite=known.definite or word != "symmetric")
    return known


@in_default_mode
def asarray(value: Any) -> Array:
    """A NumPy array, a SymPy value or nested lists, as an `Array`.

    >>> asarray([10.0, 20.0, 30.0])[array("idx", "n", int)].shape
    (n,)
    """
    if isinstance(value, Array):
        return value
    if is_complex(value):
        return cast(Array, _call(np.asarray, [value], {}))
    return cast(Array, tracked(np.asarray, lambda args, _: Array(as_node(*args)), [value], {}))


def with_complex_lifted(nest: Any) -> Any:
    """With an Array for each complex leaf, so that `flatten` gives its parts."""
    leaves, tree = flatten(nest)
    if not is_complex(leaves):
        return nest
    return unflatten(tree, [asarray(x) if is_complex(x) else x for x in leaves])
