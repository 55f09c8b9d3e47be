"""Seeded arguments near 1, within the assumptions on the user's symbols."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.program.checking.sizes import LONG
from symgrad.program.definition import Definition, first_of

#: Ranges of magnitude to try, with the chance of a minus. The first few are tried in order.
_SPREADS = [
    (0.3, 1.7, 0), (0.2, 2.5, 0.5), (0.1, 0.9, 0), (0.1, 0.9, 0.5), (1.1, 4, 0), (0.3, 1.7, 1),
    (0.01, 0.2, 0), (4, 20, 0), (4, 20, 0.5), (50, 500, 0), (1e-5, 1e-3, 0), (1e3, 1e5, 0),
]  # fmt: skip
_IN_ORDER = 6


def indexes_by_data(definition: Definition) -> bool:
    """Whether integer arguments decide what is read, so that they cannot stay symbols."""
    order = g.walk_steps([*definition.program.roots, *first_of(definition).original.roots])
    positions = [i for n in order if n.op is Op.READ for i in n.args[1:]]
    positions += [node.args[0] for node in order if node.op is Op.CHOOSE]
    return not all(position.plain for position in positions)


def integer_bounds(roots: Sequence[Node]) -> list[int]:
    """The numbers that integer data are compared with."""
    tests = [n for n in g.walk_steps(roots) if n.op in (Op.GE0, Op.EQ0, Op.POS) and not n.plain]
    offsets = {abs(g.offset(test.args[0])[1]) for test in tests}
    return [sign * c for c in sorted(offsets) if c > 2 for sign in (1, -1)][:8]


def cut(value: Any, shape: Sequence[int]) -> np.ndarray:
    """The first entries along each axis, again and again if there are too few."""
    array = np.asarray(value)
    array = array[(0,) * (array.ndim - len(shape))]
    return np.array(array[np.ix_(*[np.arange(n) % have for n, have in zip(shape, array.shape)])])


class Sampler:
    """Arguments of fixed shapes."""

    def __init__(self, definition: Definition, sizes: Mapping[Node, Node]) -> None:
        self._definition = definition
        self._nodes = g.replace(definition.program.inputs, sizes)
        self._random = np.random.default_rng(0)

    def whole_numbers(self, attempt: int) -> dict[int, np.ndarray]:
        """The integer and Boolean arguments. Later attempts take smaller ones."""
        lengths = [n.literal for node in self._nodes for n in node.shape if n.literal > 1]
        top = [min([5, *lengths]), 2, 1][attempt]
        found = {}
        for k, node in enumerate(self._nodes):
            if node.op is Op.CONST:
                found[k] = np.array(node.literal)
            elif node.dtype != g.REAL:
                shape = [n.literal for n in node.shape]
                count = math.prod(shape)
                values = np.arange(top - 1, top - 1 + count) % (2 if node.dtype == g.BOOL else top)
                values = self._random.permutation(values).reshape(shape)
                found[k] = assumed(self._definition, k, values).astype(g.NUMPY_DTYPES[node.dtype])
        return found

    def others(self, k: int, value: np.ndarray, bounds: Sequence[int]) -> list[np.ndarray]:
        """More values for a Boolean or integer input, which may choose a branch."""
        wanted = [] if value.ndim else [0, 1] if value.dtype == bool else [0, 1, 2, -1]
        wanted += [] if value.dtype == bool else [c + step for c in bounds for step in (0, 1, -1)]
        others = [np.full(value.shape, other, value.dtype) for other in dict.fromkeys(wanted)]
        others = [assumed(self._definition, k, other).astype(value.dtype) for other in others]
        return [other for other in others if (other != value).any()]

    def reals(self, attempt: int) -> dict[int, np.ndarray]:
        """Early attempts are tame. Later ones seek a narrow domain."""
        found = {}
        for k, node in enumerate(self._nodes):
            if node.dtype == g.REAL:
                shape = [n.literal for n in node.shape]
                if attempt < _IN_ORDER:
                    # A product with a large matrix would otherwise saturate whatever follows.
                    is_large = len(shape) > 1 and max(shape) > LONG
                    values = self._spread(shape, attempt) / (max(shape) if is_large else 1)
                else:
                    values = self._random_array(shape, attempt)
                found[k] = assumed(self._definition, k, np.asarray(values), 2)
        return found

    def _random_array(self, shape: list[int], attempt: int) -> Any:
        random = self._random
        values = self._spread(shape, int(random.integers(len(_SPREADS))))
        if len(shape) > 1 and shape[-1] == shape[-2] and attempt % 2 == 0:  # positive definite
            return np.asarray(
                values @ values.mT + np.eye(shape[-1]) * abs(values).max(initial=0) ** 2
            )
        if len(shape) == 1 and attempt % 3 == 0:  # such as a list of unrelated parameters
            return np.array([self._spread([], int(random.integers(8))) for _ in values])
        return np.sort(values) if shape and attempt % 3 == 1 else values

    def _spread(self, shape: list[int], kind: int) -> np.ndarray:
        low, high, minus = _SPREADS[kind]
        draws = self._random.random(shape)
        # An array that may have both signs does have them.
        is_mixed = 0 < minus < 1 and draws.size > 1
        signs = np.where(draws < (np.median(draws) if is_mixed else minus), -1, 1)
        # A few digits are easy to type again, and still special in no way.
        digits = 3 - math.floor(math.log10(high))
        return np.asarray(signs * np.round(self._random.uniform(low, high, shape), digits + 1))


def assumed(definition: Definition, k: int, values: np.ndarray, stretch: int = 1) -> np.ndarray:
    """Values of an input, with any leading axes, moved to where its assumptions hold."""
    own, rank = definition.inputs[k].assumption, len(definition.program.inputs[k].shape)
    values = _of_symbols(definition.inputs[k].symbol, values, stretch)
    if not any(own):
        return values
    values = np.array(np.where(values == 0, 1, abs(values)) if own.positive else values)
    for place, low, high in own.within:
        at: Any = (..., *place, *[slice(None)] * (rank - len(place)))
        values[at] = _between(values[at], low, high, is_spread=stretch > 1)
    if own.symmetric:
        values = np.tril(values) + np.tril(values, -1).mT
    if own.definite:  # as it is, once the diagonal outweighs the rest of its row
        on = np.eye(values.shape[-1], dtype=bool)
        least = 1.25 * np.where(on, 0, abs(values)).sum(-1, keepdims=True)
        values = np.where(on & (values <= least), abs(values) + least + (values == 0), values)
    return values


def _between(values: np.ndarray, low: float, high: float, is_spread: bool) -> np.ndarray:
    """What lies outside goes to a place that its digits choose: by decades, in a wide range."""
    share = 0.02 + 0.96 * (np.nan_to_num(np.frexp(values)[0]) * 61.8 % 1)
    is_wide = low * high > 0 and not 0.01 < high / low < 100
    inside = low * (high / low) ** share if is_wide else low + (high - low) * share
    if values.dtype.kind != "f":
        inside = np.clip(np.rint(inside), math.ceil(low), math.floor(high))
    return np.where((low <= values) & (values <= high) & (not is_spread), values, inside)


def _of_symbols(symbol: Any, values: np.ndarray, stretch: int) -> np.ndarray:
    if not isinstance(symbol, sp.NDimArray):
        return np.asarray(_within(getattr(symbol, "label", symbol), values, stretch))
    symbols = sp.flatten(symbol.tolist())
    columns = values.reshape(-1, len(symbols)).T if symbols else ()
    moved = [_within(own, column, stretch) for own, column in zip(symbols, columns)]
    return np.array(moved, values.dtype).T.reshape(values.shape).copy()


def _within(symbol: Any, values: Any, stretch: int) -> Any:
    if not isinstance(symbol, sp.Expr):
        return values
    if symbol.is_integer and values.dtype.kind == "f":
        values = np.ceil(stretch * values)
    if symbol.is_odd is not None and symbol.is_integer:
        values = values + np.where(values < 0, -1, 1) * (values % 2 != bool(symbol.is_odd))
    if symbol.is_integer and symbol.is_nonzero:
        values = np.where(values == 0, 1 + bool(symbol.is_even), values)
    return (
        abs(values) if symbol.is_nonnegative else -abs(values) if symbol.is_nonpositive else values
    )
