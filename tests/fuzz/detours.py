"""Other ways to the same result. Each takes a Function and its arguments, and gives new ones."""

import inspect
import pickle

import numpy as np

import symgrad as sg


def _pickle(f, given, chosen, arrays):
    return pickle.loads(pickle.dumps(f)), given


def _bind(f, given, chosen, arrays):
    return f.bind({n: given[n] for n in chosen}), {n: given[n] for n in given if n not in chosen}


def _pack(f, given, chosen, arrays):
    parts = {n: given[n] for n in reversed(chosen) if np.asarray(given[n]).dtype.kind == "f"}
    if not parts:
        return f, given
    f = f.pack({n: np.shape(part) for n, part in parts.items()})
    flat = {next(iter(inspect.signature(f).parameters)): f.ravel(**parts)}
    return f, flat | {n: given[n] for n in given if n not in parts}


def _inline(f, given, chosen, arrays):
    kind = lambda a: float if np.asarray(a).dtype.kind == "f" else int
    arrays = arrays or {n: sg.array(n, np.shape(a), kind(a)) for n, a in given.items()}
    return sg.function(arrays, f(**arrays)), given


_WAYS = {"pickle": _pickle, "bind": _bind, "pack": _pack, "inline": _inline}
DETOURS = [f"{way} {when} deriving" for way in _WAYS for when in ("before", "after")]


def detour_for(seed):
    return tuple(DETOURS[seed % 17 :][:1])


def by_detour(detour, case, arguments, rng):
    """The case's result for these arguments, which end with any tangents and cotangents."""
    way, when, _ = detour.split()
    f, values = case.plain()
    given = dict(zip(case.inputs, arguments))
    free = lambda: [n for n in given if n not in case.mapped and rng.random() < 0.7]
    if when == "before":
        chosen = [n for n in free() if way != "bind" or n not in case.bases]
        f, given = _WAYS[way](f, given, chosen, {n: values[n] for n in case.inputs})
    f = case.derived(f, values)
    further = [n for n in inspect.signature(f).parameters if n not in given]
    given |= zip(further, arguments[len(case.inputs) :], strict=True)
    if when == "after":
        f, given = _WAYS[way](f, given, free(), {})
    return f(**given)
