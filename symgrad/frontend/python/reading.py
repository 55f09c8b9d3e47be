"""One reading of a function: its state, and what it does when it needs a value or has an effect.

Everything that the graph takes for granted is an *assumption*: that a side which raises is not
taken, that an index is in range, that a value which was needed is the same. The kernel tests them,
and if one fails the function is read again.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base import limits
from symgrad.base.errors import DerivativeError, UnsupportedError
from symgrad.base.progress import say_once
from symgrad.compile import evaluate
from symgrad.frontend.python.captured import is_numeric
from symgrad.frontend.python.inputs import InputReading, Lessons
from symgrad.frontend.python.memory import WHOLE, Location, certain
from symgrad.frontend.python.records import Maker, holder_of
from symgrad.frontend.python.values import (
    Conditional,
    Raised,
    Refusal,
    Restart,
    Scalar,
    Spot,
    holds_complex,
    node_of,
    numbers_as,
    scalar,
)
from symgrad.frontend.python.windows import Windows
from symgrad.graph import Node, Op
from symgrad.graph.cost import points

ASSUMED = g.Diagnostic(
    "shape",
    "These arguments take another way through the Python function than those it was read for, or "
    "make it raise.",
)
PRINTING = "it prints or logs"
FALSE_ASSUMPTION = "this call does not take the way that was compiled"
#: Beyond this many operations, or this many points in one, compiling beats the interpreter.
_MOST_INTERPRETED, _MOST_POINTS = 20_000, 10**7
#: After this many steps a terminal is told what it is waiting for.
_MANY_STEPS = 20_000
_WAY_OUT = (
    "Check that it ends. A loop is compiled if its steps change only numbers, and arrays of fixed "
    "shapes. Or use operations on whole arrays, or sg.scan."
)
_OTHER_WAYS = (
    "Write it with other functions, wrap it with sg.custom, or pass it sg.stop_gradient(...) if no "
    "derivative should go through it."
)


class NoDerivativeError(DerivativeError, UnsupportedError):
    """The code does something that no derivative can go through."""


class ValueNeededError(UnsupportedError, TypeError):
    """`sg.trace` has no numbers. `inputs` are those that it would need."""

    inputs: frozenset[Node] = frozenset()


class Reading(InputReading):
    def __init__(
        self, lessons: Lessons, effects: dict[Any, Any], is_literal: bool, is_abstract: bool = False
    ) -> None:
        super().__init__(lessons, is_literal, is_abstract)
        #: Whether NumPy would have used float64 anywhere, even for float32 arguments.
        self.met_double = False
        #: The arrays that have been used in a way that means something else in pandas, by that use.
        self.pandas_uses: list[tuple[str, Node]] = []
        #: By id, what stands in for each of pandas' objects that holds symbols; and the codes
        #: that a node has in those, with its values. See `pandas.cells`.
        self.stand_ins: dict[int, Any] = {}
        self.cells: dict[Node, tuple[int, int, Any]] = {}
        #: The columns of which the code has taken a view.
        self.lent: set[Node] = set()
        #: For formulas: the first values that the user's code has given names to.
        self.assigned: list[tuple[str, Node]] = []
        #: The sites at which the code may raise.
        self.checks: dict[Spot, None] = {}
        #: Whether the code is the step of `sg.scan` or the function of a solver.
        self.is_in_step = False
        #: The results of the effects that earlier readings of this call have had.
        self.effects, self._effects_had = effects, collections.Counter[Spot]()
        #: The conditions and integers that this call's values have decided.
        self.decisions: dict[Node, Spot] = {}
        #: For each comparison that was decided by its numbers: the gaps, and the answers.
        self.comparisons: dict[Spot, tuple[list[float], list[bool]]] = {}
        self._holders: dict[tuple[int, Any], Any] = {}
        self._unchanging: dict[int, Spot] = {}
        #: By id: where each list could first have been held in an array; and those arrays.
        self.list_sites: dict[int, Spot] = {}
        self.list_storage: set[int] = set()
        #: A number for each label that has been in a table.
        self.codes: dict[Any, int] = {}
        #: How many uses of a `Choice` are being read, each inside the last.
        self.open_choices = 0
        #: How many operations on symbolic values have been read.
        self.operations = 0
        #: The conditions under which something outside is written to.
        self.before_writing: set[Node] = set()
        #: The sites under which the code runs on speculation, outermost first.
        self.guesses: list[Spot] = []
        #: The least and the most value of each loop's counter.
        self.ranges: dict[Node, tuple[float, float]] = {}
        self.windows = Windows()
        self._flags: dict[str, Any] = {"failed": False}
        self.site = Spot("", 0, 0, "")
        #: While a library's code runs: each array, what it was given for that, and a copy.
        self.handed_over: list[tuple[np.ndarray, np.ndarray, np.ndarray]] | None = None
        #: How many guesses there were when the innermost side of a branch began.
        self.side_depth = -1
        self.has_avoided = False
        #: By id, what a library was given in place of the user's functions. It may hand those back.
        self.callbacks: dict[int, Any] = {}
        #: By id, what was made from the text of an active value; and where numbers came of that.
        self.texts: dict[int, Any] = {}
        self.parsed: dict[Node, tuple[Spot, list[Spot]]] = {}
        #: Whether such text has gone to a file or another program.
        self.has_sent = False
        #: The sites of the open calls, outermost first.
        self.callers: list[Spot] = []
        #: How the code spells the function of each call.
        self.called: dict[Spot, ast.expr] = {}
        #: Whether the reader may have changed what the code does: by an error that the code has
        #: caught, or by asking for an attribute of an object that has hooks.
        self.is_doubtful = False
        #: For `explain`: how each site was read, and whether that is slow.
        self.notes: dict[Spot, tuple[str, bool]] = {}
        #: Whether each call must be read anew; whether values decided the graph; and whether a
        #: result that is not finite may stand for an exception.
        self.has_effects = self.is_specific = self.may_raise = False
        #: What is outside and has been written to.
        self.escapes: dict[int, Any] = {}
        self.handlers: list[int] = []
        self.boundaries: list[Any] = []
        #: The flags of the open loops, and how many copies of a step the written-out ones make.
        self.loops: list[dict[str, Any]] = []
        self.copies = 1
        #: How many calls of a solver with long code have been read.
        self.solves = 0
        #: How many steps of loops, and calls, have been read.
        self.steps = 0
        #: How many objects had been made when the innermost guess began.
        self.guessed_at = 0

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def lifted(self, value: Any) -> Any: ...

    @abstractmethod
    def attribute(self, thing: Any, name: str) -> Any: ...

    @abstractmethod
    def subscript(self, thing: Any, index: Any) -> Any: ...

    @abstractmethod
    def iterate(self, items: Any) -> Iterator[Any]: ...

    @abstractmethod
    def method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any: ...

    # Values

    def stopped(self, number: Any) -> Any:
        return Scalar(g.stop(number.node), number.kind) if type(number) is Scalar else number

    def checked(self, function: Any, *numbers: Any) -> None:
        """Raises what the function would on this call's numbers."""
        with self.own_errors(numbers):
            own = lambda x: x.kind(numbers_as(self.value(self.node(x)), x.kind))
            function(*[own(x) if type(x) is Scalar else x for x in numbers])

    @contextlib.contextmanager
    def own_errors(self, operands: Sequence[Any] = ()) -> Iterator[None]:
        """An error here depends on this call's numbers, and the code may catch it and go on."""
        try:
            yield
        except Exception as error:
            self.has_effects = True
            for divisor in operands[-1:] if isinstance(error, ArithmeticError) else ():
                if (type(divisor) is Scalar or is_numeric(divisor)) and not holds_complex(divisor):
                    self.decisions[g.equal(g.element(self.node(divisor)), 0)] = self.site
            raise

    @property
    def is_handled(self) -> bool:
        """Whether a `try` has begun since the last guess."""
        return bool(self.handlers) and self.handlers[-1] == len(self.guesses)

    @property
    def traps(self) -> bool:
        """Whether NumPy raises for NaN and infinity, by its own setting or as a warning."""
        kinds = (
            own[0] for own in warnings.filters if issubclass(RuntimeWarning, own[2]) and not own[1]
        )
        is_caught = bool(self.handlers) and self.site.is_users
        return "raise" in np.geterr().values() or (is_caught and next(kinds, "") == "error")

    def unless_finite(self, result: Any, is_checked: bool = True) -> None:
        """The code raises where this is infinite or NaN.

        If it `is_checked`, a literal reading has run it on this call's numbers, and so knows.
        """
        self.may_raise = True
        parts = result if isinstance(result, tuple) else [result]
        is_known = is_checked and self.is_literal
        for part in parts if (self.handlers or self.traps) and not is_known else ():
            if type(part) is Scalar or is_numeric(part):
                x = g.element(self.node(part))
                wrong = g.FALSE if x.dtype != g.REAL else ~((x < np.inf) & (x > -np.inf))
                self.assume(~g.reduce_all("any", wrong))

    def in_step(self, arguments: Callable[[], Any], function: Any, kwargs: Any) -> Any:
        """For the step of `sg.scan` and its like, whose graph must hold all that it does.

        The result is what it returns, and the condition that its assumptions are false.
        """
        mark, born = len(self.heap.journal), len(self.heap.births)
        self.mark_slots(args := arguments())
        outer, self._flags = self._flags, self.heap.born({"failed": False})
        is_literal, self.is_literal = self.is_literal, False  # A step has no numbers to go by.
        was_in_step, self.is_in_step = self.is_in_step, True
        try:
            result, failed = self.call(function, *args, **kwargs), self.failed
        finally:
            self._flags, self.is_literal, self.is_in_step = outer, is_literal, was_in_step
        changed = [
            (at, old) for at, old in self.heap.journal[mark:] if not self.heap.is_newer(at, born)
        ]
        if not all(self._only_records(*pair) for pair in changed):
            raise Refusal(
                DerivativeError(
                    f"At {self.place}: a function that is compiled as the step of a loop or solver "
                    "changes something outside itself. Return that value instead."
                )
            )
        return result, failed

    def _only_records(self, location: Location, old: Any) -> bool:
        """A traced step may hand out a symbolic value, such as a named one to differentiate by."""
        is_state = location.key is not WHOLE and isinstance(old, int | float | np.generic)
        return self.is_abstract and id(location.holder) in self.escapes and not is_state

    def mark_slots(self, value: Any) -> None:
        for part in (
            value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
        ):
            self.mark_slots(part)
        if type(value) is Scalar or is_numeric(value):
            node = value.untied if type(value) is Scalar else self.untied_contents(value)
            self.slots[node] = self.site

    def parts_of_object(self, thing: Any, holder: Callable[[Any], Any]) -> Any:
        """What holds an object's attributes, and is as old as the object."""
        key = self.heap.keep(thing), holder
        if key not in self._holders:
            self._holders[key] = own = holder(thing)
            if id(thing) in self.heap.births:
                self.heap.births[self.heap.keep(own)] = self.heap.births[id(thing)]
        return self._holders[key]

    def value(self, node: Node, what: str = "this") -> Any:
        """The numbers of a node in this call."""
        order = g.walk([node], done=self.values)
        if sites := [self.slots[part] for part in order if part in self.slots]:
            raise Restart(f"{self.line} needs a value that differs from step to step", *sites[:1])
        leaves = {part for part in order if part.op in (Op.INPUT, Op.SIZE)}
        if leaves and self.sizes:
            self.fix_sizes()
        if leaves:
            self.refuse_value(what, node, leaves)
        if not is_dear(order):
            found = interpreter.extend(self.values, [node], {})[0]
            for part in order:
                if part.free:
                    del self.values[part]
            return found
        # Tables and inputs are no part of a kernel, so other numbers need no other.
        inputs = [x for x in g.walk([node]) if x in self.inputs]
        [formula] = g.replace([node], {x: g.data(self.values[x]) for x in inputs if x.shape})
        scalars = [x for x in inputs if not x.shape]
        numbers = [self.values[x].item() for x in scalars]
        self.values[node] = np.asarray(evaluate(formula, scalars, numbers))
        return self.values[node]

    def fix_sizes(self) -> NoReturn:
        self.lessons.shapes = None
        raise Restart("")

    def refuse_value(self, what: str, node: Node, leaves: set[Node]) -> NoReturn:
        why = self.lessons.failures.get(self.site, (0, ""))[1]
        error = ValueNeededError(
            f"At {self.place}: {what} needs the value of {g.brief(g.element(node), 3)}, which is "
            f"symbolic{f', since {why}' * bool(why)}. "
            + "Declare the size as a number, or use " * (not any(x.op is Op.INPUT for x in leaves))
            + "Use " * any(x.op is Op.INPUT for x in leaves)
            + "sg.jit or sg.grad, which read the function for real arguments."
        )
        error.inputs = frozenset(leaves)
        raise Refusal(error)

    def assumed(self, node: Node, what: str) -> Any:
        """The numbers of a node, which the graph then takes for granted."""
        order = g.walk([node]) if self.counters else ()
        if paths := {self.counters[x] for x in order if x in self.counters}:
            self.lessons.needed |= paths
            raise Restart("")
        found = self.value(node, what)
        if not self.has_inputs(node):
            return found
        if self.is_active(node):
            self.refuse(f"{what} needs the numbers of a value that the derivative depends on")
        ours, theirs = g.element(node), g.element(g.data(found))
        if node.dtype == g.REAL:
            # Kernels round differently from NumPy, so it is the inputs that must be the same.
            for part in g.walk([node]):
                if part in self.inputs:
                    now = self.frozen[part] = self.values[part]
                    later = f"asarray({self.inputs[part]}, {str(now.dtype)!r})"
                    self.captured.require(f"same({later}, {self.captured.constant(now.tobytes())})")
        else:
            differs = (
                ours & ~theirs | ~ours & theirs if node.dtype == g.BOOL else ~g.equal(ours, theirs)
            )
            self.assume(~g.reduce_all("any", differs))
            self.decisions[node] = self.site
        is_slow = self.moves(node)
        self.is_specific |= is_slow
        what = "an operation" if self._library_call(self.site) else what
        self.note(f"{what} needs a value, so it is read again whenever that changes", is_slow)
        return found

    def assume(self, condition: Node) -> None:
        if condition is not g.TRUE:
            self.checks[self.site] = None
            self.put(self._flags, "failed", scalar(self.failed | ~condition, bool))

    @property
    def failed(self) -> Node:
        """The condition that an assumption is false."""
        return node_of(self._flags["failed"])

    def resolved(self, value: Any) -> Any:
        """What a variable holds, for reading it."""
        if type(value) is Conditional:
            self.assume(value.is_set)
            return value.value
        return certain(value)

    # Changes and effects

    def put(self, holder: Any, key: Any, value: Any) -> None:
        self.changing(holder)
        # A loop would carry it, and then not know which array it is.
        if not (isinstance(value, np.ndarray) and holder.get(key, None) is value):
            self.heap.put(Location(holder, key), value)

    def changing(self, thing: Any) -> None:
        """Before an object is changed."""
        if id(thing) in self._unchanging:
            reason = f"{self.line} changes a {type(thing).__name__} that it has passed on"
            raise Restart(reason, self._unchanging[id(thing)])
        if thing in self.captured:
            self.changing_outside(thing)
        if isinstance(thing, list | set | collections.deque) and (
            self.guesses or thing in self.captured
        ):
            self.heap.note(Location(thing))

    def rebuilt(self, maker: Maker, parts: Sequence[Any], site: Spot) -> Any:
        """A record that stands for one of several. A change of it would not reach the others."""
        return self.keep_unchanged(self.heap.born(maker(parts)), site)

    def keep_unchanged(self, record: Any, site: Spot) -> Any:
        self._unchanging[self.heap.keep(holder_of(record))] = site
        return record

    def is_unchanging(self, record: Any) -> bool:
        return id(record) in self._unchanging

    def changing_outside(self, thing: Any) -> None:
        """It is in the journal, and gets its numbers at the end. So it may be on speculation."""
        self.lessons.keeps_state = True
        for own in self.boundaries:
            self.before_writing.update([own.path, *(side[0] for side in own.exits)])
        self._avoid_side()
        guesses, self.guesses = self.guesses, self.guesses if self.is_abstract else []
        try:
            self.effect("it changes an object outside the function", is_last=bool(guesses))
        finally:
            self.guesses = guesses
        self.escapes[id(thing)] = thing

    def effect(self, reason: str, is_last: bool = False) -> None:
        """Before something that must happen in each call, and only if the code gets there."""
        self._avoid_side()
        if self.guesses:
            raise Restart(f"at {self.line} {reason}", *self.guesses)
        if self.is_abstract:
            return
        if not self.lessons.has_effects:
            self.lessons.has_effects = True
            raise Restart("")
        if self.failed is not g.FALSE and not is_last and self.value(self.failed):
            raise Restart(FALSE_ASSUMPTION)
        self.has_effects = True
        self.note(f"{reason}, so each call is read again", True)

    def _avoid_side(self) -> None:
        """A warning or a fallback is seldom reached, and the rest is compiled without it."""
        is_in_side = self.side_depth == len(self.guesses)
        if is_in_side and self.lessons.avoids_sides and not (self.is_abstract or self.sizes):
            self.has_avoided = True
            raise Raised

    @property
    def can_repeat(self) -> bool:
        """Whether to run the function once more would have no effect that has been seen."""
        return not (self.effects or self.escapes or self.nudges)

    def once(self, reason: str, run: Callable[[], Any], changed: Sequence[Any] = ()) -> Any:
        """The result of an effect, which a reading that starts again must not repeat."""
        self.effect(reason)
        outcome: Any
        self._effects_had[self.site] += 1
        if (key := (self.site, reason, self._effects_had[self.site])) not in self.effects:
            if self.nudges:
                return None if reason == PRINTING else self.refuse(f"beside this point {reason}")
            try:
                outcome = run(), None
            except Exception as error:
                outcome = None, error
            result = outcome[0].copy() if type(outcome[0]) in (np.ndarray, list) else outcome[0]
            self.effects[key] = result, outcome[1], [thing.copy() for thing in changed]
        else:
            result, raised, afterwards = self.effects[key]
            outcome = result.copy() if type(result) in (np.ndarray, list) else result, raised
            for thing, after in zip(changed, afterwards):
                thing[:] = after
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    @contextlib.contextmanager
    def guessing(self, site: Spot) -> Iterator[None]:
        count, outer = len(self.guesses), self.guessed_at
        self.guesses.append(site)
        self.guessed_at = len(self.heap.births)
        try:
            yield
        finally:
            del self.guesses[count:]
            self.guessed_at = outer

    def guess_until_boundary(self, site: Spot) -> None:
        self.guesses.append(site)
        self.guessed_at = len(self.heap.births)

    def consuming(self, thing: Any) -> None:
        """Before a change that cannot be undone, such as taking an iterator's next item."""
        if self.guesses and self.heap.births.get(id(thing), -1) < self.guessed_at:
            raise Restart(f"{self.line} changes a {type(thing).__name__}", self.guesses[-1])

    def count_step(self, site: Spot, still_to_come: int = 0) -> None:
        """Each is remembered, so a reading that did not end would fill the memory."""
        self.steps += 1
        if self.steps == _MANY_STEPS or self.steps + still_to_come > limits.MOST_STEPS:
            self.site, why = site, self.lessons.failures.get(site, (0, ""))[1]
            text = f"At {self.place}: this is followed step by step{f', since {why}' * bool(why)}."
            if self.steps + still_to_come > limits.MOST_STEPS:
                self.give_up(f"{text} It takes more than {limits.MOST_STEPS:,} steps. {_WAY_OUT}")
            say_once(f"{text} That may take minutes.")

    def give_up(self, message: str) -> NoReturn:
        if self.guesses and not self.is_abstract:  # This call may not get here.
            raise Restart(f"{self.line} does not seem to end", self.guesses[-1])
        raise Refusal(limits.LimitError(message))

    def failures(self, site: Spot) -> int:
        """How many ways of reading it have failed."""
        return max(2 * self.is_literal, self.lessons.failures.get(site, (0, ""))[0])

    def explain_failure(self, site: Spot) -> None:
        if site in self.lessons.failures:
            self.note(
                f"it is not compiled as it stands, since {self.lessons.failures[site][1]}",
                True,
                site,
            )

    @property
    def line(self) -> str:
        return f"line {self._users(self.site).line}"

    def _users(self, site: Spot) -> Spot:
        """Inside a library, the site in the user's code that has led there."""
        return next((x for x in [site, *self.callers[::-1]] if x.is_users), site)

    def _library_call(self, site: Spot) -> str:
        """For a site in a library, what the user has called."""
        if (own := self._users(site)) is site:
            return ""
        return self.spelling(own)

    def spelling(self, site: Spot) -> str:
        return ast.unparse(self.called[site]) if site in self.called else f"this {site.kind}"

    @property
    def place(self) -> str:
        name = self._library_call(self.site)
        return f"{self._users(self.site)}{f', in {name}' * bool(name)}"

    def note(self, text: str, is_slow: bool = False, site: Spot | None = None) -> None:
        site = site or self.site
        if name := self._library_call(site):
            site, text = self._users(site), f"in {name}, {text}" if is_slow else "it is compiled"
        if is_slow or site not in self.notes:
            self.notes[site] = text, is_slow

    def refuse(self, cause: str) -> NoReturn:
        """A way out follows a semicolon."""
        if self.sizes:
            self.fix_sizes()
        self._avoid_side()
        place, detail, name = self.place, f"At {self.site}: {cause}.", self._library_call(self.site)
        if name and ("no derivative here" in cause or "loop" in cause):  # Not the user's to mend.
            place, cause = str(self._users(self.site)), f"{name} has no derivative here"
        if self.guesses and not self.is_abstract:  # This call may not get here.
            raise Restart(f"at {self.line} {cause}", self.guesses[-1])
        advice = "" if "; " in cause or "loop" in cause else f" {_OTHER_WAYS}"
        error = NoDerivativeError(f"At {place}: {cause}.{advice}")
        if name:
            error.add_note(detail)
        raise Refusal(error)


def is_dear(order: Sequence[Node]) -> bool:
    """Whether the interpreter would take longer than the compiler, or too much memory."""
    scans = [node for node in order if node.op is Op.SCAN]
    steps = sum(
        len(g.walk_steps(s.step.outputs))
        * (50 if s.step.control.exits else g.fixed(s.args[0]) or 50)
        for s in scans
    )
    return steps > _MOST_INTERPRETED or any(
        points(node.free) > _MOST_POINTS for node in order if node.free
    )
