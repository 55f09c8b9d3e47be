"""In a derivative, a zero that stays zero nearby is exact: it annuls infinity and NaN.

In `sqrt(k*t)`, the slope in k is `1/(2*sqrt(k*t)) * t`. At t = 0 the second factor is 0 for every
k, so the product is 0. In `sqrt(k)**2` the zero is no such constant, and `0*inf` stays NaN: the
true slope there is 1. So each node gets a companion, the condition that it does not change when the
targets of the derivative move a little.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import FUNCTIONS
from symgrad.functions.steps import is_infinite
from symgrad.graph import TRUE, Node, Op
from symgrad.graph.companions import Accompanying, Pair, mapped

#: Results by different targets are treated apart, which sees more, up to this many.
MOST_APART = 9
_STEPS = {"floor", "ceil", "trunc", "rint"}
#: One constant argument of these decides nothing, even if it is 0 or infinite.
_SYMMETRIC = {"hypot", "logaddexp", "gap", "fma", "direction", "copysign", "mod", "fmod", "user"}
#: These reach their limit at infinity faster than any power, and so do their derivatives.
_SATURATING = {"exp", "expm1", "erf", "erfc", "ndtr", "log_ndtr", "inverse_mills", "softplus"}
_SATURATING |= {"tanh", "tanh_slope", "one_plus_tanh", "sigmoid", "sigmoid_slope", "gamma_density"}
_LOGARITHMS = {"log", "log1p", "log2", "log10", "log_abs", "logit", "xlogy", "xlog1py", "atanh"}
_LOGARITHMS |= {"asinh", "acosh", "lgamma", "loggamma", "log_power", "ndtri", "erfinv", "erfcinv"}


def with_exact_zeros(roots: Sequence[Node]) -> list[Node]:
    groups: dict[tuple[Node, ...], list[Node]] = {}
    for node in g.walk(roots, lambda node: node.op != "derived"):
        if node.op == "derived":
            groups.setdefault(node.args[2:], []).append(node)
    if len(groups) > MOST_APART:
        every = tuple([probe for probes in groups for probe in probes])
        groups = {every: [mark for marks in groups.values() for mark in marks]}
    done: dict[Node, Node] = {}
    for probes, marks in groups.items():
        values = [mark.args[0] for mark in marks]
        done |= {mark: p.value for mark, p in zip(marks, _Constancy(values, probes).run(values))}
    return g.rewrite(roots, done=done, steps=with_exact_zeros)


class _Constancy(Accompanying):
    usual = TRUE

    def __init__(self, roots: Sequence[Node], probes: Sequence[Node]) -> None:
        self.varying = {node for node in g.walk(probes) if node.op in (Op.INPUT, Op.DATA)}
        self.labels = {node.label for node in g.walk_steps(probes) if node.op is Op.NAME}
        order = g.walk_steps(roots)
        # What enters a step is not followed, and may be anything.
        entering = [x for node in order if node.op is Op.SCAN for x in (node, *node.step.inputs)]
        named = [node for node in order if node.op is Op.NAME and node.label in self.labels]
        active = g.dependents(order, [*self.varying, *named, *entering])
        logs = [node for node in active if node.op in _LOGARITHMS]
        #: What may grow as slowly as a logarithm does, so that its exponential is only a power.
        self.slow = g.dependents(order, logs + entering) if logs else set()

    def leaf(self, node: Node) -> Pair:
        return (
            self._source(node)
            if node in self.varying and node.dtype == g.REAL
            else self.alone(node)
        )

    def _source(self, value: Node) -> Pair:
        return Pair(value, mapped(is_infinite, value))

    def called(self, node: Node, args: Sequence[Pair]) -> list[Pair]:
        varies = any(map(self.has_own, args))
        return [
            Pair(value, g.build(value.shape, g.boolean(not varies or value.dtype != g.REAL)))
            for value, _ in super().called(node, args)
        ]

    def scalar(self, node: Node, args: Sequence[Pair]) -> Pair:
        op = node.op
        if op is Op.NAME and node.label in self.labels and node.dtype == g.REAL:
            return self._source(args[0].value)
        if op in (Op.NAME, "derived"):
            return args[0]
        value = g.rebuild(node, [arg.value for arg in args])
        if op in (Op.MUL, Op.DIV):
            return _product(op, value, *args)
        every = g.all_of(arg.companion for arg in args)
        if every is TRUE or node.dtype == g.INT or op in (Op.STOP, "shift"):
            return Pair(value, TRUE)
        return Pair(
            value, _reduction(node, value, args[0]) or self._condition(node, value, args, every)
        )

    def _condition(self, node: Node, value: Node, args: Sequence[Pair], every: Node) -> Node:
        op, x = node.op, args[0].value
        if op is Op.SELECT:
            return args[0].companion & g.select(x, args[1].companion, args[2].companion)
        if op is Op.CHOOSE:
            return g.choose(x, [arg.companion for arg in args[1:]])
        if op in (Op.LT, Op.LE, Op.EQ):
            return every | ~g.equal(x, args[1].value) if x is not args[1].value else TRUE
        if op in ("maximum", "minimum"):
            return g.all_of(still | ~g.equal(own, value) for own, still in args)
        if op in ("sign", "heaviside"):
            return every | (~g.equal(x, 0) & g.all_of(arg.companion for arg in args[1:]))
        if op in _STEPS:
            return every | ~g.equal(x, value)
        if op is Op.ADD:
            return g.any_of([every, *(still & is_infinite(own) for own, still in args)])
        if op in _SATURATING and node not in self.slow:
            every |= is_infinite(args[-1].value) & ~is_infinite(value)
        if op in FUNCTIONS and op not in _SYMMETRIC and len(args) > 1:
            # As `0**p` is for every p. A constant such as the order of a derivative does not count.
            ends = [still & is_end(own) for own, still in args if own.op is not Op.CONST]
            every |= g.any_of(ends) & is_end(value)
        return every


def is_end(x: Node) -> Node:
    return g.equal(x, 0) | is_infinite(x)


def _product(op: str, value: Node, a: Pair, b: Pair) -> Pair:
    def is_zero(pair: Pair) -> Node:
        return pair.companion & g.equal(pair.value, 0)

    def is_endless(pair: Pair) -> Node:
        is_finite = pair.value.op is Op.CONST and abs(pair.value.value) < float("inf")
        return g.FALSE if is_finite else pair.companion & is_infinite(pair.value)

    if op is Op.MUL:
        zero, endless = is_zero(a) | is_zero(b), is_endless(a) | is_endless(b)
    else:
        zero, endless = is_zero(a) | (is_endless(b) & ~a.companion), is_endless(a) | is_zero(b)
        endless |= is_endless(b)
    is_nan = g.isnan(value)
    constant = g.any_of([a.companion & b.companion, zero, endless & ~is_nan])
    return Pair(g.select(zero & is_nan, g.ZERO, value), constant)


def _reduction(node: Node, value: Node, body: Pair) -> Node | None:
    if node.op is not Op.REDUCE:
        return None
    own, still = body
    if node.kind == "any":
        return TRUE
    over = node.args[1:]
    if node.kind in ("max", "min"):
        return ~g.reduce("any", over, ~still & g.equal(own, g.stored(value)))
    decides = is_infinite(own) if node.kind == "sum" else g.equal(own, 0)
    return ~g.reduce("any", over, ~still) | g.reduce("any", over, still & decides)
