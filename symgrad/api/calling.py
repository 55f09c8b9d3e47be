"""Calling a Function.

A kernel verifies its own arguments, and answers NotImplemented unless they are exactly what it
takes. So a call first tries the kernel that worked last, and only then looks at its arguments.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symgrad import graph as g
from symgrad import limits
from symgrad.api import broadcasting
from symgrad.api.definition import Definition, checked_argument
from symgrad.api.inlining import inline
from symgrad.api.matching import by_position, by_slot
from symgrad.errors import Error, OutOfMemoryError, ShapeError
from symgrad.frontend.trees import Tree, unflatten
from symgrad.graph import Node, Program
from symgrad.native.float_mode import in_default_mode
from symgrad.runtime.arguments import SymbolicArgumentError, for_kernel, precision_of
from symgrad.runtime.kernel import Kernel, kernel_for, refusal
from symgrad.runtime.sizes import bind_sizes


class _Route(NamedTuple):
    program: Program
    kernel: Kernel


def _no_route(*args: Any) -> Any:
    return NotImplemented


class Caller:
    """The kernels of one Function. Threads may race here: the loser only repeats some work."""

    __slots__ = ("bound", "definition", "names", "recent", "routes", "shortcuts", "size_slots")

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.names = tuple([parameter.name for parameter in definition.parameters])
        nodes = definition.program.inputs
        self.size_slots = {k for k, node in enumerate(nodes) if node.op == "size"}
        #: Takes the user's arguments, and gives the finished result or NotImplemented.
        self.recent: Callable[..., Any] = _no_route
        self.shortcuts: tuple[Callable[..., Any], ...] = ()
        #: By precision, and the positions of the inputs that are broadcast.
        self.routes: dict[tuple[Any, tuple[int, ...]], _Route] = {}
        self.bound: dict[Any, dict[int, Any]] = {}

    def positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.names[len(args) :]
        if len(rest) == len(kwargs):
            try:
                return args + tuple(map(kwargs.__getitem__, rest))
            except KeyError:
                pass
        return by_position(self.definition, args, kwargs)

    @in_default_mode
    def slowly(self, args: tuple[Any, ...]) -> Any:
        """The call, for any arguments."""
        for shortcut in self.shortcuts:
            if shortcut is not self.recent and (result := shortcut(*args)) is not NotImplemented:
                self.recent = shortcut
                return result
        definition = self.definition
        given = by_slot(definition, args)
        try:
            precision, values = self.checked(given)
        except SymbolicArgumentError:
            pass
        else:
            return unflatten(definition.tree, self.run(values, precision))
        return inline(definition, given)

    def checked(self, given: Mapping[int, Any]) -> tuple[np.dtype[Any], list[Any]]:
        """The precision, and a kernel's form of the argument for each input, bound ones too."""
        definition = self.definition
        nodes, inputs = definition.program.inputs, definition.inputs
        numbers, values = {}, [None] * len(nodes)
        try:
            for k, value in given.items():
                numbers[k] = checked_argument(definition, k, value)
            precision = precision_of([*numbers.values(), *definition.bound.values()])
            for k, (value, _) in numbers.items():
                values[k] = for_kernel(value, nodes[k].dtype, precision)
        except MemoryError:
            raise OutOfMemoryError(
                f"{inputs[k].name} does not fit in memory as a contiguous array. Pass it in parts."
            ) from None
        if definition.bound:
            for k, value in self.bound_in(precision).items():
                values[k] = value
        return precision, values

    def bound_in(self, precision: np.dtype[Any]) -> dict[int, Any]:
        if precision not in self.bound:
            nodes = self.definition.program.inputs
            self.bound[precision] = {
                k: for_kernel(value, nodes[k].dtype, precision)
                for k, (value, _) in self.definition.bound.items()
            }
        return self.bound[precision]

    def leads(self, values: Sequence[Any]) -> dict[int, tuple[int, ...]]:
        """The broadcast axes of the arguments that have any."""
        found = {}
        for k, (node, value) in enumerate(zip(self.definition.program.inputs, values)):
            shape = value.shape if type(value) is np.ndarray else ()
            if len(shape) != len(node.shape):
                found[k] = broadcasting.leading(self.definition, k, shape)
        return found

    def run(self, values: list[Any], precision: np.dtype[Any]) -> Sequence[Any]:
        """The outputs, for what `checked` gave."""
        definition, leads = self.definition, self.leads(values)
        if not leads:
            return self.launch(values, precision, ())
        shape = broadcasting.common_shape(definition, leads)
        flat = list(values)
        for k, lead in leads.items():
            flat[k] = broadcasting.flattened(values[k], lead, shape)
        positions = tuple(leads)
        if self.size_slots.isdisjoint(positions):
            results = list(self.launch(flat, precision, positions))
        else:
            call = functools.partial(self.launch, precision=precision, positions=positions)
            results = broadcasting.by_size(definition, call, flat, positions)
        for k, result in enumerate(results):
            shares = definition.sums.get(k)
            if shares and broadcasting.is_total(shares, positions):
                continue
            if len(shape) != 1:
                results[k] = result = result.reshape(shape + result.shape[1:])
            if shares:
                own = [np.broadcast_shapes(*[leads.get(j, ()) for j in s.sources]) for s in shares]
                kept = [[n != 1 for n in lead] for lead in own]
                lengths = [share.length for share in shares]
                if len(shares) > 1:
                    lengths = [n.attr for n in g.replace(lengths, self.sizes(values))]
                results[k] = broadcasting.as_passed(result, len(shape), kept, lengths)
        return results

    def launch(
        self, values: list[Any], precision: np.dtype[Any], positions: tuple[int, ...]
    ) -> Sequence[Any]:
        route = self.routes.get((precision, positions))
        if route is None:
            route = self.compile(values, precision, positions)
        result = route.kernel.call(*values)
        if result is NotImplemented:
            self.sizes(values)
            raise refusal()
        return (result,) if len(route.program.outputs) == 1 else result

    def compile(
        self, values: list[Any], precision: np.dtype[Any], positions: tuple[int, ...]
    ) -> _Route:
        definition = self.definition
        key = definition.program, tuple(definition.sums.items()), precision, positions
        route = definition.compiled.get(key)
        if route is None:
            # Wrong or hopeless arguments should not have to wait for a compilation.
            self.refuse_above(limits.memory(), values, precision)
            program = broadcasting.variant(definition, positions)
            route = definition.compiled[key] = _Route(program, kernel_for(program, precision))
        is_finished = self.size_slots.isdisjoint(positions) and all(
            len(shares) == 1 or broadcasting.is_total(shares, positions)
            for shares in definition.sums.values()
        )
        self.routes[precision, positions] = route
        if is_finished:
            self.recent = _shortcut(definition, route.kernel.call, self.bound_in(precision))
            self.shortcuts += (self.recent,)
        return route

    def sizes(self, values: Sequence[Any]) -> dict[Node, Node]:
        """The named sizes of a call, or the error that says which arguments disagree."""
        nodes, leads = self.definition.program.inputs, self.leads(values)
        shapes = [g.as_shape(np.shape(v)[len(leads.get(k, ())) :]) for k, v in enumerate(values)]
        given = {
            node: g.integer(np.max(value, initial=0) if k in leads else value)
            for k, (node, value) in enumerate(zip(nodes, values))
            if node.op == "size"
        }
        return bind_sizes(nodes, [own.name for own in self.definition.inputs], shapes, given)

    def refuse_above(self, limit: float, values: Sequence[Any], precision: np.dtype[Any]) -> None:
        """Raises if the results of this call take more bytes than the limit."""
        definition, sizes, leads = self.definition, self.sizes(values), self.leads(values)
        lead = np.broadcast_shapes(*leads.values())
        shapes = [
            (() if k in definition.sums else lead)
            + tuple(n.attr for n in g.replace(o.shape, sizes))
            for k, o in enumerate(definition.program.outputs)
        ]
        if (rank := max(map(len, shapes), default=0)) > limits.MOST_AXES:
            raise ShapeError(
                f"A result would have {rank} axes, and NumPy allows {limits.MOST_AXES}. Reshape it."
            )
        needed = sum(map(math.prod, shapes)) * precision.itemsize
        if needed > limit:
            raise OutOfMemoryError(
                f"A result of shape {max(shapes, key=math.prod)} does not fit in memory: this call "
                f"needs {needed / 1e9:,.1f} GB. For a Jacobian or Hessian that is mostly zeros use "
                "sparse=True; for its product with a vector use vjp, jvp or hvp."
            ) from None

    def out_of_memory(self, args: tuple[Any, ...], error: MemoryError) -> NoReturn:
        """Names the result that is to blame, if one is."""
        precision, values = self.checked(by_slot(self.definition, args))
        self.refuse_above(_WORTH_BLAMING, values, precision)
        nodes = g.walk_steps(self.definition.program.roots)
        if isinstance(error, Error) or any(node.op in ("call", "user") for node in nodes):
            raise error  # It may be the user's own, which must arrive unchanged.
        raise OutOfMemoryError(limits.NO_ROOM) from error


_WORTH_BLAMING = 2**27


def _shortcut(
    definition: Definition, call: Callable[..., Any], bound: Mapping[int, Any]
) -> Callable[..., Any]:
    """The kernel with the user's arguments and results: the kernel itself wherever that will do."""
    slots = [slot for parameter in definition.parameters for slot in parameter.slots]
    if bound or slots != sorted(slots):
        call = _with_bound(call, slots, bound)
    if any(parameter.tree for parameter in definition.parameters):
        call = _with_dicts(call, [parameter.tree for parameter in definition.parameters])
    return _with_tree(call, definition.tree, len(definition.program.outputs))


def _with_bound(
    call: Callable[..., Any], slots: list[int], bound: Mapping[int, Any]
) -> Callable[..., Any]:
    constants, count = tuple(bound.values()), len(slots)
    order = sorted(range(count + len(bound)), key=[*slots, *bound].__getitem__)
    arrange = operator.itemgetter(*order) if len(order) > 1 else tuple

    def shortcut(*args: Any) -> Any:
        return call(*arrange(args + constants)) if len(args) == count else NotImplemented

    return shortcut


def _with_dicts(call: Callable[..., Any], trees: Sequence[Tree]) -> Callable[..., Any]:
    def gather(trees: Sequence[Tree], values: Sequence[Any], leaves: list[Any]) -> bool:
        for tree, value in zip(trees, values):
            if tree is None:
                leaves.append(value)
                continue
            _, keys, children = tree
            kind: Any = tuple if keys is None else dict
            if value.__class__ != kind or len(value) != len(children):
                return False
            if not gather(children, value if keys is None else [*map(value.get, keys)], leaves):
                return False
        return True

    def shortcut(*args: Any) -> Any:
        leaves: list[Any] = []
        fits = len(args) == len(trees) and gather(trees, args, leaves)
        return call(*leaves) if fits else NotImplemented

    return shortcut


def _with_tree(call: Callable[..., Any], tree: Tree, count: int) -> Callable[..., Any]:
    if tree is None or (tree == (tuple, None, (None,) * count) and count != 1):
        return call
    nest = _nester(tree, itertools.count())

    def shortcut(*args: Any) -> Any:
        result = call(*args)
        return result if result is NotImplemented else nest((result,) if count == 1 else result)

    return shortcut


def _nester(tree: Tree, numbers: Iterator[int]) -> Callable[[Sequence[Any]], Any]:
    """`unflatten` for one tree, with its decisions made beforehand."""
    if tree is None:
        return operator.itemgetter(next(numbers))
    kind, keys, children = tree
    if len(children) > 1 and not any(children):
        parts: Any = operator.itemgetter(*itertools.islice(numbers, len(children)))
    else:
        nesters = [_nester(child, numbers) for child in children]
        parts = lambda leaves: tuple([nest(leaves) for nest in nesters])
    if keys is not None:
        return lambda leaves: dict(zip(keys, parts(leaves)))
    return parts if kind is tuple else lambda leaves: kind(*parts(leaves))
