"""A call with another framework's arrays: matching, precision and broadcasting, for any of them."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.graph import Op
from symgrad.interop.operation import Positions, Primitive, operation_of
from symgrad.native.float_mode import in_default_mode
from symgrad.program import broadcasting
from symgrad.program.arguments import DOUBLE, PROMOTING, SINGLE, Numbers, as_numbers, ragged
from symgrad.program.calling import Caller
from symgrad.program.definition import Definition, checked_argument
from symgrad.program.matching import by_position, by_slot
from symgrad.program.modes import Mode, split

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
    def apply(self, operation: Primitive, operands: Sequence[Any]) -> Sequence[Any]: ...

    def widest(self) -> np.dtype[Any]:
        return DOUBLE

    def __init__(self, definition: Definition) -> None:
        self.definition, self._caller = definition, Caller(definition)
        program = definition.program
        lengths = [n for node in program.inputs + program.outputs for n in node.shape]
        self._in_shapes = set(g.sizes_in(lengths))
        self._operation = functools.lru_cache(64)(self._new_operation)

    def outputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The results of a call, flat."""
        definition = self.definition
        nodes = definition.program.inputs
        given = by_slot(
            definition, by_position(definition, (*args,), kwargs) if kwargs else (*args,)
        )
        values, precision, mode = self._checked(given)
        shapes = {
            k: tuple(value.shape)
            for k, value in (*values.items(), *definition.arguments.bound.items())
        }
        leads = {
            k: broadcasting.leading(definition, k, shapes[k])
            for k, node in enumerate(nodes)
            if len(shapes[k]) != len(node.shape)
        }
        lead = self._common(leads)

        operands, sizes = [], []
        for k, value in sorted(values.items()):
            name = definition.inputs[k].name
            if nodes[k] in self._in_shapes:
                sizes.append((k, self.whole(value, name) if self.owns(value) else int(value)))
                continue
            is_real = mode.dtype(k, nodes[k]) == g.REAL
            value = self._lifted(value, name, mode.precision if is_real else None)
            if k in leads:
                core = shapes[k][len(leads[k]) :]
                value = value if leads[k] == lead else self.xp.broadcast_to(value, lead + core)
                value = value if len(lead) == 1 else value.reshape((math.prod(lead), *core))
            operands.append(value)
        stretched = (
            None if definition.arguments.bound.keys().isdisjoint(leads) else tuple(map(int, lead))
        )
        plain = {k: v.item() for k, v in values.items() if not (shapes[k] or self.owns(v))}
        plain |= {k: value for k, (value, _) in definition.arguments.bound.items() if not shapes[k]}
        scalars = tuple([k for k in plain if nodes[k].op is Op.INPUT and mode.precision is SINGLE])
        prelude, operation = self._operation(mode, tuple(leads), stretched, tuple(sizes), scalars)
        if prelude:
            found = map(np.asarray, prelude(plain))
            operands += [self.lift(x, SINGLE if x.dtype == DOUBLE else None) for x in found]
        results = list(self.apply(operation, operands))
        for k in operation.real_results if precision != mode.precision else ():
            results[k] = self.lift(results[k], precision)
        if leads:
            for k, result in enumerate(results):
                results[k] = self._unflattened(k, result, lead, leads, shapes, sizes)
        return results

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
        modes, work = (
            self._caller.modes,
            self.widest() if definition.results.meets_double else precision,
        )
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

    def _common(self, leads: Mapping[int, tuple[Any, ...]]) -> tuple[Any, ...]:
        definition = self.definition
        for k in leads:
            if definition.program.inputs[k].op is Op.SIZE:
                raise UnsupportedError(
                    f"{definition.inputs[k].name} is a size, so here it must be one integer. "
                    "Call the function once for each value."
                )
        broadcasting.refuse_unshaped(definition, leads)
        # Lengths may be symbolic, and stay so unless they have to be stretched.
        own = [lead for k, lead in leads.items() if not definition.inputs[k].inherits_axes] or [()]
        if all(lead == own[0] for lead in leads.values()):
            return own[0]
        fixed = {k: tuple(map(int, lead)) for k, lead in leads.items()}
        return broadcasting.common_shape(definition, fixed)

    @in_default_mode
    def _new_operation(
        self,
        mode: Mode,
        positions: Positions,
        stretched: tuple[int, ...] | None,
        sizes: tuple[tuple[int, int], ...],
        scalars: Positions,
    ) -> tuple[Callable[[Mapping[int, Any]], Sequence[Any]] | None, Primitive]:
        """Bound data stays with NumPy, so that no call copies it into the framework."""
        definition = self.definition
        held: dict[int, Any] = self._caller.bound_in(mode) | dict(sizes)
        for k in held.keys() & positions:
            assert stretched is not None
            lead = broadcasting.leading(definition, k, held[k].shape)
            held[k] = broadcasting.flattened(held[k], lead, stretched)
        prelude, program = split(broadcasting.variant(definition, mode, positions), scalars)
        names = [own.name for own in definition.inputs]
        names += ["a scalar"] * (len(program.inputs) - len(names))
        return prelude and prelude.run, operation_of(program, tuple(names), held, mode.precision)

    def _unflattened(
        self,
        k: int,
        result: Any,
        lead: tuple[Any, ...],
        leads: Mapping[int, tuple[Any, ...]],
        shapes: Mapping[int, tuple[Any, ...]],
        sizes: Sequence[tuple[int, int]],
    ) -> Any:
        """A result with the broadcast axes of the call, or a VJP with those of its arguments."""
        segments = self.definition.results.sums.get(k)
        if segments and broadcasting.is_total(segments, tuple(leads)):
            return result
        result = result if len(lead) == 1 else result.reshape((*lead, *result.shape[1:]))
        if not segments:
            return result
        own = [
            np.broadcast_shapes(*[tuple(map(int, leads.get(j, ()))) for j in segment.sources])
            for segment in segments
        ]
        lengths: list[Any] = [segment.length for segment in segments]
        if len(segments) > 1:
            likes: dict[int, Any] = {}
            likes |= {j: np.broadcast_to(0, tuple(map(int, shape))) for j, shape in shapes.items()}
            likes |= {j: n.value for j, n in self.definition.arguments.bound.items()} | dict(sizes)
            found = self._caller.sizes([likes[j] for j in sorted(likes)])
            lengths = [n.literal for n in g.replace(lengths, found)]
        kept = [[n != 1 for n in shape] for shape in own]
        return broadcasting.as_passed(result, len(lead), kept, lengths, self.xp.concatenate)
