"""What a workload is: one formula, its data, and the derivative that every tool must compute."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

ARRAY_PEERS = ("jax", "torch", "torch.compile")

# The names that NumPy, jax.numpy and torch have in common.
_SHARED = "sum mean exp log sin cos tanh sqrt where stack einsum tril"


def namespace(module: Any, **own: Callable) -> SimpleNamespace:
    """The `xp` that a formula is written against: a module's functions, and a tool's own."""
    return SimpleNamespace(**{name: getattr(module, name) for name in _SHARED.split()}, **own)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A formula whose value and derivative are computed together.

    `derivative` is one of:

    - "gradient": of a scalar loss;
    - "elementwise": of a scalar formula at each element of its arguments;
    - "per-sample": the Jacobian of a formula for one sample, mapped over the `mapped` arguments;
    - "jacobian" and "sparse": the dense and the sparse Jacobian.
    """

    name: str
    formula: Callable  # formula(xp, *arguments)
    shapes: Mapping[str, Any]  # the formula's arguments in order, as symgrad declares them
    make_data: Callable[[np.random.Generator, int], tuple]
    wrt: tuple[str, ...]
    size: int
    large: int | None  # the size that is ten times the work
    tiny: int = 21
    derivative: Literal["gradient", "elementwise", "per-sample", "jacobian", "sparse"] = "gradient"
    mapped: tuple[str, ...] = ()
    peers: tuple[str, ...] = ARRAY_PEERS
    skipped: Mapping[str, str] = field(default_factory=dict)  # peer: why it is not run
    least_ratio: float = 1.3

    @property
    def positions(self) -> tuple[int, ...]:
        """Where the arguments of `wrt` stand."""
        return tuple(list(self.shapes).index(name) for name in self.wrt)

    @property
    def axes(self) -> tuple[int | None, ...]:
        """The mapped axis of each argument, as `vmap` takes them."""
        return tuple(0 if name in self.mapped else None for name in self.shapes)

    def data(self, size: int) -> tuple:
        return self.make_data(np.random.default_rng(0), size)

    def written_in(self, xp: Any, size: int) -> Callable:
        """The formula as a function of one tool's arrays."""
        return partial(self.formula, xp)


@dataclass(frozen=True, kw_only=True)
class SympyWorkload(Workload):
    """A workload whose `formula(size)` gives a dict of lists of symbols, and a column Matrix."""

    def data(self, size: int) -> tuple:
        self.model(size)  # The model is every tool's input, so it is built before any clock starts.
        return super().data(size)

    def model(self, size: int) -> tuple[dict[str, list], Any]:
        return _built(self.formula, size)

    def written_in(self, xp: Any, size: int) -> Callable:
        import sympy as sp

        inputs, output = self.model(size)
        entries = sp.lambdify(list(inputs.values()), list(output), [vars(xp)], cse=True)
        return lambda *vectors: xp.stack(
            entries(*([vector[i] for i in range(vector.shape[0])] for vector in vectors))
        )


@cache
def _built(formula: Callable, size: int) -> tuple[dict[str, list], Any]:
    return formula(size)
