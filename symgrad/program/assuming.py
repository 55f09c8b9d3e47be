"""What the user assumes of the inputs of a Function, from each way of saying it."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp
from sympy.assumptions import AppliedPredicate, global_assumptions

from symgrad.base.errors import InputError
from symgrad.frontend.array import parse_assumption
from symgrad.program.definition import Definition
from symgrad.program.inputs import own_name
from symgrad.program.matching import listed, short_text

_PREDICATES = {"positive": "positive", "symmetric": "symmetric"}
_PREDICATES |= {"positive_definite": "positive definite"}


def with_assumptions(definition: Definition, assume: Any) -> Definition:
    """Those given to `sg.function`, those of a `with sympy.assuming`, and those of symbols."""
    inputs, pairs = list(definition.inputs), []
    symbols = [own.symbol for own in inputs]
    for symbol in symbols:
        if isinstance(symbol, sp.Symbol | sp.IndexedBase):
            pairs += [(symbol, "positive")] * bool(getattr(symbol, "label", symbol).is_positive)
    for fact in [part for own in global_assumptions for part in sp.And.make_args(own)]:
        if _is_known(fact) and fact.arguments[0] in symbols:
            pairs.append((fact.arguments[0], _PREDICATES[fact.function.name]))
    if isinstance(assume, Mapping):
        pairs += assume.items()
    elif isinstance(assume, sp.Basic) and all(map(_is_known, sp.And.make_args(assume))):
        pairs += [(f.arguments[0], _PREDICATES[f.function.name]) for f in sp.And.make_args(assume)]
    elif assume is not None:
        raise InputError(
            'assume takes a dict such as {S: "positive definite"}, or sympy.Q.positive, '
            f"Q.symmetric and Q.positive_definite joined by &, not {short_text(assume)}."
        )
    for key, words in pairs:
        k = _position(definition, key, "assume")
        node, own = definition.program.inputs[k], inputs[k]
        inputs[k] = own._replace(assumption=parse_assumption(words, own.name, node, own.assumption))
    return dataclasses.replace(definition, inputs=tuple(inputs)) if pairs else definition


def with_ranges(definition: Definition, ranges: Any) -> Definition:
    """For one `check`."""
    if not isinstance(ranges, Mapping):
        raise InputError(
            f"ranges takes a dict such as {{T: (200, 400)}}, not {short_text(ranges)}."
        )
    inputs = list(definition.inputs)
    for key, bounds in ranges.items():
        k, place = _place(definition, key)
        own, is_pair = inputs[k], isinstance(bounds, tuple | list) and len(bounds) == 2
        is_pair = is_pair and all(
            isinstance(x, numbers.Real) and np.isfinite(float(x)) for x in bounds
        )
        if not is_pair or not bounds[0] < bounds[1]:
            raise InputError(
                f"The range of {own_name(key) or key} must be two finite numbers, the lower one "
                f"first, not {short_text(bounds)}."
            )
        if own.assumption.definite or k in definition.arguments.bound:
            why = "is positive definite" if own.assumption.definite else "is bound"
            raise InputError(f"{own.name} {why}, so it takes no range. Use at= for a point.")
        if own.assumption.positive and bounds[1] <= 0:
            raise InputError(f"{own.name} is positive, so its range cannot be {tuple(bounds)}.")
        low = max(float(bounds[0]), 0.0) if own.assumption.positive else float(bounds[0])
        within = (*own.assumption.within, (place, low, float(bounds[1])))
        is_positive = own.assumption.positive or (low > 0 and not place)
        inputs[k] = own._replace(
            assumption=own.assumption._replace(within=within, positive=is_positive)
        )
    return dataclasses.replace(definition, inputs=tuple(inputs))


def _is_known(fact: Any) -> bool:
    return isinstance(fact, AppliedPredicate) and fact.function.name in _PREDICATES


def _place(definition: Definition, key: Any) -> tuple[int, tuple[int, ...]]:
    """An input, and the entry of it if it was written as a list of symbols."""
    for k, own in enumerate(definition.inputs):
        is_list = isinstance(own.symbol, sp.NDimArray)
        for at in np.ndindex(*map(int, own.symbol.shape)) if is_list else ():
            if own_name(own.symbol[at]) == own_name(key) is not None:
                return k, at
    return _position(definition, key, "ranges"), ()


def _position(definition: Definition, key: Any, option: str) -> int:
    name = own_name(key)
    for k, own in enumerate(definition.inputs):
        if name is not None and str(name) in (own.name, own_name(own.symbol)):
            return k
    names = listed(own.name for own in definition.inputs)
    raise InputError(f"{option} is given for {short_text(key)}, but the inputs are {names}.")
