"""One case, compiled once and compared with its oracles at several sizes."""

import collections
import contextlib
import math
import random
import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.trees import flatten
from symgrad.graph import Op
from symgrad.graph.cost import points
from tests import exported
from tests.fuzz.cases import INDICES, takes
from tests.fuzz.detours import DETOURS, by_detour
from tests.fuzz.guards import guarded
from tests.fuzz.interpreting import interpreting
from tests.fuzz.references import Targets, by_jax, by_numpy
from tests.fuzz.tunings import tuned

_SMALL = [0, 1, 1, 2, 2, 3, 4, 5]
_AROUND_VECTORS = [5, 6, 7, 8, 9, 15, 16, 17, 23, 31, 32, 33]
_QUICK = [0, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6], [3, 4, 5], [5, 6, 7]
#: Elements that NumPy may make in one run, and that the interpreter may.
_NUMPY_BUDGET, _INTERPRETER_BUDGET = 150_000, 400_000
#: What central differences of each order are good for.
_DIFFERENCES = {1: 1e-7, 2: 1e-5, 3: 1e-4}
_NUMPY_REFUSES = (ValueError, IndexError, ZeroDivisionError, TypeError)


class MismatchError(AssertionError):
    """Its first argument names the oracle."""


def check(case, sizes=None, seed=0, extras=()):
    """The oracles that agreed, and how often.

    `extras` may hold "jax", "python", "c", a detour, and tunings under which the case is compiled.
    """
    with warnings.catch_warnings(), np.errstate(all="ignore"), tuned(extras):
        warnings.simplefilter("ignore")
        f, rng, used = case.function(), np.random.default_rng(seed), collections.Counter()
        passed = []
        for k, own in enumerate([sizes] if sizes else _sizes(case, rng)):
            trial = _Trial(case, f, dict.fromkeys("nmkeb", 5) | own | case.fixed, seed, used)
            try:
                passed += [trial] * trial.run(extras if k == 0 else ())
            except Exception as error:
                error.sizes = own
                raise
        if "c" in extras and passed and passed[0].exports:
            _against_c(f, passed)
    return used + _size_of(case, f)


def _size_of(case, f):
    definition = f._sparse.carrier if "sparse" in case.mode else f._definition
    nodes = len(g.walk_steps(definition.program.roots))
    return collections.Counter({f"over {n} nodes": int(nodes > n) for n in (150, 1000)})


def check_quickly(case, sizes=None, seed=0, extras=()):
    """Likewise, with no kernel, and at the first small sizes at which an oracle has its say."""
    case = replace(case, single=False)
    with warnings.catch_warnings(), np.errstate(all="ignore"), tuned(extras), interpreting():
        warnings.simplefilter("ignore")
        f, rng, used = case.function(), random.Random(seed), collections.Counter()
        drawn = ({n: rng.choice(pool) for n in case.named_sizes} for pool in _QUICK)
        for own in [sizes] if sizes else drawn:
            trial = _Trial(case, f, dict.fromkeys("nmkeb", 5) | own | case.fixed, seed, used)
            try:
                trial.run(extras, is_compiled=False)
            except Exception as error:
                error.sizes = own
                raise
            if not own or (is_compared(case, used) and min(own.values()) > 1):
                break
    return used + _size_of(case, f)


def is_compared(case, used):
    return bool(used["numpy" if case.mode == "value" else "differences"])


def _against_c(f, trials):
    """At all the sizes, from one compilation."""
    calls = [trial.passed(trial.arguments) for trial in trials]
    # C lacks a few routines, and says so.
    with contextlib.suppress(sg.UnsupportedError):
        [results] = exported.run_all_in_c([(f, calls)], ("-O1", *exported.SANITIZED))
        for trial, result in zip(trials, results):
            if isinstance(result, Exception):
                raise MismatchError("c", result)
            trial.against_own("c", result)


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
        except (MemoryError, *_NUMPY_REFUSES):
            break
        sizes = larger
    yield {n: sizes[n] for n in names}


def _blank_row(case, arguments):
    pairs = zip(case.inputs, arguments)
    return [np.zeros(a.shape[1:], a.dtype) if n in case.mapped else a for n, a in pairs]


def _affordable(case, sizes, arguments, budget):
    rows = max(sizes["b"], 1) if case.mapped else 1
    row = _blank_row(case, arguments)
    outputs = case.spend(
        row, budget // rows + 150 * len(case.text) * (case.mapping != "inner") // 60
    )
    width = sum(x.size for x in Targets(replace(case, mapped=()), row).positions)
    axes, height = takes(case.mode).count(False), sum(map(np.size, outputs))
    # A sparse result may be full, and its rows are summed from many more entries than it keeps.
    dense = width**axes * height * rows ** (1 + axes * (case.mapping == "inner"))
    held = sum(a.size for a in arguments), height * rows // 4, dense * ("ian" in case.mode)
    if max(held) > budget:
        raise MemoryError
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
        self.tolerance = 2e-4 if case.single or "finite_difference" in case.text else 1e-10
        self.exports = not (
            "sparse" in case.mode
            or case.single
            or case.mapping == "broadcast"
            or any(word in case.text for word in ("box", "fft"))
        )

    def run(self, extras, is_compiled=True):
        """Whether there was a result to check."""
        case = self.case
        try:
            outputs = _affordable(case, self.sizes, self.arguments, 4 * _NUMPY_BUDGET)
            if case.mapped and not self.sizes["b"]:
                return self.survives([np.zeros((0, *np.shape(out))) for out in outputs])
            first = case.row(self.arguments, 0) if self.is_mapped else self.arguments
            self.prepare(by_numpy(case, first))
        except MemoryError:
            return False
        except _NUMPY_REFUSES:
            return "vjp" not in case.mode and self.survives([])
        try:
            result = self.call(self.arguments)
        except sg.ShapeError:
            # Only a size written as 1 broadcasts, and NumPy overlooks bad indices in empty reads.
            if min(self.sizes.values()) > 4 and not self.numpy_refuses_a_row():
                raise
            return False
        if is_compiled:
            self.same_bits(result)
            self.against_interpreter(self.arguments, result)
        rows = {0, self.sizes["b"] // 2, self.sizes["b"] - 1} if self.is_mapped else [None]
        for row in sorted(rows):
            self.against_references(result, row, "jax" in extras and not row)
        if "python" in extras and self.exports:
            self.against_own("python", exported.run_python(self.f, *self.passed(self.arguments)))
        for detour in set(extras) & set(DETOURS):
            self.against_own(detour, by_detour(detour, case, self.passed(self.arguments), self.rng))
        if is_compiled:
            self.with_bad_data()
        return True

    def survives(self, outputs):
        """Where NumPy has no answer, a call may raise but not crash."""
        try:
            self.prepare(outputs)
        except _NUMPY_REFUSES:
            return False
        with contextlib.suppress(sg.ShapeError):
            self.call(self.arguments)
        return False

    def numpy_refuses_a_row(self):
        try:
            for row in range(self.sizes["b"] * self.is_mapped):
                by_numpy(self.case, self.case.row(self.arguments, row))
        except _NUMPY_REFUSES:
            return True
        return False

    def prepare(self, outputs):
        """Draw the cotangents, and for each order a direction, with a part for each target."""
        case, self.further = self.case, []
        row = _blank_row(case, self.arguments) if self.is_mapped else self.arguments
        normal = lambda x: np.asarray(self.rng.normal(size=x.shape), np.float32).astype(float)
        self.targets, self.weights = Targets(case, row), [normal(out) for out in outputs]
        self.directions = [list(map(normal, self.targets.positions)) for _ in takes(case.mode)]
        directions = iter(self.directions)
        for method in case.mode.split():
            self.further += self.weights * (method == "vjp")
            for is_taken, direction in zip(takes(method), directions):
                self.further += direction * is_taken

    def passed(self, arguments):
        single = lambda a: self.case.single and a.dtype == float
        passed = [a.astype(np.float32) if single(a) else a for a in [*arguments, *self.further]]
        return [a if a.ndim else a.item() for a in passed]

    def call(self, arguments, at_end=True):
        return self.f(*guarded(self.passed(arguments), at_end))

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
        steps = max(self.sizes.values()) ** min(sum(node.op is Op.SCAN for node in nodes), 2)
        cost = sum(points(node.free, sizes) + 100 for node in nodes)
        if cost > _INTERPRETER_BUDGET or cost * steps > 10 * _INTERPRETER_BUDGET:
            return
        known = {name: a for name, a in zip(self.case.inputs, arguments) if name == "p"}

        def run(arguments, noise):
            given = [*self.noisy(arguments, noise), *self.further]
            return [np.asarray(x, float) for x in interpreter.run(program, given, known)]

        def expect(noise):
            found = run(arguments, noise)
            if arguments is self.arguments or self.case.mode == "value":
                return found
            # A NaN that meets only an exact zero in a derivative leaves it as it would have been.
            triples = zip(_leaves(result), found, run(self.arguments, noise))
            return [np.where(np.isnan(b) & np.isfinite(a), clean, b) for a, b, clean in triples]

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
        if case.mode == "value":
            if with_jax:
                self.against_slopes(part(value), 0.0, arguments, (), with_jax)
            return
        size = max(np.max(abs(out), initial=0) for out in outputs)
        summed = self.summed(result)[1] if case.value else self.summed(result)
        parts = flatten(summed)[0] if "sparse" in case.mode else part(summed)
        self.against_slopes(parts, size, arguments, case.via, with_jax)
        # The edge that has a name for its key holds just the paths through that name.
        is_one = case.by_edge and len(case.wrt) == 1 and not case.wrt[0].startswith("[")
        for label in [x for x in case.labels if x in derivative[0]] if is_one else ():
            via = tuple({*case.via, label})
            self.against_slopes(part(derivative[0][label]), size, arguments, via, False)
            self.used["named edge"] += 1

    def summed(self, result):
        """The result with the sum of each dict of edges."""
        if not self.case.by_edge:
            return result
        value, derivative = result if self.case.value else (None, result)
        lead = (self.sizes["b"],) * self.is_mapped
        pairs = zip(derivative, self.targets.positions, strict=True)
        sums = tuple(sum(edges.values(), np.zeros(lead + x.shape)) for edges, x in pairs)
        return (value, sums) if self.case.value else sums

    def against_slopes(self, parts, size, arguments, via, with_jax):
        case, (got, scale) = self.case, self.along_directions(parts)
        directions = [self.targets.spread(own) for own in self.directions]

        def shaped(slopes):
            if "vjp" in case.mode:
                slopes = [sum(np.sum(w * s) for w, s in zip(self.weights, slopes))]
            return [np.reshape(s, np.shape(a)) for s, a in zip(slopes, got, strict=True)]

        # Another step shows the differences' own error, as when they straddle a kink.
        def expect(noise):
            stretch = 1.0 if not noise else 0.3 if noise > 0 else 0.03
            return shaped(by_numpy(case, self.noisy(arguments, noise), directions, via, stretch))

        if directions:
            tolerance = max(self.tolerance, _DIFFERENCES[len(directions)])
            self.compare("differences", got, expect, tolerance, max(scale, size))
        if with_jax and not case.single:
            theirs = shaped(by_jax(case, arguments, directions, via))
            # JAX lets a NaN through from a branch that is not taken.
            if all(np.isfinite(x).all() for x in theirs):
                self.compare("jax", got, lambda _: theirs, max(self.tolerance, 1e-8), scale)

    def along_directions(self, parts):
        """The derivative without the axes of `wrt`, and the size of the terms that were summed."""
        pairs = zip(self.directions, takes(self.case.mode))
        directions, terms = [own for own, is_taken in pairs if not is_taken], parts
        if "sparse" in self.case.mode:
            if not all(matrix.has_canonical_format for matrix in parts):
                raise MismatchError("pattern")
            last, terms = np.concatenate(directions.pop(), None), [x.data for x in parts]
            parts = [matrix @ last for matrix in parts]
            directions = [[x.ravel() for x in own] for own in directions]
            if "hessian" in self.case.mode:
                directions = [[np.concatenate(own)] for own in directions]
        along = lambda block, d: np.tensordot(np.asarray(block, float), d, d.ndim)
        for own in reversed(directions):
            rows = [parts[k : k + len(own)] for k in range(0, len(parts), len(own))]
            parts = [sum(map(along, blocks, own)) for blocks in rows]
        scale = math.hypot(*[np.linalg.norm(np.nan_to_num(x).astype(float)) for x in terms])
        return [np.asarray(x) for x in parts], scale * (parts is not terms)

    def against_own(self, oracle, result):
        """A result that came another way, against the kernel's."""
        full = lambda x: x.toarray() if scipy.sparse.issparse(x) else np.asarray(x)
        leaves = lambda tree: [full(x) for x in flatten(self.summed(tree))[0]]
        ours = lambda noise: leaves(self.call(self.noisy(self.arguments, noise)))
        self.compare(oracle, leaves(result), ours, max(self.tolerance, 1e-8))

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
