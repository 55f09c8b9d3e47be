"""SciPy's FFT and its cosine and sine transforms, unscaled. Each is the adjoint of another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions.complex_numbers import ComplexNode, stacked, unstacked
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents

#: A call goes through the interpreter, which takes as long as this many multiplications.
_OVERHEAD = 50_000


def fft(x: ComplexNode | Node, rank: int, is_inverse: bool = False) -> ComplexNode:
    """Over the last `rank` axes."""
    is_real = isinstance(x, Node)
    routine = Fourier("ifftn" if is_inverse else "fftn", rank, is_real)
    return unstacked(
        g.call(routine, [x if isinstance(x, Node) else stacked(x)], x.shape[:-rank])[0]
    )


def rfft(x: Node, rank: int) -> ComplexNode:
    return unstacked(g.call(Fourier("rfftn", rank, True), [x], x.shape[:-rank])[0])


def irfft(z: ComplexNode, rank: int, n: Node) -> Node:
    """The last axis has `n // 2 + 1` bins, and gives n numbers."""
    batch = z.shape[:-rank]
    # A routine is told a number as the length of an array.
    operands, leading = [stacked(z), g.build([n], g.ZERO)], [tuple(range(len(batch))), ()]
    return g.call(Fourier("irfftn", rank), operands, batch, leading)[0]


def _weighted(a: Node, weight: Any) -> Node:
    return g.tabulate(a.shape, lambda *at: g.read(a, at) * weight(at[-1]))


@dataclass(frozen=True)
class Fourier(g.Routine):
    """Complex operands and results are `stacked`."""

    #: The function of `scipy.fft`.
    transform: str
    rank: int
    is_real: bool = False
    tags = ("fourier",)

    @property
    def name(self) -> str:
        return self.transform.removesuffix("n") if self.rank == 1 else self.transform

    @property
    def title(self) -> str:
        return f"scipy.fft.{self.name}"

    @property
    def overhead(self) -> int:
        return _OVERHEAD

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        *others, n = shapes[0][: self.rank]
        if self.transform == "irfftn":
            return [(g.REAL, (*others, *shapes[1]))]
        return [(g.REAL, (*others, n // 2 + 1 if self.transform == "rfftn" else n, g.integer(2)))]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        import scipy.fft

        x, real = np.ascontiguousarray(operands[0]), operands[0].dtype
        x = x if self.is_real else x.view(np.result_type(real, np.complex64))[..., 0]
        lengths = (
            *x.shape[len(batch) : -1],
            operands[-1].shape[-1] if operands[1:] else x.shape[-1],
        )
        if 0 in lengths or not x.size:  # The front end's check raises, unless it is the batch.
            [(_, shape)] = self.result_types([g.as_shape(a.shape[len(batch) :]) for a in operands])
            return [np.zeros((*batch, *[n.literal for n in shape]), real)]
        norm = "forward" if self.transform[0] == "i" else "backward"
        if self.rank == 1:
            y = getattr(scipy.fft, self.name)(x, lengths[0], -1, norm)
        else:
            y = getattr(scipy.fft, self.transform)(x, lengths, range(-self.rank, 0), norm)
        return [y if self.transform == "irfftn" else y[..., None].view(real)]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        [cotangent] = cotangents
        if self.transform in ("fftn", "ifftn"):
            back = fft(unstacked(cotangent), self.rank, self.transform == "fftn")
            return [back.real if self.is_real else stacked(back)]
        n = operands[-1].shape[-1]
        # Each bin stands for two, but the first, and the last if n is even.
        count = lambda k: g.select(g.equal(k, 0) | g.equal(2 * k, n), g.ONE, 2)
        if self.transform == "irfftn":
            return [stacked(rfft(cotangent, self.rank).map(lambda a: _weighted(a, count))), None]
        halved = unstacked(cotangent).map(lambda a: _weighted(a, lambda k: 1 / count(k)))
        return [irfft(halved, self.rank, n)]


def trigonometric(x: Node, transform: str, type: int) -> Node:
    """`scipy.fft.dct` or `dst`, along the last axis."""
    return g.call(Trigonometric(transform, type), [x], x.shape[:-1])[0]


def transposed_type(type: int) -> int:
    return {2: 3, 3: 2}.get(type, type)


def at_ends(x: Node, transform: str, type: int, factor: Any) -> Node:
    """With a factor on the entries that this transform counts once, and not twice."""
    ends: Any = {("dct", 1): [0, x.shape[-1] - 1], ("dct", 3): [0], ("dst", 3): [x.shape[-1] - 1]}
    own = ends.get((transform, type), [])
    return _weighted(x, lambda k: g.select(g.any_of([g.equal(k, e) for e in own]), factor, g.ONE))


@dataclass(frozen=True)
class Trigonometric(g.Routine):
    transform: str
    type: int
    tags = ("trigonometric_transform",)

    @property
    def name(self) -> str:
        return f"{self.transform}{self.type}"

    @property
    def title(self) -> str:
        return f"scipy.fft.{self.transform}"

    @property
    def overhead(self) -> int:
        return _OVERHEAD

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        return [(g.REAL, shapes[0])]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        import scipy.fft

        [x] = operands
        is_short = x.shape[-1] < 1 + (self.name == "dct1") or not x.size
        return [x if is_short else getattr(scipy.fft, self.transform)(x, self.type)]

    def pullback(
        self, operands: Sequence[Node], results: Sequence[Node], cotangents: Any, wanted: Any
    ) -> Cotangents:
        own, other = self.transform, transposed_type(self.type)
        back = trigonometric(at_ends(cotangents[0], own, other, 2), own, other)
        return [at_ends(back, own, self.type, 0.5)]
