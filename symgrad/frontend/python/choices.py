"""One of a few values that no node can stand for: a mode kept as text, or a number or None.

An operator or a call is read for each option that the open branches leave, as if the code branched
on them. Any other use needs there to be one left.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from symgrad import graph as g
from symgrad.frontend.python.native import Deferred
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import Restart, Spot
from symgrad.graph import Node, Op

#: A condition, and the value where that holds.
Option = tuple[Node, Any]
#: Each use is compiled once for each option. That costs little for labels.
_MOST_LABELS, _MOST_OTHERS, _MOST_IN_TABLE = 16, 3, 64
UNLIKE = "its sides leave values of different kinds or shapes"


class Choice(Deferred):
    """Exactly one of the conditions holds."""

    is_kept = True

    def __init__(self, r: Reading, options: Sequence[Option], site: Spot) -> None:
        super().__init__(r, self._only)
        self.options, self.site = options, site
        #: For a label from a table, a number that equal labels share.
        self.code: Node | None = None

    @property
    def possible(self) -> list[Option]:
        """The options that the open branches leave."""
        facts = {test: holds for own in self.r.boundaries for test, holds in own.facts.items()}
        answers = [(_answer(option[0], facts), option) for option in self.options]
        left = [option for answer, option in answers if answer is not False]
        return [option for answer, option in answers if answer] or left or [self.options[0]]

    def _only(self) -> Any:
        (_, value), *others = self.possible
        if others:
            raise Restart(UNLIKE, self.site)
        return value

    def shown(self) -> Any:
        return next((x for test, x in self.options if self.r.value(test)), self.options[0][1])


def choice(r: Reading, options: Sequence[Option], site: Spot) -> Any:
    left = [option for option in options if option[0] is not g.FALSE] or options
    return Choice(r, left, site) if left[1:] else left[0][1]


def table(r: Reading, items: Sequence[Any], site: Spot) -> Callable[[Node], Any] | None:
    """From a position to the item, if all are labels that equal no others."""
    is_plain = lambda x: is_label(x) and (type(x) is str or type(x).__eq__ is object.__eq__)
    if not all(map(is_plain, items)) or len(labels := dict.fromkeys(items)) > _MOST_IN_TABLE:
        return None
    codes = g.data([r.codes.setdefault(x, len(r.codes)) for x in items])

    def label(k: Node) -> Any:
        r.captured.freeze(items)
        code = g.read(codes, [k])
        own = choice(r, [(g.equal(code, r.codes[x]), x) for x in labels], site)
        if type(own) is Choice:
            own.code = code
        return own

    return label


def code_of(r: Reading, value: Any) -> Node | None:
    if type(value) is str:
        return g.integer(r.codes.setdefault(value, len(r.codes)))
    return value.code if type(value) is Choice else None


def options_of(value: Any) -> Sequence[Option]:
    return value.options if type(value) is Choice else [(g.TRUE, value)]


def is_label(value: Any) -> bool:
    return value is None or type(value) is str or isinstance(value, enum.Enum)


def are_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is str and a == b)


def are_too_many(options: Sequence[Option]) -> bool:
    labels = sum(is_label(x) for _, x in options)
    return labels > _MOST_LABELS or len(options) - labels > _MOST_OTHERS


def narrowed(value: Any) -> Any:
    if type(value) is not Choice or len(left := value.possible) == len(value.options):
        return value
    return choice(value.r, left, value.site)


def where(value: Any, test: Callable[[Any], bool | Node]) -> Node:
    """The condition that it passes a test, which has no effects and does not raise."""
    return g.any_of([own & g.constant(test(x)) for own, x in options_of(value)])


def implied(condition: Node, holds: bool = True) -> dict[Node, bool]:
    """What is known on one side of a branch."""
    facts = {condition: holds, ~condition: not holds}
    if condition.op is Op.NOT:
        return facts | implied(condition.args[0], not holds)
    for part in condition.args if condition.op is (Op.AND if holds else Op.OR) else ():
        facts |= implied(part, holds)
    return facts


def _answer(condition: Node, facts: dict[Node, bool]) -> bool | None:
    """None if the facts do not tell."""
    known: dict[Node, bool | None] = dict(facts)
    for node in g.walk([condition], lambda node: node.op in (Op.NOT, Op.AND, Op.OR), known):
        parts, decisive = [known.get(arg) for arg in node.args], node.op is Op.OR
        known[node] = None
        if node.op in (Op.AND, Op.OR) and decisive in parts:
            known[node] = decisive
        elif node.op in (Op.NOT, Op.AND, Op.OR) and None not in parts:
            known[node] = not parts[0] if node.op is Op.NOT else not decisive
    return known[condition]
