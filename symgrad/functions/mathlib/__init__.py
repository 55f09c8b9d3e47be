"""Elementary functions without branches, as small graphs that every emitter can inline.

A routine computes in float64 and is within 2 ulp over the whole range; `gamma` says where its two
differ. The operations must be emitted as they stand: contracting or reordering them breaks the
error terms that they recover.

Routines on the same argument are built from the same nodes where they can be, so that `sin` and
`cos`, or `erfc` and its slope, cost little more than one of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from symgrad import graph as g
from symgrad.functions.mathlib.arctangent import atan, atan2
from symgrad.functions.mathlib.arithmetic import Variant
from symgrad.functions.mathlib.error_function import erf, erfc, erfcx
from symgrad.functions.mathlib.exponential import exp, expm1
from symgrad.functions.mathlib.gamma import digamma, lgamma
from symgrad.functions.mathlib.logarithm import log, log1p
from symgrad.functions.mathlib.power import power
from symgrad.functions.mathlib.scaling import exponent, scaled
from symgrad.functions.mathlib.trigonometric import cos, sin, tan

__all__ = ["ROUTINES", "routine"]

#: What builds each, from its arguments and a `Variant`.
_BUILDERS: dict[str, Callable[..., g.Node]] = {"pow": power}
_BUILDERS |= {f.__name__: f for f in (exp, expm1, log, log1p, sin, cos, tan, atan, atan2)}
_BUILDERS |= {f.__name__: f for f in (erf, erfc, erfcx, lgamma, digamma, exponent, scaled)}
ROUTINES: frozenset[str] = frozenset(_BUILDERS)


@functools.cache
def routine(name: str, single: bool, fused: bool) -> tuple[tuple[g.Node, ...], g.Node]:
    """The inputs and the output of a function of `ROUTINES`. See `Variant` for the flags.

    >>> inputs, output = routine("atan2", single=False, fused=True)
    >>> len(inputs), output.dtype
    (2, 'real')
    """
    build = _BUILDERS[name]
    inputs = tuple(g.variable(k) for k in range(build.__code__.co_argcount - 1))
    return inputs, build(*inputs, Variant(single, fused))
