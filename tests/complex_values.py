"""Values and derivatives of code with complex numbers, against running it, without compiling."""

import numpy as np

import symgrad as sg
from symgrad.backends import interpreter
from symgrad.base.trees import unflatten
from symgrad.program.matching import by_slot

RNG = np.random.default_rng(3)


def normal(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


def interpreted(f, *args):
    definition = f._definition
    given = definition.bound_values() | by_slot(definition, args)
    outputs = interpreter.run(definition.program, [given[k] for k in range(len(given))])
    return unflatten(definition.results.tree, map(np.asarray, outputs))


def declared(name, value, is_named=False):
    shape = [f"n{n}" if is_named else n for n in np.shape(value)]
    return sg.array(name, shape, np.result_type(value))


def assert_like_numpy(code, *args, how="jit", tolerance=1e-12):
    """The value and its dtype, and a derivative in a random direction, of `code(a)` or `(a, b)`."""
    args = [np.copy(x)[()] for x in args]
    if how == "jit":
        f = sg.jit(code).function(*args)
    else:
        names = code.__code__.co_varnames[: len(args)]
        f = sg.trace(code, **{k: declared(k, x, how == "named") for k, x in zip(names, args)})
    run = lambda *given: np.asarray(code(*[np.copy(x)[()] for x in given]))
    wanted = run(*args)
    steps = [(s if np.iscomplexobj(x) else s.real) for x in args for s in [normal(*np.shape(x))]]
    value, slope = interpreted(f.jvp(value=True), *args, *steps)
    assert value.shape == wanted.shape and value.dtype.kind == wanted.dtype.kind
    scale = np.abs(wanted).max(initial=0)
    np.testing.assert_allclose(value, wanted, rtol=0, atol=tolerance * scale)
    if wanted.dtype.kind in "fc":
        near = [run(*[x + h * s for x, s in zip(args, steps)]) for h in (1e-6, -1e-6)]
        difference = (near[0] - near[1]) / 2e-6
        atol = 1e-7 * (scale + np.abs(difference).max(initial=0))
        np.testing.assert_allclose(slope, difference, rtol=0, atol=atol)
