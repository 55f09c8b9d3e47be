"""Whole sets of arguments: seeded ones, with the bound or given values in their places."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from symgrad.graph import Node, Op
from symgrad.program.checking.sampling import Sampler, assumed, cut
from symgrad.program.checking.trial import Values
from symgrad.program.definition import Definition

#: How many points near 1 to try: as a rule, and if none is inside the domain.
FEW, MANY = 30, 400


class Points:
    """`fixed` has the values that are not ours to choose, by input."""

    def __init__(self, definition: Definition, fixed: Mapping[int, Any]) -> None:
        self._definition, self._nodes, self.fixed = definition, definition.program.inputs, fixed

    def free(self, values: Values, kinds: str) -> list[int]:
        """The other inputs, of these kinds of dtype."""
        own = [k for k in values if k not in self.fixed and self._nodes[k].op is not Op.SIZE]
        return [k for k in own if values[k].dtype.kind in kinds]

    def kept(self, like: Values) -> dict[int, np.ndarray]:
        """The fixed values of these inputs, cut to their shapes."""
        usable = [k for k in like if self._nodes[k].op is not Op.SIZE and k in self.fixed]
        return {k: cut(self.fixed[k], like[k].shape) for k in usable if np.size(self.fixed[k])}

    def near_1(
        self, sizes: Mapping[Node, Node], integers: Values, count: int = FEW
    ) -> Iterator[Values]:
        """They may lie outside the domain."""
        sampler = Sampler(self._definition, sizes)
        for attempt in range(count):
            kept = self.kept(reals := sampler.reals(attempt))
            if attempt > MANY // 2:  # a piece of the data may lie outside the domain
                kept = {k: v for k, v in kept.items() if v.size == np.size(self.fixed[k])}
            if not attempt or len(kept) < len(reals):
                yield {**reals, **kept, **integers}

    def like(
        self, model: Values | None, sizes: Mapping[Node, Node], integers: Values
    ) -> Iterator[Values]:
        """At other sizes or integers than the model's: at its scales, then near 1 in both signs."""
        drawn, random = self.near_1(sizes, integers), np.random.default_rng(0)
        first = next(drawn)
        moved = [k for k in self.free(first, "f") if model and model[k].size]
        if model and any(abs(np.log10(abs(model[k]))).max() > 2 for k in moved):
            own = {k: cut(model[k], first[k].shape) for k in moved}
            own = {
                k: v * random.uniform(0.99, 1.01, v.shape) if v.ndim else v for k, v in own.items()
            }
            yield {**first, **{k: assumed(self._definition, k, v) for k, v in own.items()}}
        yield next(drawn, first)
        yield first
        yield from drawn

    def with_defaults(self, values: Values) -> list[Values]:
        """Code may treat its default as a case of its own."""
        own = [
            p
            for p in self._definition.arguments.parameters
            if p.default is not inspect.Parameter.empty
        ]
        defaults = {p.slots[0]: p.default for p in own if p.slots[0] in self.free(values, "f")}
        filled = {
            k: assumed(self._definition, k, np.full_like(values[k], default))
            for k, default in defaults.items()
        }
        return [{**values, **filled}] if filled else []
