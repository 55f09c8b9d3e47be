"""What a kernel seldom needs: the branches of rare conditions, and the careful program."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.backends.cpu.llvm.state import ContextWord, Status
from symgrad.backends.cpu.llvm.values import Evaluator
from symgrad.backends.cpu.llvm.watch import WatchField
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.native.writer import I32, I64, NULL, PTR, RARELY, Value, Writer, literal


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
        for (slot, like), value in zip(slots, f.all(changed)):
            w.store(w.splat(value, like.lanes), slot)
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


def is_doubtful(f: Evaluator, value: Value) -> Value:
    """Whether a result calls for the careful program."""
    if f.unit.doubts_infinity:
        return f.w.binary("fcmp ueq", f.w.intrinsic("fabs", value), literal(float("inf"), f.real))
    return f.w.binary("fcmp uno", value, value)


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
