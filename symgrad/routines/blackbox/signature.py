"""The shapes of a black box, in the notation of NumPy's generalised ufuncs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.graph import Node, Op, Shape
from symgrad.graph.shapes import parse_shape, parse_size

_SHAPES = r"\s*\([^()]*\)\s*(?:,\s*\([^()]*\)\s*)*"


class Signature(NamedTuple):
    """The text of each size of each input and output."""

    inputs: tuple[tuple[str, ...], ...]
    outputs: tuple[tuple[str, ...], ...]

    def input_shapes(self) -> list[Shape]:
        return [parse_shape(shape) for shape in self.inputs]

    def sizes(self, shapes: Sequence[Shape]) -> dict[Node, Node]:
        """What each name stands for, when the inputs have these shapes."""
        found: dict[Node, Node] = {}
        for declared, shape in zip(self.input_shapes(), shapes):
            for size, length in zip(declared, shape):
                if size.op is Op.SIZE:
                    found.setdefault(size, length)
        return found

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        sizes = self.sizes(shapes)
        return [tuple(map(g.pos, g.replace(parse_shape(s), sizes))) for s in self.outputs]


def parse_signature(text: Any) -> Signature:
    """`"(m,n),(n)->(m),()"`. A size may also be an int, or an expression such as `n-1`."""
    if not isinstance(text, str) or not re.fullmatch(f"{_SHAPES}->{_SHAPES}", text):
        raise ShapeError(
            f"{text!r} is not a signature. Write the shapes of the inputs and of the outputs, "
            'as in "(m,n),(n)->(m)", with () for a scalar.'
        )

    def shape(inside: str) -> tuple[str, ...]:
        return tuple(inside.strip().removesuffix(",").split(",")) if inside.strip() else ()

    sides = [tuple(map(shape, re.findall(r"\(([^()]*)\)", side))) for side in text.split("->", 1)]
    signature = Signature(*sides)
    known = signature.sizes(signature.input_shapes())
    lengths = [parse_size(n) for side in sides for own in side for n in own]
    for size in g.sizes_in(lengths):
        if size not in known:
            raise ShapeError(
                f"In the signature {text!r}, no input has an axis of length {size.size_name}. "
                "Write a fixed size, or an expression in the sizes of the inputs."
            )
    signature.output_shapes(signature.input_shapes())
    return signature
