"""The transforms of `np.fft` and `scipy.fft`: their lengths, axes and scales."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError
from symgrad.frontend.array import asarray
from symgrad.frontend.complex.array import on_nodes
from symgrad.frontend.complex.rules import on_complex
from symgrad.frontend.dispatch import implements
from symgrad.frontend.lifting import is_complex
from symgrad.frontend.numpy.shaping import moveaxis
from symgrad.functions import make
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph import Node
from symgrad.graph.fitting import Fit
from symgrad.graph.shapes import parse_axes, parse_size
from symgrad.routines import fourier

_ROOT_2 = g.real(sp.sqrt(2))


def _each_part(function: Callable[[Node], Node], x: Any) -> Any:
    return x.map(function) if isinstance(x, ComplexNode) else function(x)


def _sizes(fit: Fit, shape: g.Shape, s: Any, axes: Any) -> tuple[Sequence[int], list[Node | None]]:
    """The axes, and for each the length that is asked for, if any."""
    asked = None if s is None else list(s) if isinstance(s, list | tuple) or np.ndim(s) else [s]
    if axes is None:
        axes = range(-len(shape if asked is None else asked), 0)
    own = parse_axes(axes if isinstance(axes, int | np.integer) else tuple(axes), len(shape))
    if asked is not None and len(asked) != len(own):
        raise fit.error("s and axes must have one length")
    lengths = [
        None if n is None else parse_size(n, signed=True) for n in asked or [None] * len(own)
    ]
    return own, [shape[k] if n is g.integer(-1) else n for k, n in zip(own, lengths)]


def _last(a: Node, axes: Sequence[int], lengths: Sequence[Node]) -> Node:
    """With these axes at the end, cut or filled with zeros."""
    a, first = moveaxis(a, axes, range(-len(axes), 0)), len(a.shape) - len(axes)
    padded = lambda *at: g.select(g.in_range(at, a.shape), g.to_real(g.read(a, at)), 0.0)
    return g.tabulate((*a.shape[:first], *lengths), padded)


def _finished(
    fit: Fit, a: Node, axes: Sequence[int], count: Node, norm: Any, is_inverse: bool
) -> Node:
    if norm not in (None, "backward", "ortho", "forward"):
        raise InputError(f'norm must be "backward", "ortho" or "forward", not {norm!r}.')
    below = g.to_real(count) if (norm == "forward") != is_inverse else g.ONE
    below = make("sqrt", count) if norm == "ortho" else below
    scaled = g.build(a.shape, g.element(a) * (1 / below))
    return fit.checked(moveaxis(scaled, range(-len(axes), 0), axes))


def transform(name: str, a: Any, s: Any, axes: Any, norm: Any, takes_reals: bool = False) -> Any:
    """`name` is fft, rfft or hfft, or the inverse of one.

    SciPy's `fft` `takes_reals` as they are, which gives other signs of zero than NumPy's.
    """
    is_inverse, is_from_reals = name[0] == "i", name in ("rfft", "ihfft")

    def rule(x: Any) -> Any:
        fit = Fit(name, *(x if isinstance(x, ComplexNode) else [x]))
        along, asked = _sizes(fit, x.shape, s, axes)
        if not along:
            return x
        if is_from_reals and isinstance(x, ComplexNode):
            raise InputError(f"{name} takes real numbers. Use fft, or pass .real.")
        lengths = [n or x.shape[k] for n, k in zip(asked, along)]
        given, rank = list(lengths), len(along)
        if name in ("irfft", "hfft"):
            lengths[-1] = asked[-1] or 2 * (lengths[-1] - 1)
            given[-1] = g.pos(lengths[-1]) // 2 + 1
        for n in lengths:
            fit.need(n > 0, f"it needs at least one point, but the length is {g.brief(n)}")
        x = _each_part(lambda part: _last(part, along, list(map(g.pos, given))), x)
        y: Any
        if is_from_reals:
            y = fourier.rfft(x, rank).conjugate() if is_inverse else fourier.rfft(x, rank)
        elif name in ("irfft", "hfft"):
            z = ComplexNode.of(x)
            y = fourier.irfft(z if is_inverse else z.conjugate(), rank, g.pos(lengths[-1]))
        else:
            y = fourier.fft(x if takes_reals else ComplexNode.of(x), rank, is_inverse)
        count = math.prod(lengths, start=g.integer(1))
        return _each_part(lambda part: _finished(fit, part, along, count, norm, is_inverse), y)

    return on_nodes(name, rule, a)


def trigonometric(
    name: str, a: Any, type: Any, s: Any, axes: Any, norm: Any, orthogonalize: Any
) -> Any:
    """`name` is dct or dst, or the inverse of one."""
    if type not in (1, 2, 3, 4):
        raise InputError(f"The type of {name} is 1, 2, 3 or 4, not {type!r}.")
    is_inverse, own = name[0] == "i", name[-3:]
    kind = fourier.transposed_type(type) if is_inverse else type
    orthogonalize = None if is_complex(a) else orthogonalize  # As in SciPy.
    factor = _ROOT_2 if (norm == "ortho" if orthogonalize is None else orthogonalize) else g.ONE

    def real_rule(x: Node) -> Node:
        fit = Fit(name, x)
        for axis, asked in zip(*_sizes(fit, x.shape, s, axes)):
            n = asked or x.shape[axis]
            half = n + (0 if kind > 1 else -1 if own == "dct" else 1)
            fit.need((n > 0) & (half > 0), f"the length {g.brief(n)} is too short")
            x = fourier.at_ends(_last(x, [axis], [g.pos(n)]), own, kind, factor)
            y = fourier.trigonometric(x, own, kind)
            y = fourier.at_ends(y, own, fourier.transposed_type(kind), 1 / factor)
            x = _finished(fit, y, [axis], 2 * half, norm, is_inverse)
        return x

    return on_nodes(name, functools.partial(_each_part, real_rule), a)


def _numpys(name: str) -> None:
    rules = {
        "": lambda a, n=None, axis=-1, norm=None: transform(name, a, [n], [axis], norm),
        "2": lambda a, s=None, axes=(-2, -1), norm=None: transform(name, a, s, axes, norm),
        "n": lambda a, s=None, axes=None, norm=None: transform(name, a, s, axes, norm),
    }
    for suffix, rule in rules.items():
        if function := getattr(np.fft, name + suffix, None):
            implements(function)(on_complex(function)(rule))


NAMES = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
for _name in NAMES:
    _numpys(_name)


def _shifting(function: Any, sign: int) -> None:
    @implements(function)
    @on_complex(function)
    def shift(x: Any, axes: Any = None) -> Any:
        x = asarray(x)
        for axis in range(x.ndim) if axes is None else np.atleast_1d(axes).tolist():
            x = np.roll(x, sign * (x.shape[axis] // 2), axis)
        return x


_shifting(np.fft.fftshift, 1)
_shifting(np.fft.ifftshift, -1)


def is_fixed(length: Any) -> bool:
    """Whether a size is a number. In code that is read, a named one passes for an int."""
    return isinstance(length, int)


def quick_length(least: Any) -> Any:
    """A length to pad to, for which the FFT is quick."""
    from scipy.fft import next_fast_len

    return next_fast_len(least, real=True) if is_fixed(least) else least
