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
from typing import Any, NoReturn

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.kernel import refusal
from symgrad.base import limits
from symgrad.base.errors import Error, OutOfMemoryError, ShapeError
from symgrad.base.trees import COMPLEX, Tree, unflatten
from symgrad.graph import Op, Program
from symgrad.native.float_mode import in_default_mode
from symgrad.program import broadcasting
from symgrad.program.arguments import (
    PROMOTING,
    SINGLE,
    Numbers,
    SymbolicArgumentError,
    as_numbers,
    for_kernel,
)
from symgrad.program.definition import Definition, checked_argument, refuse_unaligned
from symgrad.program.inlining import inline
from symgrad.program.matching import by_position, by_slot
from symgrad.program.modes import Mode, Modes
from symgrad.program.plan import CallPlan, flattened, plan_for, totals
from symgrad.program.specialising import Call, Specialiser

#: How many kernels a call tries before it works out its sizes.
_MOST_TRIED = 12


def _no_route(*args: Any) -> Any:
    return NotImplemented


class Caller:
    """The kernels of one Function. Threads may race here: the loser only repeats some work."""

    __slots__ = (
        "bound", "calls", "checking", "compiled", "definition", "modes", "names", "recent",
        "routes", "shortcuts", "size_slots",
    )  # fmt: skip

    def __init__(self, definition: Definition, relative: Caller | None = None) -> None:
        self.definition, self.modes = definition, Modes(definition)
        self.names = tuple([parameter.name for parameter in definition.arguments.parameters])
        nodes = definition.program.inputs
        self.size_slots = {k for k, node in enumerate(nodes) if node.op is Op.SIZE}
        #: Takes the user's arguments, and gives the finished result or NotImplemented.
        self.recent: Callable[..., Any] = _no_route
        self.shortcuts: tuple[Callable[..., Any], ...] = ()
        #: By mode, and the positions of the inputs that are broadcast.
        self.routes: dict[tuple[Mode, tuple[int, ...]], Specialiser] = {}
        #: Shared with a relative: `f.bind(x=data)(w)` must not take its kernel with it.
        self.compiled: dict[Any, Specialiser] = relative.compiled if relative else {}
        #: The kernels that ran lately, by route.
        self.calls: dict[Specialiser, tuple[Call, ...]] = {}
        self.bound: dict[tuple[int, g.DType, np.dtype[Any]], Any] = {}
        self.checking: Caller | None = None

    def __call__(self, *args: Any) -> Any:
        try:
            result = self.recent(*args)
            return self.dispatch(args) if result is NotImplemented else result
        except MemoryError as error:
            self.out_of_memory(args, error)

    def positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.names[len(args) :]
        if len(rest) == len(kwargs):
            try:
                return args + tuple(map(kwargs.__getitem__, rest))
            except KeyError:
                pass
        return by_position(self.definition, args, kwargs)

    @in_default_mode
    def dispatch(self, args: tuple[Any, ...]) -> Any:
        """The call, for any arguments."""
        for shortcut in self.shortcuts:
            if shortcut is not self.recent and (result := shortcut(*args)) is not NotImplemented:
                self.recent = shortcut
                return result
        definition = self.definition
        given = by_slot(definition, args)
        try:
            mode, values = self.checked(given)
        except SymbolicArgumentError:
            pass
        else:
            return unflatten(definition.results.tree, self.run_in(mode, values))
        return inline(definition, given)

    def checked(self, given: Mapping[int, Any]) -> tuple[Mode, list[Any]]:
        """The mode, and a kernel's form of the argument for each input, bound ones too."""
        definition = self.definition
        nodes, inputs = definition.program.inputs, definition.inputs
        numbers, values = {}, [None] * len(nodes)
        refuse_unaligned(definition, given)
        try:
            for k, value in given.items():
                numbers[k] = checked_argument(definition, k, value)
            mode = self.modes.of(numbers)
            for k, (value, _) in numbers.items():
                values[k] = for_kernel(value, mode.dtype(k, nodes[k]), mode.precision)
        except MemoryError:
            raise OutOfMemoryError(
                f"{inputs[k].name} does not fit in memory as a contiguous array. Pass it in parts."
            ) from None
        if definition.arguments.bound:
            for k, value in self.bound_in(mode).items():
                values[k] = value
        return mode, values

    def bound_in(self, mode: Mode) -> dict[int, Any]:
        nodes, found = self.definition.program.inputs, {}
        for k, (value, _) in self.definition.arguments.bound.items():
            key = k, mode.dtype(k, nodes[k]), mode.precision
            if key not in self.bound:
                self.bound[key] = for_kernel(value, *key[1:])
            found[k] = self.bound[key]
        return found

    def converted(self, values: Sequence[Any], precision: np.dtype[Any]) -> list[Any]:
        pairs = zip(values, self.definition.program.inputs)
        return [for_kernel(value, node.dtype, precision) for value, node in pairs]

    def run(self, values: list[Any], precision: np.dtype[Any]) -> Sequence[Any]:
        """For `check`: every real is in this precision, and any scalar input takes an array."""
        # Another Caller, so that the user's calls get no shortcut to such a kernel.
        self.checking = own = self.checking or Caller(self.definition, self)
        plan = plan_for(self.definition, values)
        return own.mapped(Mode(precision), self.converted(values, precision), plan)

    def run_in(self, mode: Mode, values: list[Any]) -> Sequence[Any]:
        """The outputs, for what `checked` gave."""
        # A kernel checks ranks and sizes, so the plan is only needed where none takes the call.
        if route := self.routes.get((mode, ())):
            for call in self.calls.get(route, ()):
                if (result := call(*values)) is not NotImplemented:
                    return (result,) if len(route.program.outputs) == 1 else result
        plan = plan_for(self.definition, values)
        plan.refuse_unshaped()
        return self.mapped(mode, values, plan)

    def mapped(self, mode: Mode, values: list[Any], plan: CallPlan) -> Sequence[Any]:
        if not plan.leads:
            return self.launch(values, mode, plan)
        flat, positions, nodes = list(values), tuple(plan.leads), self.definition.program.inputs
        for k in positions:
            flat[k] = flattened(values[k], len(nodes[k].shape), plan.shape)
        if self.size_slots.isdisjoint(positions):
            return plan.unflattened(self.launch(flat, mode, plan))
        call = functools.partial(self.launch, mode=mode, plan=plan)
        return plan.unflattened(broadcasting.by_size(self.definition, call, flat, positions))

    def launch(self, values: list[Any], mode: Mode, plan: CallPlan) -> Sequence[Any]:
        positions = tuple(plan.leads)
        route = self.routes.get((mode, positions)) or self.route(mode, positions)
        for call in self.calls.get(route, ()):
            if (result := call(*values)) is not NotImplemented:
                break
        else:
            result = self.compile(route, values, mode, plan)(*values)
        if result is NotImplemented:
            plan.sizes()
            raise refusal()
        return (result,) if len(route.program.outputs) == 1 else result

    def route(self, mode: Mode, positions: tuple[int, ...]) -> Specialiser:
        definition = self.definition
        key = definition.program, tuple(definition.results.sums.items()), mode, positions
        if key not in self.compiled:
            self.compiled[key] = Specialiser(definition, mode, positions)
        return self.routes.setdefault((mode, positions), self.compiled[key])

    def compile(self, route: Specialiser, values: list[Any], mode: Mode, plan: CallPlan) -> Call:
        definition, positions = self.definition, tuple(plan.leads)
        # Wrong or hopeless arguments should not have to wait for a compilation.
        validate = functools.partial(self.refuse_above, limits.memory(), plan, mode.precision)
        call = route.call_for(definition, route.sizes_of(values), validate)
        if call in (known := self.calls.get(route, ())):
            return call
        self.calls[route] = (call, *known)[:_MOST_TRIED]
        in_parts = {k for k, segments in definition.results.sums.items() if len(segments) > 1}
        is_finished = self.size_slots.isdisjoint(positions)
        is_finished &= in_parts <= totals(definition, positions)
        if is_finished and (guarded := self.guarded(route.program, call, mode)):
            self.recent = _shortcut(definition, guarded, self.bound_in(mode))
            self.shortcuts = (self.recent, *self.shortcuts)[:_MOST_TRIED]
        return call

    def guarded(self, program: Program, call: Call, mode: Mode) -> Call | None:
        """The kernel, if all the arguments that it accepts have its mode, or can be told apart."""
        usual, wide = {}, {}
        for k, node in enumerate(program.inputs):
            if k not in self.definition.arguments.bound:
                dtype = g.numpy_dtype(node.dtype, mode.precision)
                value = np.zeros(1, dtype) if node.shape else dtype.type(0).item()
                usual[k] = as_numbers(value, "", self.definition.program.inputs[k])
                wide[k] = Numbers(value, PROMOTING) if type(value) is float else usual[k]
        if self.modes.of(usual) == mode:
            is_sure = mode.precision is SINGLE or not mode.asked or self.modes.of(wide) == mode
            return call if is_sure else None
        if mode.asked or self.modes.of(wide) != mode:
            return None
        # Bound data are float32, and only NumPy's scalars make the call float64.
        return lambda *values: call(*values) if np.float64 in map(type, values) else NotImplemented

    def refuse_above(self, limit: float, plan: CallPlan, precision: np.dtype[Any]) -> None:
        """Raises if the results of this call take more bytes than the limit."""
        definition, lead, sizes = self.definition, plan.shape, plan.sizes()
        shapes = [
            (() if k in definition.results.sums else lead)
            + tuple(n.literal for n in g.replace(o.shape, sizes))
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
        mode, values = self.checked(by_slot(self.definition, args))
        self.refuse_above(_WORTH_BLAMING, plan_for(self.definition, values), mode.precision)
        nodes = g.walk_steps(self.definition.program.roots)
        if isinstance(error, Error) or any(node.op in (Op.CALL, "user") for node in nodes):
            raise error  # It may be the user's own, which must arrive unchanged.
        raise OutOfMemoryError(limits.NO_ROOM) from error


_WORTH_BLAMING = 2**27


def _shortcut(
    definition: Definition, call: Callable[..., Any], bound: Mapping[int, Any]
) -> Callable[..., Any]:
    """The kernel with the user's arguments and results: the kernel itself wherever that will do."""
    slots = definition.arguments.passed
    if bound or slots != sorted(slots):
        call = _with_bound(call, slots, bound)
    if any(parameter.tree for parameter in definition.arguments.parameters):
        call = _with_dicts(call, [parameter.tree for parameter in definition.arguments.parameters])
    return _with_tree(call, definition.results.tree, len(definition.program.outputs))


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
            if tree == COMPLEX:
                if type(value) not in (complex, np.ndarray):
                    return False
                leaves += [
                    x.copy() if type(x) is np.ndarray else x for x in (value.real, value.imag)
                ]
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
