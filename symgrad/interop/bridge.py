"""A call with another framework's arrays: matching, precision and broadcasting, for any of them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.graph import Op
from symgrad.interop.primitive import Positions, Primitive
from symgrad.native.float_mode import in_default_mode
from symgrad.program import broadcasting
from symgrad.program.arguments import DOUBLE, PROMOTING, SINGLE, Numbers, as_numbers, ragged
from symgrad.program.calling import Caller
from symgrad.program.definition import Arguments, Definition, Input, Results, checked_argument
from symgrad.program.describing import describe
from symgrad.program.matching import by_position, by_slot
from symgrad.program.modes import Mode, split
from symgrad.program.plan import CallPlan, flattened

_ACCEPTED = {g.REAL: ("fib", "real numbers"), g.INT: ("ib", "integers"), g.BOOL: ("b", "Booleans")}


def refuse_mask(definition: Definition, k: int) -> None:
    """For an array of Booleans that is none of NumPy's: raises if a plain call would."""
    checked_argument(definition, k, np.zeros(1, bool))


def refuse_beyond_32_bits(array: np.ndarray, name: str) -> None:
    """JAX would keep the low half of each integer."""
    if (
        array.dtype.kind in "iu"
        and array.size
        and not -(2**31) <= array.min() <= array.max() < 2**31
    ):
        raise InputError(
            f"{name} holds an integer beyond 32 bits, which is all that JAX keeps by default. "
            'Set jax.config.update("jax_enable_x64", True).'
        )


class Bridged:
    """What `to_jax` and `to_torch` return: it takes the Function's arguments."""

    method: str

    def __init__(self, bridge: Bridge, pickled: tuple[Any, ...]) -> None:
        self._bridge, self._tree, self._pickled = bridge, bridge.definition.results.tree, pickled
        self.__signature__ = bridge.definition.signature
        self.__name__ = "symgrad_function"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled

    def __repr__(self) -> str:
        return f"{describe(self._bridge.definition)}.{self.method}()"


class Bridge(ABC):
    """A subclass says what its framework's arrays are, and how to apply a `Primitive` to them."""

    #: The framework's `broadcast_to`, `concatenate` and `stack`.
    xp: Any

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether the value is one of the framework's arrays."""

    @abstractmethod
    def kind(self, array: Any, name: str) -> tuple[str, np.dtype[Any] | None]:
        """NumPy's letter for the dtype, "i" for all integers, and the precision it asks for."""

    @abstractmethod
    def lift(self, value: Any, dtype: np.dtype[Any] | None = None) -> Any:
        """An array of the framework's, from one of those or of NumPy's."""

    @abstractmethod
    def whole(self, array: Any, name: str) -> int:
        """The value of an integer that decides a shape."""

    @abstractmethod
    def apply(self, primitive: Primitive, operands: Sequence[Any]) -> Sequence[Any]: ...

    def widest(self) -> np.dtype[Any]:
        return DOUBLE

    def __init__(self, definition: Definition) -> None:
        self.definition, self._caller = definition, Caller(definition)
        program = definition.program
        lengths = [n for node in program.inputs + program.outputs for n in node.shape]
        self._in_shapes = set(g.sizes_in(lengths))
        self._primitive = functools.lru_cache(64)(self._new_primitive)

    def outputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The results of a call, flat."""
        definition = self.definition
        nodes = definition.program.inputs
        given = by_slot(
            definition, by_position(definition, (*args,), kwargs) if kwargs else (*args,)
        )
        values, precision, mode = self._checked(given)
        bound = definition.bound_values()
        shapes = {k: tuple(getattr(x, "shape", ())) for k, x in sorted((values | bound).items())}
        sizes = self._sizes(values, shapes)
        plan = CallPlan(definition, shapes, bound | sizes)
        plan.refuse_unshaped()

        operands = []
        for k in sorted(values.keys() - sizes):
            dtype = mode.precision if mode.dtype(k, nodes[k]) == g.REAL else None
            value = self._lifted(values[k], definition.inputs[k].name, dtype)
            if k in plan.leads:
                value = flattened(value, len(nodes[k].shape), plan.shape, self.xp.broadcast_to)
            operands.append(value)
        shape = () if bound.keys().isdisjoint(plan.leads) else tuple(map(int, plan.shape))
        plain = {k: v.item() for k, v in values.items() if not (shapes[k] or self.owns(v))}
        plain |= {k: value for k, value in bound.items() if not shapes[k]}
        scalars = tuple([k for k in plain if nodes[k].op is Op.INPUT and mode.precision is SINGLE])
        prelude, primitive = self._primitive(
            mode, (*plan.leads,), shape, (*sizes.items(),), scalars
        )
        if prelude:
            found = map(np.asarray, prelude(plain))
            operands += [self.lift(x, SINGLE if x.dtype == DOUBLE else None) for x in found]
        results = list(self.apply(primitive, operands))
        for k in primitive.real_results if precision != mode.precision else ():
            results[k] = self.lift(results[k], precision)
        return plan.unflattened(results, self.xp.concatenate)

    def _sizes(self, values: Mapping[int, Any], shapes: Mapping[int, Any]) -> dict[int, int]:
        """The arguments that decide a shape."""
        found = {}
        for k in self._caller.size_slots:
            name = self.definition.inputs[k].name
            if shapes[k]:
                raise UnsupportedError(
                    f"{name} is a size, so here it must be one integer. "
                    "Call the function once for each value."
                )
            if k in values and self.definition.program.inputs[k] in self._in_shapes:
                found[k] = self.whole(values[k], name) if self.owns(values[k]) else int(values[k])
        return found

    def _checked(self, given: Mapping[int, Any]) -> tuple[dict[int, Any], np.dtype[Any], Mode]:
        """The arguments as the framework's arrays or NumPy's, the results' precision, the mode."""
        definition = self.definition
        values: dict[int, Any] = {}
        every = dict(definition.arguments.bound)
        arrays = [numbers.precision for numbers in every.values() if numbers.shape]
        scalars: list[np.dtype[Any] | None] = []
        for k, value in given.items():
            node, name = definition.program.inputs[k], definition.inputs[k].name
            if self._holds_own(value):
                values[k] = value = self._stacked(value, name, node.dtype)
                kind, asked = self.kind(value, name)
                kinds, words = _ACCEPTED[node.dtype]
                if kind not in kinds:
                    raise InputError(f"{name} must hold {words}, but has the dtype {value.dtype}.")
                if kind == "b" and node.dtype == g.INT:
                    if value.ndim:
                        refuse_mask(definition, k)
                    values[k] = self.lift(value, np.dtype(np.int64))
                (arrays if value.ndim else scalars).append(asked)
                # The framework may be tracing, so its integers are taken to be large.
                every[k] = Numbers(2**62 if kind == "i" else 0.0, asked)
            else:
                every[k] = numbers = checked_argument(definition, k, value)
                values[k] = np.asarray(numbers.value)
                arrays += [numbers.precision] if numbers.shape else []
        # The framework's rule: only floating arrays have a say, those without axes if no others do.
        wishes = {*arrays} - {None, PROMOTING} or {*scalars} - {None}
        precision = SINGLE if wishes == {SINGLE} else self.widest()
        work = self.widest() if definition.results.meets_double else precision
        modes = self._caller.modes
        return values, precision, Mode(work, modes.integers(every), modes.asked(every, work))

    def _lifted(self, value: Any, name: str, dtype: np.dtype[Any] | None) -> Any:
        if dtype is None and not self.owns(value) and self.widest() == SINGLE:
            refuse_beyond_32_bits(value, name)
        return self.lift(value, dtype)

    def _holds_own(self, value: Any, depth: int = 0) -> bool:
        if isinstance(value, list | tuple) and depth < 8:
            return any(self._holds_own(item, depth + 1) for item in value)
        return self.owns(value)

    def _stacked(self, value: Any, name: str, wanted: g.DType) -> Any:
        """A list of the framework's arrays is one array, and keeps their derivatives."""
        if self.owns(value):
            return value
        rows = {
            k: self._stacked(v, name, wanted) for k, v in enumerate(value) if self._holds_own(v)
        }
        wishes = {self.kind(row, name)[1] for row in rows.values()}
        dtype = None if wanted != g.REAL else SINGLE if wishes == {SINGLE} else self.widest()
        for k, item in enumerate(value):
            if k not in rows:
                numbers = as_numbers(item, name, g.variable(0, wanted))
                rows[k] = self._lifted(np.asarray(numbers.value), name, dtype)
        if any(row.shape != rows[0].shape for row in rows.values()):
            raise ragged(name)
        return self.xp.stack([rows[k] for k in range(len(value))])

    @in_default_mode
    def _new_primitive(
        self,
        mode: Mode,
        positions: Positions,
        shape: tuple[int, ...],
        sizes: tuple[tuple[int, int], ...],
        scalars: Positions,
    ) -> tuple[Callable[[Mapping[int, Any]], Sequence[Any]] | None, Primitive]:
        """Bound data stays with NumPy, so that no call copies it into the framework."""
        definition = self.definition
        values: dict[int, Any] = self._caller.bound_in(mode) | dict(sizes)
        for k in values.keys() & positions:
            values[k] = flattened(values[k], len(definition.program.inputs[k].shape), shape)
        prelude, program = split(broadcasting.variant(definition, mode, positions), scalars)
        inputs = [Input(own.name) for own in definition.inputs]
        inputs += [Input("a scalar")] * (len(program.inputs) - len(inputs))
        arguments = Arguments(bound={k: Numbers(value, None) for k, value in values.items()})
        flat = Definition(program, program, tuple(inputs), arguments, Results(None))
        return prelude and prelude.run, Primitive(lambda: flat, mode.precision)
