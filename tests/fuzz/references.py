"""What a case should give: its outputs, and their slopes along directions.

A point holds the arguments by name. A direction moves some of them, and shifts named values.
"""

import itertools
import re

import numpy as np

from tests.fuzz.cases import INDICES
from tests.fuzz.libraries import NumPy, jax_library

_WIDE = np.longdouble
_EPSILON = float(np.finfo(_WIDE).eps)
#: The steps of central differences of each order, as powers of the epsilon.
_POWERS = {1: 0.45, 2: 0.3, 3: 0.21}


class Targets:
    """The case's `wrt`, by NumPy's own indexing of the positions in one long vector."""

    def __init__(self, case, arguments):
        values = dict(zip(case.inputs, arguments))
        if not values.keys() >= set(case.bases):
            case.run(xp := NumPy(), arguments)
            values |= xp.named
        self.size, self.bases = 0, {}
        for name in case.bases:
            shape, start = np.shape(values[name]), self.size
            self.size += np.size(values[name])
            self.bases[name] = np.arange(start, self.size).reshape(shape)
        self.positions = []
        for text in case.wrt:
            for name in case.mapped if case.mapping == "inner" else ():
                text = re.sub(rf"\b{name}\[", f"{name}[:, ", text)
            found = eval(text, dict(self.bases))
            is_list = isinstance(found, list)
            self.positions.append(np.concatenate(found, None) if is_list else np.asarray(found))

    def spread(self, parts):
        """The direction that has one part for each target."""
        whole = np.zeros(self.size)
        for positions, part in zip(self.positions, parts):
            np.add.at(whole, positions, part)
        return {name: whole[positions] for name, positions in self.bases.items()}


def _outputs(case, xp, point):
    arguments = [point[name] for name in case.inputs]
    if not (case.mapped and case.mapping == "inner"):
        return list(case.run(xp, arguments))
    rows = [case.run(xp, case.row(arguments, k)) for k in range(len(point[case.mapped[0]]))]
    return [xp.stack(parts) for parts in zip(*rows)]


def _moved(point, direction, step):
    return point | {name: point.get(name, 0) + step * d for name, d in direction.items()}


def _through(via, slopes):
    """The paths through all of these names: by inclusion and exclusion of those that avoid some."""
    subsets = [own for k in range(len(via) + 1) for own in itertools.combinations(via, k)]
    terms = [[(-1) ** len(own) * x for x in slopes(own)] for own in subsets]
    return [np.asarray(sum(parts), float) for parts in zip(*terms)]


def by_numpy(case, arguments, directions=(), via=(), stretch=1.0):
    """The outputs, differentiated along each direction by central differences in long doubles."""
    point = dict(zip(case.inputs, arguments))
    if not directions:
        return [np.asarray(out, float) for out in _outputs(case, NumPy(), point)]
    step = _WIDE(stretch ** (1 / len(directions)) * _EPSILON ** _POWERS[len(directions)])
    point = {name: a if name in INDICES else a.astype(_WIDE) for name, a in point.items()}

    def slopes(stopped):
        centre = NumPy((), stopped)
        if stopped or re.search(r"xp\.(stop|steps)", case.text):
            _outputs(case, centre, point)

        def differences(at, directions):
            if not directions:
                return _outputs(case, NumPy(at, stopped, centre.tape), at)
            ahead, behind = (
                differences(_moved(at, directions[0], h), directions[1:]) for h in (step, -step)
            )
            return [(a - b) / (2 * step) for a, b in zip(ahead, behind)]

        return differences(point, directions)

    return _through(via, slopes)


def by_jax(case, arguments, directions=(), via=()):
    import jax

    point = dict(zip(case.inputs, arguments))
    reals = {name: a for name, a in point.items() if name not in INDICES}

    def slopes(stopped, at, directions):
        if not directions:
            return _outputs(case, jax_library()(at, stopped), point | at)
        along = lambda step: slopes(stopped, _moved(at, directions[0], step), directions[1:])
        return jax.jvp(along, [0.0], [1.0])[1]

    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64():
        return _through(via, lambda own: jax.jit(slopes, static_argnums=0)(own, reals, directions))
