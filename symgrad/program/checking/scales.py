"""Points at other scales for a formula with a black box, whose constants are not in the graph."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import math
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Op
from symgrad.program.checking.sampling import assumed
from symgrad.program.checking.trial import Trial, Values

#: Powers of ten: those that are always tried, and those for a box that has shown nothing at them.
_NEAR, _FAR = (1, 2, 3, 4, 5, 6), (8, 10, 12, 15, 18, 21, 24, 27, 30, 35)
_MOST_CONSTANTS, _DEEPEST = 8, 3


def users_code(trial: Trial) -> list[Any]:
    """The callables that the formula and its derivative call."""
    found: list[Any] = []
    for node in g.walk_steps(trial.definition.program.outputs):
        if node.op is Op.CALL:
            found += node.site.routine.users_code
        elif node.op == "user":
            found.append(getattr(node.function.func, "_imp_", None))
    return [code for code in found if code is not None]


def at_scales(
    trial: Trial, start: Values, free: Sequence[int], is_far: bool
) -> Iterator[tuple[float, dict[int, np.ndarray]]]:
    """Each with its power of ten, from the nearest: a box may take longer the further it is."""
    levels = [(10.0 ** (sign * e), 0.0) for e in (_FAR if is_far else _NEAR) for sign in (1, -1)]
    constants = [] if is_far else _constants(users_code(trial))
    for c in constants:
        widths = [w for w in constants if 1e-9 * c < w < 0.01 * c][:2] or [1e-4 * c]
        levels += [(c * 1.5, 0), (c * 0.6, 0), (1 / c, 0)]
        levels += [(c, sign * width) for width in widths for sign in (1, -1)]
    levels.sort(key=lambda level: abs(math.log10(level[0])))
    groups = [(list(free), 1), (list(free), -1)] + [([k], 1) for k in free if len(free) > 1]
    for (scale, width), (moved, sign) in itertools.product(levels, groups):
        point = dict(start)
        for k in moved:
            spread = 1 + 0.2 * np.tanh(abs(start[k]) - 1)
            value = scale + width * spread / 2 if width else scale * spread
            point[k] = assumed(trial.definition, k, np.array(sign * value))
        yield math.log10(scale), point


def sizes_in_code(trial: Trial) -> list[int]:
    """Just past the whole numbers that the code holds, which may be bounds on a length."""
    found = [c for code in users_code(trial) for c in _numbers(code, _DEEPEST) if type(c) is int]
    return sorted({c + 1 for c in found if c > 2})[:3]


def _constants(codes: Sequence[Any]) -> list[float]:
    """The magnitudes far from 1 that the code holds or refers to."""
    found = [abs(c) for code in codes for c in _numbers(code, _DEEPEST)]
    far = [c for c in found if 1e-100 < c < 0.1 or 5 < c < 1e100]
    return list(dict.fromkeys(far))[:_MOST_CONSTANTS]


def _numbers(value: Any, depth: int) -> Iterator[float]:
    if isinstance(value, int | float | np.floating) and -1e300 < value < 1e300:
        yield value if type(value) is int else float(value)
    elif isinstance(value, types.CodeType):
        # From Python 3.14, small integers are no constants.
        small = [x.arg for x in dis.get_instructions(value) if x.opname == "LOAD_SMALL_INT"]
        for part in *value.co_consts, *small:
            yield from _numbers(part, depth)
    elif isinstance(value, slice):
        yield from (x for x in (value.start, value.stop) if type(x) is int)
    elif isinstance(value, g.Program):
        yield from (float(n.value) for n in g.walk_steps(value.outputs) if n.op is Op.CONST)
    elif depth:
        for part in _parts(getattr(value, "py_func", value))[:50]:
            yield from _numbers(part, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType):
        return [value.__func__, *getattr(value.__self__, "__dict__", {}).values()]
    if isinstance(value, types.FunctionType):
        with contextlib.suppress(ValueError):  # an empty cell
            outer = inspect.getclosurevars(value)
            used = [*outer.nonlocals.values(), *outer.globals.values()]
            return [value.__code__, *(value.__defaults__ or ()), *used]
    return list(value) if isinstance(value, tuple | list) and len(value) < 9 else []
