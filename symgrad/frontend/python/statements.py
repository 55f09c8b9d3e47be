"""Statements, and calls of the functions that hold them."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import (
    attributes,
    branches,
    calls,
    handles,
    library,
    loops,
    native,
    operators,
    patterns,
    source,
)
from symgrad.frontend.python.captured import is_library
from symgrad.frontend.python.endless import CycleFinder
from symgrad.frontend.python.expressions import CallFrame, ExpressionReading
from symgrad.frontend.python.values import MISSING, Conditional, Jump, Raised, Restart

_MOST_YIELDS = 10_000
_KINDS = inspect.Parameter


class Closure(native.Interpreted):
    """A function that the code defines while it is read."""

    def __init__(
        self,
        r: Execution,
        tree: source.Syntax,
        frame: CallFrame,
        defaults: Sequence[Any],
        named: dict[str, Any],
    ) -> None:
        self.r, self.tree, self.frame = r, tree, frame
        self._detached: types.FunctionType | None = None
        self.__name__ = self.__qualname__ = getattr(tree, "name", "<lambda>")
        self.__signature__ = _signature(tree.args, defaults, named)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.r.run(
            self.tree, self.frame.function, self.frame, self.__signature__, args, kwargs
        )

    def detached(self, convert: Callable[[Any], Any]) -> types.FunctionType:
        """A real function, for code that keeps it. `convert` makes the values of its cells."""
        if self._detached is None:
            r, code = self.r, self.tree.code  # type: ignore[union-attr]
            cells = tuple([types.CellType() for _ in code.co_freevars])
            self._detached = own = types.FunctionType(
                code, self.frame.function.__globals__, None, None, cells
            )
            for name, cell in zip(code.co_freevars, cells):
                with contextlib.suppress(NameError):
                    cell.cell_contents = convert(
                        r.within(self.frame, functools.partial(r.load, name))
                    )
            given = [p for p in self.__signature__.parameters.values() if p.default is not p.empty]
            own.__defaults__ = tuple(
                [convert(p.default) for p in given if p.kind != p.KEYWORD_ONLY]
            )
            own.__kwdefaults__ = {
                p.name: convert(p.default) for p in given if p.kind == p.KEYWORD_ONLY
            }
        return self._detached


def _signature(
    given: ast.arguments, defaults: Sequence[Any], named: dict[str, Any]
) -> inspect.Signature:
    kinds: list[tuple[ast.arg, Any]] = [(a, _KINDS.POSITIONAL_ONLY) for a in given.posonlyargs] + [
        (a, _KINDS.POSITIONAL_OR_KEYWORD) for a in given.args
    ]
    named = named | dict(zip([a.arg for a, _ in kinds[::-1]], defaults[::-1]))
    kinds += [(given.vararg, _KINDS.VAR_POSITIONAL)] if given.vararg else []
    kinds += [(a, _KINDS.KEYWORD_ONLY) for a in given.kwonlyargs]
    kinds += [(given.kwarg, _KINDS.VAR_KEYWORD)] if given.kwarg else []
    return inspect.Signature(
        [_KINDS(a.arg, kind, default=named.get(a.arg, _KINDS.empty)) for a, kind in kinds]
    )


@functools.lru_cache(4096)
def _is_readable(tree: source.Syntax) -> bool:
    """Syntax that has no method here, as that of a later Python, is left to Python itself."""
    body = tree.body if isinstance(tree.body, list) else [tree.body]
    nodes = [node for part in body for node in ast.walk(part)]
    return not any(
        isinstance(node, ast.MatchMapping | ast.MatchStar)
        or (isinstance(node, ast.stmt | ast.expr) and not _has_method(node))
        or _uses_type_parameter(node)
        for node in nodes
    )


def _has_method(node: ast.AST) -> bool:
    return isinstance(node, ast.Starred) or hasattr(Execution, type(node).__name__)


def _uses_type_parameter(node: Any) -> bool:
    names = {own.name for own in getattr(node, "type_params", ())}
    body = getattr(node, "body", ()) if names else ()
    return any(getattr(own, "id", "") in names for part in body for own in ast.walk(part))


class Execution(ExpressionReading):
    #: How deep Python itself would let the calls go.
    deepest: int

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call(self, self._read, function, args, kwargs)

    def _read(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        tree = source.syntax_of(function.__code__, function.__globals__)
        defaults, named = function.__defaults__ or (), function.__kwdefaults__ or {}
        if not is_library(function):
            self.captured.attribute(function, "__code__", function.__code__)
            for name, own in ("__defaults__", defaults), ("__kwdefaults__", named):
                self.captured.attribute(function, name, own) if own else None
            defaults, named = tuple(self.iterate(defaults)), self.call(dict, named)
        if tree is None or not _is_readable(tree):
            load = functools.partial(self._outer_variable, function)
            return handles.run(self, function, defaults, named, args, kwargs, load)
        return self.run(tree, function, None, _signature(tree.args, defaults, named), args, kwargs)

    def _outer_variable(self, function: types.FunctionType, name: str, *value: Any) -> Any:
        """Gets or sets a global or a cell."""
        frame = CallFrame(self, function, frozenset(), None)
        return self.within(frame, lambda: self.store(name, *value) if value else self.load(name))

    def closure(self, tree: source.Syntax) -> Any:
        named = {
            a.arg: self.evaluate(d)
            for a, d in zip(tree.args.kwonlyargs, tree.args.kw_defaults)
            if d
        }
        return Closure(self, tree, self.frame, self._all(tree.args.defaults), named)

    def run(
        self,
        tree: source.Syntax,
        function: Any,
        parent: CallFrame | None,
        signature: inspect.Signature,
        args: Any,
        kwargs: Any,
    ) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        own, declared = source.local_names(tree)
        frame = CallFrame(self, function, own, parent, declared)
        frame.variables.update(bound.arguments)
        frame.first = frame.first if parent else args[0] if args else None
        if isinstance(tree, ast.FunctionDef) and source.is_generator(tree):
            frame.flags["yielded"] = self.heap.born([])

        def body() -> None:
            if isinstance(tree.body, list):
                self.execute(tree.body)
            self.put(
                frame.flags,
                "result",
                None if isinstance(tree.body, list) else self.chosen(tree.body),
            )

        self.count_step(self.site)
        if len(self.callers) > self.deepest:
            raise RecursionError
        site, open_loops, self.loops = self.site, self.loops, []
        self.callers.append(site)
        try:
            self.within(frame, lambda: branches.to_boundary(self, body))
        finally:
            self.loops = open_loops
            self.callers.pop()
        self.site = site
        if "yielded" in frame.flags:
            return library.lazy(self, self.iterate(frame.flags["yielded"]))
        result = frame.flags["result"]
        return self.resolved(result.value if type(result) is Conditional else result)

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.site = self.spot(statement, "statement")
            getattr(self, type(statement).__name__)(statement)

    def Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def Yield(self, node: ast.Yield) -> None:
        """A generator is run to its end at once."""
        if len(own := self.frame.flags["yielded"]) > _MOST_YIELDS:
            self.refuse("this generator does not seem to end")
        self.method(own, "append", node.value and self.evaluate(node.value))

    def YieldFrom(self, node: ast.YieldFrom) -> None:
        self.method(self.frame.flags["yielded"], "extend", self.evaluate(node.value))

    def Pass(self, _: ast.stmt) -> None:
        pass

    Global = Nonlocal = Pass

    def Assign(self, node: ast.Assign) -> None:
        value = self.lazily(node.value)
        for target in node.targets:
            self.assign(target, value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.chosen(node.value))

    def AugAssign(self, node: ast.AugAssign) -> None:
        def updated(old: Any) -> Any:
            other, self.site = self.evaluate(node.value), self.spot(node, "store")
            return operators.in_place(self, operators.OPERATORS[type(node.op)], old, other)

        match node.target:
            case ast.Name(name):
                self.store(name, updated(native.forced(self.load(name))))
            case ast.Attribute(owner, name):
                thing, name = self.evaluate(owner), self._mangled(name)
                attributes.set_attribute(
                    self, thing, name, updated(native.forced(self.attribute(thing, name)))
                )
            case ast.Subscript(owner, index):
                at = self.index_of(thing := self.evaluate(owner), index)
                old = native.forced(self.subscript(thing, at))
                new = updated(old)
                is_view = (
                    isinstance(old, np.ndarray)
                    and isinstance(thing, np.ndarray)
                    and operators.shares_memory(old, thing)
                )
                if not (new is old and is_view):
                    operators.set_item(self, thing, at, new)

    def Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.store(target.id, MISSING)
            elif isinstance(target, ast.Subscript):
                thing, key = self.evaluate(target.value), self.evaluate(target.slice)
                self.method(thing, "pop" if isinstance(thing, dict) else "__delitem__", key)
            elif isinstance(target, ast.Attribute):
                attributes.store_attribute(self, self.evaluate(target.value), target.attr, MISSING)

    def FunctionDef(self, node: ast.FunctionDef) -> None:
        function = self.closure(node)
        for decorator in reversed(self._all(node.decorator_list)):
            function = self.call(decorator, function)
        self.store(node.name, function)

    def Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = builtins.__import__(alias.name, fromlist=["_"] * bool(alias.asname))
            self.store(alias.asname or alias.name.partition(".")[0], module)

    def ImportFrom(self, node: ast.ImportFrom) -> None:
        names = [alias.name for alias in node.names]
        module = builtins.__import__(
            node.module or "", self.frame.function.__globals__, None, names, node.level
        )
        for alias in node.names:
            self.store(alias.asname or alias.name, self.attribute(module, alias.name))

    def Return(self, node: ast.Return) -> None:
        self.put(self.frame.flags, "result", node.value and self.chosen(node.value))
        self.put(self.frame.flags, "returned", True)
        raise Jump

    def Break(self, _: ast.Break) -> None:
        self.put(self.loops[-1], "broke", True)
        raise Jump

    def Continue(self, _: ast.Continue) -> None:
        raise Jump

    def If(self, node: ast.If) -> None:
        sides = (lambda: self.execute(node.body)), (lambda: self.execute(node.orelse))
        branches.branch(self, self.spot(node, "if"), self.test(node.test), *sides)

    def Match(self, node: ast.Match) -> None:
        subject = self.chosen(node.subject)

        def cases(k: int) -> None:
            if k < len(node.cases):
                own = node.cases[k]
                site, holds = (
                    self.spot(own.pattern, "case"),
                    patterns.matches(self, own.pattern, subject),
                )
                if own.guard and holds is not g.FALSE:
                    holds &= g.constant(self.test(own.guard))
                branches.branch(
                    self, site, holds, lambda: self.execute(own.body), lambda: cases(k + 1)
                )

        cases(0)

    def _loop(self, node: ast.For | ast.While, kind: str) -> loops.PythonLoop:
        site, flags, frames = self.spot(node, kind), self.frame.flags, [self.frame]
        while parent := frames[-1].parent:
            frames.append(parent)
        scopes = [frame.variables for frame in frames]
        # A generator's loop may well be endless.
        cycles = None if "yielded" in flags else CycleFinder(self, site, node, scopes)
        return loops.PythonLoop(self, site, flags, lambda: self.execute(node.body), cycles)

    def For(self, node: ast.For) -> None:
        loop = self._loop(node, "for")
        bind = lambda item: self.assign(node.target, item)
        loop.over(self.evaluate(node.iter), bind, source.is_innermost(node), source.may_leave(node))
        loop.finish((lambda: self.execute(node.orelse)) if node.orelse else None)

    def While(self, node: ast.While) -> None:
        loop = self._loop(node, "while")
        loop.while_true(lambda: self.test(node.test))
        loop.finish((lambda: self.execute(node.orelse)) if node.orelse else None)

    def Assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            self._before_raising()
            raise self.call(AssertionError, *[self.evaluate(node.msg)] if node.msg else [])

        if __debug__:
            branches.branch(
                self, self.spot(node, "assert"), self.test(node.test), lambda: None, fail
            )

    def _before_raising(self) -> None:
        if self.guesses and not self.is_handled:
            raise Raised

    def Raise(self, node: ast.Raise) -> None:
        self._before_raising()
        if node.exc is None:
            raise self.frame.flags.get("error") or RuntimeError("No active exception to reraise")
        error = self.evaluate(node.exc)
        if node.cause:
            raise error from self.evaluate(node.cause)
        raise error

    def Try(self, node: ast.Try) -> None:
        with (
            self._finally(node, lambda: self.execute(node.finalbody))
            if node.finalbody
            else contextlib.nullcontext()
        ):
            self.handlers.append(len(self.guesses))
            try:
                try:
                    self.execute(node.body)
                finally:
                    self.handlers.pop()
            except Exception as error:
                kinds = (self.evaluate(h.type) if h.type else Exception for h in node.handlers)
                handler = next(
                    (h for h, kind in zip(node.handlers, kinds) if isinstance(error, kind)), None
                )
                if handler is None:
                    raise
                self.is_doubtful |= not native.is_own_error(error)
                self.put(self.frame.flags, "error", error)
                if handler.name:
                    self.store(handler.name, error)
                self.execute(handler.body)
            else:
                self.execute(node.orelse)

    @contextlib.contextmanager
    def _finally(self, node: ast.stmt, run: Any) -> Any:
        """A side that has been put aside would miss what is run at the end."""
        exits = self.boundaries[-1].exits
        count = len(exits)
        try:
            yield
        except (Exception, Jump):
            self._refuse_exits(exits[count:])
            run()
            raise
        self._refuse_exits(exits[count:])
        run()

    def _refuse_exits(self, exits: Sequence[Any]) -> None:
        if sites := [site for _, delta, site, _ in exits if delta is not None]:
            raise Restart("it jumps out of a `finally` or a `with`", *sites)

    def With(self, node: ast.With, k: int = 0) -> None:
        if k == len(node.items):
            return self.execute(node.body)
        manager = self.evaluate(node.items[k].context_expr)
        target = node.items[k].optional_vars
        if isinstance(manager, handles.HARMLESS):
            self.handlers += [len(self.guesses)] * isinstance(manager, contextlib.suppress)
            try:
                with manager as value:
                    self.assign(target, value) if target else None
                    return self.With(node, k + 1)
            finally:
                del self.handlers[len(self.handlers) - isinstance(manager, contextlib.suppress) :]
            return None
        value, leave = (
            self.call(self.attribute(manager, "__enter__")),
            self.attribute(manager, "__exit__"),
        )
        exits = self.boundaries[-1].exits
        count = len(exits)
        try:
            self.assign(target, value) if target else None
            self.With(node, k + 1)
        except Exception as error:
            if not self.call(leave, type(error), error, error.__traceback__):
                raise
            return None
        except Jump:
            self._refuse_exits(exits[count:])
            self.call(leave, None, None, None)
            raise
        self._refuse_exits(exits[count:])
        self.call(leave, None, None, None)
