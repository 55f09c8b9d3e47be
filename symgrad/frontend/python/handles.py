"""A function whose source cannot be read runs as it is, on handles to the reader's values.

It gets its arguments, globals and built-ins as handles, and each operation on one is the reader's.
So it means what it would with source. But its loops are written out, and its branches decided.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import dis
import operator
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.python import (
    attributes,
    branches,
    false_slopes,
    library,
    native,
    operators,
    text,
)
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, NUMBERS, Interruption, Spot

#: These change nothing that a result depends on, but for NumPy's errors, which the rules ask for.
HARMLESS = (np.errstate, warnings.catch_warnings, contextlib.nullcontext, contextlib.suppress)
_AS_THEY_ARE: tuple[type, ...] = (
    *NUMBERS,
    *HARMLESS,
    str,
    bytes,
    range,
    BaseException,
    types.NoneType,
)
_AS_THEY_ARE += (types.EllipsisType, types.NotImplementedType)
_MOST_ANSWERS = 10


class _Undecided(Interruption):
    """A condition has no answer yet."""


class _Run:
    """One call of such a function."""

    def __init__(self, r: Reading, code: types.CodeType) -> None:
        self.r = r
        self.has_loops = _has_loops(code)
        self.decisions: collections.Counter[Spot] = collections.Counter()
        #: In a step: how the next conditions are to be answered, and then None.
        self.answers: list[bool | None] = []
        #: A bare `except` would swallow it.
        self.interruption: Interruption | None = None
        #: The lists and dicts that the code has made and handed over: its own, and the reader's.
        self.twins: dict[int, tuple[Any, Any]] = {}

    def wrap(self, value: Any) -> Any:
        value = value.whole() if type(value) is Choice else value  # A handle is never None.
        is_error = isinstance(value, type) and issubclass(value, BaseException)
        if isinstance(value, _AS_THEY_ARE) or is_error or type(value) is Handle:
            return value
        if type(value) is tuple:
            return tuple(map(self.wrap, self.r.iterate(value)))
        for own, twin in self.twins.values() if type(value) in (list, dict) else ():
            if twin is value:
                return own
        return Handle(self, value)

    def unwrap(self, value: Any) -> Any:
        kind = type(value)
        if kind is Handle:
            return native.forced(object.__getattribute__(value, "_value"))
        if kind is str and any(
            type(own) is str and (own in value or value in own) for own in self.r.texts.values()
        ):  # Such code joins and splits text unseen.
            return text.marked(self.r, value)
        if kind is tuple:
            return tuple(map(self.unwrap, value))
        if kind is slice:
            return slice(*map(self.unwrap, native.parts_of(value)))
        if kind in (list, dict):
            twin = self.twins.setdefault(id(value), (value, self.r.heap.born(kind())))[1]
            return _filled(twin, value, self.unwrap)
        if kind is types.FunctionType and isinstance(value.__globals__, _Scope):
            return _Inner(self, value)
        if isinstance(value, Iterator):
            return library.lazy(self.r, map(self.unwrap, value))
        return value

    def enter(self, function: Any, args: Any, kwargs: Any) -> Any:
        """From the reader into the code."""
        r, site = self.r, self.r.site
        if not r.is_in_step:
            return self._once(function, args, kwargs)

        # A step has no numbers to decide by, so the code is run once for each way through it.
        def way(*answers: bool) -> Any:
            outer, self.answers, mark = self.answers, [*answers, None], len(r.heap.journal)
            try:
                return self._once(function, args, kwargs)
            except _Undecided as undecided:
                condition, self.interruption = undecided.args[0], None
            finally:
                self.answers = outer
            r.heap.undo(mark)
            if len(answers) >= _MOST_ANSWERS:
                r.refuse("a loop or many branches depend on values, in code that has no source")
            sides = (lambda: way(*answers, True)), (lambda: way(*answers, False))
            return branches.branch(r, r.site._replace(kind=f"if {len(answers)}"), condition, *sides)

        result = r.heap.born({})
        branches.to_boundary(r, lambda: r.put(result, "value", way()))
        r.site = site
        return r.resolved(result["value"])

    def _once(self, function: Any, args: Any, kwargs: Any) -> Any:
        r, given = self.r, {key: self.wrap(value) for key, value in kwargs.items()}
        r.handlers += [len(r.guesses)] * (catches := _catches(function.__code__))
        try:
            return self.unwrap(function(*map(self.wrap, args), **given))
        finally:
            del r.handlers[len(r.handlers) - catches :]
            if self.interruption:
                raise self.interruption

    def leave(self, operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """From the code into the reader."""
        frame = sys._getframe(2)
        self.r.site = Spot(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti, "operation")
        try:
            if self.interruption:
                raise self.interruption
            given = {key: self.unwrap(value) for key, value in kwargs.items()}
            try:
                return self.wrap(operation(self.r, *self._operands(operation, args), **given))
            finally:
                for own in (*args, *kwargs.values()):
                    if type(own) in (list, dict):
                        _filled(own, self.twins[id(own)][1], self.wrap)
        except Interruption as interruption:
            self.interruption = interruption
            raise

    def _operands(self, operation: Any, args: Sequence[Any]) -> list[Any]:
        """What is deferred stays so where it is only indexed or measured."""
        held = [object.__getattribute__(x, "_value") if type(x) is Handle else None for x in args]
        is_kept = [
            operation in (attributes.attribute, operators.subscript),
            held and held[0] is len,
        ]
        return [
            own if own is not None and k < 2 and is_kept[k] else self.unwrap(arg)
            for k, (own, arg) in enumerate(zip(held, args))
        ]

    def truth(self, r: Reading, value: Any) -> bool:
        condition = g.constant(branches.truth(r, value))
        if condition.op is g.Op.CONST:
            return bool(condition.value)
        if self.answers and (r.is_abstract or r.has_slots(condition)):
            if self.answers[0] is None:
                raise _Undecided(condition)
            return bool(self.answers.pop(0))
        r.lessons.failures.setdefault(r.site, (1, "its source cannot be read"))
        taken = branches.decide(r, condition)
        r.explain_failure(r.site)
        if self.has_loops:
            false_slopes.refuse_early_end(r, condition, self.decisions[r.site])
        self.decisions[r.site] += 1
        return taken


class _Inner(native.Interpreted):
    """A function that such code has defined."""

    def __init__(self, run: _Run, function: types.FunctionType) -> None:
        self.run, self.__wrapped__, self.__name__ = run, function, function.__name__

    def __getattr__(self, name: str) -> Any:
        """What the code has set on it, such as `event.terminal`."""
        if name.startswith("__") or name not in vars(self.__wrapped__):
            raise AttributeError(name)
        return self.run.unwrap(vars(self.__wrapped__)[name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run.enter(self.__wrapped__, args, kwargs)

    def detached(self, convert: Callable[[Any], Any]) -> types.FunctionType:
        own, real = self.__wrapped__, lambda value: convert(self.run.unwrap(value))
        cells = tuple([types.CellType(real(cell.cell_contents)) for cell in own.__closure__ or ()])
        module = own.__globals__.module  # type: ignore[attr-defined]
        twin = types.FunctionType(own.__code__, module, None, real(own.__defaults__), cells)
        twin.__kwdefaults__ = real(own.__kwdefaults__)
        return twin


def _filled(target: Any, source: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(target, list):
        target[:] = map(convert, source)
    else:
        items = [(key, convert(value)) for key, value in source.items()]
        target.clear()
        target.update(items)
    return target


def _bodies(code: types.CodeType) -> Iterator[list[dis.Instruction]]:
    yield list(dis.get_instructions(code))
    for own in code.co_consts:
        yield from _bodies(own) if isinstance(own, types.CodeType) else ()


def _has_loops(code: types.CodeType) -> bool:
    for steps in _bodies(code):
        # From 3.12 the handlers come last, and a jump back from those is no loop.
        handlers = [step.offset for step in steps if step.opname == "PUSH_EXC_INFO"]
        cold = handlers[0] if handlers and sys.version_info >= (3, 12) else 0
        if any("BACKWARD" in s.opname and not s.argval < cold <= s.offset for s in steps):
            return True
    return False


def _catches(code: types.CodeType) -> bool:
    # From 3.12 a comprehension has a handler too, but one without this.
    return any(step.opname == "PUSH_EXC_INFO" for steps in _bodies(code) for step in steps)


class Handle:
    __slots__ = ("_run", "_value")
    __array_ufunc__ = None
    _run: _Run
    _value: Any

    def __init__(self, run: _Run, value: Any) -> None:
        object.__setattr__(self, "_run", run)
        object.__setattr__(self, "_value", value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run.leave(lambda r, /, *a, **k: r.call(*a, **k), self, *args, **kwargs)

    def __bool__(self) -> bool:
        return self._run.leave(self._run.truth, self)

    def __iter__(self) -> Iterator[Any]:
        items = self._run.leave(lambda r, own: library.lazy(r, r.iterate(own)), self)
        while (item := self._run.leave(lambda r, own: next(own, _END), items)) is not _END:
            yield item

    def __mro_entries__(self, _: Any) -> tuple[Any, ...]:
        return (self._value,)


_END = BaseException()


def _forward(name: str, operation: Callable[..., Any]) -> None:
    setattr(Handle, f"__{name}__", lambda self, *args: self._run.leave(operation, self, *args))


def _operator(function: Any) -> None:
    name = function.__name__.strip("_")
    _forward(name, lambda r, *operands: operators.operate(r, function, *operands))
    if hasattr(operator, f"i{name}"):
        _forward(f"r{name}", lambda r, a, b: operators.operate(r, function, b, a))
        _forward(f"i{name}", lambda r, a, b: operators.in_place(r, function, a, b))


def _known(name: str, function: Any) -> None:
    """Python itself takes the result, so it must be a real number or text."""

    def operation(r: Reading, *args: Any) -> Any:
        is_asked = function in (float, complex, operator.index, hash) and not operators.is_users(
            args[0]
        )
        own = native.run(r, function, *args) if is_asked else r.call(function, *args)
        return native.concrete(r, own, name)

    _forward(name, operation)


for _function in operators.OPERATORS.values():
    _operator(_function)
for _function in len, int, float, complex, operator.index, hash, format, str, repr:
    _known(_function.__name__, _function)
for _name in "enter", "exit":
    _forward(
        _name, lambda r, own, *args, name=_name: r.call(r.attribute(own, f"__{name}__"), *args)
    )
_forward("getattr", attributes.attribute)
_forward("setattr", attributes.set_attribute)
_forward("getitem", operators.subscript)
_forward("setitem", operators.set_item)
_forward("delitem", lambda r, own, key: r.method(own, "pop", key))
_forward("contains", lambda r, own, item: operators.contains(r, own, item))
_forward("next", lambda r, own: r.call(next, own))


class _Scope(dict[str, Any]):
    """Its globals. What is in the dict itself has been set by the code."""

    def __init__(self, run: _Run, variable: Callable[..., Any], module: Any) -> None:
        imported = lambda *args: run.wrap(builtins.__import__(args[0], module, *args[2:]))
        own = {"__import__": imported, "__build_class__": builtins.__build_class__}
        super().__init__(__builtins__=own, __name__=module.get("__name__"))
        self.run, self.variable, self.module = run, variable, module

    def __missing__(self, name: str) -> Any:
        if name == "super":
            return _super
        return self.run.leave(lambda _: self.variable(name))


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    handles = [arg for arg in args if type(arg) is Handle]
    return handles[0]._run.wrap(super(*handles[0]._run.unwrap(args))) if handles else super(*args)


def run(
    r: Reading,
    function: types.FunctionType,
    defaults: tuple[Any, ...],
    named: dict[str, Any],
    args: Any,
    kwargs: Any,
    variable: Callable[..., Any],
) -> Any:
    """`variable(name)` gets one of its globals or cells, and `variable(name, value)` sets it."""
    code, site = function.__code__, r.site
    own = _Run(r, code)
    scope, cells = _Scope(own, variable, function.__globals__), {}
    for name in code.co_freevars:
        with contextlib.suppress(NameError):
            cells[name] = own.wrap(variable(name))
    closure = [types.CellType(*[cells[n]] if n in cells else []) for n in code.co_freevars]
    twin = types.FunctionType(code, scope, function.__name__, own.wrap(defaults), tuple(closure))
    twin.__kwdefaults__ = {key: own.wrap(value) for key, value in named.items()}
    r.note(
        f"the source of {function.__name__} cannot be read, so its loops are written out",
        own.has_loops,
        Spot(code.co_filename, code.co_firstlineno, 0, "function"),
    )
    try:
        return own.enter(twin, args, kwargs)
    finally:
        now = [attributes.Fields(cell).get("cell_contents", MISSING) for cell in closure]
        pairs = zip(code.co_freevars, now)
        changed = {name: value for name, value in pairs if value is not cells.get(name, MISSING)}
        changed |= {name: value for name, value in scope.items() if not name.startswith("__")}
        for name, value in changed.items() if not own.interruption else ():
            variable(name, own.unwrap(value))
        r.site = site
