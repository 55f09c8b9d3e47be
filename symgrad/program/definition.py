"""Everything that a Function is, as one immutable record."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.base.assumptions import Assumption
from symgrad.base.errors import InputError
from symgrad.base.trees import Tree
from symgrad.frontend.array import Array
from symgrad.frontend.python.captured import is_pandas
from symgrad.graph import Node, Op, Program, Shape
from symgrad.graph.sizes import size_rules
from symgrad.program.arguments import Numbers, as_numbers


class Input(NamedTuple):
    """What is known about one of a program's inputs."""

    #: Its name in messages and formulas. No two inputs share one.
    name: str
    #: The user's SymPy object: a scalar, `IndexedBase`, `MatrixSymbol`, or an `Array` of scalars.
    symbol: Any = None
    #: Like a cotangent, it may lead with the broadcast axes, and adds none of its own.
    inherits_axes: bool = False
    #: If it was traced with no shape: the use that rules out an array, if there is one, and the
    #: outputs of the Python function that would not have that array's axes.
    scalar_use: str = ""
    unbatched_outputs: tuple[int, ...] = ()
    #: If it was traced: what the code may do that means something else on another class of array.
    python_uses: tuple[str, ...] = ()
    assumption: Assumption = Assumption()


class Parameter(NamedTuple):
    """One argument of a call. A dict or a tuple fills several inputs."""

    name: str
    slots: tuple[int, ...]
    tree: Tree = None
    default: Any = inspect.Parameter.empty


class Piece(NamedTuple):
    """Entries of an input or a named value: `base[position]` at each of `axes(shape)`."""

    #: A string is the label of a value inside a scan.
    base: Node | str
    shape: Shape
    position: tuple[Node, ...]


class Target(NamedTuple):
    """One thing to differentiate by: its pieces, raveled, joined and given a shape."""

    name: str
    shape: Shape
    pieces: tuple[Piece, ...]


class Segment(NamedTuple):
    """A part of a VJP. It keeps the broadcast axes of these inputs, and sums the others."""

    sources: tuple[int, ...]
    length: Node


class Origin(NamedTuple):
    """How a Function was made from another."""

    parent: Definition
    #: "grad", "vjp", "jvp", "jacobian", "hessian", "hvp", "batch" or "pack". The inputs of a
    #: derivative are its parent's, then any cotangents, tangents or vectors.
    method: str
    wrt: tuple[Target, ...] = ()
    wrt_tree: Tree = None
    #: Whether the parent's outputs come first.
    value: bool = False
    via: tuple[Node, ...] = ()
    by_edge: bool = False


class Packing(NamedTuple):
    """The arguments that one flat input stands for. Their slots are positions in `shapes`."""

    slot: int
    parameters: tuple[Parameter, ...]
    shapes: tuple[Shape, ...]


class TracedCode(NamedTuple):
    """The Python function that was traced."""

    #: Runs it on a value for each parameter, in a dict.
    call: Callable[[Mapping[str, Any]], Any]
    #: How the inputs nest in that dict.
    tree: Tree
    #: Reads it anew, with the data that it captures as they are now.
    retrace: Callable[[], Definition]
    #: If it was read for one call: the value of each input there. No other point can be tried.
    point: Mapping[int, Any] | None = None
    #: For formulas: the values that its variables had, by name, in terms of these inputs.
    variables: Sequence[tuple[str, Node]] = ()
    inputs: Sequence[Node] = ()


class Arguments(NamedTuple):
    """Where a call gets the value of each input."""

    #: They fill the inputs that are not bound.
    parameters: tuple[Parameter, ...] = ()
    #: Read-only copies, by the position of the input.
    bound: Mapping[int, Numbers] = {}
    packing: Packing | None = None

    @property
    def passed(self) -> list[int]:
        """The positions of the inputs that are not bound, in the order of a call."""
        return [slot for parameter in self.parameters for slot in parameter.slots]


class Results(NamedTuple):
    """What a call makes of the outputs."""

    #: How they nest.
    tree: Tree
    #: By position, those that are not one per element when scalar inputs are broadcast.
    sums: Mapping[int, tuple[Segment, ...]] = {}
    #: Whether NumPy would use float64 for this code, even on float32 arguments.
    meets_double: bool = False


class Symbols(NamedTuple):
    """What the user's symbols and names stand for, in terms of the program's inputs."""

    leaves: Mapping[Hashable, Node] = {}
    sizes: Mapping[str, Node] = {}
    #: The user's SymPy symbols for sizes, by name.
    size_symbols: Mapping[str, Any] = {}


class Written(NamedTuple):
    """What the user wrote, for `check`. Pickles leave it out."""

    #: Each output, where that was in SymPy. Else None.
    formulas: tuple[Any, ...] = ()
    code: TracedCode | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    program: Program
    #: The program before it was stabilised. For a derivative it is `program`.
    original: Program
    inputs: tuple[Input, ...]
    arguments: Arguments
    results: Results
    symbols: Symbols = Symbols()  # noqa: RUF009
    origin: Origin | None = None
    written: Written = Written()  # noqa: RUF009

    def computing(
        self, program: Program, tree: Tree, sums: Mapping[int, tuple[Segment, ...]] | None = None
    ) -> Definition:
        """With the same arguments, and the outputs of another program."""
        results = self.results._replace(tree=tree, sums=sums or {})
        return replace(self, program=program, original=program, results=results, origin=None)

    def origins(self) -> list[Origin]:
        """How it was made from the Function that the user wrote, the last step first."""
        found = [self.origin] if self.origin else []
        while found and found[-1].parent.origin:
            found.append(found[-1].parent.origin)
        return found

    def bound_values(self) -> dict[int, Any]:
        return {k: numbers.value for k, numbers in self.arguments.bound.items()}

    def with_arguments(self, **fields: Any) -> Definition:
        return replace(self, arguments=self.arguments._replace(**fields))

    @cached_property
    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        listed: list[inspect.Parameter] = []
        optional = True
        for name, _, _, default in reversed(self.arguments.parameters):
            optional = optional and default is not inspect.Parameter.empty
            shown = default if optional else inspect.Parameter.empty
            listed.append(inspect.Parameter(name, kind, default=shown))
        return inspect.Signature(listed[::-1])

    @cached_property
    def labels(self) -> Mapping[str, Node | str]:
        """The named values. One inside a scan stands for itself by its label."""
        found: dict[str, Node | str] = {}
        derivatives = itertools.takewhile(lambda origin: origin.wrt, self.origins())
        for definition in [self, *(origin.parent for origin in derivatives)]:
            # A derivative may not use a named value, and is still a function of it.
            order = g.walk(definition.program.outputs)
            for node in order:
                if node.op is Op.NAME:
                    found.setdefault(node.label, node)
            steps = [out for node in order if node.op is Op.SCAN for out in node.step.outputs]
            for node in g.walk_steps(steps):
                if node.op is Op.NAME:
                    found.setdefault(node.label, node.label)
        return found

    def sympy_leaves(self) -> dict[Node, Any]:
        """The SymPy object for each input, and for each size that has one."""
        leaves = {
            size: self.symbols.size_symbols[size.size_name]
            for size in g.sizes_in(self.program.inputs)
            if size.size_name in self.symbols.size_symbols
        }
        for node, (name, symbol, *_) in zip(self.program.inputs, self.inputs):
            if symbol is None:
                symbol = Array(g.variable(name, node.dtype, node.shape)).to_sympy()
            leaves[node] = symbol
        return leaves

    def names(self) -> set[str]:
        """The names of its arguments, inputs and sizes."""
        sizes = [size.size_name for size in g.sizes_in(self.program.inputs)]
        return {
            *(p.name for p in self.arguments.parameters),
            *(i.name for i in self.inputs),
            *sizes,
        }


def checked_argument(definition: Definition, k: int, value: Any) -> Numbers:
    """The checked value for the input at that position."""
    name, node = definition.inputs[k].name, definition.program.inputs[k]
    numbers = as_numbers(value, name, node)
    if uses := type(value) is not np.ndarray and definition.inputs[k].python_uses:
        _refuse_other_meaning(name, value, uses)
    is_mask = node.dtype == g.INT and numbers.shape and numbers.value.dtype == bool
    if is_mask and _is_index(node, definition.program):
        raise InputError(
            f"{name} is used as an index, but holds Booleans. For the places where a mask is true "
            f"pass np.flatnonzero({name}); for the indices 0 and 1 pass {name}.astype(int)."
        )
    return numbers


def _refuse_other_meaning(name: str, value: Any, uses: tuple[str, ...]) -> None:
    if isinstance(value, np.matrix):
        differing = uses[:1]
    elif is_pandas(value) and hasattr(value, "reset_index"):
        is_by_position = value.ndim == 1 and value.index.equals(value.reset_index(drop=True).index)
        alike = [
            "*",
            *["a reduction with no axis"] * (value.ndim == 1),
            *["an index"] * is_by_position,
        ]
        differing = tuple([use for use in uses if use not in alike])
    else:
        return
    if differing:
        raise InputError(
            f"{name} is a {type(value).__name__}, for which {differing[0]} means something else "
            f"than it did when the function was traced. Pass np.asarray({name}), or use sg.jit."
        )


def refuse_unaligned(definition: Definition, given: Mapping[int, Any]) -> None:
    """The Python function would match pandas objects by their labels."""
    first: dict[int, int] = {}
    for k, value in given.items():
        if definition.inputs[k].python_uses and is_pandas(value) and hasattr(value, "index"):
            j = first.setdefault(len(value), k)
            if not value.index.equals(given[j].index) and value.index.isin(given[j].index).any():
                raise InputError(
                    f"{definition.inputs[j].name} and {definition.inputs[k].name} have different "
                    "labels, which pandas would align. Use .align, or .to_numpy() to go by "
                    "position."
                )


def _is_index(array: Node, program: Program) -> bool:
    reads = [node for node in g.walk_steps(program.roots) if node.op is Op.READ]
    positions = [at for read in reads for at in read.args[1:]]
    parts = g.walk(positions, lambda node: node.op is Op.SELECT)
    return any(part.op is Op.READ and part.args[0] is array for part in parts)


def unused_name(name: str, used: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    candidate, number = name, 1
    while candidate in used:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def refuse_unbound(inputs: tuple[Node, ...], sizes: list[Node]) -> None:
    """Raises if one of the sizes is neither an input nor decided by the inputs' shapes."""
    known = {*inputs, *(rule.size for rule in size_rules(inputs))}
    loose = [size.size_name for size in sizes if size not in known]
    if loose:
        raise InputError(
            f"No argument decides the size{'s' * (len(loose) > 1)} {', '.join(loose)}. "
            "Use each in the shape of an input, alone or as in 2*n + 1, or add an integer "
            "scalar input of that name."
        )


def first_of(definition: Definition) -> Definition:
    """The Function that the user wrote, from which this one was made."""
    while definition.origin:
        definition = definition.origin.parent
    return definition
