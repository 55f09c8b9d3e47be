"""Small sizes and seeded arguments at which to check a Function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.api.definition import Definition
from symgrad.api.reading import first_of
from symgrad.graph import Node

#: Two blocks of vector lanes and a tail.
LONG = 19
#: Ranges of magnitude to try, with the chance of a minus. The first few are tried in order.
_SPREADS = [
    (0.3, 1.7, 0), (0.2, 2.5, 0.5), (0.1, 0.9, 0), (0.1, 0.9, 0.5), (1.1, 4, 0), (0.3, 1.7, 1),
    (0.01, 0.2, 0), (4, 20, 0), (4, 20, 0.5), (50, 500, 0), (1e-5, 1e-3, 0), (1e3, 1e5, 0),
]  # fmt: skip
_IN_ORDER = 6


def size_choices(definition: Definition, long: bool) -> Iterator[dict[Node, Node]]:
    """Ever larger sizes, which differ from each other, and at which no axis is trivial."""
    program = definition.program
    names = g.sizes_in(program.inputs)
    order = g.walk_steps([*program.inputs, *definition.original.outputs])
    lengths = [g.extent(node) for node in order if node.op == "index"]
    lengths += [length for node in order for length in node.shape]
    lengths = [length for length in dict.fromkeys(lengths) if length.op != "const"]
    # The rows of a data matrix get the largest.
    names.sort(key=lambda size: -sum([size in node.shape[:1] for node in program.inputs]))
    kept = []
    for start in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128) if names else (0,):
        for offsets in ([1, 0, 0], [0], [0, 1, 2]) if len(names) > 1 else ([int(start == 2)],):
            values = [start + offset for offset, _ in zip(itertools.cycle(offsets), names)]
            values[:1] = [n + LONG - 3 for n in values[:1]] if long else values[:1]
            sizes = dict(zip(names, map(g.integer, values)))
            found = [g.fixed(n) or 0 for n in g.replace(lengths, sizes)]
            failed = g.replace([check.failed for check in program.checks], sizes)
            if min(found, default=0) >= 0 and g.TRUE not in failed:
                if min(found, default=2) >= 2:
                    yield sizes
                else:
                    kept.append(sizes)
    yield from kept


def indexes_by_data(definition: Definition) -> bool:
    """Whether integer arguments decide what is read, so that they cannot stay symbols."""
    order = g.walk_steps([*definition.program.roots, *first_of(definition).original.roots])
    positions = [i for n in order if n.op == "read" for i in n.args[1:]]
    positions += [node.args[0] for node in order if node.op == "choose"]
    return not all(position.plain for position in positions)


def cut(value: Any, shape: Sequence[int]) -> np.ndarray:
    """The first entries along each axis, again and again if there are too few."""
    array = np.asarray(value)
    array = array[(0,) * (array.ndim - len(shape))]
    return np.array(array[np.ix_(*[np.arange(n) % have for n, have in zip(shape, array.shape)])])


class Sampler:
    """Arguments of fixed shapes, within the assumptions on the user's symbols."""

    def __init__(self, definition: Definition, sizes: Mapping[Node, Node]) -> None:
        self._definition = definition
        self._nodes = g.replace(definition.program.inputs, sizes)
        self._random = np.random.default_rng(0)

    def whole_numbers(self, attempt: int) -> dict[int, np.ndarray]:
        """The integer and Boolean arguments. Later attempts take smaller ones."""
        lengths = [n.attr for node in self._nodes for n in node.shape if n.attr > 1]
        top = [min([5, *lengths]), 2, 1][attempt]
        found = {}
        for k, node in enumerate(self._nodes):
            if node.op == "const":
                found[k] = np.array(node.attr)
            elif node.dtype != g.REAL:
                shape = [n.attr for n in node.shape]
                count = math.prod(shape)
                values = np.arange(top - 1, top - 1 + count) % (2 if node.dtype == g.BOOL else top)
                values = self._assumed(k, self._random.permutation(values).reshape(shape))
                found[k] = values.astype(g.NUMPY_DTYPES[node.dtype])
        return found

    def others(self, k: int, value: np.ndarray) -> list[np.ndarray]:
        """More values for a scalar Boolean or integer input, which may choose a branch."""
        wanted = [False, True] if value.dtype == bool else [0, 1, 2, -1]
        allowed = self._assumed(k, np.array(wanted)).astype(value.dtype)
        return [np.array(other) for other in dict.fromkeys(allowed) if other != value]

    def reals(
        self, attempt: int, landmarks: Sequence[float], branches: bool
    ) -> dict[int, np.ndarray]:
        """Early attempts are tame. Later ones seek a narrow domain, or branches far from 0."""
        found = {}
        for k, node in enumerate(self._nodes):
            if node.dtype == g.REAL:
                shape, beyond = [n.attr for n in node.shape], attempt - _IN_ORDER
                if beyond < 0:
                    # A product with a large matrix would otherwise saturate whatever follows.
                    is_large = len(shape) > 1 and max(shape) > LONG
                    values = self._spread(shape, attempt) / (max(shape) if is_large else 1)
                elif branches and beyond < 2 * min(len(landmarks), 3):
                    values = (-1) ** beyond * 4 * landmarks[beyond // 2] * self._spread(shape, 0)
                else:
                    values = self._random_array(shape, attempt, landmarks)
                found[k] = self._assumed(k, np.asarray(values))
        return found

    def _random_array(self, shape: list[int], attempt: int, landmarks: Sequence[float]) -> Any:
        random = self._random
        kind = random.integers(len(_SPREADS) + 3)
        if kind >= len(_SPREADS):
            mark = random.choice(landmarks) * random.choice([1, 1, -1])
            scale = random.choice([min(abs(mark), 1), 0.3 * abs(mark)]) * random.choice([1, -1])
            return mark + scale * random.uniform(0.05, 0.9, shape)
        values = self._spread(shape, int(kind))
        if len(shape) > 1 and shape[-1] == shape[-2] and attempt % 2 == 0:  # positive definite
            return np.asarray(values @ values.mT + np.eye(shape[-1]) * np.abs(values).max() ** 2)
        if len(shape) == 1 and attempt % 3 == 0:  # such as a list of unrelated parameters
            return np.array([self._spread([], int(random.integers(8))) for _ in values])
        return np.sort(values) if shape and attempt % 3 == 1 else values

    def _spread(self, shape: list[int], kind: int) -> np.ndarray:
        low, high, minus = _SPREADS[kind]
        signs = np.where(self._random.random(shape) < minus, -1, 1)
        # A few digits are easy to type again, and still special in no way.
        digits = 3 - math.floor(math.log10(high))
        return np.asarray(signs * np.round(self._random.uniform(low, high, shape), digits + 1))

    def _assumed(self, k: int, values: np.ndarray) -> np.ndarray:
        symbol = self._definition.inputs[k].symbol
        if isinstance(symbol, sp.NDimArray):
            pairs = zip(sp.flatten(symbol.tolist()), values.ravel())
            return np.array([_within(*pair) for pair in pairs]).reshape(values.shape)
        return np.asarray(_within(getattr(symbol, "label", symbol), values))


def _within(symbol: Any, values: Any) -> Any:
    """The values, moved to where the symbol's assumptions hold."""
    if not isinstance(symbol, sp.Expr):
        return values
    if symbol.is_integer and values.dtype.kind == "f":
        values = np.ceil(2 * values)
    if symbol.is_integer and (symbol.is_nonzero or symbol.is_even or symbol.is_odd):
        values = np.where(values == 0, 1, values)
        values = values if symbol.is_odd is None else 2 * values + bool(symbol.is_odd)
    return (
        abs(values) if symbol.is_nonnegative else -abs(values) if symbol.is_nonpositive else values
    )
