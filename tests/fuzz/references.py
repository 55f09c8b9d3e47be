"""What a case should give: its outputs, and their slopes along directions."""

import numpy as np

from tests.fuzz.cases import INDICES, NUMPY, jax_namespace

_WIDE = np.longdouble
_EPSILON = float(np.finfo(_WIDE).eps)


def _outputs(case, xp, arguments):
    if not (case.mapped and case.mapping == "inner"):
        return list(case.run(xp, arguments))
    count = len(dict(zip(case.inputs, arguments))[case.mapped[0]])
    rows = [case.run(xp, case.row(arguments, k)) for k in range(count)]
    return [xp.stack(parts) for parts in zip(*rows)]


def _moved(case, arguments, direction, step):
    return [
        a + step * direction[n] if n in direction else a for n, a in zip(case.inputs, arguments)
    ]


def by_numpy(case, arguments, directions=(), stretch=1.0):
    """The outputs, differentiated along each direction by central differences in long doubles."""
    if not directions:
        return [np.asarray(out, float) for out in _outputs(case, NUMPY, arguments)]
    step = _WIDE(stretch * _EPSILON ** (0.45 if len(directions) == 1 else 0.3))

    def differences(at, directions):
        if not directions:
            return _outputs(case, NUMPY, at)
        ahead, behind = (
            differences(_moved(case, at, directions[0], h), directions[1:]) for h in (step, -step)
        )
        return [(a - b) / (2 * step) for a, b in zip(ahead, behind)]

    wide = [a if name in INDICES else a.astype(_WIDE) for name, a in zip(case.inputs, arguments)]
    return [np.asarray(out, float) for out in differences(wide, directions)]


def by_jax(case, arguments, directions=()):
    import jax

    def slopes(at, directions):
        if not directions:
            return _outputs(case, jax_namespace(), at)
        along = lambda step: slopes(_moved(case, at, directions[0], step), directions[1:])
        return jax.jvp(along, [0.0], [1.0])[1]

    with jax.enable_x64():
        return [np.asarray(out, float) for out in jax.jit(slopes)(arguments, directions)]
