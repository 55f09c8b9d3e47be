"""The Function for the graph of one reading, and how its results nest."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.errors import DerivativeError, ShapeError
from symgrad.base.trees import Complex, flatten
from symgrad.frontend.array import Array
from symgrad.frontend.python import structures
from symgrad.frontend.python.driver import Argument
from symgrad.frontend.python.reading import ASSUMED, is_dear
from symgrad.frontend.python.structures import Hole
from symgrad.function import Function, function
from symgrad.graph import Node, Op
from symgrad.program.definition import TracedCode
from symgrad.rewrite.simplify import simplify

#: A graph of this many nodes takes long to compile, and is first interpreted so many times.
_LARGE, _MOST_TRIALS = 400, 4


class Request(NamedTuple):
    #: "jit", "grad", "jacobian" or "hessian".
    method: str
    argnums: Any = ()
    has_aux: bool = False
    has_value: bool = False
    sparse: bool = False


class AssumptionError(Exception):
    """The kernel does not hold for these arguments."""


class Derived:
    """`outline` is the function's result, with a `Hole` for each of the outputs."""

    def __init__(
        self,
        request: Request,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        failed: Node,
        outline: Any,
        wrt: Sequence[Argument],
        code: TracedCode | None = None,
        pairs: Mapping[Node, Node] | None = None,
    ) -> None:
        """With `code`, the Function is for the user. Then `pairs` of inputs are complex ones."""
        self.pairs, self.inputs, self.failed, self.uses = pairs or {}, inputs, failed, 0
        self.request, self.wrt, self.outline, self.aux_outline = request, wrt, outline, None
        if request.has_aux:
            if (
                not (isinstance(outline, tuple | list) and len(outline) == 2)
                or type(outline) is Complex
            ):
                raise DerivativeError("With has_aux, the function must return (value, aux).")
            self.outline, self.aux_outline = outline
        count = sum(leaf is Hole for leaf in structures.leaves(self.outline))
        values, aux = list(outputs[:count]), outputs[count:]
        if request.method in ("grad", "hessian"):
            values = [self._one_number(values)]
        if request.method != "jit":
            values = [g.build(x.shape, g.to_real(g.element(x))) for x in values]
        values = [g.require(~failed, value, ASSUMED) for value in values or [g.ZERO]]
        arrays, results = self._arrays(inputs), tuple(map(Array, values))
        others = tuple(map(Array, aux))
        if code:
            results = _joined(self.outline, results) or results
            others = _joined(self.aux_outline, others)
        #: The function's own result, and what was asked for.
        self.value = self.main = function(arrays, results if results[1:] else results[0])
        if code:
            definition = self.value._definition
            written = definition.written._replace(code=code)
            self.value = self.main = Function(dataclasses.replace(definition, written=written))
        if request.method != "jit":
            self.main = self._derivative([node for own in wrt for node in own.nodes])
        if aux:
            self.main = function(arrays, (self.main(*arrays), others))

    def _arrays(self, nodes: Sequence[Node]) -> list[Any]:
        own = [node for node in nodes if node not in self.pairs.values()]
        return [
            Complex(Array(x), Array(self.pairs[x])) if x in self.pairs else Array(x) for x in own
        ]

    def _one_number(self, values: Sequence[Node]) -> Node:
        if self.outline is Hole and g.fixed(g.volume(values[0].shape)) == 1:
            return g.element(values[0])
        if type(self.outline) is Complex:
            raise DerivativeError(
                f"sg.{self.request.method} needs a function that returns one real number, but it "
                "returns a complex value. Return its .real or abs, or use sg.jacobian."
            )
        found = "None" if self.outline is None else f"a {type(self.outline).__name__}"
        found = f"shape {g.shape_text(values[0].shape)}" if self.outline is Hole else found
        raise DerivativeError(
            f"sg.{self.request.method} needs a function that returns one number, but it returns "
            f"{found}. Use sg.jacobian, np.sum, or has_aux=True for further results."
        )

    def _derivative(self, targets: Sequence[Node]) -> Function:
        if not targets:
            raise DerivativeError("The arguments that argnums names hold no number or array.")
        by = tuple([t.label if t.op is Op.NAME else Array(t) for t in targets])
        by = tuple(self._arrays(targets)) if self.pairs else by
        method, _, _, has_value, sparse = self.request
        options = {"value": has_value} if method == "grad" else {"sparse": sparse}
        return getattr(self.value, method)(by if by[1:] else by[0], **options)

    def nested(self, leaves: Sequence[Any]) -> Any:
        """The result, from the leaves of the Function's."""
        request, rest = self.request, iter(leaves)

        def by_arguments(take: Callable[[Any], Any]) -> Any:
            blocks = [iter(list(map(take, own.dtypes))) for own in self.wrt]
            parts = [
                structures.filled(own.outline, b, keep=False) for own, b in zip(self.wrt, blocks)
            ]
            return tuple(parts) if isinstance(request.argnums, tuple | list) else parts[0]

        def block(dtype: Any) -> Any:
            own = next(rest)
            is_narrow = dtype != np.float64 and isinstance(own, np.ndarray)
            return own.astype(dtype) if is_narrow else own

        def rows(take: Callable[[], Any]) -> Iterator[Any]:
            while True:
                yield take()

        has_value = request.method == "jit" or request.has_value
        value = structures.filled(self.outline, rest) if has_value else None
        if request.method == "jit":
            return value
        if request.method == "jacobian":
            result = structures.filled(self.outline, rows(lambda: by_arguments(block)), keep=False)
        else:
            result = by_arguments(
                block if request.method == "grad" else lambda _: by_arguments(block)
            )
        if request.has_aux:
            aux = structures.filled(self.aux_outline, rest)
            return ((value, aux), result) if has_value else (result, aux)
        return (value, result) if has_value else result

    def inlined(self, nodes: Sequence[Node]) -> list[Node]:
        leaves = flatten(self.main(*map(Array, nodes)))[0]
        return [x._node if isinstance(x, Array) else g.data(x) for x in leaves]

    def checking(self, may_raise: bool) -> Callable[..., Any]:
        """The call on the inputs' values. `may_raise` says that NaN may stand for an exception."""
        main, request = self.main, self.request
        is_plain = self.outline is Hole and not request.has_aux
        if request.method != "jit":
            is_plain &= not isinstance(request.argnums, tuple | list)
            is_plain &= all(own.outline is Hole and own.dtypes == [np.float64] for own in self.wrt)

        def run(*values: Any) -> Any:
            try:
                result = main(*values)
            except ShapeError as error:
                if isinstance(error, MemoryError):
                    raise
                raise AssumptionError from error
            if may_raise and not _is_finite(result[0] if request.has_value else result):
                # A derivative that is not known stands for none, and a literal reading has lost it.
                nodes = g.walk_steps(self.value._definition.program.outputs)
                if all(n.op != "unknown" for n in nodes) or not _is_finite(self.value(*values)):
                    raise AssumptionError
            return result if is_plain else self.nested(flatten(result)[0])

        return run

    @functools.cached_property
    def _simplified(self) -> g.Program | None:
        """For the interpreter. None if it is too large."""
        program = None if self.request.sparse else self.main._definition.program
        if not program or is_dear(g.walk(program.roots)):
            return None
        return program.with_roots(simplify(program.roots))

    def is_worth_compiling(self) -> bool:
        """Counts a use. A small graph is so at its second, and a large one a few later."""
        self.uses += 1
        if self.uses == 1 or self.uses > _MOST_TRIALS:
            return self.uses > 1
        return not self._simplified or len(g.walk(self._simplified.roots)) < _LARGE

    def holds(self, values: Sequence[Any]) -> bool:
        """False if the interpreter finds that an assumption fails."""
        if is_dear(g.walk([self.failed])):
            return True
        return not interpreter.evaluate([self.failed], dict(zip(self.inputs, values)))[0]

    def interpreted(self, values: Sequence[Any], compiled: Callable[..., Any]) -> Any:
        """Without compiling, unless the graph is large or has need of a careful kernel."""
        if program := self._simplified:
            try:
                leaves = interpreter.run(program, values)
            except ShapeError as error:
                raise AssumptionError from error
            if _is_finite(tuple(leaves)):
                return self.nested([np.array(x) if np.ndim(x) else x.item() for x in leaves])
        return compiled(*values)


def _joined(outline: Any, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """With one complex Array for the two parts of each."""
    leaves = structures.leaves(structures.filled(outline, iter(arrays)))
    return tuple([leaf for leaf in leaves if isinstance(leaf, Array)])


def _is_finite(result: Any) -> bool:
    if type(result) is float:
        return math.isfinite(result)
    if type(result) is tuple:
        return all(map(_is_finite, result))
    return bool(np.isfinite(result.data if hasattr(result, "toarray") else result).all())
