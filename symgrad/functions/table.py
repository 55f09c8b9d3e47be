"""What a row of the table is, and how rows are declared, found and applied.

A row is an op of the graph. An alias is only a spelling: `make` writes it out in rows at once.
SymPy derives a row's slopes from its formula. The care that floating point needs goes into
`compute`, if need be that of a row which exists only to be a slope. Where that is not enough, the
row has a slope of its own, and says why: `no_formula`, `unsafe` or `slower`.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import sympy as sp
from sympy.core.function import UndefinedFunction

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph import Node, Operand

#: A value, a (mask, value) that is not selected outside the mask, or None for zero everywhere.
Slope: TypeAlias = Node | tuple[Node, Node] | None
#: From a node and its arguments to its slope in one of them.
Rule: TypeAlias = Callable[..., Slope]
#: From a row's arguments to where a formula holds, and that formula.
Shortcut: TypeAlias = Callable[..., tuple[Node, Node]]


@dataclasses.dataclass(frozen=True)
class OwnSlope:
    """A slope that is written out in its row, with the reason why SymPy's will not do."""

    reason: Literal["no formula", "unsafe", "slower"]
    detail: str
    rule: Rule


def no_formula(rule: Rule) -> OwnSlope:
    """SymPy leaves the slope unevaluated, or writes it in functions that are not in the table."""
    return OwnSlope("no formula", "", rule)


def unsafe(how: str, rule: Rule) -> OwnSlope:
    """SymPy's form, or one of its next two derivatives, overflows, cancels or is NaN."""
    return OwnSlope("unsafe", how, rule)


def slower(why: str, rule: Rule) -> OwnSlope:
    """SymPy's form is as good, but takes longer to run, or to derive for a very common row."""
    return OwnSlope("slower", why, rule)


@dataclasses.dataclass(frozen=True)
class Missing:
    """A slope that neither SymPy nor the row has."""

    function: str
    argument: str

    def error(self) -> UnsupportedError:
        return UnsupportedError(
            f"{self.function} cannot be differentiated in its {self.argument}. "
            "Leave that out of wrt, or wrap it in sg.stop_gradient."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Spelling:
    """The ways in which users write a function."""

    name: str
    #: The names of SymPy's classes. Names, so that nothing need be imported to hold them.
    classes: tuple[str, ...]
    #: Ufuncs, as "numpy.exp" or "scipy.special.erf".
    ufuncs: tuple[str, ...]
    #: Turns operands into something simpler than the row, or gives None. All that an alias has.
    simplify: Callable[..., Node | None] | None


@dataclasses.dataclass(frozen=True, eq=False)
class ScalarFunction(Spelling):
    """A real function of real arguments."""

    #: The same function of SymPy expressions.
    sympy: Callable[..., Any]
    #: The node in terms of other rows. None if emitters or `functions.mathlib.ROUTINES` provide it.
    compute: Callable[..., Node] | None = None
    #: By argument. Where there is none, SymPy derives the slope.
    slopes: dict[int, OwnSlope | Missing] = dataclasses.field(default_factory=dict)
    #: One that serves for all the arguments: its rule takes the node and a position.
    every_slope: OwnSlope | None = None
    #: Another row, to be used wherever its formula appears in what SymPy derives.
    in_terms_of: str | None = None
    #: The function on NumPy arrays, where that is not its first ufunc.
    numeric: Callable[..., Any] | None = None
    #: Whether its ufuncs cover less than the row does, so that `row_values` must follow `compute`.
    by_recipe: bool = False
    #: How many of the first arguments are always constants, such as the order of a derivative.
    static: int = 0
    #: The function of an mpmath context and numbers, for what `precise` is asked to do.
    precise: Callable[..., Any] | None = None
    #: Quicker ways to some of its derivatives, by their orders.
    partials: dict[tuple[int, ...], Shortcut] = dataclasses.field(default_factory=dict)
    #: Turns its derivative into a graph, if that may hold more than `forms.read_form` knows.
    read: Callable[..., Node] | None = None

    def own_slope(self, k: int) -> OwnSlope | Missing | None:
        """What stands in the place of SymPy's derivative in argument k, if anything does."""
        own = self.slopes.get(k, self.every_slope)
        if not isinstance(own, OwnSlope | Missing | None):
            raise TypeError(f"A slope of {self.name} needs a reason: no_formula, unsafe or slower.")
        return own


FUNCTIONS: dict[str, ScalarFunction] = {}
OPERATIONS: dict[str, g.Operation] = {}
ALIASES: dict[str, Spelling] = {}
_BY_CLASS: dict[str, str] = {}
_BY_UFUNC: dict[str, str] = {}


def declare(
    name: str, sympy: Any, spelled: str = "", simplify: Any = None, **fields: Any
) -> ScalarFunction:
    """Adds a row. `spelled` lists "sp.Class", "np.ufunc" and "sc.ufunc" (SciPy's special)."""
    FUNCTIONS[name] = ScalarFunction(name, *_register(name, spelled), simplify, sympy, **fields)
    # Nodes of a row without a formula hold one of their own.
    OPERATIONS[name] = op = g.Operation(name, "*real", g.REAL, None if sympy else "function")
    if simplify:
        op.rebuild = lambda _, args: make(name, *args)
    return FUNCTIONS[name]


def alias(name: str, spelled: str, written_out: Callable[..., Any]) -> None:
    """Adds an alias. One for a ufunc of several results gives a tuple of nodes."""
    ALIASES[name] = Spelling(name, *_register(name, spelled), written_out)


def _register(name: str, spelled: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    modules = {"np": "numpy", "sc": "scipy.special"}
    words = [word.split(".", 1) for word in spelled.split()]
    classes = tuple(word for prefix, word in words if prefix == "sp")
    ufuncs = tuple(f"{modules[prefix]}.{word}" for prefix, word in words if prefix != "sp")
    _BY_CLASS.update(dict.fromkeys(classes, name))
    _BY_UFUNC.update(dict.fromkeys(ufuncs, name))
    return classes, ufuncs


def load(path: str) -> Any:
    """The object of a dotted name."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def row_of(node: Node) -> ScalarFunction:
    """The node's row. A user's own function, a partial derivative and a call to C hold theirs."""
    return FUNCTIONS[node.op] if node.attr is None else node.function.row


def apply(name: str, *operands: Operand, attr: Any = None) -> Node:
    """The row of that name on real arguments, as it stands."""
    return g.intern(OPERATIONS[name], tuple([g.to_real(x) for x in operands]), attr, g.REAL)


def make(name: str, *operands: Operand) -> Node:
    """The function of that name applied to scalars, simplified."""
    nodes = [g.constant(operand) for operand in operands]
    simplify = (FUNCTIONS.get(name) or ALIASES[name]).simplify
    return (simplify(*nodes) if simplify else None) or apply(name, *nodes)


def for_sympy(func: Any) -> Callable[..., Node] | None:
    """The constructor for one of SymPy's own function classes, if it is in the table."""
    name = _BY_CLASS.get(getattr(func, "__name__", ""))
    return functools.partial(make, name) if name and is_sympys(func) else None


def is_sympys(func: Any) -> bool:
    """Whether a class is part of SymPy, and not a user's of the same name."""
    module = getattr(func, "__module__", None) or ""
    return module.startswith("sympy.") and not isinstance(func, UndefinedFunction)


def for_ufunc(ufunc: Any) -> Callable[..., Any] | None:
    """The constructor for a ufunc of NumPy or SciPy. It gives a tuple where the ufunc does."""
    word = getattr(ufunc, "__name__", "")
    # A user who holds one of SciPy's has imported it. Its private ones are behind its wrappers.
    for module in ("numpy", "scipy.special", "scipy.special._ufuncs"):
        name = _BY_UFUNC.get(f"{module}.{word}")
        if name and getattr(sys.modules.get(module), word, None) is ufunc:
            return functools.partial(make, name)
    return None


def flat(*_: Node) -> None:
    """The slope of a step."""


def derivative(function: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """The SymPy form of a row whose arguments are the order of a derivative and its place."""
    x = sp.Dummy(real=True)
    form = functools.cache(lambda n: sp.diff(function(x), x, n))
    return lambda n, at: form(int(n)).xreplace({x: sp.sympify(at)})


declare("user", None)
