"""A few elementwise operations as one small formula, which a rule can copy and differentiate."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.graph import Node, Op

_ENDS = {Op.INPUT, Op.DATA, Op.CONST, Op.REDUCE, Op.RESULT, Op.STOP, "shift", "derived", Op.TO_REAL}
_ENDS |= {"order"}
#: A read copies the formula of its array, so a chain of arrays that are read twice would double it.
_MOST_COPIED = 500


def operands(node: Node) -> Sequence[Node]:
    """The reals and conditions that each element of the node is computed from."""
    if node.op in _ENDS or node.dtype not in (g.REAL, g.BOOL):
        return ()
    if node.op is Op.NAME and node.dtype != g.REAL:
        return ()
    if node.op in (Op.READ, Op.BUILD):
        is_open = node.op is Op.BUILD or node.args[0].op in (Op.BUILD, Op.NAME)
        return node.args[:is_open]
    return [arg for arg in node.args if arg.dtype != g.INT]


def nearest(
    node: Node,
    most: int,
    enters: Callable[[Node], bool],
    children: Callable[[Node], Sequence[Node]] = operands,
) -> set[Node]:
    """That many of the operations below the node. Reads and arrays are not counted."""
    found: set[Node] = set()
    waiting = deque([node])
    while waiting and most > 0:
        node = waiting.popleft()
        if node not in found and operands(node) and enters(node):
            found.add(node)
            if node.op in (Op.READ, Op.BUILD, Op.NAME):
                waiting.extendleft(operands(node))
            else:
                waiting.extend(children(node))
                most -= 1
    return found


def opened(
    node: Node,
    inside: Container[Node],
    rule: Callable[[Node, Sequence[Node]], Node] = g.rebuild,
) -> tuple[Node, set[Node]]:
    """The node without the arrays and names among the operations inside, and its new operations.

    `rule` makes each operation from its new arguments.
    """
    bodies: dict[Node, Node] = {}
    edge: set[Node] = set()
    for old in g.walk([node], inside.__contains__):
        if old not in inside:
            edge.add(old)
        elif old.op is Op.BUILD:
            bodies[old] = bodies.get(old.args[0], old.args[0])
        elif old.op is Op.NAME:
            # This is 0, and keeps the gradient at the name what it was.
            edge.add(zero := make("rounded", g.element(old) - g.element(old.args[0])))
            bodies[old] = (bodies.get(old.args[0]) or g.element(old.args[0])) + zero
        elif old.op is Op.READ:
            moves = dict(zip(g.axes(old.args[0].shape), old.args[1:]))
            body = bodies.get(old.args[0])
            parts = [] if body is None else g.walk([body], lambda n: n not in edge)
            if body is None or len(parts) > _MOST_COPIED:
                edge.add(old)
                continue
            leaves = [n for n in parts if n in edge and not n.shape]
            bodies[old], *moved = g.substitute_all([body, *leaves], moves)
            edge.update(moved)
        else:
            bodies[old] = rule(old, [bodies.get(arg, arg) for arg in old.args])
    result = bodies.get(node, node)

    def is_inside(new: Node) -> bool:
        return new not in edge and new.op is not Op.READ and bool(operands(new))

    return result, set(filter(is_inside, g.walk([result], is_inside)))


class Region:
    """An opened formula in variables of its own, one for each value that comes from outside."""

    def __init__(self, formula: Node, inside: Container[Node]) -> None:
        #: What each variable stands for.
        self.leaves: dict[Node, Node] = {}

        def rule(node: Node, new: Node) -> Node:
            is_side = node.op is Op.INPUT and isinstance(node.identity, Side)
            if node not in inside and node.op is not Op.CONST and not is_side:
                new = g.variable(("leaf", len(self.leaves)), node.dtype)
                self.leaves[new] = node
            return new

        [self.formula] = g.rewrite([formula], rule, enter=inside.__contains__)

    def restored(self, *formulas: Node) -> list[Node]:
        """Formulas in the variables, as formulas in what those stand for."""
        return g.replace(formulas, self.leaves)


class Side(int):
    """The identity of a variable that a rule puts into a formula, and that a `Region` keeps."""

    __slots__ = ()
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


def at(formula: Node, values: Mapping[Node, Node]) -> Node:
    return g.replace([formula], values)[0]
