"""Statements as lines: loops, sums in local variables, checks and calls."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from symgrad import graph as g
from symgrad.backends.source.dialect import Dialect, Snippet
from symgrad.backends.source.formulas import Expressions
from symgrad.backends.source.scopes import undecided
from symgrad.backends.source.serial import HelperCall, SerialLoops
from symgrad.functions import mathlib
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.lower.loops import Loop, Store

_JOINS = {"max": "maximum", "min": "minimum"}
_INTEGER_JOINS = {"max": "most", "min": "least"}


def body_lines(
    f: Expressions, plan: SerialLoops, checks: Sequence[g.Check], *last: str
) -> list[str]:
    """The lines that fill the outputs, then the last. `f` has names for buffers and sizes."""
    _Statements(f, plan, checks).write(plan.body)
    f.line(*last)
    return f.finish()


def careful_if(dialect: Dialect, tests: Sequence[str]) -> list[str]:
    """The lines that leave the call to the careful function if one of the tests holds."""
    lines, leave = [], dialect.fail(g.Diagnostic("doubt", ""))
    for k in range(0, len(tests), 3):
        condition = Snippet(f" {dialect.words['or']} ".join(tests[k : k + 3]))
        lines += dialect.block(dialect.branch(condition), leave)
    return lines


def helper_sources(dialect: Dialect) -> list[str]:
    """The functions that the text so far calls, each after those that it calls itself."""
    printed = []
    for name in list(dialect.wanted):
        inputs, output = mathlib.routine(name, single=False, fused=False)
        f = Expressions(dialect, dialect.names())
        arguments = [f.names.near("xy"[k]) for k in range(len(inputs))]
        f.known.update(zip(inputs, arguments))
        result = f(output)
        printed.append(dialect.function(dialect.prefix + name, arguments, f.finish(result), result))
    return [source.strip() for source in (*dialect.used.values(), *printed)]


class _Statements:
    def __init__(self, f: Expressions, plan: SerialLoops, checks: Sequence[g.Check]) -> None:
        self.f, self.d, self.plan, self.checks = f, f.dialect, plan, checks
        #: For each open reduction, its variable, and for a long sum that of its rounding errors.
        self.totals: dict[Store, tuple[str, ...]] = {}
        self.indices: list[str] = []

    def write(self, statements: Sequence[ir.Statement]) -> None:
        f = self.f
        for statement in statements:
            match statement:
                case ir.Nest():
                    self._nest(statement, 0)
                case ir.For():
                    self._for(statement)
                case ir.Call():
                    self._call(self.plan.calls[statement], 0)
                case ir.Fail(condition, check):
                    with f.block(self.d.branch(f(condition)), ()):
                        f.line(*self.d.fail(self.checks[check].diagnostic))
                    for part in condition.args if condition.op is Op.OR else [condition]:
                        f.learn([g.negate(part)])

    @contextlib.contextmanager
    def _loop(self, loop: Loop, stem: str = "") -> Iterator[None]:
        f, limits = self.f, [loop.start, loop.stop, loop.step]
        # C would work out the end again at each pass.
        f.prepare(limits + [limit for limit in limits[1:] if limit.op in (Op.LEAST, Op.QUOTIENT)])
        stems = [stem] if stem else "ijklmpq"
        options = (f"{s}{k if k > 1 else ''}" for k in itertools.count(1) for s in stems)
        name = next(n for n in options if f.names.is_free(n) and n not in self.indices)
        facts = [loop.index >= low for low in _parts(loop.start, "most")]
        facts += [loop.index < high for high in _parts(loop.stop, "least")]
        facts.append(g.extent(loop.index) >= 1)
        self.indices.append(name)
        if len(self.indices) > self.d.most_loops:
            raise self.d.refusal(f"A nest of more than {self.d.most_loops} loops")
        with f.block(self.d.loop(name, *map(f.text, limits)), facts, (loop.index, name)):
            yield
        self.indices.pop()

    @contextlib.contextmanager
    def _sized(self, statement: ir.For) -> Iterator[None]:
        """A block in which a size has a value, and the arrays of that size their memory."""
        f, size, name = self.f, statement.loop.index, self.f.names.numbered("steps")
        # The block is no loop, so it cannot be left with `break`.
        f.line(self.d.define(g.INT, name, f(g.select(statement.until, -1, statement.loop.start))))
        with f.block(self.d.branch(Snippet(f"{name} >= 0")), (), (size, name)):
            for buffer in statement.own_scratch:
                if buffer in self.plan.scratch:
                    lengths = [f(length) for length in buffer.shape]
                    f.line(*self.d.allocate(f.known[buffer], buffer.dtype, lengths))
            yield

    def _for(self, statement: ir.For) -> None:
        f, floor = self.f, self.f.floor
        is_sized = statement.loop.index.op is Op.SIZE
        if is_sized:
            scope = self._sized(statement)
        else:
            scope = self._loop(statement.loop, "block" if statement.work is None else "step")
        with scope:
            f.floor = len(f.scopes) - 1
            if statement.until is not g.FALSE and not is_sized:
                with f.block(self.d.branch(f(statement.until)), ()):
                    f.line("break" + self.d.words["end"])
            self.write(statement.body)
        f.floor = floor

    def _nest(self, nest: ir.Nest, depth: int) -> None:
        if depth == len(nest.loops):
            self._innermost(nest)
            return
        inner = {loop.index for loop in nest.loops[depth:]}
        own = [
            store
            for store in dict.fromkeys(nest.stores)
            if store.kind
            and store not in self.totals
            and (store not in self.plan.lost or store.address.free)
            and inner.isdisjoint(store.address.free | store.valid.free)
        ]
        for store in own:
            self._open(store, nest.compensated)
        with self._loop(nest.loops[depth]):
            self._nest(nest, depth + 1)
        for store in own:
            self._close(store)

    def _open(self, store: Store, is_long: bool) -> None:
        f, dtype = self.f, store.buffer.dtype
        names = [f.names.numbered(store.kind or "sum")]
        if is_long and store.kind == "sum" and dtype == g.REAL:
            names.append(f.names.numbered("lost"))
        self.totals[store] = tuple(names)
        start = f(g.identity(store.kind or "sum", dtype))
        f.line(*[self.d.define(dtype, name, start) for name in names])

    def _close(self, store: Store) -> None:
        self.f.prepare([store.address, *g.conjuncts(store.valid)])
        with self._when(store.valid):
            self._store(store, " + ".join(self.totals.pop(store)))

    def _condition(self, store: Store) -> Node:
        """Where the store has any effect inside the innermost loop."""
        if store in self.totals:
            return store.guard
        return store.valid & store.guard if store.kind and not store.overwrite else store.valid

    def _innermost(self, nest: ir.Nest) -> None:
        f = self.f
        conditions = [self._condition(store) for store in nest.stores]
        common = [
            part
            for part in undecided(conditions[0], f.scopes[-1].facts)
            if all(part in g.conjuncts(condition) for condition in conditions)
        ]
        values = [
            g.select(s.guard, s.value, g.identity(s.kind, s.buffer.dtype))
            if s.kind and s.overwrite and s not in self.totals
            else s.value
            for s in nest.stores
        ]
        f.prepare(common)
        with self._when(g.all_of(common)):
            groups = [
                (condition, [(s, value) for s, value, _ in group])
                for condition, group in itertools.groupby(
                    zip(nest.stores, values, conditions), lambda item: item[2]
                )
            ]
            roots = [s.address for s in nest.stores if s not in self.totals] + values
            roots += [part for c, _ in groups for part in undecided(c, f.scopes[-1].facts)]
            f.prepare(roots, under=bool(common))
            for condition, group in groups:
                with self._when(condition):
                    for store, value in group:
                        self._take(store, f.text(value).text)

    def _when(self, condition: Node) -> contextlib.AbstractContextManager[None]:
        f = self.f
        parts = undecided(condition, f.scopes[-1].facts)
        if not parts:
            return contextlib.nullcontext()
        return f.block(self.d.branch(f.condition(parts)), parts)

    def _take(self, store: Store, value: str) -> None:
        if store in self.totals:
            self._join(store, value, *self.totals[store])
        else:
            self._store(store, value)

    def _store(self, store: Store, value: str) -> None:
        f, place = self.f, self.f.element(store.buffer, store.address)
        if store in self.plan.lost:
            buffer, address = self.plan.lost[store]
            f.prepare([address])
            self._join(store, value, place, f.element(buffer, address))
        elif store.kind and not store.overwrite:
            self._join(store, value, place)
        else:
            f.line(self.d.assign(place, value))

    def _join(self, store: Store, value: str, place: str, lost: str = "") -> None:
        d, kind, is_real = self.d, store.kind, store.buffer.dtype == g.REAL
        if lost:
            line = d.add_carefully(place, lost, value)
        elif kind in _JOINS:
            name = (_JOINS if is_real else _INTEGER_JOINS)[kind]
            line = d.assign(place, d.call(name, place, value))
        elif kind == "any":
            line = d.assign(place, value, "=" if value == d.words["true"] else "|=")
        elif not is_real and value != "1":  # a count cannot overflow
            line = d.assign(place, d.call(f"integer_{kind}", place, value))
        else:
            line = d.assign(place, value, "+=" if kind == "sum" else "*=")
        self.f.line(line)

    def _call(self, call: HelperCall, depth: int) -> None:
        f, d = self.f, self.d
        if depth < len(call.loops):
            with self._loop(call.loops[depth]):
                self._call(call, depth + 1)
            return
        exported = call.exported
        dtypes = [buffer.dtype for buffer, _ in call.arrays]
        if (source := d.routine(exported, dtypes, call.operands)) is None:
            raise d.refusal(call.title)
        name = d.add_helpers(source)
        f.prepare([*exported.integers, *(offset for _, offset in call.arrays)])
        arrays = [d.pointer(f.known[buffer], f.text(offset)) for buffer, offset in call.arrays]
        f.line(f"{d.call(name, *map(f.text, exported.integers), *arrays)}{d.words['end']}")


def _parts(limit: Node, op: str) -> list[Node]:
    """The limits of which this is the `least`, or the `most`."""
    return [n for n in g.walk([limit], lambda node: node.op == op) if n.op != op]
