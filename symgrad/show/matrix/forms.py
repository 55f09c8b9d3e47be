"""A formula in matrix notation, as a tree. Its constructors tidy up as a person would."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

from symgrad import graph as g
from symgrad.algebra.polynomials import Rational, checksum
from symgrad.graph import Node, Shape


class Form:
    """Interned. No axis has length 1. Axes before the last two are a batch.

    | op | args | attr |
    | --- | --- | --- |
    | symbol, size, constant | | a node and whether it is symmetric, a node, a number of SymPy's |
    | name | its value | the user's label, or None; and whether it is symmetric |
    | add, matmul, outer | terms, factors | |
    | times | factors, entry by entry | the coefficient, and the exponent of each |
    | spread | a value, repeated along the other axes | the axes that it has |
    | T, inv, det, trace, diagonal, diag | a matrix, or for the last a vector | |
    | eye, tri | | for `tri`, its last diagonal |
    | call | arguments | the head of the function |
    | reduce | a value | "sum", "mean", "max", "min", "norm" or "logsumexp", and the axes |
    | softmax | a value | the axes |
    | entry | a value | the axes of the result that index it |
    """

    __slots__ = ("__weakref__", "args", "attr", "look", "op", "price", "shape", "twin")
    op: str
    args: tuple[Form, ...]
    attr: Any
    shape: Shape
    #: To sort by: a count of symbols, the first input and a hash. A transpose changes none.
    look: tuple[int, int, int]
    #: What `cost` and `transposed` have found.
    price: float | None
    twin: Form | None


_TURNED = ("spread", "reduce", "softmax")
_interned: weakref.WeakValueDictionary[Any, Form] = weakref.WeakValueDictionary()


def form(op: str, args: Iterable[Form] = (), attr: Any = None, shape: Iterable[Node] = ()) -> Form:
    new = Form()
    new.op, new.args, new.attr, new.shape = op, tuple(args), attr, tuple(shape)
    if (known := _interned.get(key := (op, new.args, attr, new.shape))) is not None:
        return known
    counts, hashes = (sum([arg.look[k] for arg in new.args]) for k in (0, 2))
    mark = attr[0].key if op == "symbol" else checksum(op if op in _TURNED else (op, attr))
    place = attr[0].attr if op == "symbol" else None
    first = place if isinstance(place, int) else min([a.look[1] for a in new.args], default=999)
    new.look = new.args[0].look if op == "T" else (counts + 1, first, hash((hashes, mark)))
    new.price = new.twin = None
    return _interned.setdefault(key, new)


def forms_in(roots: Iterable[Form], enter: Callable[[Form], bool] = bool) -> list[Form]:
    """Each once, arguments first."""
    seen: dict[Form, None] = {}

    def visit(own: Form) -> None:
        if own not in seen:
            for arg in own.args if enter(own) else ():
                visit(arg)
            seen[own] = None

    for root in roots:
        visit(root)
    return list(seen)


_COSTS = {"T": 0.1, "spread": 0.7, "eye": 1.5, "tri": 2.0, "matmul": 0.0, "add": 0.6, "entry": 0.5}
_COSTS |= {"diagonal": 3.0, "name": 0.0, "outer": 0.3, "diag": 0.8}


def cost(root: Form) -> float:
    """About the number of symbols that a reader sees. What is repeated will get a name."""
    seen: set[Any] = set()

    def visit(own: Form) -> float:
        if own.op in ("symbol", "size", "constant", "name"):
            return 1.0
        if own.op not in ("T", "spread", "eye") and own.args:
            if own.look in seen:
                return 1.4
            seen.add(own.look)
        marks = _COSTS.get(own.op, 1.2)
        if own.op == "times":
            c, exponents = own.attr
            marks = (abs(c) != 1 or not own.args) + 0.1 * (c < 0)
            marks += sum([1.5 * (abs(e) != 1) + 0.1 * (e < 0) for e in exponents])
        elif own.op == "reduce" and own.attr[0] == "mean":
            marks = 0.3
        elif own.op == "add" and len(own.shape) > 1:
            # Subtracting a vector from each row of the identity is short, and nobody writes it.
            ops = {f.op for term in own.args for f, _ in factors_of(term)[1]}
            marks += 3 * ("spread" in ops and not ops.isdisjoint(["eye", "T", "symbol"]))
        return marks + 0.3 * len(own.args[1:]) + sum(map(visit, own.args))

    if root.price is None:
        root.price = round(visit(root), 3)
    return root.price


def number(value: Rational) -> Form:
    return form("times", (), (value, ()))


_ONE = number(1)


def factors_of(own: Form) -> tuple[Rational, list[tuple[Form, Rational]]]:
    return (own.attr[0], list(zip(own.args, own.attr[1]))) if own.op == "times" else (1, [(own, 1)])


def split(own: Form) -> tuple[Form, Form]:
    """The scalar factors of an array, and the rest."""
    if own.op != "times":
        return _ONE, own
    c, factors = factors_of(own)
    scalars, arrays = ([f for f in factors if bool(f[0].shape) == k] for k in (False, True))
    return times(scalars, c), times(arrays)


def mul(*factors: Form) -> Form:
    own = [factor for factor in factors if factor is not _ONE]
    return own[0] if len(own) == 1 else times([(factor, 1) for factor in own])


def times(factors: Iterable[tuple[Form, Rational]], c: Rational = 1) -> Form:
    """The factors are scalars, or have one shape."""
    powers: dict[Form, Rational] = {}
    factors = list(factors)
    if c == 1 and len(factors) == 1 and factors[0][1] == 1:
        return factors[0][0]
    for base, exponent in factors:
        inner, own = factors_of(base) if exponent.denominator == 1 else (1, [(base, 1)])
        c = c if inner == 1 else c * Fraction(inner) ** int(exponent)
        for factor, e in own:
            powers[factor] = powers.get(factor, 0) + e * exponent
    for tidy in (_with_softmax, _with_one_exp, _with_means):
        tidy(powers)
    listed = sorted([item for item in powers.items() if item[1]], key=lambda item: _place(item[0]))
    if c == 1 and len(listed) == 1 and listed[0][1] == 1:
        return listed[0][0]
    shape = _widest([factor for factor, _ in listed])
    return form("times", [f for f, _ in listed], (c, tuple([e for _, e in listed])), shape)


def _widest(operands: Sequence[Form]) -> Shape:
    return next((own.shape for own in operands if own.shape), ())


def _place(factor: Form) -> Any:
    """Scalars first, and then from the simple to the compound."""
    plain = factor.args[0] if factor.op == "T" else factor
    rank = {"constant": 0, "symbol": 1, "size": 2, "name": 3}.get(plain.op, 4)
    label = plain.attr[0] if plain.op == "name" else ""
    rank, label = (5, str(plain.attr)) if plain.op == "entry" else (rank, label)
    return bool(factor.shape), is_mask(factor), factor.op == "spread", rank, label, plain.look


def is_mask(own: Form) -> bool:
    """Whether it is a condition as the number 1 or 0."""
    return own.op == "call" and own.attr == "where" and own.args[1:] == (_ONE, number(0))


def _is_exp(own: Form) -> bool:
    return own.op == "call" and own.attr == "exp"


def _with_softmax(powers: dict[Form, Rational]) -> None:
    for below in list(powers):
        total = below.args[0] if below.op == "spread" else below
        if total.op != "reduce" or total.attr[0] != "sum" or powers[below] != -1:
            continue
        [weights], axes = total.args, total.attr[1]
        kept = tuple([k for k in range(len(weights.shape)) if k not in axes])
        is_aligned = below.attr == kept if below.op == "spread" else not kept
        plain = weights.args[0] if weights.op == "name" else weights
        if _is_exp(plain) and powers.get(weights) == 1 and is_aligned:
            del powers[below], powers[weights]
            powers[form("softmax", plain.args, axes, weights.shape)] = 1


def _with_one_exp(powers: dict[Form, Rational]) -> None:
    own = [factor for factor in powers if _is_exp(factor) and powers[factor]]
    if len({factor.shape for factor in own}) == 1 and (own[1:] or powers[own[0]] != 1):
        exponent = add([times([(factor.args[0], 1)], powers.pop(factor)) for factor in own])
        powers[call("exp", [exponent])] = 1


def _with_means(powers: dict[Form, Rational]) -> None:
    for factor, exponent in list(powers.items()):
        total = factor.args[0] if factor.op == "spread" else factor
        if total.op != "reduce" or total.attr[0] != "sum" or not exponent:
            continue
        [value], axes = total.args, total.attr[1]
        sizes = [form("size", (), value.shape[k]) for k in axes]
        c, squares = factors_of(value)
        if exponent.denominator == 2 and c == 1 and [e for _, e in squares] == [2]:
            new, power = reduced("norm", squares[0][0], axes), 2 * exponent
        elif exponent == 1 and all(powers.get(n, 0) <= -sizes.count(n) for n in sizes):
            new, power = reduced("mean", value, axes), exponent
            for size in sizes:
                powers[size] += 1
        else:
            continue
        new = spread(new, factor.attr, factor.shape) if factor.op == "spread" else new
        powers[new] = powers.get(new, 0) + power
        del powers[factor]


def is_negative(own: Form) -> bool:
    return bool(own.op == "times" and own.attr[0] < 0)


def add(terms: Iterable[Form]) -> Form:
    """The terms are scalars, or have one shape."""

    def place(term: Form) -> Any:
        ops = {factor.op for factor, _ in factors_of(term)[1]}
        is_last, count = not ops or not ops.isdisjoint(["eye", "spread"]), min(term.look[0], 9)
        order = count if is_negative(term) else -count
        return is_negative(term), is_last, ops.isdisjoint(["matmul", "outer"]), order, term.look

    flat = [term for own in terms for term in (own.args if own.op == "add" else [own])]
    flat = sorted([term for term in flat if term is not number(0)], key=place)
    if len(flat) < 2:
        return flat[0] if flat else number(0)
    return form("add", flat, None, _widest(flat))


def call(head: Any, args: Sequence[Form]) -> Form:
    [first, *_] = args
    if head == "log" and first.op == "reduce" and first.attr[0] == "sum" and _is_exp(first.args[0]):
        return reduced("logsumexp", first.args[0].args[0], first.attr[1])
    return form("call", args, head, _widest(args))


def reduced(kind: str, value: Form, axes: Sequence[int]) -> Form:
    scale, value = split(value) if kind == "sum" else (number(1), value)
    if kind == "sum" and value.op == "diagonal" and len(value.shape) == 1:
        return mul(scale, form("trace", value.args))
    if value.op == "reduce" and value.attr[0] == kind == "sum":
        inner = value.attr[1]
        kept = [k for k in range(len(value.args[0].shape)) if k not in inner]
        value, axes = value.args[0], [*inner, *[kept[k] for k in axes]]
    c, factors = factors_of(value)
    if kind == "sum" and len(axes) == len(value.shape) == 2 == len(factors):
        (a, e), (b, f) = factors
        if (c, e, f) == (1, 1, 1) and {a.op, b.op} & {"T", "matmul", "inv"} and b.op != "spread":
            ways = [matmul(transposed(a), b), matmul(a, transposed(b))]
            return mul(scale, form("trace", [min(ways, key=cost)]))
    shape = [n for k, n in enumerate(value.shape) if k not in axes]
    return mul(scale, form("reduce", [value], (kind, tuple(sorted(axes))), shape))


def spread(value: Form, axes: Sequence[int], shape: Shape) -> Form:
    """A scalar stays one."""
    if len(axes) in (0, len(shape)):
        return value
    if value.op == "spread":
        return spread(value.args[0], [axes[k] for k in value.attr], shape)
    c, factors = factors_of(value)
    if value.op == "times" and (
        len(factors) == 1 or not all(f.shape for f, _ in factors) or c != 1
    ):
        return times([(spread(f, axes, shape) if f.shape else f, e) for f, e in factors], c)
    return form("spread", [value], tuple(axes), shape)


def filled(value: Form, shape: Shape) -> Form:
    """A scalar as an array."""
    if value.shape or not shape:
        return value
    return mul(value, form("spread", [number(1)], (), shape))


def transposed(a: Form) -> Form:
    """In its last two axes. It goes down to the symbols, so that it has one spelling."""
    if a.twin is None:
        a.twin = _turned(a) if a.shape else a
    return a.twin


def _turned(a: Form) -> Form:
    op, rank = a.op, len(a.shape)
    if (
        op in ("eye", "diag")
        or (op in ("symbol", "name") and a.attr[1])
        or (op == "inv" and a.attr)
    ):
        return a
    shape = (*a.shape[:-2], a.shape[-1], a.shape[-2])
    other = {rank - 1: rank - 2, rank - 2: rank - 1}
    if op == "T":
        return a.args[0]
    if op == "outer":
        return form(op, a.args[::-1], None, shape)
    if op == "spread":
        axes = [other.get(k, k) for k in a.attr]
        value = a.args[0] if axes == sorted(axes) else transposed(a.args[0])
        return form(op, [value], tuple(sorted(axes)), shape)
    is_over_batch = op == "reduce" and max(a.attr[1]) < len(a.args[0].shape) - 2
    if op in ("add", "times", "call", "matmul", "softmax") or is_over_batch:
        attr = tuple(sorted([other.get(k, k) for k in a.attr])) if op == "softmax" else a.attr
        if op != "matmul" or len(a.args[-1].shape) > 1:
            return form(op, map(transposed, a.args[:: -1 if op == "matmul" else 1]), attr, shape)
    return form("T", [a], None, shape)


def turns(root: Form) -> int:
    """The transposes that it is written with."""
    order = forms_in([root], lambda own: own.op != "name")
    return sum([own.op == "T" for own in order])


def diag(vector: Form) -> Form:
    scale, vector = split(vector)
    return mul(scale, form("diag", [vector], None, (*vector.shape, vector.shape[-1])))


def outer(u: Form, v: Form) -> Form:
    (a, u), (b, v) = split(u), split(v)
    return mul(a, b, form("outer", [u, v], None, (*u.shape, *v.shape)))


def matmul(a: Form, b: Form) -> Form:
    """Only the first factor of a scalar and the last of any product may be vectors."""
    (p, a), (q, b) = split(a), split(b)
    batch = max(a.shape[:-2], b.shape[:-2], key=len)
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ()))
    if len(a.shape) == 1 and a.op == "matmul":
        left = [a.args[-1], *map(transposed, a.args[-2::-1])]
    else:
        left = _chain(a, 1)
    return mul(p, q, form("matmul", [*left, *_chain(b, 0)], None, shape))


def _chain(a: Form, inner: int) -> list[Form]:
    """The factors of an operand. Weights on its inner axis become a diagonal matrix."""
    if a.op == "matmul":
        return list(a.args)
    _, factors = factors_of(a)
    weights = [(f.args[0], e) for f, e in factors if f.op == "spread" and f.attr == (inner,)]
    rest = times([(f, e) for f, e in factors if not (f.op == "spread" and f.attr == (inner,))])
    if len(a.shape) != 2 or not weights or not rest.shape:
        return [a]
    own = _chain(rest, inner)
    return [*own, diag(times(weights))] if inner else [diag(times(weights)), *own]


def size(length: Node) -> Form:
    return form("size", (), length) if g.fixed(length) is None else number(length.literal)
