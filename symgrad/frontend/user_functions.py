"""A user's own `sympy.Function`: its value by an implementation or rewrite, slopes by `fdiff`."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import threading
from collections.abc import Callable, Iterator
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.errors import InputError, UnsupportedError
from symgrad.graph import Node
from symgrad.graph.functions import ScalarFunction, for_sympy
from symgrad.graph.functions.external import Callback
from symgrad.graph.functions.precise import as_real
from symgrad.graph.functions.table import is_sympys
from symgrad.graph.functions.template import Template
from symgrad.native.locks import lasting_lock

_rewriting = threading.local()
#: `evalf` changes mpmath's one global precision while it runs.
_evaluating = lasting_lock()


def constructor(func: Any) -> Callable[..., Node] | None:
    """What applies a function class of the user's to nodes. None for any other class."""
    if not isinstance(func, sp.FunctionClass) or is_sympys(func):
        return None
    return functools.partial(_apply, func)


def _own(func: Any, prefix: str) -> list[str]:
    """The names that start so and that the user's classes define."""
    classes = [kind for kind in func.__mro__ if not is_sympys(kind) and kind is not object]
    return [name for kind in classes for name in vars(kind) if name.startswith(prefix)]


def _apply(func: Any, *args: Node) -> Node:
    function, reals = UserFunction(func, len(args)), [g.to_real(arg) for arg in args]
    body = _body(function)
    if body is not None and not (_own(func, "fdiff") or _own(func, "_eval_derivative")):
        return Template(body)(reals)
    if body is None and not (hasattr(func, "_imp_") or _evaluates(func)):
        raise UnsupportedError(
            f"The function {func.__name__} has no value that can be compiled. Give it `_imp_` (as "
            "sympy.utilities.lambdify.implemented_function does), `_eval_evalf` or a rewrite in "
            "terms of other functions, or use sg.custom."
        )
    return g.apply("user", *reals, attr=function)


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


@functools.lru_cache(256)
def _body(function: UserFunction) -> Node | None:
    """The function as a formula in numbered inputs, if it has one that can be compiled."""
    from symgrad.frontend.expressions import from_sympy

    func, dummies = function.func, [sp.Dummy(real=True) for _ in range(function.arity)]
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
            if not any(node.shape or node.op == "index" for node in g.walk([body])):
                return g.to_real(body)
    finally:
        active.remove(function)
    return None


@dataclasses.dataclass(frozen=True)
class UserFunction:
    """The `attr` of a `user` node."""

    func: Any
    arity: int

    @property
    def name(self) -> str:
        return str(self.func.__name__)

    @property
    def key(self) -> int | None:
        """A changed formula under the same name is another function."""
        body = _body(self)
        return None if body is None else body.key

    @functools.cached_property
    def row(self) -> ScalarFunction:
        body, call = _body(self), _Implementation(self.func, self.arity)
        compute = call if body is None else lambda *args: Template(body)(args)
        return ScalarFunction(self.name, (), (), None, self.func, compute)

    def __hash__(self) -> int:
        # Hashing an undefined function imports a module, which fails while Python shuts down.
        return hash((self.name, self.arity))

    def __reduce__(self) -> tuple[Any, ...]:
        return UserFunction, (self.func, self.arity)


@dataclasses.dataclass(frozen=True)
class _Implementation(Callback):
    func: Any
    count: int

    @property
    def name(self) -> str:
        return f"user.{self.func.__name__}"

    @property
    def arity(self) -> int:
        return self.count

    def __hash__(self) -> int:
        return hash((self.name, self.count))

    def run(self, *args: float) -> float:
        if not hasattr(self.func, "_imp_"):
            return self._by_evalf(args)
        try:
            with np.errstate(all="ignore"):
                value = self.func._imp_(*map(np.float64, args))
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
        with _evaluating:
            value = self.func(*[sp.Float(arg, 20) for arg in args]).evalf(20)
        if value.has(self.func):
            raise UnsupportedError(f"{self.func.__name__}{args} does not evaluate to a number.")
        return as_real(lambda: value)
