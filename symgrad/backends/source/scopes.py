"""Which values get a name, and where: what is used once stands in place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from symgrad import graph as g
from symgrad.backends.source.dialect import WORD, Dialect, Names, Snippet
from symgrad.graph import Node, Op

#: An expression is cut into named parts beyond about this many characters.
_WIDEST = 56
#: What is no longer than this, and costs next to nothing, is written again at each use.
_REPEATABLE = 20
_CHEAP = frozenset(
    {Op.POLY, Op.GE0, Op.EQ0, Op.NEG, Op.NOT, Op.TO_REAL, "rounded", Op.GROUP, Op.LOAD}
)
_LEAVES = frozenset({Op.CONST, Op.INDEX, Op.SIZE, Op.INPUT})
_WIDTHS: dict[str, int] = dict.fromkeys([Op.NEG, Op.MUL, Op.DIV], 1)
_WIDTHS |= {Op.ADD: 3, Op.POLY: 3, "fma": 4, Op.LOAD: 4, Op.SELECT: 10}

#: Conditions that are known to hold. `rest + c >= 0` is kept as the least c for each rest.
Facts = ChainMap[Node, int]


@dataclass
class Scope:
    facts: Facts
    lines: list[str] = field(default_factory=list)
    named: list[Node] = field(default_factory=list)


def assuming(facts: Facts, conditions: Iterable[Node]) -> Facts:
    more = facts.new_child()
    for condition in conditions:
        rest, constant = g.offset(condition.args[0]) if condition.op is Op.GE0 else (condition, 0)
        more[rest] = min(constant, more.get(rest, constant))
    return more


def undecided(condition: Node, facts: Facts) -> list[Node]:
    """The parts of a condition that do not follow from the facts."""

    def follows(part: Node) -> bool:
        rest, constant = g.offset(part.args[0]) if part.op is Op.GE0 else (part, 0)
        return rest in facts and facts[rest] <= constant

    return [part for part in g.conjuncts(condition) if not follows(part)]


def _operands(node: Node) -> Sequence[Node]:
    """The nodes whose text stands in this one's."""
    if node.op in (Op.GE0, Op.EQ0):
        node = node.args[0]
        if node.op is not Op.POLY:
            return [node]
    if node.op is Op.POLY:
        return [node.args[k] for _, factors in node.monomials for k in factors]
    if node.op is Op.LOAD:
        return [node.args[0], *g.conjuncts(node.args[1])]
    if node.op is Op.SELECT:
        return [*g.conjuncts(node.args[0]), *node.args[1:]]
    return () if node.op in _LEAVES else node.args


class Scopes(ABC):
    """Nested lists of lines. A named value goes to the outermost scope that can hold it."""

    def __init__(self, dialect: Dialect, names: Names) -> None:
        self.dialect, self.names = dialect, names
        self.scopes = [Scope(ChainMap())]
        #: The name of each size, index, buffer and named value in scope.
        self.known: dict[Any, str] = {}
        #: The buffers that are plain variables.
        self.variables: set[Any] = set()
        #: Values that several statements use.
        self.shared: set[Node] = set()
        #: No load leaves this scope, since memory changes between its passes.
        self.floor = 0
        self._levels: dict[Node, int] = {}
        self._definitions: dict[str, str] = {}

    def line(self, *lines: str) -> None:
        self.scopes[-1].lines += lines

    def learn(self, conditions: Iterable[Node]) -> None:
        self.scopes[-1].facts = assuming(self.scopes[-1].facts, conditions)

    @contextmanager
    def block(self, header: str, facts: Iterable[Node], bound: Any = None) -> Iterator[None]:
        """A scope in which the facts hold. `bound` is a loop's index and its name."""
        self.scopes.append(scope := Scope(assuming(self.scopes[-1].facts, facts)))
        if bound:
            self._remember(bound[0], bound[1], len(self.scopes) - 1)
        yield
        for node in self.scopes.pop().named:
            del self.known[node], self._levels[node]
        if scope.lines:
            self.line(*self.dialect.block(header, scope.lines))

    def _remember(self, node: Node, name: str, level: int) -> None:
        self.known[node], self._levels[node] = name, level
        self.scopes[level].named.append(node)

    def finish(self, *uses: Any) -> list[str]:
        """The lines, without the named values that a dropped guard left unused."""
        used, kept = set(WORD.findall(" ".join(map(str, uses)))), []
        for line in reversed(self.scopes[0].lines):
            name = self._definitions.get(line.strip())
            if name is None or name in used:
                used.update(WORD.findall(line))
                kept.append(line)
        return kept[::-1]

    def __call__(self, node: Node) -> Snippet:
        self.prepare([node])
        return self.text(node)

    def prepare(self, roots: Sequence[Node], under: int = 0) -> None:
        """Name what the roots need named. The last `under` scopes are branches, not loops."""
        top = len(self.scopes) - 1
        order = g.walk(roots, lambda node: node.op not in _LEAVES, self.known)
        levels: dict[Node, int] = {}

        def level(node: Node) -> int:
            return levels[node] if node in levels else self._levels.get(node, 0)

        for node in order:
            # Not the operands: the walk does not reach the parts of a condition that has a name.
            args = () if node.op in _LEAVES else node.args
            own = max([self.floor * (node.op is Op.LOAD), *map(level, args)])
            levels[node] = top if under and own == top - under else own

        uses, cheap = Counter(roots), self._cheap(order)
        repeated = {node for node in roots if level(node) < top}
        named = set()
        for node in reversed(order):
            is_cheap = node in cheap
            is_reused = uses[node] > 1 or node in repeated or node in self.shared
            if uses[node] and is_reused and not is_cheap:
                named.add(node)
            for operand in _operands(node) if uses[node] else ():
                uses[operand] += uses[node] if is_cheap else 1
                # In C a choice between two literals is an `int`, too narrow for arithmetic.
                is_narrow = operand.op is Op.SELECT and node.op in (Op.POLY, Op.GE0, Op.EQ0)
                if is_narrow or level(operand) < level(node) or (is_cheap and node in repeated):
                    repeated.add(operand)
        self._cut([node for node in order if uses[node]], named)
        for node in order:
            if node in named:
                scope, name = self.scopes[level(node)], self.names.numbered("t")
                scope.lines.append(
                    self.dialect.define(node.dtype, name, self.text(node, scope.facts))
                )
                self._definitions[scope.lines[-1]] = name
                self._remember(node, name, level(node))

    def _visible(self, node: Node) -> Sequence[Node]:
        if node.op is Op.LOAD:
            return [node.args[0], *undecided(node.args[1], self.scopes[-1].facts)]
        return _operands(node)

    def _width(self, node: Node, of: Callable[[Node], int]) -> int:
        """About how long the text is, given that of its parts."""
        if node.op in _LEAVES:
            return len(repr(node.value)) if node.op is Op.CONST else 1
        parts = self._visible(node)
        return _WIDTHS.get(node.op, 6) + 4 * max(len(parts) - 3, 0) + sum(map(of, parts))

    def _cheap(self, order: Sequence[Node]) -> dict[Node, int]:
        """The nodes that are written again at each use, with their widths."""
        cheap: dict[Node, int] = {}
        for node in order:
            width = self._width(node, lambda part: cheap.get(part, 3))
            is_guarded = node.op is Op.LOAD and len(self._visible(node)) > 1
            is_short = node.op in _CHEAP and width <= _REPEATABLE and not is_guarded
            if is_short or node.op in _LEAVES or node.op is Op.NEG:
                cheap[node] = width
        return cheap

    def _cut(self, order: Sequence[Node], named: set[Node]) -> None:
        """Name the longest parts of long expressions. That also bounds the depth of `text`."""
        widths: dict[Node, int] = {}

        def width(node: Node) -> int:
            return 3 if node in named else widths.get(node, 3)

        for node in order:
            own, parts = self._width(node, width), self._visible(node)
            for part in sorted(parts, key=width, reverse=True) if own > _WIDEST else ():
                if own > _WIDEST and width(part) > 12 and part.op not in _LEAVES:
                    own -= width(part) - 3
                    named.add(part)
            widths[node] = own
            # A guard that is left out here may be needed where the load ends up.
            hidden = set(_operands(node)).difference(parts)
            named.update(part for part in hidden if width(part) > _REPEATABLE)

    @abstractmethod
    def text(self, node: Node, facts: Facts | None = None) -> Snippet:
        """A node that has been prepared."""
