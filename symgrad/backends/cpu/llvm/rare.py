"""What a kernel seldom needs: the branches of rare conditions, and the careful program."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.backends.cpu.llvm.state import ContextWord, Status
from symgrad.backends.cpu.llvm.values import Evaluator
from symgrad.backends.cpu.llvm.watch import WatchField
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.native.writer import (
    BYTES,
    I1,
    I32,
    I64,
    NULL,
    PTR,
    RARELY,
    TRUE,
    Value,
    Writer,
    literal,
)


def usually_needed(roots: Sequence[Node], inside: list[Node]) -> list[Node]:
    """What is left of the nodes inside a loop if no rare condition holds."""
    rare = [node for node in inside if node.op is Op.RARE]
    if not rare:
        return inside
    roots = [*roots, *(node.args[0] for node in rare)]
    usual = g.rewrite(roots, enter=lambda n: bool(n.free), done=dict.fromkeys(rare, g.FALSE))
    return [node for node in g.walk(usual, lambda n: bool(n.free)) if node.free]


def evaluate_lazily(f: Evaluator, roots: Sequence[Node]) -> None:
    """Evaluate the roots as if no rare condition held, and again only if one does in some lane."""
    w = f.w
    order = g.walk(roots, f.needs, w.known) if f.unit.has_rare_branches else []
    rare = [node for node in order if node.op is Op.RARE and f.needs(node)]
    if not rare:
        return
    usual, affected = dict.fromkeys(rare, g.FALSE), g.dependents(order, rare)
    changed = [root for root in dict.fromkeys(roots) if root in affected]
    wanted = [*changed, *(node.args[0] for node in rare)]
    values = f.all(g.rewrite(wanted, enter=affected.__contains__, done=usual))
    slots = []
    for root, value in zip(changed, values):
        value = w.splat(value, f.lanes if f.vector in root.free else 1)
        slots.append((w.slot_for(value), value))
    is_met = w.fold("or", values[len(changed) :])
    with w.seldom(w.any_lane(w.both(f.mask, is_met))):
        before, f.calls_routines = f.calls_routines, True
        for (slot, like), value in zip(slots, f.all(changed)):
            w.store(w.splat(value, like.lanes), slot)
        f.calls_routines = before
    for root, (slot, like) in zip(changed, slots):
        w.remember(root, w.load(slot, like.element, like.lanes))


def result_buffers(schedule: ir.Schedule) -> set[ir.Buffer]:
    """Those whose real numbers end up in the outputs with no further loop to look at them."""
    statements = list(ir.each(schedule.body))
    found = set(schedule.outputs)
    for s in reversed(statements):
        if isinstance(s, ir.Call) and not found.isdisjoint(s.results):
            found.update(s.operands)
    for s in statements:
        if isinstance(s, ir.View) and (s.base in found or s.instead in found):
            found.add(s.buffer)
    return {buffer for buffer in found if buffer.dtype == g.REAL}


class Doubt:
    """Whether any result of a nest calls for the careful program. It is tested after the loops."""

    def __init__(self, f: Evaluator, lanes: int) -> None:
        self.f, self.w = f, f.w
        # Without mask registers, truth values stay cheapest as wide as what was compared.
        self.element = I1 if f.unit.wide or lanes == 1 else I32 if f.unit.single else I64
        self.lanes = lanes if self.element == I1 else min(lanes, 32 // BYTES[self.element])
        self.slot = f.w.slot_for(f.w.splat(literal(0, self.element), self.lanes))

    def look_at(self, results: Sequence[tuple[Value, Value]]) -> None:
        """Each is a value, and the mask of the lanes that count."""
        w, found = self.w, []
        by_mask: dict[Value, list[Value]] = {}
        for value, mask in results:
            parts = self._parts(value) if mask == TRUE else [value]
            by_mask.setdefault(mask, []).extend(parts)
        for mask, values in by_mask.items():
            if self.f.unit.doubts_infinity:
                # One test of the sum does. If that overflows, the careful program agrees.
                size = w.intrinsic("fabs", w.fold("fadd", values))
                tests = [w.binary("fcmp ueq", size, literal(float("inf"), self.f.real))]
            else:
                pairs = zip(values[::2], [*values[1::2], values[-1]])
                tests = [w.binary("fcmp uno", a, b) for a, b in pairs]
            for test in tests:
                found += self._parts(w.cast("sext", w.both(mask, test), self.element))
        if found:
            w.store(w.fold("or", [*found, self._so_far()]), self.slot)

    def _parts(self, value: Value) -> list[Value]:
        if value.lanes <= self.lanes:
            return [self.w.splat(value, self.lanes)]
        starts = range(0, value.lanes, self.lanes)
        return [self.w.shuffle(value, value, range(k, k + self.lanes)) for k in starts]

    def _so_far(self) -> Value:
        return self.w.load(self.slot, self.element, self.lanes)

    def settle(self) -> None:
        doubt_if(self.f, [self.w.binary("icmp ne", self._so_far(), 0)])


def doubt_if(f: Evaluator, conditions: Sequence[Value]) -> None:
    w = f.w
    if conditions:
        is_met = w.fold("or", conditions)
        with w.when(w.any_lane(w.both(f.mask, is_met)), RARELY):
            w.store(literal(1), w.offset(f.given("watch"), I64, WatchField.DOUBT))


def run_carefully(w: Writer, watch: Value, status: Value) -> None:
    """After a call that ended well but in doubt, return what the careful kernel does.

    Python compiles that when it is first needed, and leaves its context at `ContextWord.CAREFUL`.
    """
    context = Value("%context", PTR)
    in_doubt = w.binary("icmp ne", w.word(watch, WatchField.DOUBT, I64), 0)
    with w.seldom(w.both(in_doubt, w.binary("icmp eq", status, 0))):
        place = w.word(context, ContextWord.CAREFUL)
        with w.when(w.binary("icmp eq", w.acquire(place), 0)):
            held = w.call("PyGILState_Ensure", I32)
            number = w.call("PyLong_FromLongLong", PTR, literal(Status.DOUBT))
            callee = w.word(context, ContextWord.HANDLER)
            answer = w.call("PyObject_CallOneArg", PTR, callee, number)
            for owned in (number, answer):
                w.call("Py_DecRef", "void", owned)
            w.call("PyGILState_Release", "void", held)
            with w.when(w.binary("icmp eq", w.acquire(place), 0)):
                is_set = w.binary("icmp eq", answer, NULL)
                stopped = literal(Status.INTERRUPTED, I32), literal(Status.RAISED, I32)
                w.return_early(w.select(is_set, *stopped))
        other = w.cast("inttoptr", w.acquire(place), PTR)
        # Its own context says that there is no careful kernel to be had.
        with w.when(w.binary("icmp ne", other, context)):
            body = w.word(other, ContextWord.BODY)
            w.return_early(w.call(body, I32, Value("%arguments", PTR), other))
