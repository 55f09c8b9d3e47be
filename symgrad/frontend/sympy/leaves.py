"""The leaves of an expression, and what each is used as."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.tensor.array.expressions import ArraySymbol

from symgrad import graph as g
from symgrad.base.errors import ShapeError
from symgrad.frontend.sympy.complex_symbols import ComplexFoundError, Complexity
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.graph import Op

ARRAY_SYMBOLS = (sp.IndexedBase, sp.MatrixSymbol, ArraySymbol)


class Role(IntEnum):
    """What a leaf is used as. The last of its uses in this order decides its node."""

    REAL = 0
    INDEX = 1
    BOUND = 2
    SIZE = 3


def is_dynamic(expr: Any) -> bool:
    """Whether it is an unknown function of symbols, like `q(t)`, or a derivative of one."""
    variables: Sequence[Any] = ()
    if isinstance(expr, sp.Derivative):
        if not all(count.is_Integer for _, count in expr.variable_count):
            return False
        expr, variables = expr.expr, [variable for variable, _ in expr.variable_count]
    return (
        isinstance(expr, AppliedUndef)
        and not hasattr(expr, "_imp_")
        and all(isinstance(arg, sp.Symbol) for arg in expr.args)
        and all(variable in expr.args for variable in variables)
    )


def is_leaf(expr: Any) -> bool:
    return isinstance(expr, (sp.Symbol, sp.Idx, *ARRAY_SYMBOLS)) or is_dynamic(expr)


def unnamed_shape(base: sp.IndexedBase, rank: int) -> g.Shape:
    return tuple([g.size(f"{base.name}.shape[{axis}]") for axis in range(rank)])


class Leaves:
    """Gives each leaf one node, for all its uses."""

    def __init__(self, known: Mapping[Any, g.Node], is_complex: Callable[[Any], bool]) -> None:
        self.known = dict(known)
        #: Of a leaf and of an expression; and whether the conversion has met anything complex.
        self.is_complex, self.complexity = is_complex, Complexity(is_complex)
        self.has_complex = False
        self._roles: dict[Any, Role] = {}
        self._ranks: dict[Any, int] = {}
        self._changed = False
        #: The user's function classes, as they were when this conversion met them.
        self.functions: dict[Any, Any] = {}
        shapes = [length for node in self.known.values() for length in node.shape]
        self._sizes = {node.size_name for node in g.walk(shapes) if node.op is Op.SIZE}

    def restart(self) -> bool:
        """Whether a node that was handed out no longer stands for its leaf."""
        changed, self._changed = self._changed, False
        return changed

    def _role(self, obj: Any, role: Role) -> Role:
        if self.is_complex(obj):
            if self.has_complex:
                raise unsupported(obj, "it is complex, but is used as an index or a real number.")
            raise ComplexFoundError
        before = self._roles.setdefault(obj, role)
        if role > before:
            self._roles[obj], self._changed = role, True
        return max(role, before)

    def scalar(self, obj: Any, role: Role, generic: bool) -> g.Node:
        known = self.known.get(obj)
        if known is not None and known.plain and not generic:
            return known
        role = self._role(obj, role)
        if role >= Role.BOUND and isinstance(obj, sp.Symbol):
            return g.size(obj.name, signed=role == Role.BOUND and obj.name not in self._sizes)
        if known is not None and not generic:
            return known
        return g.variable(obj, g.INT if role else g.REAL)

    def array(self, obj: Any, shape: g.Shape | int, role: Role, generic: bool) -> g.Node:
        """`shape` is a rank if the leaf declares none."""
        rank = shape if isinstance(shape, int) else len(shape)
        known = self.known.get(obj)
        if known is not None:
            node = g.variable(obj, known.dtype, known.shape) if generic else known
        else:
            lengths = shape
            if isinstance(lengths, int):
                lengths = unnamed_shape(obj, self._ranks.setdefault(obj, rank))
            node = g.variable(obj, g.INT if self._role(obj, role) else g.REAL, lengths)
        if len(node.shape) != rank and not isinstance(obj, sp.MatrixSymbol):
            raise ShapeError(
                f"{excerpt(obj)} is used with {len(node.shape)} and with {rank} indices. "
                "Give it one index for each of its axes, everywhere."
            )
        return node
