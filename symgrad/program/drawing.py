"""`Function.draw`: the graph in Graphviz, with the gradient that flows along each edge."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import Error, InputError
from symgrad.base.trees import flatten
from symgrad.derive.convergence import with_limits
from symgrad.derive.reverse import pullback
from symgrad.graph import Node, Op, Program
from symgrad.program.arguments import SymbolicArgumentError
from symgrad.program.calling import Caller
from symgrad.program.definition import Definition
from symgrad.program.labels import entry_names, heads, input_name, output_name
from symgrad.program.matching import by_position, by_slot
from symgrad.show.diagram import Diagram, Edge
from symgrad.show.spelling import printable

#: Flows that are this many powers of ten below the largest look alike.
_DECADES = 3
_MOST_ENTRIES = 12


class MissingExtraError(Error, ImportError):
    """An optional package is not installed."""


def draw(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        import graphviz
    except ImportError:
        raise MissingExtraError(
            "draw needs the graphviz package: pip install 'symgrad[draw]'. To render the drawing, "
            "Graphviz's dot program must be installed too."
        ) from None

    def text(*lines: str | None) -> Any:
        shown = [
            printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line
        ]
        return graphviz.nohtml("\\n".join(shown))

    outputs, sources = definition.original.outputs, _sources(definition)
    diagram = Diagram(outputs, sources)
    results = {out: output_name(head) for out, head in zip(outputs, heads(definition))}
    diagram.names |= {
        o: name for o, name in results.items() if o not in sources and o.op is not Op.NAME
    }
    has_values = bool(args or kwargs or not definition.arguments.parameters)
    values, flows = _evaluated(definition, diagram, args, kwargs) if has_values else ({}, {})

    notes = ["collapsed to its named values"] * diagram.is_collapsed
    if flows and (len(outputs) > 1 or np.size(values[outputs[0]]) > 1):
        notes.append("edges show the gradient of the sum of all outputs")
    font = {"fontname": "Helvetica", "fontsize": "11"}
    dot = graphviz.Digraph(
        graph_attr={"rankdir": "TB", "ranksep": "0.3", "label": "; ".join(notes), **font},
        node_attr={"shape": "box", "style": "rounded,filled", "color": "#9aa5b1", **font},
        edge_attr={"color": "#616e7c", "arrowsize": "0.7", **font},
    )
    keys = {vertex: f"v{k}" for k, vertex in enumerate(diagram.vertices)}
    for vertex, key in keys.items():
        name, caption = diagram.names[vertex], diagram.caption(vertex)
        shape = f"shape {g.shape_text(vertex.shape)}" if vertex.shape else None
        value = _numbers(values[vertex], "") if vertex in values else shape
        fill = "#d9ecff" if vertex in sources else "#ffe9c7" if vertex in results else None
        fill = fill or ("#dff5df" if vertex.op is Op.NAME else "#f5f7fa")
        dot.node(key, text(f"{name} = {caption}" if caption else name, value), fillcolor=fill)
    sizes = {edge: _norm(flow) for edge, flow in flows.items()}
    largest = max([size for size in sizes.values() if math.isfinite(size)], default=0.0)
    for edge in diagram.edges:
        style = {"style": "dashed"} if edge.source.dtype != g.REAL else {}
        if edge in flows:
            style = {
                "label": text(" " + _numbers(flows[edge], "∂ ")),
                **_look(sizes[edge], largest),
            }
        dot.edge(keys[edge.source], keys[edge.target], **style)
    return dot


def _sources(definition: Definition) -> dict[Node, str]:
    """The inputs, and the symbols in those that are short lists."""
    sources = {}
    for k, node in enumerate(definition.program.inputs):
        entries = entry_names(definition, k)
        if node.op is Op.INPUT:
            sources[node] = input_name(definition, k)
        if entries is not None and entries.size <= _MOST_ENTRIES:
            sources |= {g.read(node, at): name for at, name in np.ndenumerate(entries)}
    return sources


def _evaluated(
    definition: Definition, diagram: Diagram, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Mapping[Node, Any], Mapping[Edge, Any]]:
    """The value of each vertex and the gradient along each edge, from one kernel."""
    program = definition.original
    outputs = [diagram.values[out] for out in program.outputs if out.dtype == g.REAL]
    edges = [edge for edge in diagram.edges if edge.source.dtype == g.REAL]
    ones = [g.build(out.shape, g.ONE) for out in outputs]
    limits = with_limits([*outputs, *(edge.probe for edge in edges)])
    gradients = pullback(limits[: len(ones)], ones, limits[len(ones) :]) if edges else []
    own = Program(program.inputs, (*diagram.vertices, *gradients), program.checks)
    tree = flatten(own.outputs)[1]
    caller = Caller(definition.computing(own, tree))
    try:
        mode, given = caller.checked(by_slot(definition, by_position(definition, args, kwargs)))
    except SymbolicArgumentError:
        raise InputError("draw takes numbers for its arguments, or no arguments.") from None
    results = caller.run_in(mode, given)
    return dict(zip(diagram.vertices, results)), dict(zip(edges, results[len(diagram.vertices) :]))


def _norm(value: Any) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(np.ravel(value).astype(float)))


def _numbers(value: Any, mark: str) -> str:
    """A few numbers in full, and of many their norm."""
    array = np.asarray(value, float) + 0.0  # no -0
    if array.ndim > 1 or array.size > 4:
        return f"{mark}norm {_norm(array):.4g}" + ("" if mark else f", shape {array.shape}")
    listed = ", ".join([f"{number:.4g}" for number in array.ravel()])
    return mark + (f"[{listed}]" if array.ndim else listed)


def _look(size: float, largest: float) -> dict[str, str]:
    """Thick and dark for the largest flows, dotted for none, and red for what is not finite."""
    if not math.isfinite(size):
        return {"color": "#d0021b", "fontcolor": "#d0021b", "penwidth": "5"}
    if size == 0:
        return {"color": "#b8c0c8", "style": "dotted", "penwidth": "0.7"}
    share = max(1 + (math.log10(size) - math.log10(largest)) / _DECADES, 0)
    channels = [
        round(pale + share * (dark - pale)) for pale, dark in ((200, 20), (212, 70), (226, 150))
    ]
    return {"color": "#" + bytes(channels).hex(), "penwidth": f"{0.8 + 3.7 * share**2:.2f}"}
