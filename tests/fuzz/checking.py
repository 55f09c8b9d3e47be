"""One case, compiled once and compared with its oracles at several sizes."""

import collections
import contextlib
import math
import warnings

import numpy as np
import scipy.sparse

import symgrad as sg
from symgrad import graph as g
from symgrad.frontend.trees import flatten
from symgrad.graph.cost import points
from tests import exported, interpreter
from tests.fuzz.cases import INDICES, SECOND_ORDER, TooLargeError
from tests.fuzz.guards import guarded
from tests.fuzz.references import by_jax, by_numpy
from tests.fuzz.tunings import tuned

_SMALL = [0, 1, 1, 2, 2, 3, 4, 5]
_AROUND_VECTORS = [5, 6, 7, 8, 9, 15, 16, 17, 23, 31, 32, 33]
#: Elements that NumPy may make in one run, and that the interpreter may.
_NUMPY_BUDGET, _INTERPRETER_BUDGET = 150_000, 400_000
_NUMPY_REFUSES = (ValueError, IndexError, ZeroDivisionError, TypeError)


class MismatchError(AssertionError):
    """Its first argument names the oracle."""


def check(case, sizes=None, seed=0, extras=()):
    """The oracles that agreed, and how often. `extras` may hold "jax", "python" and "c".

    It may also name a tuning, under which the case is compiled.
    """
    with warnings.catch_warnings(), np.errstate(all="ignore"), tuned(extras):
        warnings.simplefilter("ignore")
        f, rng, used = case.function(), np.random.default_rng(seed), collections.Counter()
        for k, own in enumerate([sizes] if sizes else _sizes(case, rng)):
            trial = _Trial(case, f, dict.fromkeys("nmkeb", 5) | own | case.fixed, seed, used)
            try:
                trial.run(extras if k == 0 else ())
            except Exception as error:
                error.sizes = own
                raise
    return used


def _sizes(case, rng):
    names = case.named_sizes
    pools = [[5, 6, 7, 9], _SMALL, _SMALL, _AROUND_VECTORS, _SMALL + _AROUND_VECTORS]
    for pool in pools if names else pools[:1]:
        yield {n: int(rng.choice(pool)) for n in names}
    if not names:
        return
    # Some sizes double for as long as NumPy can afford it.
    sizes = dict.fromkeys("nmkeb", 5) | {n: int(rng.integers(3, 9)) for n in names} | case.fixed
    growing = [n for n in names if rng.random() < 0.6] or names
    budget = _NUMPY_BUDGET // rng.choice([1, 20])
    for turn in range(15 * len(growing)):
        name = growing[turn % len(growing)]
        larger = sizes | {name: 2 * sizes[name] + int(rng.integers(-1, 2))}
        try:
            _affordable(case, larger, case.arguments(larger, rng), budget)
        except (TooLargeError, *_NUMPY_REFUSES):
            break
        sizes = larger
    yield {n: sizes[n] for n in names}


def _affordable(case, sizes, arguments, budget):
    rows = max(sizes["b"], 1) if case.mapped else 1
    row = [
        np.zeros(a.shape[1:], a.dtype) if n in case.mapped else a
        for n, a in zip(case.inputs, arguments)
    ]
    outputs = case.spend(
        row, budget // rows + 150 * len(case.text) * (case.mapping != "inner") // 60
    )
    width = sum(a.size for n, a in zip(case.inputs, row) if n in case.wrt)
    height = width if "hessian" in case.mode else sum(map(np.size, outputs))
    # A sparse result may be full, and its rows are summed from many more entries than it keeps.
    dense = width * height * rows ** (1 + (case.mapping == "inner"))
    if sum(a.size for a in arguments) > budget or (case.mode.endswith("ian") and dense > budget):
        raise TooLargeError
    return outputs


def _leaves(result):
    parts = [[x.data, x.indices] if scipy.sparse.issparse(x) else [x] for x in flatten(result)[0]]
    return [np.asarray(x) for own in parts for x in own]


class _Trial:
    def __init__(self, case, f, sizes, seed, used):
        self.case, self.f, self.sizes, self.used = case, f, sizes, used
        self.rng = np.random.default_rng(seed)
        self.arguments = case.arguments(sizes, self.rng)
        self.is_mapped = bool(case.mapped) and case.mapping != "inner"
        self.tolerance = 2e-4 if case.single else 1e-10

    def run(self, extras):
        case = self.case
        try:
            outputs = _affordable(case, self.sizes, self.arguments, 4 * _NUMPY_BUDGET)
            if case.mapped and not self.sizes["b"]:
                self.prepare([np.zeros((0, *np.shape(out))) for out in outputs], self.arguments)
                with contextlib.suppress(sg.ShapeError):
                    self.call(self.arguments)
                return
            first = case.row(self.arguments, 0) if self.is_mapped else self.arguments
            outputs = by_numpy(case, first)
        except TooLargeError:
            return
        except _NUMPY_REFUSES:
            if case.mode != "vjp":
                self.prepare([], self.arguments)
                with contextlib.suppress(sg.ShapeError):
                    self.call(self.arguments)
            return
        self.prepare(outputs, first)
        try:
            result = self.call(self.arguments)
        except sg.ShapeError:
            # Only a size written as 1 broadcasts, and NumPy overlooks bad indices in empty reads.
            if min(self.sizes.values()) > 4 and not self.numpy_refuses_a_row():
                raise
            return
        self.same_bits(result)
        self.against_interpreter(self.arguments, result)
        rows = {0, self.sizes["b"] // 2, self.sizes["b"] - 1} if self.is_mapped else [None]
        for row in sorted(rows):
            self.against_references(result, row, "jax" in extras and not row)
        if "sparse" not in case.mode and not case.single and case.mapping != "broadcast":
            self.against_exports(extras)
        self.with_bad_data()

    def numpy_refuses_a_row(self):
        try:
            for row in range(self.sizes["b"] * self.is_mapped):
                by_numpy(self.case, self.case.row(self.arguments, row))
        except _NUMPY_REFUSES:
            return True
        return False

    def prepare(self, outputs, arguments):
        """Draw the directions and the cotangents."""
        case, given = self.case, dict(zip(self.case.inputs, arguments))
        lead = lambda n: self.is_mapped and n in case.mapped and arguments is self.arguments
        normal = lambda shape: np.asarray(self.rng.normal(size=shape), np.float32).astype(float)
        self.u, self.v = ({n: normal(given[n].shape[lead(n) :]) for n in case.wrt} for _ in "uv")
        self.weights = [normal(out.shape) for out in outputs]
        further = {"vjp": self.weights, "jvp": self.v.values(), "hvp": self.v.values()}
        self.further = list(further.get(case.mode, ()))

    def call(self, arguments, at_end=True):
        single = lambda a: self.case.single and a.dtype == float
        passed = [a.astype(np.float32) if single(a) else a for a in [*arguments, *self.further]]
        return self.f(*guarded([a if a.ndim else a.item() for a in passed], at_end))

    def same_bits(self, result):
        """At other thread counts, with the guard page on the other side."""
        is_large = max(self.sizes.values()) > 30
        for threads in (2, 5) if is_large else (1,):
            sg.set_num_threads(threads)
            try:
                again = self.call(self.arguments, at_end=False)
            finally:
                sg.set_num_threads(1)
            for a, b in zip(_leaves(result), _leaves(again), strict=True):
                if not np.array_equal(a, b, equal_nan=True):
                    raise MismatchError("threads", threads)
        self.used["threads" if is_large else "repeat"] += 1

    def compare(self, oracle, got, expect, tolerance, scale=0.0):
        """`expect(noise)` gives the arrays from inputs that far off, to tell their condition."""
        wanted = expect(0.0)
        for k, (a, b) in enumerate(zip(got, wanted, strict=True)):
            if np.shape(a) != np.shape(b):
                raise MismatchError(oracle, k, np.shape(a), np.shape(b))
            limit = tolerance * max(1.0, scale, np.max(abs(b), initial=0, where=np.isfinite(b)))
            wrong = ~((abs(a - b) <= limit) | (a == b) | (np.isnan(a) & np.isnan(b)))
            if not wrong.any():
                continue
            noises = (3e-7, -1e-6, 1e-6) if self.case.single else (1e-14, -1e-13)
            spread = max(np.nanmax(abs(expect(x)[k] - b), initial=0) for x in noises)
            is_chaotic = spread > 0.1 * max(1.0, np.max(abs(b)))
            if not is_chaotic and (wrong & ~(abs(a - b) <= 30 * spread)).any():
                where = tuple(np.argwhere(wrong)[0].tolist())
                raise MismatchError(oracle, k, where, float(a[where]), float(b[where]), spread)
            self.used["ill-conditioned"] += 1
            return
        self.used[oracle] += 1

    def noisy(self, arguments, noise):
        return [
            a if a.dtype != float or not noise else a * (1 + noise * self.rng.normal(size=a.shape))
            for a in map(np.asarray, arguments)
        ]

    def against_interpreter(self, arguments, result, oracle="interpreter"):
        if "sparse" in self.case.mode or (self.case.mapped and self.case.mapping == "broadcast"):
            return
        program = self.f._definition.program
        nodes = g.walk_steps(program.roots)
        sizes = {size: self.sizes.get(size.attr[0], self.sizes["b"]) for size in g.sizes_in(nodes)}
        steps = max(self.sizes.values()) ** min(sum(node.op == "scan" for node in nodes), 2)
        cost = sum(points(node.free, sizes) + 100 for node in nodes)
        if cost > _INTERPRETER_BUDGET or cost * steps > 10 * _INTERPRETER_BUDGET:
            return
        known = {name: a for name, a in zip(self.case.inputs, arguments) if name == "p"}

        def expect(noise):
            given = [*self.noisy(arguments, noise), *self.further]
            return [np.asarray(x, float) for x in interpreter.run(program, given, known)]

        self.compare(oracle, _leaves(result), expect, self.tolerance)

    def against_references(self, result, row, with_jax):
        case = self.case
        arguments = self.arguments if row is None else case.row(self.arguments, row)
        value, derivative = result if case.value else (result, result)
        part = lambda tree: [np.asarray(x if row is None else x[row]) for x in flatten(tree)[0]]
        outputs = by_numpy(case, arguments)
        if case.value or case.mode == "value":
            expect = lambda noise: (
                by_numpy(case, self.noisy(arguments, noise)) if noise else outputs
            )
            self.compare("numpy", part(value), expect, self.tolerance)
        if not all(np.isfinite(out).all() for out in outputs):
            return
        directions = [self.u, self.v] if case.mode in SECOND_ORDER else [self.v]
        if case.mode == "value":
            got, directions, scale = part(value), [], 0.0
        else:
            got, scale = self.slopes([derivative] if "sparse" in case.mode else part(derivative))

        def shaped(slopes):
            if case.mode == "vjp":
                slopes = [sum(np.sum(w * s) for w, s in zip(self.weights, slopes))]
            return [np.reshape(s, np.shape(a)) for s, a in zip(slopes, got)]

        if directions:
            # Another step shows the differences' own error, as when they straddle a kink.
            def expect(noise):
                stretch = 1.0 if not noise else 0.3 if noise > 0 else 0.03
                return shaped(by_numpy(case, self.noisy(arguments, noise), directions, stretch))

            size = max(np.max(abs(out), initial=0) for out in outputs)
            tolerance = max(self.tolerance, 1e-7 if len(directions) == 1 else 1e-5)
            self.compare("differences", got, expect, tolerance, max(scale, size))
        if with_jax and not case.single:
            theirs = shaped(by_jax(case, arguments, directions))
            # JAX lets a NaN through from a branch that is not taken.
            if all(np.isfinite(x).all() for x in theirs):
                self.compare("jax", got, lambda _: theirs, 1e-8, scale)

    def slopes(self, parts):
        """The derivative along the directions, and the size of the terms that were summed."""
        case, u, v = self.case, list(self.u.values()), list(self.v.values())
        along = lambda block, d: np.tensordot(block.astype(float), d, d.ndim)
        if case.mode == "jvp":
            return parts, 0.0
        if "sparse" in case.mode:
            [matrix] = parts
            if not matrix.has_canonical_format:
                raise MismatchError("pattern")
            u, v = (np.concatenate([d.ravel() for d in own]) for own in (u, v))
            product = matrix @ v
            got, parts = [u @ product if "hessian" in case.mode else product], [matrix.data]
        elif case.mode.endswith("ian"):
            rows = [parts[k : k + len(v)] for k in range(0, len(parts), len(v))]
            got = [sum(map(along, blocks, v)) for blocks in rows]
            got = [sum(map(along, got, u))] if case.mode == "hessian" else got
        else:
            got = [sum(map(along, parts, u if case.mode == "hvp" else v))]
        scale = math.hypot(*[np.linalg.norm(np.nan_to_num(x).astype(float)) for x in parts])
        return [np.asarray(x) for x in got], scale

    def against_exports(self, extras):
        arguments = [a if a.ndim else a.item() for a in [*self.arguments, *self.further]]
        for name, run in [("python", exported.run_python), ("c", exported.run_c)]:
            if name in extras:
                theirs = _leaves(run(self.f, *arguments))
                ours = lambda noise: _leaves(self.call(self.noisy(self.arguments, noise)))
                self.compare(name, theirs, ours, 1e-8)

    def with_bad_data(self):
        """A NaN must reach what it should and nothing else. A wild index must touch nothing."""
        k = self.rng.integers(len(self.arguments))
        name, arguments = list(self.case.inputs)[k], list(self.arguments)
        arguments[k] = spoilt = arguments[k].copy()
        if not spoilt.size:
            return
        wild = self.rng.choice([self.sizes["n"], -self.sizes["n"] - 1, 10**6, -(2**40)])
        spoilt.flat[self.rng.integers(spoilt.size)] = wild if name in INDICES else np.nan
        if name in INDICES:
            with contextlib.suppress(sg.ShapeError):
                self.call(arguments)
            self.used["wild index"] += 1
        elif "sort" not in self.case.text:
            self.against_interpreter(arguments, self.call(arguments), "interpreter with NaN")
