"""The offset that keeps Boltzmann weights in range has no derivative where it cancels.

    w = exp(-beta*(e - e[0])); w / sum(w)   gets the derivatives of the same with   stop(e[0])

Otherwise a lowest level that is degenerate would give NaN, although nothing depends on it.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.derive.spectra.places import is_values
from symgrad.graph import Node, Op

_LINEAR = (Op.NEG, Op.READ, Op.BUILD)


def with_offsets_held(roots: Sequence[Node]) -> list[Node]:
    order = g.walk(roots)
    spectral = g.dependents(order, filter(is_values, order))
    exponents = [node.args[0] for node in order if node.op == "exp" and node in spectral]
    parts = g.walk(exponents, lambda node: node.op in (*_LINEAR, Op.ADD, Op.MUL, Op.DIV))
    offsets = [x for own in parts if own.op is Op.ADD and own.free for x in own.args if not x.free]
    for offset in filter(spectral.__contains__, dict.fromkeys(offsets)):
        found = _unmoved(g.walk(roots), offset)
        roots = g.rewrite(roots, done=dict(zip(found, g.replace(found, {offset: g.stop(offset)}))))
    return list(roots)


def _unmoved(order: Sequence[Node], c: Node) -> list[Node]:
    """The quotients from which a number cancels."""
    # A node is `slope*c` plus something without c, or else `exp(slope*c)` times such a thing.
    slopes, growths = {c: g.ONE}, dict[Node, Node]()
    moving, found = {c}, []
    for node in order:
        own = [x for x in node.args if x in moving]
        if not own:
            continue
        op, (a, *rest) = node.op, node.args
        if op is Op.DIV and a in growths and growths[a] is growths.get(rest[0]):
            found.append(node)
            continue
        moving.add(node)
        [x, *more], others = own, [y for y in node.args if y not in moving]
        is_scaled = not more and (op is Op.MUL or (op is Op.DIV and x is a))
        is_passed = own == [a] and op in _LINEAR
        if x in growths:
            is_sum = op is Op.ADD and more and growths[x] is growths.get(more[0])
            if is_sum or is_scaled or is_passed or (op is Op.REDUCE and node.kind == "sum"):
                growths[node] = growths[x]
        elif x in slopes and not more:
            if op == "exp":
                growths[node] = slopes[x]
            elif op is Op.NEG or (is_scaled and not others[0].free):
                slopes[node] = g.rebuild(node, [slopes[x] if y is x else y for y in node.args])
            elif is_passed or op is Op.ADD:
                slopes[node] = slopes[x]
    return found
