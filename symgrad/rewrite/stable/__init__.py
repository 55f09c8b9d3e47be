"""Stable forms: the same real function, computed without overflow or cancellation.

This runs before differentiation, so that derivatives are stable too. Two rows of the table of
functions help. `shift` is a number that is 0 on paper: the maximum taken out of exponentials, or
the test that picks between two equal forms. `rounded` keeps a form from being matched again.
"""

from __future__ import annotations

import decimal
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from symgrad import graph as g
from symgrad.functions.marks import is_rare
from symgrad.graph import PRODUCT_OPS, Node, Op
from symgrad.rewrite.stable.angles import ANGLES, even_at_ends, without_ties
from symgrad.rewrite.stable.coincidences import (
    poles_of_power,
    poles_of_product,
    poles_of_sum,
    poles_of_total,
    poles_under_log,
)
from symgrad.rewrite.stable.differences import COMPLEMENTS, difference, interval, two_terms
from symgrad.rewrite.stable.directions import past_directions
from symgrad.rewrite.stable.expansions import CALLS, has_stable_form, is_patched
from symgrad.rewrite.stable.gammas import gamma_ratio
from symgrad.rewrite.stable.gaps import LEVELLING, gap
from symgrad.rewrite.stable.kinds import LENGTHS
from symgrad.rewrite.stable.kinks import (
    KINKS,
    averaged,
    in_kinks,
    real_step,
    with_steepness,
)
from symgrad.rewrite.stable.lengths import as_divisor, root, squared, variable_power
from symgrad.rewrite.stable.logarithms import (
    in_base,
    lambert_of_exponential,
    logarithm,
    weighted_logarithm,
)
from symgrad.rewrite.stable.magnitudes import GROWING, balanced
from symgrad.rewrite.stable.origins import even_at_zero
from symgrad.rewrite.stable.patches import through_patches
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.picks import as_picked, is_max_or_min
from symgrad.rewrite.stable.plateaus import power_of_logarithm, power_of_zero, switched_off
from symgrad.rewrite.stable.quotients import quotient
from symgrad.rewrite.stable.removable import cancelling_sum, removable
from symgrad.rewrite.stable.saturations import saturation
from symgrad.rewrite.stable.scales import without_modulus, without_stepped_factors
from symgrad.rewrite.stable.series import DIGITS

#: A rule gives the better form of a node, or None.
Rule: TypeAlias = Callable[[Patterns, Node], Node | None]

_HIDDEN_KINKS: Mapping[str, Sequence[Rule]] = {
    "sqrt": [in_kinks, without_modulus],
    "hypot": [without_modulus],
    "copysign": [in_kinks],
    **{op: [without_ties] for op in ANGLES},
}
# First, while the formulas are as they were written. They stay, as the branch away from 0.
_SERIES: Mapping[str, Sequence[Rule]] = {
    Op.ADD: [cancelling_sum, poles_of_sum],
    **{op: [removable, poles_of_product, poles_of_total] for op in PRODUCT_OPS},
    "exp": [power_of_logarithm],
    "pow": [poles_of_power],
    "log": [poles_under_log],
    **{op: [removable] for op in ("cos", "sec", "cosh", "sech", "sinc", "jv", "iv")},
}
_FORMS: Mapping[str, Sequence[Rule]] = {
    Op.ADD: [two_terms, interval, difference],
    Op.NEG: [difference, squared, quotient],
    Op.MUL: [squared, quotient],
    Op.DIV: [squared, quotient],
    Op.POWI: [squared, quotient],
    "log": [logarithm],
    "log1p": [logarithm],
    "xlogy": [weighted_logarithm],
    "xlog1py": [weighted_logarithm],
    "log2": [in_base],
    "log10": [in_base],
    "sqrt": [root],
    "pow": [root],
}
# Last, since the logarithms of these have simpler forms.
_RANGES: Mapping[str, Sequence[Rule]] = {
    **{op: [gamma_ratio, balanced, switched_off, saturation] for op in PRODUCT_OPS},
    Op.ADD: [gap],
    Op.POWI: [balanced],
    "sqrt": [power_of_zero],
    "pow": [variable_power, power_of_zero],
    "lambertw": [lambert_of_exponential],
}
_TRIGGERS = {*COMPLEMENTS, *GROWING, *LENGTHS, "log", "log1p", "log2", "log10", "sqrt", "pow"}
_TRIGGERS |= {"exp2", "exp10", "heaviside"}
_MOST_ROUNDS = 4

#: These rules look at a whole sum or product, so they wait for its last operation.
_CHAINS: Mapping[Rule, tuple[str, ...]] = {
    difference: (Op.ADD, Op.NEG),
    **dict.fromkeys(
        [removable, squared, quotient, balanced, switched_off, gamma_ratio, saturation], PRODUCT_OPS
    ),
    **dict.fromkeys([gap, poles_of_sum], (Op.ADD,)),
    **dict.fromkeys([poles_of_product, poles_of_total], PRODUCT_OPS),
}


def stabilise(roots: Sequence[Node]) -> list[Node]:
    """The roots in stable forms. What needs none stays the node that it was."""
    nodes = g.walk_steps(roots)
    ops, patterns = {node.op for node in nodes}, Patterns(len(nodes))
    divides = any(map(g.divisor_of, nodes))
    result = list(roots)
    if "pow" in ops and any(node.op is Op.SELECT and not node.args[0].plain for node in nodes):
        result = _rewrite(patterns, result, {"pow": [as_divisor]})
        divides |= result != list(roots)
    if not ops.isdisjoint(_HIDDEN_KINKS):
        result = _rewrite(patterns, result, _HIDDEN_KINKS)
    if Op.TO_REAL in ops and not ops.isdisjoint(["abs", "maximum", "minimum"]):
        result = _rewrite(patterns, result, {Op.TO_REAL: [real_step]})
    if not ops.isdisjoint(KINKS) and not ops.isdisjoint(["sqrt", "norm_root", "hypot"]):
        result = without_stepped_factors(patterns, result)
    if has_extremes := any(map(is_max_or_min, nodes)):
        result = as_picked(result)
    if divides and not ops.isdisjoint([Op.SELECT, "maximum"]):
        result = past_directions(result)
    if result != list(roots) or not ops.isdisjoint(KINKS) or has_extremes:
        result = averaged(Patterns(len(nodes)), result)
    if divides or not ops.isdisjoint(CALLS):
        with decimal.localcontext(DIGITS):
            result = _rewrite(Patterns(len(nodes)), result, _SERIES)
    if Op.SELECT in ops and not ops.isdisjoint(KINKS):
        result = through_patches(result)
    # One form can uncover another, as the square of a length of lengths does.
    for _ in range(0 if ops.isdisjoint(_TRIGGERS) else _MOST_ROUNDS):
        before, result = result, _rewrite(patterns, result, _FORMS)
        if result == before:
            break
    if divides or not ops.isdisjoint(_TRIGGERS | LEVELLING):
        result = _rewrite(patterns, result, _RANGES)
    if result == list(roots) and ops.isdisjoint(LENGTHS | ANGLES):
        return result
    result = g.transform(result, with_steepness)
    return even_at_zero(result if ops.isdisjoint(ANGLES) else even_at_ends(result))


def _without_series(patterns: Patterns, order: Sequence[Node]) -> set[Node]:
    """What has its series already, and the products that a logarithm will take apart."""
    logged = [node.args[0] for node in order if node.op in ("log", "log2", "log10")]
    parts = g.walk(logged, lambda node: node.op in (Op.READ, Op.BUILD, *PRODUCT_OPS))
    products = [node for node in parts if node.op in PRODUCT_OPS]
    return {node.args[2] for node in order if has_stable_form(node)}.union(
        node for node in products if "exp" in patterns.kinds(node).factors
    )


def _rewrite(
    patterns: Patterns, roots: Sequence[Node], rules: Mapping[str, Sequence[Rule]]
) -> list[Node]:
    order = g.walk(roots)
    ends = {
        chain: {*roots, *(arg for node in order if node.op not in chain for arg in node.args)}
        for chain in set(_CHAINS.values())
    }
    finished = _without_series(patterns, order) if rules is _SERIES else set()
    # A derivative that is called in a formula has its stable forms, and so has a mean slope.
    rare = [node.args[1] for node in order if node.op is Op.SELECT and is_rare(node.args[0])]
    means = {x for x in rare if x.op is Op.SELECT} if rules is _RANGES else ()
    finished |= {*order}.difference(g.walk(roots, lambda n: n.op != "derived" and n not in means))
    # The branch at a kink has a copy of its formula that takes a sum as a whole. They must agree.
    copied = set(g.walk([node.args[1] for node in order if rules is _SERIES and is_patched(node)]))

    def improved(node: Node, new: Node) -> Node:
        op = new.op
        for rule in () if node in finished else rules.get(op, ()):
            if rule is poles_of_total and node in copied:
                continue
            if op not in _CHAINS.get(rule, ()) or node in ends[_CHAINS[rule]]:
                new = rule(patterns, new) or new
        return new

    def in_step(step: Sequence[Node]) -> list[Node]:
        was_in_step, patterns.is_in_step = patterns.is_in_step, True
        result = _rewrite(patterns, step, rules)
        patterns.is_in_step = was_in_step
        return result

    return g.rewrite(roots, improved, steps=in_step)
