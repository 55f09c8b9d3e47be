"""The `xp` on which a program runs: symgrad, or one of the references, NumPy and JAX."""

import functools

import numpy as np

import symgrad as sg
from tests.fuzz import boxes, formulas

_ENOUGH = 30


class Library:
    """NumPy's functions or JAX's. Subclasses add what the three spell differently."""

    module = np

    def __init__(self):
        #: The named values so far.
        self.named = {}

    def __getattr__(self, name):
        return getattr(self.module, name)

    def set(self, array, index, value):
        return array.at[index].set(value)

    def add(self, array, index, value):
        return array.at[index].add(value)

    def steps(self, a):
        """Whole numbers, which often tie, with the slope of `a`."""
        return a - self.stop(a) + self.floor(a + 0.137)

    def contraction(self, a, b):
        """A step that converges to within rounding in `_ENOUGH`, and its start."""
        return lambda x: a + 0.2 * self.sin(x) * self.cos(b), 0 * a + b


class Symgrad(Library):
    scan, softmax, stop, arange, eye, zeros, asarray = map(
        staticmethod,
        (sg.scan, sg.softmax, sg.stop_gradient, sg.arange, sg.eye, sg.zeros, sg.asarray),
    )

    while_loop = staticmethod(sg.while_loop)

    def settled(self, kind, a, b):
        step, start = self.contraction(sg.asarray(a), b)
        is_far = lambda x: abs(step(x) - x) > 1e-13
        if kind == "scan":
            held = lambda x, _: (np.where(is_far(x), step(x), x), None)
            return sg.scan(held, start, length=_ENOUGH)[0]
        go_on = lambda c: np.any(is_far(c[0])) & (c[1] < _ENOUGH)
        return sg.while_loop(go_on, lambda c: (step(c[0]), c[1] + 1), (start, 0))[0]

    def name(self, a, label):
        self.named[label] = sg.name(a, label)
        return self.named[label]

    def tied(self, name, *arguments):
        return getattr(self, name)(*arguments)

    # These two overflow as written, so the references use the forms that symgrad must find.
    def naive_softmax(self, a, axis):
        return np.exp(a) / np.sum(np.exp(a), axis, keepdims=True)

    def naive_softplus(self, a):
        return np.log(1 + np.exp(a))

    def sympy(self, text, **values):
        return formulas.function(text, tuple(values))(*map(sg.asarray, values.values()))

    def box(self, rule, a, b):
        box = boxes.box(rule)
        for _ in range(np.ndim(a) - 1):
            box = box.batch("a")
        return box(a, b)

    def call(self, body, *arguments):
        """Through a Function of its own, whose sizes have the outer names in other places."""
        arguments, sizes = [sg.asarray(a) for a in arguments], {}
        fresh = lambda n: sizes.setdefault(repr(n), "mnekabcdfglo"[len(sizes)])
        inputs = [
            sg.array(f"v{k}", [n if isinstance(n, int) else fresh(n) for n in a.shape], a.dtype)
            for k, a in enumerate(arguments)
        ]
        try:
            return sg.function(inputs, body(*inputs))(*arguments)
        except sg.ShapeError:
            # It needs to know how the sizes are related, as those of `x[1:]` and `x` are.
            return body(*arguments)


class Reference(Library):
    """A name adds its shift, and then stops the derivative if it is one of `stopped`."""

    def __init__(self, shifts=(), stopped=()):
        super().__init__()
        self.shifts, self.stopped = dict(shifts), stopped
        #: What is computed besides the values that have names, in elements.
        self.work = 0

    def name(self, a, label):
        self.named[label] = a = a + self.shifts.get(label, 0)
        return self.stop(a) if label in self.stopped else a

    def tied(self, name, a, *rest):
        """A mean of those that tie, so that differences share as the derivative should."""
        match name, rest:
            case "max", [axis]:
                wins = self.stop(1.0 * (a == self.max(a, axis, keepdims=True)))
                return self.sum(wins * a, axis) / self.sum(wins, axis)
            case "min", [axis]:
                return -self.tied("max", -a, axis)
            case "maximum" | "minimum", [b]:
                return self.tied(name[:3], self.stack(self.broadcast_arrays(a, b)), 0)
            case "clip", [low, high]:
                return self.tied("minimum", self.tied("maximum", a, low), high)
        return self.tied("maximum", a, -a)

    def softmax(self, a, axis):
        powers = self.exp(a - self.max(a, axis, keepdims=True))
        return powers / self.sum(powers, axis, keepdims=True)

    naive_softmax = softmax

    def naive_softplus(self, a):
        return self.logaddexp(0, a)

    def settled(self, kind, a, b):
        step, start = self.contraction(a, b)
        self.work += _ENOUGH * (np.size(start) + 50)
        return self.scan(lambda x, _: (step(x), 0.0), start, self.arange(_ENOUGH))[0]

    def sympy(self, text, **values):
        return formulas.evaluate(self, text, values)

    def box(self, rule, a, b):
        if np.ndim(a) < 1 or np.ndim(b) != 1:
            raise ValueError("The box takes vectors.")
        self.work += 400 * (np.size(a) + np.size(b))
        return boxes.forward(a, b, self)

    def call(self, body, *arguments):
        return body(*arguments)


class WideLinalg(Library):
    """LAPACK has no long doubles."""

    module = np.linalg

    def cholesky(self, a):
        rest, columns = a, np.zeros_like(a)
        for k in range(a.shape[-1]):
            column = rest[..., k] / np.sqrt(rest[..., k, k, None])
            columns[..., k:, k] = column[..., k:]
            rest = rest - column[..., None] * column[..., None, :]
        return columns

    def inv(self, a):
        """One step of Newton's method gives the digits that LAPACK lacks."""
        if a.shape[-1] > 200:
            raise MemoryError
        rough = np.linalg.inv(a.astype(complex if np.iscomplexobj(a) else float))
        return 2 * rough - rough @ (a @ rough)

    def solve(self, a, b):
        return self.inv(a) @ b

    def det(self, a):
        return np.prod(np.diagonal(self.cholesky(a), 0, -2, -1), -1) ** 2


class SafeFft(Library):
    module = np.fft

    def irfft(self, a, *options):
        if not np.size(a):
            raise ValueError("NumPy would return memory that it has not set.")
        return np.fft.irfft(a, *options)


class NumPy(Reference):
    """`stop` keeps its values on a tape. Given the tape of another run, it gives those instead."""

    linalg, fft = WideLinalg(), SafeFft()

    def __init__(self, shifts=(), stopped=(), replay=()):
        super().__init__(shifts, stopped)
        self.tape, self.replay = [], iter(replay)

    def stop(self, a):
        self.tape.append(a)
        return next(self.replay, a)

    def where(self, *arguments):
        self.work = max(self.work, np.broadcast(*arguments).size)
        return np.where(*arguments)

    def convolve(self, a, v, *mode):
        self.work += np.size(a) * np.size(v) // 10
        return np.convolve(a, v, *mode)

    def writable(self, array, value):
        if np.iscomplexobj(value) > np.iscomplexobj(array):
            raise TypeError("NumPy would drop the imaginary part.")
        return np.array(array, np.result_type(array, value))

    def set(self, array, index, value):
        copy = self.writable(array, value)
        copy[index] = value
        return copy

    def add(self, array, index, value):
        copy = self.writable(array, value)
        np.add.at(copy, index, value)
        return copy

    def scan(self, step, carry, xs):
        rows = []
        for x in xs:
            carry, y = step(carry, x)
            rows.append(y)
        if not rows:
            return carry, np.zeros((0, *np.shape(step(carry, np.zeros(xs.shape[1:], xs.dtype))[1])))
        return carry, np.stack(rows)

    def while_loop(self, condition, step, carry):
        while condition(carry):
            carry = step(carry)
        return carry


@functools.cache
def jax_library():
    import jax

    class Jax(Reference):
        module = jax.numpy
        scan, stop = staticmethod(jax.lax.scan), staticmethod(jax.lax.stop_gradient)
        while_loop = staticmethod(jax.lax.while_loop)

        # NumPy repeats a vector into a square, and JAX refuses it.
        def tril(self, a, k=0):
            return a * np.tril(np.ones(a.shape), k)

        def triu(self, a, k=0):
            return a * np.triu(np.ones(a.shape), k)

    return Jax
