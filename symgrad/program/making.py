"""From the user's inputs and outputs to a program."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError, UndefinedFunctionError
from symgrad.base.progress import stage
from symgrad.base.trees import Complex, flatten, unflatten
from symgrad.compile import formula_program
from symgrad.frontend import sympy as expressions
from symgrad.frontend.array import Array, as_node, with_complex_lifted
from symgrad.frontend.dtypes import Operands
from symgrad.frontend.lifting import SYMPY_VALUES
from symgrad.frontend.sympy.complex_symbols import Complexity, is_declared_complex
from symgrad.functions.complex_numbers import ComplexNode
from symgrad.graph import Node, Op
from symgrad.program.assuming import with_assumptions
from symgrad.program.definition import (
    Arguments,
    Definition,
    Input,
    Results,
    Symbols,
    Written,
    refuse_unbound,
)
from symgrad.program.inputs import Declared, Leaf, as_matrix, own_name, parse_inputs
from symgrad.program.matching import listed


@stage("converting")
def define(inputs: Any, outputs: Any, assume: Any = None) -> Definition:
    declared, parameters = parse_inputs(inputs)
    values, tree = flatten(
        with_complex_lifted(tuple(outputs) if isinstance(outputs, sp.Tuple) else outputs)
    )
    nodes = lifted(values)
    values = [
        y for x, node in zip(values, nodes) for y in ([None] * 2 if type(node) is Complex else [x])
    ]
    roots, tree = flatten(unflatten(tree, nodes))
    numbering = _Numbering(declared, roots)
    program, original = formula_program(
        numbering.inputs, g.replace(roots, numbering.mapping), _moderate(numbering.inputs)
    )
    if numbering.has_names and (repeated := repeated_labels(program.outputs)):
        raise InputError(
            f"The name {repeated[0]!r} is on two different values. Give each a name of its own."
        )
    definition = Definition(
        program,
        original,
        tuple(map(_input_of, declared)),
        Arguments(parameters),
        Results(tree, meets_double=meets_double(values)),
        Symbols(numbering.leaves, numbering.sizes, numbering.size_symbols),
        written=Written(tuple([_unchanging(value) for value in values])),
    )
    return with_assumptions(definition, assume)


def meets_double(outputs: Sequence[Any]) -> bool:
    """Whether NumPy would have used float64 for some output, even on float32 arguments."""
    tables = [v.dtype for v in outputs if isinstance(v, np.ndarray) and v.ndim]
    return Operands(outputs).met_double or np.dtype(np.float64) in tables


def _moderate(inputs: Sequence[Node]) -> list[g.Check]:
    """Arithmetic on sizes must not wrap around, and these are given as numbers."""
    reason = "{} is used like a size, as in a slice's bound, so it must be within ±2**48."
    return [
        g.Check(
            (x > g.FARTHEST_SIZE) | (x < -g.FARTHEST_SIZE),
            g.Diagnostic("shape", reason.format(x.size_name)),
        )
        for x in inputs
        if x.op is Op.SIZE and x.signed
    ]


def _unchanging(value: Any) -> Any:
    """A SymPy output, in a form that the user cannot change afterwards."""
    if isinstance(value, list) and all(isinstance(entry, sp.Expr) for entry in value):
        return list(value)
    if isinstance(value, sp.Basic):
        return value
    return value.copy() if isinstance(value, sp.MatrixBase) else None


def repeated_labels(roots: Sequence[Node]) -> list[str]:
    """The labels that more than one value has."""
    first: dict[str, Node] = {}
    names = [node for node in g.walk_steps(roots) if node.op is Op.NAME]
    return [node.label for node in names if first.setdefault(node.label, node) is not node]


def lifted(values: Sequence[Any]) -> list[Any]:
    """Formulas are converted together, since they share terms. Their numbers are floats."""
    is_formula = [
        isinstance(value, SYMPY_VALUES)
        or (isinstance(value, list) and value and _holds_formulas(value))
        for value in values
    ]
    formulas = iter(expressions.from_complex_sympy([v for v, f in zip(values, is_formula) if f]))
    roots = []
    for value, flag in zip(values, is_formula):
        if value is None or isinstance(value, str):
            raise InputError(
                f"An output is {value!r}. It must be a SymPy expression, an sg.Array, a number, "
                "or a list, tuple or dict of those; a traced function must return its result."
            )
        node = next(formulas) if flag else as_node(value)
        if isinstance(node, ComplexNode):
            node = Complex(*node)
        elif node.dtype == g.INT and not _holds_array(value):
            node = g.build(node.shape, g.to_real(g.element(node)))
        roots.append(node)
    return roots


def _holds_formulas(items: list[Any]) -> bool:
    """Whether it has only expressions, or beside numbers and lists one with I in it."""
    if all(isinstance(item, sp.Expr) for item in items):
        return True
    return Complexity(is_declared_complex)(items)


def _holds_array(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, Array)


def _input_of(declared: Declared) -> Input:
    own = Input(declared.name, _symbol_of(declared))
    return own._replace(assumption=declared.leaves[0].assumption) if declared.shape is None else own


def _symbol_of(declared: Declared) -> Any:
    symbols = [leaf.symbol for leaf in declared.leaves]
    if declared.shape is None:
        return symbols[0]
    return sp.ImmutableDenseNDimArray(symbols, declared.shape) if declared.shape else symbols[0]


_NOT_WHOLE = "{} is used as an index, so it must be a whole number."


class _Numbering:
    """Gives the inputs their positions, and finds what replaces each leaf of the outputs."""

    def __init__(self, declared: Sequence[Declared], roots: Sequence[Node]) -> None:
        order = g.walk(roots)
        self.uses: dict[Hashable, list[Node]] = {}
        for node in order:
            if node.op is Op.INPUT:
                self.uses.setdefault(node.identity, []).append(node)
        if any(node.op is Op.SCAN for node in order):
            order = g.walk_steps(roots)
        self.has_names = any(node.op is Op.NAME for node in order)
        self.mapping: dict[Node, Node] = {}
        self.leaves: dict[Hashable, Node] = {}
        self.size_symbols: dict[str, Any] = {}

        own = [self.node_of(one.leaves[0]) if one.shape is None else None for one in declared]
        in_shapes = g.sizes_in([length for node in own if node for length in node.shape])
        self.used_sizes = [
            *in_shapes,
            *(n for n in order if n.op is Op.SIZE and not g.is_dynamic_size(n)),
        ]
        self.sizes: dict[str, Node] = {}
        for size in sorted(self.used_sizes, key=lambda size: size.named_size):
            self.sizes.setdefault(size.size_name, size)
        self.mapping |= {s: self.sizes[s.size_name] for s in self.used_sizes}
        self.decided = {size.size_name for size in in_shapes}
        for one in declared:
            self.note_sizes(one)
        self.inputs = tuple(
            [
                self.entries(k, one) if node is None else self.whole(k, one.leaves[0], node)
                for k, (one, node) in enumerate(zip(declared, own))
            ]
        )
        self.bind_others(declared)
        refuse_unbound(self.inputs, list(dict.fromkeys(self.mapping[s] for s in self.used_sizes)))
        self.mapping = {old: new for old, new in self.mapping.items() if old is not new}

    def node_of(self, leaf: Leaf) -> Node:
        """A symbol is an integer if any use of it needs that."""
        uses = self.uses.get(leaf.identity, [])
        if leaf.node is not None:
            return leaf.node
        return min(uses, key=lambda n: n.dtype != g.INT) if uses else expressions.leaf(leaf.symbol)

    def note_sizes(self, declared: Declared) -> None:
        for leaf in declared.leaves if declared.shape is None else ():
            for length in getattr(leaf.symbol, "shape", None) or ():
                for symbol in getattr(length, "free_symbols", ()):
                    self.size_symbols.setdefault(symbol.name, symbol)

    def size_for(self, leaf: Leaf, node: Node) -> Node | None:
        """The size that a scalar input is. A real one may just share its name with a size."""
        name = leaf.identity if leaf.node else getattr(leaf.symbol, "name", None)
        if node.shape or name not in self.sizes:
            return None
        if leaf.node is not None:
            return self.sizes[name] if node.dtype == g.INT else None
        if not isinstance(leaf.symbol, sp.Symbol):
            return None
        is_size = leaf.symbol.is_integer or node.dtype == g.INT or name not in self.decided
        is_size = is_size or self.size_symbols.get(name) == leaf.symbol
        return self.sizes[name] if is_size or g.size(name, True) in self.mapping else None

    def whole(self, k: int, leaf: Leaf, node: Node) -> Node:
        new = self.size_for(leaf, node)
        if new is not None:
            if new in self.leaves.values():
                raise InputError(f"Two inputs are called {new}, which is a size. Rename one.")
            self.size_symbols[new.size_name] = leaf.symbol
        new = new or g.variable(k, node.dtype, g.replace(node.shape, self.mapping))
        self.assign(leaf, new)
        return new

    def entries(self, k: int, declared: Declared) -> Node:
        nodes = [self.node_of(leaf) for leaf in declared.leaves]
        dtypes = {node.dtype for node in nodes}
        new = g.variable(k, dtypes.pop() if len(dtypes) == 1 else g.REAL, declared.shape or ())
        positions = np.ndindex(declared.shape or ())
        for leaf, node, position in zip(declared.leaves, nodes, positions):
            if self.size_for(leaf, node):
                raise InputError(
                    f"{leaf.identity} is used as a size, so it must be an input of its own, "
                    f"not an entry of {declared.name}."
                )
            self.assign(leaf, g.read(new, position))
        return new

    def assign(self, leaf: Leaf, value: Node) -> None:
        self.leaves.setdefault(str(leaf.identity) if leaf.node else leaf.identity, value)
        for use in self.uses.pop(leaf.identity, []):
            if leaf.node is not None and use is not leaf.node:
                raise InputError(
                    f"Two arrays are called {leaf.identity}: the input, of shape "
                    f"{g.shape_text(leaf.node.shape)} and kind {leaf.node.dtype}, and another of "
                    f"shape {g.shape_text(use.shape)} and kind {use.dtype}. Rename one."
                )
            self.stand_for(use, value, leaf.identity)

    def stand_for(self, use: Node, value: Node, text: Any) -> None:
        if len(use.shape) != len(value.shape):
            raise ShapeError(
                f"{text} is used with {len(use.shape)} and with {len(value.shape)} indices."
            )
        if use.dtype != value.dtype:
            scalar = g.element(value)
            converted = g.convert(scalar, use.dtype)
            if use.dtype == g.INT:
                is_whole = g.equal(g.to_real(converted), scalar)
                diagnostic = g.Diagnostic("shape", _NOT_WHOLE.format(text))
                converted = g.require(is_whole, converted, diagnostic)
            value = g.build(value.shape, converted)
        self.mapping[use] = value

    def bind_others(self, declared: Sequence[Declared]) -> None:
        """What is left is a size used as a number, the `to_sympy()` of an array, or a mistake."""
        arrays = {
            leaf.symbol: self.leaves[str(leaf.identity)]
            for one in declared
            for leaf in one.leaves
            if leaf.node is not None and self.uses
        }
        named = {
            str(own_name(leaf.symbol)): node
            for one, node in zip(declared, self.inputs)
            for leaf in one.leaves
            if isinstance(leaf.symbol, sp.IndexedBase)
        }
        strangers = []
        for identity, uses in self.uses.items():
            name = identity.name if isinstance(identity, sp.Symbol) else identity
            for use in uses:
                if identity in arrays:
                    self.stand_for(use, arrays[identity], identity)
                    self.mapping |= dict(zip(use.shape, arrays[identity].shape))
                elif array := as_matrix(use, named):
                    self.stand_for(use, array, identity)
                elif (
                    name in self.sizes
                    and not use.shape
                    and (use.dtype == g.INT or name != identity)
                ):
                    self.stand_for(use, self.sizes[name], identity)
                    self.size_symbols.setdefault(name, Array(use).to_sympy())
                else:
                    strangers.append(identity)
        if strangers:
            raise _free_symbols(strangers, declared)
        self.used_sizes = [s for s in self.used_sizes if self.mapping[s].op is Op.SIZE]


def _free_symbols(strangers: Sequence[Any], declared: Sequence[Declared]) -> InputError:
    if not all(isinstance(one, str | sp.Basic) for one in strangers):
        return InputError(
            "The outputs use a value from inside the step of a scan. Return it from the step, or "
            "make it an input of the Function."
        )
    if functions := sorted(str(one) for one in strangers if isinstance(one, AppliedUndef)):
        return UndefinedFunctionError(
            f"The outputs use the undefined function {functions[0]}, which is no input. "
            "Add it to the inputs, replace it by a formula, or wrap a routine with sg.custom."
        )
    names = sorted({str(one) for one in strangers})
    own = {str(leaf.identity) for one in declared for leaf in one.leaves}
    twins = [name for name in names if name in own]
    hint = (
        f" An input is also called {twins[0]}, but is another object: SymPy tells symbols apart by "
        "their assumptions too."
        if twins
        else ""
    )
    several = len(names) > 1
    return InputError(
        f"The outputs use {listed(names)}, which {'are' if several else 'is'} not among the inputs."
        f"{hint} Add {'them' if several else 'it'} to the inputs, or substitute a value."
    )
