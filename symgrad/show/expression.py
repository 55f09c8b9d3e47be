"""From the graph back to plain SymPy."""

from __future__ import annotations

import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import row_of
from symgrad.graph import Node, Op
from symgrad.show.indicators import without_cases
from symgrad.show.integers import extremum, with_wrap_nodes
from symgrad.show.scalars import Expansion, TooLargeError, example_call, fixed_shape
from symgrad.show.unguarded import is_nan_test

#: SymPy walks an expression as a tree, and by recursion: beyond these it is of no use.
MOST_TERMS, _MOST_DEPTH = 300_000, 120
#: A sum of fixed length stays a `Sum` if it is longer than this, and its terms allow.
_LONGEST_UNROLLED = 64
_NAN_TEST = "SymPy cannot hold a condition on a value that may be NaN. Use formula()."


def to_sympy(roots: Sequence[Node], leaves: Mapping[Node, Any]) -> list[Any]:
    """Each root as an `Expr`, a `Matrix` for ranks 1 and 2, else an `Array`.

    `leaves` gives the SymPy object of each input and size: a scalar, an `IndexedBase`, a
    `MatrixSymbol`, a list, `Matrix` or `Array` of scalars, or numbers. A size or an input that it
    leaves out is named after itself.
    """
    roots, leaves = with_numbers(roots, leaves)
    if any(map(is_nan_test, g.walk_steps(roots))):
        raise UnsupportedError(_NAN_TEST)
    roots = with_wrap_nodes(roots)
    shapes = [fixed_shape(root) for root in roots]
    listed = [n for n, leaf in leaves.items() if n.shape and not isinstance(leaf, sp.IndexedBase)]
    order = g.walk(roots)
    by_entry = g.dependents(order, listed + [n for n in order if n.op in _BY_ENTRY])

    def stays(node: Node) -> bool:
        count = g.fixed(g.volume(map(g.extent, node.args[1:]))) or 0
        return count > _LONGEST_UNROLLED and node.kind in _LOOPS and node not in by_entry

    _refuse_long_loops(order, by_entry)
    expansion = Expansion(MOST_TERMS, stays)
    for root, shape in zip(roots, shapes):
        _refuse_many_entries(expansion, root, shape)
    entries = [expansion.entries(root) for root in roots]
    flat = iter(scalars_to_sympy([entry for some in entries for entry in some], leaves))
    return [_container(list(itertools.islice(flat, math.prod(s))), s) for s in shapes]


_BY_ENTRY = (Op.DATA, Op.CHOOSE, Op.SCAN, Op.CALL)
_LOOPS = {"sum": sp.Sum, "prod": sp.Product}


def _refuse_long_loops(order: Sequence[Node], by_entry: set[Node]) -> None:
    """Sees from the extents alone what would take seconds to find out by trying."""
    counts = [
        math.prod([g.fixed(g.extent(i)) or 1 for i in node.free])
        for node in order
        if node in by_entry
    ]
    if sum(counts) > 2 * MOST_TERMS:
        raise TooLargeError


def _refuse_many_entries(expansion: Expansion, root: Node, shape: tuple[int, ...]) -> None:
    """Sees from the median of a few entries that all of them together would be too large."""
    if math.prod(shape) > 1000:
        generator = random.Random(0)
        sample = [expansion.entry(root, map(generator.randrange, shape)) for _ in range(15)]
        typical = statistics.median([tree_size([entry])[0] for entry in sample])
        if typical * math.prod(shape) > 2 * MOST_TERMS:
            raise TooLargeError


def with_numbers(
    roots: Sequence[Node], leaves: Mapping[Node, Any]
) -> tuple[list[Node], dict[Node, Any]]:
    """The roots with the leaves that are numbers put in, and the leaves that remain."""
    numeric = (int, float, np.ndarray, np.generic, sp.Integer)
    numbers = {n: v for n, v in leaves.items() if isinstance(v, numeric)}
    numbers = {n: v for n, v in numbers.items() if getattr(v, "dtype", None) != np.dtype(object)}
    if not numbers:
        return list(roots), dict(leaves)
    mapping = {
        node: g.data(np.asarray(int(v) if node.op is Op.SIZE else v, g.NUMPY_DTYPES[node.dtype]))
        for node, v in numbers.items()
    }
    others = [node for node in leaves if node not in numbers]
    new = g.replace([*roots, *others], mapping)
    return new[: len(roots)], {n: leaves[old] for n, old in zip(new[len(roots) :], others)}


def _container(entries: list[Any], shape: tuple[int, ...]) -> Any:
    if not shape:
        return entries[0]
    entries = [_number(entry) for entry in entries]
    if len(shape) > 2:
        return sp.ImmutableDenseNDimArray(entries, shape)
    return sp.Matrix(shape[0], shape[1] if len(shape) == 2 else 1, entries)


def _number(value: Any) -> Any:
    return value if isinstance(value, sp.Expr) else sp.Piecewise((1, value), (0, True))


def tree_size(scalars: Sequence[Node]) -> tuple[int, int]:
    """The number of nodes and the depth that the scalars have when nothing is shared."""
    size: dict[Node, int] = {}
    depth: dict[Node, int] = {}
    for node in g.walk(scalars):
        size[node] = min(1 + sum([size[arg] for arg in node.args]), 2**62)
        # SymPy flattens sums of sums and products of products.
        flat = node.op in (Op.ADD, Op.MUL)
        depth[node] = max(
            [depth[arg] + (node.op is not Op.NEG and not (flat and arg.op == node.op))
             for arg in node.args], default=0
        )  # fmt: skip
    return sum([size[s] for s in scalars]), max([depth[s] for s in scalars], default=0)


def scalars_to_sympy(
    scalars: Sequence[Node],
    leaves: Mapping[Node, Any],
    most_terms: int = MOST_TERMS,
    special: Callable[[Node, list[Any]], Any] | None = None,
) -> list[Any]:
    """What `Expansion` made, as SymPy. `special` may answer for any node, or return None."""
    size, depth = tree_size(scalars)
    if size > most_terms or depth > _MOST_DEPTH:
        raise TooLargeError
    order = g.walk(scalars, lambda node: node not in leaves and node.op not in (Op.DATA, Op.INDEX))
    indices = _indices(order, leaves)
    users = uses_of(order, scalars)
    # Sums used by one sum alone, and likewise products: making each would take quadratic time.
    inner = {node for node in order if node.op in (Op.ADD, Op.MUL) and users[node] == [node.op]}
    done: dict[Node, Any] = {}
    for node in order:
        if node in leaves:
            leaf = leaves[node]
            done[node] = _entries(leaf) if node.shape and _is_listed(leaf) else leaf
        elif node.op is Op.INDEX:
            done[node] = indices[node.number]
        elif node.op is Op.DATA:
            done[node] = node.table.values
        elif node.op in (Op.ADD, Op.MUL):
            if node not in inner:
                parts = [done[part] for part in _chain(node, inner)]
                done[node] = (sp.Add if node.op is Op.ADD else sp.Mul)(*parts)
        else:
            args = [done[arg] for arg in node.args]
            answer = special(node, args) if special else None
            done[node] = _convert(node, args) if answer is None else answer
    # SymPy moves a Piecewise out of a Sum that is inside a condition or another Sum, index and all.
    closed = [done[scalar] for scalar in scalars if indices and not scalar.free]
    if any(not sp.sympify(value).free_symbols.isdisjoint(indices) for value in closed):
        if special:
            raise UnsupportedError(
                "SymPy cannot hold these cases inside nested sums. Give every size to to_sympy, "
                "or use formula()."
            )
        return scalars_to_sympy(scalars, leaves, most_terms, without_cases)
    return [done[scalar] for scalar in scalars]


def _indices(order: Sequence[Node], leaves: Mapping[Node, Any]) -> list[sp.Symbol]:
    """A symbol for each depth of loops. None is in a leaf, which a `Sum` over it would capture."""
    count = 1 + max([node.number for node in order if node.op is Op.INDEX], default=-1)
    if not count:
        return []
    in_use = {str(node.size_name) for node in g.walk(order) if node.op is Op.SIZE}
    in_use |= {g.brief(node) for node in order if node.op is Op.INPUT}
    stack = [e for v in leaves.values() for e in (_entries(v).flat if _is_listed(v) else [v])]
    seen = set()
    while stack:  # `free_symbols` would recurse, and visit shared terms again and again
        if id(part := stack.pop()) not in seen:
            seen.add(id(part))
            in_use |= {str(part.name)} if isinstance(part, sp.Symbol | sp.MatrixSymbol) else set()
            stack += getattr(part, "args", ())
    names = (name for name in index_names() if name not in in_use)
    return [sp.Symbol(next(names), integer=True) for _ in range(count)]


def index_names() -> Iterator[str]:
    """i, j, k, l, m, i1, j1, ..."""
    for suffix in itertools.count():
        for letter in "ijklm":
            yield f"{letter}{suffix or ''}"


def uses_of(order: Sequence[Node], roots: Sequence[Node]) -> dict[Node, list[str]]:
    """For each node of a walk, the operation of each of its users, or "root"."""
    users: dict[Node, list[str]] = {root: ["root"] for root in roots}
    for node in order:
        for arg in node.args:
            users.setdefault(arg, []).append(node.op)
    return users


def _chain(node: Node, inner: set[Node]) -> list[Node]:
    parts, stack = [], list(node.args)
    while stack:
        part = stack.pop()
        if part in inner:
            stack += part.args
        else:
            parts.append(part)
    return parts


def _is_listed(leaf: Any) -> bool:
    return isinstance(leaf, list | tuple | np.ndarray | sp.MatrixBase | sp.NDimArray)


def _entries(leaf: Any) -> np.ndarray:
    return np.array(leaf.tolist() if hasattr(leaf, "tolist") else leaf, dtype=object)


def _read(node: Node, array: Any, at: list[Any]) -> Any:
    if not isinstance(array, np.ndarray):
        # A negative index wraps around its own axis when the formula goes back in, too.
        at = [
            a.args[0] if i.op is Op.WRAP and i.args[1] is length else a
            for a, i, length in zip(at, node.args[1:], node.args[0].shape)
        ]
    if isinstance(array, sp.MatrixExpr):
        return array[at[0], at[1] if len(at) > 1 else 0]
    if not isinstance(array, np.ndarray):
        return array[tuple(at)]
    array = array.reshape([length.literal for length in node.args[0].shape])
    free = [i for i in at if not i.is_Integer]
    part = array[tuple([int(i) if i.is_Integer else slice(None) for i in at])]
    if not free:
        return sp.sympify(part)
    if part.size > 1000:
        raise TooLargeError
    cases = [
        (sp.sympify(value), sp.And(*[sp.Eq(i, k) for i, k in zip(free, place)]))
        for place, value in np.ndenumerate(part)
    ]
    return sp.Piecewise(*cases[:-1], (cases[-1][0], True))


def _select(condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(yes, sp.Expr) or not isinstance(no, sp.Expr):
        return sp.Or(sp.And(condition, yes), sp.And(sp.Not(condition), no))
    if no == 0 and yes.is_integer and condition in (yes > 0, yes >= 1):
        return sp.Max(yes, 0)
    rest = no.args if isinstance(no, sp.Piecewise) else [(no, True)]
    return sp.Piecewise((yes, condition), *rest)


def _signed(power: Any) -> Any:
    """One case may divide by 0, which is infinite for real numbers and `zoo` for SymPy."""
    return power.xreplace({sp.zoo: sp.oo}) if isinstance(power, sp.Piecewise) else power


def _against_zero(relation: Any, value: Any) -> Any:
    """`i >= j + 1` in place of `i - j - 1 >= 0`."""
    terms = sp.Add.make_args(value)
    left = sp.Add(*[t for t in terms if not t.is_number and not t.could_extract_minus_sign()])
    if left == 0:
        constant = value.as_coeff_Add()[0]
        turned = relation(constant, constant - value)
        return getattr(turned, "reversed", turned)  # SymPy may have decided it
    return relation(left, left - value)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    Op.DIV: lambda a, b: a * _signed(1 / b),
    Op.NEG: lambda a: -a,
    Op.FLOORDIV: lambda a, b: sp.floor(a / b),
    Op.POS: lambda a: sp.Max(a, 0),
    Op.WRAP: lambda a, length: sp.Mod(a, sp.expand(length), evaluate=False),
    Op.GE0: lambda a: _against_zero(sp.Ge, a),
    Op.EQ0: lambda a: _against_zero(sp.Eq, a),
    Op.LT: lambda a, b: sp.Gt(b, a) if a.is_number else sp.Lt(a, b),
    Op.LE: lambda a, b: sp.Ge(b, a) if a.is_number else sp.Le(a, b),
    Op.EQ: lambda a, b: sp.Eq(b, a) if a.is_number else sp.Eq(a, b),
    Op.NOT: sp.Not,
    Op.AND: sp.And,
    Op.OR: sp.Or,
    Op.TO_INT: lambda a: a if a.is_integer else sp.sign(a) * sp.floor(sp.Abs(a)),
    **dict.fromkeys([Op.TO_REAL, Op.GROUP, Op.STOP, Op.NAME], lambda a: a),
    Op.SELECT: _select,
    Op.INTEGRAL: lambda f, *limits: sp.Integral(f, limits),
}
_EXTREMA = {"max": sp.Max, "min": sp.Min, "abs": sp.Abs}


def constant_to_sympy(node: Node) -> Any:
    """The exact value of a constant, or a `Float` where it was given as one."""
    exact = node.exact if node.dtype == g.REAL else None
    return sp.sympify(node.value) if exact is None else exact


def _convert(node: Node, args: list[Any]) -> Any:
    op, attr = node.op, node.attr
    if op is Op.CONST:
        return constant_to_sympy(node)
    if op is Op.SIZE:
        return sp.Symbol(attr[0], integer=True, **({} if attr[1] else {"nonnegative": True}))
    if op is Op.INPUT:
        if isinstance(attr, sp.Basic):
            return attr
        name = g.brief(node)
        return sp.IndexedBase(name, shape=tuple(args)) if args else sp.Symbol(name)
    if op is Op.READ:
        value = _read(node, args[0], args[1:])
        is_number = node.dtype == g.BOOL and isinstance(value, sp.Indexed | MatrixElement)
        return sp.Ne(value, 0) if is_number else value
    if found := extremum(node):
        kind, operands = found
        return _EXTREMA[kind](*[args[node.args.index(operand)] for operand in operands])
    if op is Op.POLY:
        return sp.Add(*[sp.Mul(c, *[args[k] for k in factors]) for c, factors in attr])
    if op is Op.POWI:
        return _signed(args[0] ** attr)
    if op is Op.CHOOSE:
        value = args[-1]
        for k in reversed(range(len(args) - 2)):
            value = _select(sp.Eq(args[0], k), args[1 + k], value)
        return value
    if op is Op.SPAN:
        return _loop(node, *args)
    if op is Op.OPAQUE:
        raise UnsupportedError(f"{attr[0].name} has no SymPy form. formula() shows it by name.")
    if op in _OPERATIONS:
        try:
            return _OPERATIONS[op](*args)
        except TypeError:  # SymPy refuses to order NaN, where every comparison is false
            if op in (Op.LT, Op.LE) and not all(
                arg.is_extended_real is not False and arg is not sp.nan for arg in args
            ):
                return sp.false
            raise UnsupportedError(_NAN_TEST) from None
    return row_of(node).sympy(*args)


def _loop(node: Node, body: Any, index: sp.Symbol, first: Any, last: Any) -> Any:
    if node.kind == "any":
        return sp.Sum(_number(body), (index, first, last)) > 0
    if node.kind not in _LOOPS:
        length = g.extent(node.args[1])
        raise UnsupportedError(
            f"A {node.kind} over {g.brief(length)} values has no SymPy form. Give that size, as "
            f"in {example_call([length])}, or use formula()."
        )
    outside, inside = (1, body) if node.kind == "prod" else body.as_independent(index, as_Add=False)
    return outside * _LOOPS[node.kind](inside, (index, first, last))
