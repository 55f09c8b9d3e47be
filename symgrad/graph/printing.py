"""Graphs as text, for messages and for looking at a pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from symgrad.graph.node import OPERATORS, Node, walk
from symgrad.graph.ops import REAL, Op

_INFIX = {Op.ADD: "+", Op.MUL: "*", Op.DIV: "/", Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.AND: "&"}
_INFIX |= {Op.OR: "|", Op.FLOORDIV: "//"}


def polynomial_text(node: Node, args: Sequence[str]) -> str:
    """A `poly` node, given the text of its atoms."""
    parts = []
    for c, factors in sorted(node.attr, key=lambda row: (not row[1], row[0] < 0)):
        names = [args[k] for k in factors]
        product = "*".join(names if abs(c) == 1 and names else [str(abs(c)), *names])
        parts.append(("- " if c < 0 else "+ ") + product)
    text = " ".join(parts)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def node_text(node: Node, of: Callable[[Node], str]) -> str:
    """One node, given how to print its arguments."""
    op, attr = node.op, node.attr
    if op is Op.CONST:
        return str(attr[1] if node.dtype == REAL and attr[1] is not None else node.value)
    if op is Op.SIZE:
        return str(attr[0])
    if op is Op.INDEX:
        return f"i{attr}" if attr >= 0 else f"r{-attr}"
    if op is Op.INPUT:
        return f"arg{attr}" if isinstance(attr, int) else str(attr)
    args = [of(arg) for arg in node.args]
    tight = [f"({t})" if a.op is Op.POLY else t for a, t in zip(node.args, args)]
    if op is Op.POLY:
        return polynomial_text(node, args)
    if op in _INFIX:
        return "(" + f" {_INFIX[op]} ".join(tight) + ")"
    if op in (Op.GE0, Op.EQ0):
        return f"({args[0]} {'>=' if op is Op.GE0 else '=='} 0)"
    if op is Op.POS:
        return f"max({args[0]}, 0)"
    if op is Op.NEG:
        return "-" + args[0]
    if op is Op.POWI:
        return f"{args[0]}**{attr}"
    if op is Op.READ:
        return f"{args[0]}[{', '.join(args[1:])}]"
    if op is Op.LOAD:
        return f"{attr.name}[{args[0]}{'' if node.args[1].op is Op.CONST else ' if ' + args[1]}]"
    if op is Op.BUILD:
        return f"array[{', '.join(args[1:])}]({args[0]})"
    if op is Op.REDUCE:
        ranges = ", ".join(f"{of(i)} < {of(i.args[0])}" for i in node.args[1:])
        return f"{attr}[{ranges}]({args[0]})"
    if op is Op.SCAN and attr.control.is_dynamic:
        kind = "while" if attr.control.exits else f"with<{attr.control.size}>"
        return f"{kind}({', '.join(args)})"
    label = getattr(attr, "name", attr if isinstance(attr, str | int) else None)
    return f"{op}{'' if label is None else f'<{label}>'}({', '.join(args)})"


def brief(node: Node, depth: int = 5) -> str:
    """The top of a formula on one line, without its requirements, which users did not write."""
    while node.op is Op.REQUIRE:
        node = node.args[1]
    if depth == 0 and node.op not in (Op.CONST, Op.SIZE, Op.INDEX, Op.INPUT):
        return "..."
    return node_text(node, lambda arg: brief(arg, depth - 1))


def shape_text(shape: Iterable[Node | int]) -> str:
    """A shape as NumPy prints it: `(n,)`, `(n - 1, 3)`."""
    lengths = [brief(n) if isinstance(n, Node) else str(n) for n in shape]
    return f"({', '.join(lengths)}{',' * (len(lengths) == 1)})"


def listing(roots: Sequence[Node]) -> str:
    """The whole graph, with a line for each array and each shared value."""
    order = walk(roots)
    uses = Counter(arg for node in order for arg in node.args)
    text: dict[Node, str] = {}
    lines: list[str] = []
    for node in order:
        text[node] = own = node_text(node, text.__getitem__)
        if node.op is Op.SCAN:
            own += "\n    " + listing(node.attr.outputs).replace("\n", "\n    ")
        is_long = len(own) > (24 if uses[node] > 1 else 100)
        if is_long or node.op in (Op.BUILD, Op.SCAN, Op.CALL):
            text[node] = f"%{len(lines)}"
            lines.append(f"{text[node]} = {own}")
    return "\n".join([*lines, "return " + ", ".join(text[root] for root in roots)])


OPERATORS["repr"] = brief  # type: ignore[assignment]
