"""Formulas as expressions: what is used once stands in place, and the rest gets a name."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from symgrad import graph as g
from symgrad.emit.source.dialect import WORD, Binds, Dialect, Names, Text
from symgrad.graph import Node
from symgrad.graph.integers import Terms

#: An expression is cut into named parts beyond about this many characters.
_WIDEST = 56
#: What is no longer than this, and costs next to nothing, is written again at each use.
_REPEATABLE = 20
_CHEAP = frozenset({"poly", "ge0", "eq0", "neg", "not", "to_real", "rounded", "group", "load"})
_LEAVES = frozenset({"const", "index", "size", "input"})
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_BITWISE = {"bit_and": "&", "bit_or": "|", "bit_xor": "^"}
_WIDTHS = {"neg": 1, "mul": 1, "div": 1, "add": 3, "fma": 4, "poly": 3, "select": 10, "load": 4}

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
        rest, constant = g.offset(condition.args[0]) if condition.op == "ge0" else (condition, 0)
        more[rest] = min(constant, more.get(rest, constant))
    return more


def undecided(condition: Node, facts: Facts) -> list[Node]:
    """The parts of a condition that do not follow from the facts."""

    def follows(part: Node) -> bool:
        rest, constant = g.offset(part.args[0]) if part.op == "ge0" else (part, 0)
        return rest in facts and facts[rest] <= constant

    return [part for part in g.conjuncts(condition) if not follows(part)]


def _operands(node: Node) -> Sequence[Node]:
    """The nodes whose text stands in this one's."""
    if node.op in ("ge0", "eq0"):
        node = node.args[0]
        if node.op != "poly":
            return [node]
    if node.op == "poly":
        return [node.args[k] for _, factors in node.attr for k in factors]
    if node.op == "load":
        return [node.args[0], *g.conjuncts(node.args[1])]
    if node.op == "select":
        return [*g.conjuncts(node.args[0]), *node.args[1:]]
    return () if node.op in _LEAVES else node.args


class Formulas:
    """Writes nodes into nested scopes. A named value goes to the outermost scope that can hold it."""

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
            self._remember(*bound, len(self.scopes) - 1)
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

    def __call__(self, node: Node) -> Text:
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
            own = max([self.floor * (node.op == "load"), *map(level, _operands(node))])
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
                is_narrow = operand.op == "select" and node.op in ("poly", "ge0", "eq0")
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
        if node.op == "load":
            return [node.args[0], *undecided(node.args[1], self.scopes[-1].facts)]
        return _operands(node)

    def _width(self, node: Node, of: Callable[[Node], int]) -> int:
        """About how long the text is, given that of its parts."""
        if node.op in _LEAVES:
            return len(repr(node.value)) if node.op == "const" else 1
        parts = self._visible(node)
        return _WIDTHS.get(node.op, 6) + 4 * max(len(parts) - 3, 0) + sum(map(of, parts))

    def _cheap(self, order: Sequence[Node]) -> dict[Node, int]:
        """The nodes that are written again at each use, with their widths."""
        cheap: dict[Node, int] = {}
        for node in order:
            width = self._width(node, lambda part: cheap.get(part, 3))
            is_guarded = node.op == "load" and len(self._visible(node)) > 1
            is_short = node.op in _CHEAP and width <= _REPEATABLE and not is_guarded
            if is_short or node.op in _LEAVES or node.op == "neg":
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

    def condition(self, parts: Sequence[Node], facts: Facts | None = None) -> Text:
        """That all the parts hold."""
        return self._logic("and", parts, self.scopes[-1].facts if facts is None else facts)

    def text(self, node: Node, facts: Facts | None = None) -> Text:
        """A node that has been prepared."""
        if node in self.known:
            return Text(self.known[node])
        facts = self.scopes[-1].facts if facts is None else facts
        d, op, args = self.dialect, node.op, node.args

        def of(arg: Node) -> Text:
            return self.text(arg, facts)

        if op == "const":
            return d.literal(node.value)
        if op == "load":
            return self._load(node, facts)
        if op == "select":
            return self._select(*args, facts=facts)
        if op in ("add", "fma"):
            return self._sum(node, facts)
        if op in ("mul", "div"):
            return _product(of(args[0]), "*" if op == "mul" else "/", of(args[1]))
        if op == "neg":
            return _negated(of(args[0]))
        if op == "poly":
            return self._integer(g.terms(node), facts)
        if op in ("ge0", "eq0"):
            return self._comparison(node, facts)
        if op == "eq" and args[0] is args[1]:
            return Text(d.words["not"] + d.call("isnan", of(args[0])).text, Binds.NOT)
        if op in _COMPARISONS:
            a, b = (of(arg).within(Binds.SUM) for arg in args)
            return Text(f"{a} {_COMPARISONS[op]} {b}", Binds.COMPARISON)
        if op in ("and", "or"):
            return self._logic(op, args, facts)
        if op == "not":
            return Text(d.words["not"] + of(args[0]).within(Binds.ATOM), Binds.NOT)
        if op in ("rounded", "group"):
            return of(args[0])
        if op in ("floordiv", "quotient"):
            is_easy = op == "quotient" or d.words["//"] == "//" or g.nonnegative(args[0])
            if is_easy and (g.fixed(args[1]) or 0) > 0:
                return _product(of(args[0]), d.words["//"], of(args[1]))
            return d.call("floor_divide", *map(of, args))
        if op == "pos":
            return d.call("most", of(args[0]), 0)
        if op == "to_real":
            return d.to_real(of(args[0]))
        if op == "choose":
            position, last = of(args[0]), len(args) - 2
            if g.in_range(args[:1], [g.integer(last + 1)]) is not g.TRUE:
                position = d.call("least", d.call("most", position, 0), last)
            return d.choose(node.dtype, position, [of(item) for item in args[1:]])
        if op in _BITWISE:
            a, b = (of(arg).within(Binds.SIGN) for arg in args)
            return Text(f"({a} {_BITWISE[op]} {b})")
        if op in ("shift_left", "shift_right"):
            return d.call(op, of(args[0]), node.attr)
        if op == "cold":
            return d.select(of(args[0]), d.call(node.attr, *map(of, args[2:])), of(args[1]))
        if op == "extern":
            return d.external(node.attr, [of(arg) for arg in args])
        return d.call(op, *map(of, args))

    def element(self, buffer: Any, address: Node, facts: Facts | None = None) -> str:
        name = self.known[buffer]
        if buffer in self.variables:
            return name
        if address.op == "poly" and address not in self.known:
            # An address that is used lies inside its array, so it does not overflow.
            return f"{name}[{self.polynomial(g.terms(address), facts)}]"
        return f"{name}[{self.text(address, facts)}]"

    def _load(self, node: Node, facts: Facts) -> Text:
        parts = undecided(node.args[1], facts)
        loaded = Text(self.element(node.attr, node.args[0], assuming(facts, parts)))
        if not parts:
            return loaded
        nothing = self.text(g.zero(node.dtype))
        return self.dialect.select(self.condition(parts, facts), loaded, nothing)

    def _select(self, condition: Node, yes: Node, no: Node, facts: Facts) -> Text:
        parts = undecided(condition, facts)
        if not parts:
            return self.text(yes, facts)
        return self.dialect.select(
            self.text(condition) if condition in self.known else self.condition(parts, facts),
            self.text(yes, assuming(facts, parts)),
            self.text(no, assuming(facts, [g.negate(condition)])),
        )

    def _logic(self, op: str, parts: Sequence[Node], facts: Facts) -> Text:
        if len(parts) == 1:
            return self.text(parts[0], facts)
        # Lower bounds first, as people write them.
        texts = sorted(
            (self.text(p, facts).within(Binds.NOT) for p in parts), key=lambda t: "<" in t
        )
        return Text(f" {self.dialect.words[op]} ".join(texts), Binds.LOGIC)

    def _signed(self, node: Node, facts: Facts) -> tuple[bool, Text]:
        """Whether a minus can be taken out, and the rest."""
        if node not in self.known and (node.op == "neg" or (node.op == "const" and node.value < 0)):
            return True, self.text(-node, facts)
        return False, self.text(node, facts)

    def _sum(self, node: Node, facts: Facts) -> Text:
        *first, second = [self._signed(arg, facts) for arg in node.args]
        if node.op == "fma":
            (minus_a, a), (minus_b, b) = first
            first = [(minus_a != minus_b, _product(a, "*", b))]
        # Two numbers may change places. Three may not, so a sum on the right keeps its brackets.
        (minus_a, a), (minus_b, b) = sorted(
            [*first, second], key=lambda t: (t[0], t[1].binds != Binds.SUM, t[1].text[0].isdigit())
        )
        left = _negated(a) if minus_a else a
        return Text(
            f"{left.within(Binds.SUM)} {'+-'[minus_b]} {b.within(Binds.PRODUCT)}", Binds.SUM
        )

    def _integer(self, terms: Terms, facts: Facts) -> Text:
        """A polynomial, which may overflow if the user's data is in it."""
        is_atom = [(len(monomial), c) for monomial, c in terms.items()] == [(1, 1)]
        if is_atom or all(atom.plain for monomial in terms for atom in monomial):
            return self.polynomial(terms, facts)
        return self.dialect.wrapping(lambda cast: self.polynomial(terms, facts, cast))

    def _depth(self, monomial: Sequence[Node]) -> int:
        return max([self._levels.get(i, 0) for atom in monomial for i in atom.free], default=0)

    def polynomial(self, terms: Terms, facts: Facts | None = None, cast: str = "") -> Text:
        """A sum of products of integers, with `cast` before each product."""
        parts = []
        for monomial, coefficient in sorted(
            terms.items(), key=lambda t: (t[1] < 0, not t[0], -len(t[0]), self._depth(t[0]) or 99)
        ):
            factors = [
                self.text(atom, facts) for atom in sorted(monomial, key=lambda a: not a.free)
            ]
            # Integers wrap at 64 bits, and the lowest one has no opposite.
            c = (coefficient + 2**63) % 2**64 - 2**63
            minus = -(2**63) < c < 0
            if abs(c) != 1 or not factors:
                factors.insert(0, self.dialect.literal(-c if minus else c))
            if len(terms) == len(factors) == 1 and not minus and not cast:
                return factors[0]
            product = "*".join(factor.within(Binds.SIGN) for factor in factors)
            parts.append(f"{'+-'[minus]} {cast * bool(monomial)}{product}")
        text = " ".join(parts) or "+ 0"
        return Text("-" * (text[0] == "-") + text[2:], Binds.SUM if parts[1:] else Binds.PRODUCT)

    def _comparison(self, node: Node, facts: Facts) -> Text:
        """With one term alone on the left: the user's data if there is any, else the inner index."""
        terms = dict(g.terms(node.args[0]))
        subject = max(terms, key=lambda m: (not all(a.plain for a in m), self._depth(m), len(m)))
        scale = terms.pop(subject)
        rest = {monomial: -c if scale > 0 else c for monomial, c in terms.items()}
        sign = "==" if node.op == "eq0" else ">=" if scale > 0 else "<="
        is_off_by_one = node.op == "ge0" and rest.get(()) == (1 if scale > 0 else -1)
        if is_off_by_one and (len(rest) > 1 or scale < 0):
            del rest[()]
            sign = sign[0]
        sides = [self._integer(side, facts) for side in ({subject: abs(scale)}, rest)]
        return Text(f" {sign} ".join(side.within(Binds.SUM) for side in sides), Binds.COMPARISON)


def _negated(a: Text) -> Text:
    text = f"({a})" if a.text[0] == "-" else a.within(Binds.PRODUCT)
    return Text(f"-{text}", Binds.PRODUCT)


def _product(a: Text, sign: str, b: Text) -> Text:
    if sign == "*" and b.binds == Binds.PRODUCT != a.binds and not a.text[0].isdigit():
        a, b = b, a
    return Text(f"{a.within(Binds.PRODUCT)}{sign}{b.within(Binds.ATOM)}", Binds.PRODUCT)
