"""The symbolic complex array, and formulas in complex scalars applied to arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.errors import UnsupportedError
from symgrad.base.trees import Complex, Splittable, from_parts, twice_complex
from symgrad.frontend import dtypes
from symgrad.frontend.array import Array, NoValueError, wrap
from symgrad.frontend.lifting import as_node, is_complex
from symgrad.frontend.tracking import tracked
from symgrad.functions.complex_numbers import ComplexNode, is_zero
from symgrad.graph import Node, Op
from symgrad.graph.fitting import Fit, spread


def _of_real_part(name: str) -> Any:
    def put(self: ComplexArray, value: Any) -> None:
        for part in self._parts:
            setattr(part, name, value)

    return property(lambda self: getattr(self._parts[0], name), put)


def _in_place(name: str) -> Any:
    def method(self: ComplexArray, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        for part in self._parts:
            part.__iadd__(0.0)  # Its other names are outdated, as those of a real array would be.
        return result

    return method


class ComplexArray(Array, Splittable):
    """Two real Arrays with one shape, one dtype and the same leading axes.

    It has no node, so code that knows only real arrays refuses it.
    """

    __slots__ = ("_parts",)

    def __init__(self, real: Array, imag: Array) -> None:
        self._parts = real, imag

    @property
    def _node(self) -> NoReturn:  # type: ignore[override]
        raise UnsupportedError(
            "This takes real numbers, but is given complex ones. Use .real, .imag or abs."
        )

    shape, size, ndim = map(_of_real_part, ("shape", "size", "ndim"))
    _leading, _met_double, _memory = map(_of_real_part, ("_leading", "_met_double", "_memory"))
    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "sub", "mul"))
    __itruediv__, __ipow__, __imatmul__ = map(_in_place, ("truediv", "pow", "matmul"))

    @property
    def dtype(self) -> np.dtype[Any]:
        return complex_dtype(self._parts[0].dtype)

    def to_sympy(self) -> Any:
        return Complex(*[part.to_sympy() for part in self._parts])

    def __getattr__(self, name: str) -> Any:
        if isinstance(vars(np).get(name), np.ufunc) and not self.ndim:
            return lambda *others: getattr(np, name)(self, *others)
        return getattr(self._parts[0], name)  # Which explains what is missing.

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        caller = sys._getframe().f_back
        # A sparse matrix leaves `@` to `__rmatmul__` only for an object that is no array.
        is_whole = not self.ndim or (caller and caller.f_code.co_name.endswith("mul_dispatch"))
        if not is_whole or not (dtype is None or dtype == np.object_):
            return np.array(self._value("A NumPy array", "Use sg.asarray or np.stack."), dtype)
        holder = np.empty(1, object)
        holder[0] = self
        return holder.reshape(())

    def _value(self, asked: str, advice: str, error: type = NoValueError) -> Any:
        return Complex(*[np.asarray(p._value(asked, advice, error))[()] for p in self._parts])

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __complex__(self) -> complex:
        return complex(self._value("complex()", "Use NumPy's functions, as np.exp for cmath.exp."))

    def __len__(self) -> int:
        return len(self._parts[0])

    def __copy__(self) -> Array:
        return ComplexArray(*[part.__copy__() for part in self._parts])

    def __repr__(self) -> str:
        with dtypes.assuming(np.float64):
            shape = g.shape_text(self._parts[0]._node.shape)
            bodies = [g.brief(g.peek(g.element(part._node)), 2) for part in self._parts]
            return f"Array({bodies[0]} + 1j*({bodies[1]}), shape={shape}, dtype={self.dtype})"


def complex_dtype(real: Any) -> np.dtype[Any]:
    """That whose parts have this dtype. It keeps the mark of one that follows the arguments."""
    own = np.result_type(real, np.complex64)
    return np.dtype(own, metadata=dict(real.metadata)) if dtypes.follows_arguments(real) else own


def real_dtype(dtype: Any) -> np.dtype[Any]:
    """That of the parts."""
    own = np.dtype(dtype).type(0).real.dtype
    return np.dtype(own, metadata=dict(dtype.metadata)) if dtypes.follows_arguments(dtype) else own


@from_parts.register(Array)
def joined(real: Any, imag: Any) -> ComplexArray:
    """From anything that stands for real numbers. They broadcast."""
    if is_complex(real):
        raise twice_complex()
    if all(isinstance(part, Array) and part._node.dtype == g.REAL for part in (real, imag)):
        a, b = ((part._node.shape, part._leading, part._dtype) for part in (real, imag))
        if a == b:
            return ComplexArray(real, imag)
    return elementwise("complex", ComplexNode, real, imag, is_operator=True)


def parts(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of a number, an array or nested lists, as rules take them."""
    if isinstance(value, ComplexArray):
        return value._parts
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple):
        pairs = list(map(parts, value))
        return type(value)([x for x, _ in pairs]), type(value)([y for _, y in pairs])
    if value is None or isinstance(value, int | float | complex | np.generic):
        return (None, None) if value is None else (value.real, value.imag)
    if hasattr(value, "toarray"):
        return value.real, value.imag
    if not is_complex(value):
        return value, np.zeros_like(value if isinstance(value, Array) else np.asarray(value))
    values = np.asarray(value)
    return _compact(values.real), _compact(values.imag)


def _compact(part: np.ndarray) -> Any:
    """`1j*omega` has a real part that is known to be zero."""
    if part.size < 2 or part.any() or len(np.unique(np.signbit(part))) > 1:
        return part
    zeros = Array(g.build(part.shape, g.real(float(part.flat[0]))))
    zeros._dtype = part.dtype
    return zeros


def on_nodes(
    name: str, rule: Callable[..., Any], *values: Any, like: Any = None, is_operator: bool = False
) -> Any:
    """The result of a rule that takes a `ComplexNode` for each complex value, and else a node.

    Axes lead the result as they would that of the NumPy function `like`.
    """
    split = [parts(value) if is_complex(value) else (value,) for value in values]

    def run(flat: Sequence[Any], _: Any) -> Any:
        nodes = map(as_node, flat)
        real = lambda: ComplexNode.of(next(nodes)).real
        return _wrapped(
            rule(*[ComplexNode(real(), real()) if x[1:] else next(nodes) for x in split])
        )

    flat = [part for own in split for part in own]
    return tracked(like or on_nodes, run, flat, {}, is_operator, name)


def _wrapped(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_wrapped, result))
    return ComplexArray(*map(Array, result)) if isinstance(result, ComplexNode) else wrap(result)


def elementwise(
    name: str, formula: Callable[..., Any], *values: Any, is_operator: bool = False
) -> Any:
    """A formula in real and complex scalars, applied to operands that broadcast."""

    def rule(*operands: Any) -> Any:
        nodes = [x.real if isinstance(x, ComplexNode) else x for x in operands]
        fit = Fit(name, *nodes)
        shape = fit.broadcast(node.shape for node in nodes)
        at = g.axes(shape)
        entry = lambda node: g.to_real(spread(node, at))
        value = formula(
            *[x.map(entry) if isinstance(x, ComplexNode) else entry(x) for x in operands]
        )
        bodies = _with_tables(list(value) if isinstance(value, ComplexNode) else [value])
        arrays = [fit.checked(g.build(shape, body)) for body in bodies]
        return ComplexNode(*arrays) if arrays[1:] else arrays[0]

    return on_nodes(name, rule, *values, like=np.add, is_operator=is_operator)


def _with_tables(bodies: list[Node]) -> list[Node]:
    """What depends on constant arrays alone is computed now, as the logarithm in `data**p`."""
    order = g.walk(bodies, lambda node: bool(node.free) and node.op is not Op.READ)
    tabled: dict[Node, bool] = {}
    for node in order:
        if node.op is Op.READ:
            tabled[node] = node.args[0].op is Op.DATA and all(
                i.op is Op.INDEX or i.op is Op.CONST for i in node.args[1:]
            )
        else:
            tabled[node] = node.op is Op.CONST or (
                bool(node.args) and all(map(tabled.get, node.args))
            )
    edge = [x for node in order if not tabled[node] for x in node.args if tabled.get(x)]
    found = {}
    for node in dict.fromkeys(edge):
        if node.free and node.op is not Op.READ and not is_zero(node):
            indices = g.by_number(node.free)
            with np.errstate(all="ignore"):
                [values] = interpreter.extend({}, [g.array_over(indices, node)], {})
            if values.size and node.dtype == g.REAL:
                is_even = values.tobytes() == values.flat[0].tobytes() * values.size
                found[node] = g.real(values.flat[0]) if is_even else g.read(g.data(values), indices)
            elif values.size and (values == values.flat[0]).all():
                found[node] = g.constant(values.flat[0])
    return g.replace(bodies, found) if found else bodies
