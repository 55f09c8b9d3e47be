"""Graphs as text, for messages and for looking at a pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from symgrad.graph.node import OPERATORS, REAL, Node, walk

_INFIX = {"add": "+", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "and": "&"}
_INFIX |= {"or": "|", "floordiv": "//"}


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
    if op == "const":
        return str(attr[1] if node.dtype == REAL and attr[1] is not None else node.value)
    if op == "size":
        return str(attr[0])
    if op == "index":
        return f"i{attr}" if attr >= 0 else f"r{-attr}"
    if op == "input":
        return f"arg{attr}" if isinstance(attr, int) else str(attr)
    args = [of(arg) for arg in node.args]
    tight = [f"({t})" if a.op == "poly" else t for a, t in zip(node.args, args)]
    if op == "poly":
        return polynomial_text(node, args)
    if op in _INFIX:
        return "(" + f" {_INFIX[op]} ".join(tight) + ")"
    if op in ("ge0", "eq0"):
        return f"({args[0]} {'>=' if op == 'ge0' else '=='} 0)"
    if op == "pos":
        return f"max({args[0]}, 0)"
    if op == "neg":
        return "-" + args[0]
    if op == "powi":
        return f"{args[0]}**{attr}"
    if op == "read":
        return f"{args[0]}[{', '.join(args[1:])}]"
    if op == "load":
        return f"{attr.name}[{args[0]}{'' if node.args[1].op == 'const' else ' if ' + args[1]}]"
    if op == "build":
        return f"array[{', '.join(args[1:])}]({args[0]})"
    if op == "reduce":
        ranges = ", ".join(f"{of(i)} < {of(i.args[0])}" for i in node.args[1:])
        return f"{attr}[{ranges}]({args[0]})"
    label = getattr(attr, "name", attr if isinstance(attr, str | int) else None)
    return f"{op}{'' if label is None else f'<{label}>'}({', '.join(args)})"


def brief(node: Node, depth: int = 5) -> str:
    """The top of a formula on one line, without its requirements, which users did not write."""
    while node.op == "require":
        node = node.args[1]
    if depth == 0 and node.op not in ("const", "size", "index", "input"):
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
        if node.op == "scan":
            own += "\n    " + listing(node.attr.outputs).replace("\n", "\n    ")
        is_long = len(own) > (24 if uses[node] > 1 else 100)
        if is_long or node.op in ("build", "scan", "call"):
            text[node] = f"%{len(lines)}"
            lines.append(f"{text[node]} = {own}")
    return "\n".join([*lines, "return " + ", ".join(text[root] for root in roots)])


OPERATORS["repr"] = brief  # type: ignore[assignment]
