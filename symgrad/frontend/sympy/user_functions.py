"""A user's own `sympy.Function`: its value by an implementation or rewrite, slopes by `fdiff`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import numbers
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError, UnsupportedError
from symgrad.frontend.sympy.walk import from_sympy
from symgrad.functions import ScalarFunction
from symgrad.functions.external import Callback
from symgrad.functions.precise import as_real
from symgrad.functions.table import apply, for_sympy, is_sympys
from symgrad.functions.template import Template
from symgrad.graph import Node, Op
from symgrad.graph.scalar import evaluating

_MOST_CLASSES = 16
_rewriting = threading.local()


def constructor(func: Any, met: dict[Any, UserFunction]) -> Callable[..., Node] | None:
    """What applies a function class of the user's to nodes. None for any other class."""
    if not isinstance(func, sp.FunctionClass) or is_sympys(func):
        return None
    return functools.partial(_apply, func, met)


def _own(func: Any, prefix: str) -> list[str]:
    """The names that start so and that the user's classes define."""
    classes = [kind for kind in func.__mro__ if not is_sympys(kind) and kind is not object]
    return [name for kind in classes for name in vars(kind) if name.startswith(prefix)]


def _methods(func: Any) -> tuple[Any, ...]:
    """What tells an edit of the class from a copy of it, such as cloudpickle makes."""
    names = [name for prefix in ("_imp_", "_eval_", "fdiff") for name in _own(func, prefix)]
    methods = {name: getattr(func, name) for name in sorted(names)}
    return tuple([(name, getattr(method, "__code__", None)) for name, method in methods.items()])


def _apply(func: Any, met: dict[Any, UserFunction], *args: Node) -> Node:
    if (func, len(args)) not in met:
        met[func, len(args)] = UserFunction(func, len(args))
    function, reals = met[func, len(args)], [g.to_real(arg) for arg in args]
    body = function.body
    if body is not None and not (_own(func, "fdiff") or _own(func, "_eval_derivative")):
        return Template(body)(reals)
    if body is None and not (hasattr(func, "_imp_") or _evaluates(func)):
        raise UnsupportedError(
            f"The function {func.__name__} has no value that can be compiled. Give it `_imp_` (as "
            "sympy.utilities.lambdify.implemented_function does), `_eval_evalf` or a rewrite in "
            "terms of other functions, or use sg.custom."
        )
    return apply("user", *reals, attr=function)


def _evaluates(func: Any) -> bool:
    # SymPy evaluates a class by the mpmath function of the same name.
    named = not issubclass(func, sp.core.function.AppliedUndef) and hasattr(mpmath, func.__name__)
    return bool(named or _own(func, "_eval_evalf") or _own(func, "_eval_mpmath"))


def _rewrites(func: Any, dummies: list[sp.Dummy]) -> Iterator[Any]:
    applied = func(*dummies)
    yield applied
    for name in _own(func, "_eval_rewrite_as_"):
        yield getattr(applied, name)(*dummies)
    if _own(func, "_eval_rewrite"):
        # This method is asked with a target, and does not say which ones it knows.
        for target in (sp.Piecewise, sp.exp, sp.log, sp.Pow, sp.sqrt, sp.sin, sp.cos, sp.tan):
            yield applied.rewrite(target)
        for target in (sp.tanh, sp.erf, sp.gamma, sp.Abs, sp.Max, sp.Add, sp.Mul, sp.Sum):
            yield applied.rewrite(target)
    yield applied.doit()
    yield sp.expand_func(applied)
    if not _evaluates(func):
        yield from (kind(*dummies) for kind in func.__mro__ if for_sympy(kind))


def _body(func: Any, arity: int) -> Node | None:
    """The function as a formula in numbered inputs, if it has one that can be compiled."""
    function, dummies = (func, arity), [sp.Dummy(real=True) for _ in range(arity)]
    given = getattr(func, "_imp_", None)
    active = _rewriting.__dict__.setdefault("functions", set())
    if function in active or not (given is None or isinstance(given, sp.Lambda)):
        return None
    active.add(function)
    try:
        for form in [given(*dummies)] if given else _rewrites(func, dummies):
            form = form if form is None else sp.sympify(form, strict=True)
            if form is None or form.has(func) or not form.free_symbols <= set(dummies):
                continue
            try:
                body = from_sympy(form, {d: g.variable(k) for k, d in enumerate(dummies)})
            except UnsupportedError:
                continue
            if not any(node.shape or node.op is Op.INDEX for node in g.walk([body])):
                return g.to_real(body)
    finally:
        active.remove(function)
    return None


def _slopes(func: Any, arity: int) -> list[Any]:
    # New dummies get past SymPy's cache, and fixed ones make the results comparable.
    dummies = [sp.Dummy(real=True) for _ in range(arity)]
    fixed = dict(zip(dummies, sp.symbols(f"slot:{arity}", real=True)))
    slopes = []
    for dummy in dummies:
        # A slope that fails is reported when it is asked for.
        with contextlib.suppress(Exception):
            slopes.append(sp.diff(func(*dummies), dummy).xreplace(fixed).as_dummy())
    return slopes


def _meaning(func: Any, arity: int) -> list[Any]:
    """What the class gives today for its value and slopes, and so the classes that those use."""
    reached, meaning = [(func, arity)], list[Any]()
    for kind, count in reached:
        if len(meaning) > _MOST_CLASSES:
            return [object()]  # Each slope makes a new class.
        slopes = _slopes(kind, count)
        given = getattr(kind, "_imp_", None)
        meaning.append((kind, count, given, _methods(kind), _body(kind, count), slopes))
        for part in itertools.chain(*map(sp.preorder_traversal, slopes)):
            if constructor(part.func, {}) and (part.func, len(part.args)) not in reached:
                reached.append((part.func, len(part.args)))
    return meaning


@dataclasses.dataclass(eq=False)
class UserFunction:
    """The `attr` of a `user` node.

    Two are equal only if the class meant the same when each was made. So nothing that was derived
    from it is used again after an edit to it, or to anything that its methods read.
    """

    func: Any
    arity: int

    def __post_init__(self) -> None:
        func = self.func
        self.name = str(func.__name__)
        self.body = body = _body(func, self.arity)
        self._meaning = _meaning(func, self.arity)
        self.key = None if body is None else body.key
        call = _Implementation(func, self.arity, getattr(func, "_imp_", None), _methods(func))
        compute = call if body is None else lambda *args: Template(body)(args)
        self.row = ScalarFunction(self.name, (), (), None, call.unedited, compute, read=from_sympy)

    # Nodes that die at exit are still looked up, when the names that SymPy needs may be gone.
    def __eq__(self, other: Any, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> bool:
        if is_finalizing():
            return self is other
        return isinstance(other, UserFunction) and self._meaning == other._meaning

    def __hash__(self) -> int:
        return hash((self.name, self.arity))

    def __reduce__(self) -> tuple[Any, ...]:
        return UserFunction, (self.func, self.arity)


@dataclasses.dataclass(frozen=True)
class _Implementation(Callback):
    func: Any
    count: int
    #: `_imp_` and the other methods, as they were when the formula was read.
    given: Any
    methods: tuple[Any, ...]

    @property
    def name(self) -> str:
        return f"user.{self.func.__name__}"

    @property
    def signature(self) -> str:
        return "d" * self.count

    def __hash__(self) -> int:
        # Hashing an undefined function imports a module, which fails while Python shuts down.
        return hash((self.name, self.count))

    def unedited(self, *args: Any) -> Any:
        """The class, applied. An old value must not go with a new slope, nor the other way."""
        if _methods(self.func) != self.methods:
            raise InputError(
                f"The class {self.func.__name__} has been edited since this Function was made. "
                "Make the Function again."
            )
        return self.func(*args)

    def run(self, *args: float) -> float:
        if self.given is None:
            return self._by_evalf(args)
        try:
            with np.errstate(all="ignore"):
                value = self.given(*map(np.float64, args))
        except ValueError as error:
            # Branches that are not taken are computed too, so leaving the domain is no error.
            if not str(error).startswith(("math domain error", "expected a ")):
                raise
            return math.nan
        if isinstance(value, float):
            return value
        if np.ndim(value) or not isinstance(np.asarray(value).item(), numbers.Number | sp.Expr):
            raise InputError(f"{self.func.__name__}{args} returned {value!r}, not one number.")
        return as_real(lambda: value)

    def _by_evalf(self, args: tuple[float, ...]) -> float:
        if any(map(math.isnan, args)):
            return math.nan
        with evaluating:
            value = self.unedited(*[sp.Float(arg, 20) for arg in args]).evalf(20)
        if value.has(self.func):
            raise UnsupportedError(f"{self.func.__name__}{args} does not evaluate to a number.")
        return as_real(lambda: value)
