"""A graph at the grain of a drawing: whole values, and the edges between them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.show.expression import index_names
from symgrad.show.notation import BIG, Text
from symgrad.show.text import PlainText

#: A graph with more values than this collapses to its named ones, and shows no more of those.
_MOST_VALUES, _MOST_NAMES = 40, 100
_LONGEST_CAPTION = 44


class Edge(NamedTuple):
    source: Node
    target: Node
    #: The source as the target alone sees it, to differentiate by.
    probe: Node


class Diagram:
    """`sources` names inputs or their entries. `values` computes each vertex through probes."""

    def __init__(self, outputs: Sequence[Node], sources: Mapping[Node, str]) -> None:
        order = g.walk(outputs, lambda node: node not in sources)
        uses = Counter(arg for node in order for arg in node.args)
        named = [node for node in order if node.op is Op.NAME and not node.free]
        merged = {node.args[0] for node in named if uses[node.args[0]] == 1}
        inner = [node for node in order if _is_operation(node) and node not in merged]
        self.is_collapsed = len(inner) + len(named) > _MOST_VALUES
        if self.is_collapsed:
            inner, named = [], named[:: 1 + (len(named) - 1) // _MOST_NAMES or 1]
        chosen = {*sources, *named, *inner, *outputs}
        self.vertices = [node for node in order if node in chosen]
        self.names = {node: node.label for node in named} | dict(sources)
        in_use = set(self.names.values())
        spare = (name for k in itertools.count(1) if (name := f"t{k}") not in in_use)
        self.names |= {node: next(spare) for node in self.vertices if node not in self.names}
        self.edges: list[Edge] = []
        self.values: dict[Node, Node] = {}
        self._regions: dict[Node, list[Node]] = {}
        for vertex in self.vertices:
            self.values[vertex] = vertex if vertex in sources else self._through_probes(vertex)

    def _through_probes(self, vertex: Node) -> Node:
        region = g.walk([vertex], lambda node: node is vertex or node not in self.values)
        self._regions[vertex] = region
        probes: dict[Node, Node] = {}
        for node in filter(self.values.__contains__, region):
            value, label = self.values[node], f"edge {len(self.edges)}"
            probes[node] = g.name(value, label) if node.dtype == g.REAL else value
            self.edges.append(Edge(node, vertex, probes[node]))
        return g.rewrite([vertex], done=probes)[0]

    def caption(self, vertex: Node) -> str | None:
        """How the vertex is computed from those before it, if that is short."""
        region = self._regions.get(vertex, [])
        inside = [node for node in region if node is vertex or node not in self.values]
        opaque = [n for n in inside if n.dtype == g.TUPLE]
        routines = [n.site.routine.label if n.op is Op.CALL else _loop_word(n) for n in opaque]
        if routines or not 0 < len(region) <= 60:
            return routines[-1] if routines else None
        slots = {n: g.placeholder(n.dtype, n.shape) for n in region if n not in inside}
        names = {slot: self.names[node] for node, slot in slots.items()}
        names |= {node: "const" for node in inside if node.op is Op.DATA}
        [value] = g.transform(g.replace([vertex], slots), _bare)
        notation = _Brief(names, lambda _, used: next(x for x in index_names() if x not in used))
        for index in g.axes(value.shape):
            if index.op is Op.INDEX:
                notation.bind(index)
        text = notation.write(g.peek(g.element(value))).text
        return text if len(text) <= _LONGEST_CAPTION else text[: _LONGEST_CAPTION - 1] + "…"


def _loop_word(scan: Node) -> str:
    return "while" if scan.step.control.is_dynamic else "scan"


def _bare(node: Node) -> Node:
    return node.args[-1] if node.op in (Op.NAME, Op.STOP, Op.REQUIRE) else g.peek(node)


def _is_operation(node: Node) -> bool:
    """Whether it is a whole value that is computed, and no mere view or change of sign."""
    if node.free or node.plain or node.dtype != g.REAL:
        return False
    body = node.args[0] if node.op is Op.BUILD else node
    return body.op not in (Op.READ, Op.NEG, Op.NAME, Op.INPUT, Op.DATA, Op.REQUIRE, Op.TO_REAL)


class _Brief(PlainText):
    def loop(self, kind: str, body: Text, ranges: Sequence[Text], where: Text | None) -> Text:
        sign = {"sum": "Σ", "prod": "Π"}.get(kind, kind)
        return Text(f"{sign}_{''.join([r.text for r in ranges])} {self.tight(body, BIG)}", BIG)

    def span(self, letter: str, first: Node, end: Node) -> Text:
        return Text(letter)
