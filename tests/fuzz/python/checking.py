"""A program means the same through symgrad as by itself: value, exception, effects, gradient."""

import contextlib
import copy
import functools
import itertools
import linecache
import math
import os
import re
import traceback
import types
import warnings
from unittest import mock

import numpy as np

import symgrad as sg
from symgrad.backends import interpreter
from symgrad.function import Caller
from symgrad.rewrite.simplify import simplify

_STEP = 1e-5
_files = itertools.count()
# So that a program which reads what it never set is seen to have no value.
_NUMPY = types.SimpleNamespace(**vars(np) | {"empty": lambda shape: np.full(shape, np.nan)})


class MismatchError(AssertionError):
    """Its arguments are the kind of disagreement, and the details."""


class RefusedError(Exception):
    """Its argument is the message, without what differs from program to program."""


@contextlib.contextmanager
def interpreting():
    """Functions run in the graph interpreter. Guards, checks and kept readings are as ever."""
    simplified = functools.cache(lambda program: program.with_roots(simplify(program.roots)))

    def launch(caller, values, mode, plan):
        assert not plan.leads
        outputs = interpreter.run(simplified(caller.definition.program), values)
        return [np.array(x) if np.ndim(x) else x.item() for x in outputs]

    with mock.patch.object(Caller, "launch", launch):
        yield


class _Module:
    """One run of the program's module."""

    def __init__(self, code, numpy=_NUMPY):
        self.names = {"__name__": "program", "np": numpy, "math": math}
        exec(code, self.names)

    def state(self):
        """A copy of all the data in it."""
        data = {k: getattr(own, "__dict__", own) for k, own in self.names.items() if k.isupper()}
        return copy.deepcopy(data)


def _outcome(function, x, *rest):
    """The result or the exception, and the argument afterwards."""
    x = np.array(x)
    try:
        return function(x, *rest), x
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The reader's own signals are no `Exception`.
        return error, x


def _same(a, b, tolerance):
    if isinstance(a, dict):
        return (
            type(b) is dict and list(a) == list(b) and all(_same(a[k], b[k], tolerance) for k in a)
        )
    if isinstance(a, list):
        return type(b) is list and len(a) == len(b) and all(map(_same, a, b, [tolerance] * len(a)))
    if not isinstance(b, np.ndarray | np.number | complex | float | int) or np.shape(a) != np.shape(
        b
    ):
        return False
    return bool(np.all(np.abs(np.subtract(a, b, dtype=complex)) <= tolerance * (1 + np.abs(a))))


def _slope(values):
    """From five values a step apart. None if there is a kink, a jump or noise among them.

    The four slopes of a smooth function lie on a line, to second order. A kink that moves the
    central difference by some amount bends that line by as much.
    """
    if any(isinstance(own, BaseException) for own in values):
        return None
    slopes = np.diff(np.array(values, float)) / _STEP
    slope = (slopes[1] + slopes[2]) / 2
    is_smooth = np.abs(np.diff(slopes, 2)).max() < 1e-7 * (1 + abs(slope))
    return slope if is_smooth and abs(values[2]) < 1e4 else None


def _unexpected(error, expected):
    if isinstance(error, sg.Error):
        return RefusedError(re.sub(r"<program \d+>|\d+", "_", f"{type(error).__name__}: {error}"))
    frames = traceback.extract_tb(error.__traceback__)
    where = next((own for own in frames[::-1] if "symgrad" in own.filename), frames[-1])
    due = type(expected).__name__ if isinstance(expected, BaseException) else "a value"
    place = f"{os.path.basename(where.filename)}:{where.name}"
    mismatch = MismatchError(
        f"{type(error).__name__} in {place} for {due}", f"line {where.lineno}: {error}"
    )
    mismatch.__cause__ = error
    return mismatch


def check(program, shape=None, has_source=True):
    """What was compared or skipped in each call. With a shape for `x`, it goes by `sg.trace`."""
    files = []

    def compiled(text):
        files.append(name := f"<program {next(_files)}>")
        if has_source:
            linecache.cache[name] = len(text), None, f"{text}\n".splitlines(True), name
        return compile(text, name, "exec")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            calls = [(compiled(change), arguments) for change, arguments in program.calls]
            return list(_compared(compiled(program.source), calls, shape))
    finally:
        for name in files:
            linecache.cache.pop(name, None)


def _compared(code, calls, shape):
    plain, read, history = _Module(code), _Module(code, np), []
    traced = functools.cache(lambda: sg.trace(read.names["f"], x=shape).value_and_grad())
    transformed = (lambda x: traced()(x)) if shape else sg.value_and_grad(read.names["f"])

    def moved(x, *rest):
        """The value at another point, from the state in which this call began."""
        module = _Module(code)
        for change, arguments in history:
            exec(change, module.names)
            if arguments:
                _outcome(module.names["f"], *arguments)
        return _outcome(module.names["f"], x, *rest)[0]

    for k, (change, (x, *rest)) in enumerate(calls):
        if isinstance(shape, int) and len(x) != shape:
            continue
        exec(change, plain.names)
        exec(change, read.names)
        history.append((change, None))
        before = plain.state()
        expected, _ = _outcome(plain.names["f"], x, *rest)
        raises, after = isinstance(expected, BaseException), plain.state()
        if type(expected) in (NameError, TypeError, AttributeError):  # Only when shrinking.
            yield "skipped: it makes no sense"
            return
        if not (raises or np.isfinite(expected)) or not _same(after, after, 0):
            yield "skipped: not finite"
            return
        if shape and type(expected) is ZeroDivisionError:
            yield "skipped: a traced Function divides as NumPy does"
            return
        if isinstance(expected, np.integer) and abs(expected) > 2**53:
            yield "skipped: NumPy's integers have wrapped"
            return
        found, x_found = _outcome(transformed, x, *rest)
        slope = None
        if isinstance(found, BaseException):
            is_refusal = isinstance(found, sg.Error) and not isinstance(found, sg.ShapeError)
            is_same = isinstance(found, type(expected)) and not is_refusal
            # A traced Function has errors of its own.
            if not (raises and (is_same or (shape and isinstance(found, sg.ShapeError)))):
                raise _unexpected(found, expected)
            yield "exceptions compared"
        elif raises:
            raise MismatchError(f"no {type(expected).__name__}", f"call {k}: {expected!r}")
        else:
            direction = np.random.default_rng(k).uniform(0.3, 1, len(x))
            direction *= np.random.default_rng(k).choice([-1, 1], len(x))
            near = [
                moved(x + j * _STEP * direction, *rest) if j else expected for j in range(-2, 3)
            ]
            slope, (value, gradient) = _slope(near), found
            if not _same(expected, value, 1e-9 * (1 + abs(slope or 0))):
                if slope is None and not _is_steady(moved, x, rest, direction, expected):
                    yield "skipped: rounding decides the value"
                    return
                raise MismatchError("value", f"call {k}: {value!r}, not {expected!r}")
            if slope is None:
                yield "values compared, gradient skipped"
            elif np.shape(gradient) != (len(x),) or not _same(slope, gradient @ direction, 2e-6):
                raise MismatchError("gradient", f"call {k}: {gradient} @ {direction}, not {slope}")
            else:
                yield "gradients compared"
        if not _same(after, read.state(), 1e-8):
            raise MismatchError("effects", f"call {k}: {read.state()}, not {after}")
        if not np.array_equal(x, x_found):
            raise MismatchError("argument", f"call {k}: x is left as {x_found}, not {x}")
        if not _same(before, after, 0):
            history[-1] = change, (x, *rest)


def _is_steady(moved, x, rest, direction, value):
    """Whether errors of the size of rounding leave the value as it is."""
    near = [moved(x + j * 1e-14 * direction, *rest) for j in (-3, -1, 1, 3)]
    return all(_same(value, own, 1e-10) for own in near)


def verdict(program, is_compiled=False, **options):
    """The counts of `check`, or its error."""
    try:
        with contextlib.nullcontext() if is_compiled else interpreting():
            return check(program, **options)
    except (MismatchError, RefusedError) as error:
        return error
