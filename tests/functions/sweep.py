"""Every smooth row of the table, with its first two derivatives, beside mpmath at seeded points."""

# ruff: noqa: SIM905

import dataclasses
import functools
import itertools
import math
import warnings
import zlib
from itertools import chain
from unittest import mock

import mpmath as mp
import numpy as np
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.derive.reverse import pullback
from symgrad.frontend.array import Array
from symgrad.functions import FUNCTIONS, make
from symgrad.rewrite.stable import stabilise


@dataclasses.dataclass(frozen=True)
class Span:
    """An argument: even over the part near 0, and by its logarithm towards 0 and each end."""

    low: float
    high: float
    smallest: float = 1e-12
    varied: bool = True

    def sample(self, rng, count):
        low, high = self.low, self.high
        even = rng.uniform(max(low, min(high - 8, -8)), min(high, max(low + 8, 8)), 8 * count)
        largest = math.log10(max(-low, high))
        by_log = 10 ** rng.uniform(math.log10(self.smallest), largest, 4 * count)
        middle = 10 ** rng.uniform(-2, min(largest, 3), 4 * count)
        signed = np.concatenate([by_log, middle]) * rng.choice([-1, 1], 8 * count)
        gaps = 10 ** rng.uniform(max(math.log10(self.smallest), -12), 0, count)
        ends = [end + side * gaps for end, side in ((low, 1), (high, -1)) if 0 < abs(end) < 2]
        points = np.concatenate([even, signed, *ends])
        return rng.permutation(points[(low < points) & (points < high)])[:count]


@dataclasses.dataclass(frozen=True)
class Whole:
    """An order or a degree that is known only at the call."""

    low: int
    high: int
    varied = False

    def sample(self, rng, count):
        return rng.integers(self.low, self.high + 1, count).astype(float)


def wide(low=-1e300, high=1e300):
    return Span(low, high, 1e-300)


def within(size):
    return Span(-size, size)


def order(low, high):
    return Span(low, high, 1e-2, varied=False)


ALL, POSITIVE, UNIT, DECAYS = wide(), wide(0), wide(-1, 1), wide(-700, 700)
SQUARABLE, SHAPE, FRACTION = Span(-1e100, 1e100, 1e-100), Span(0, 30, 1e-2), Span(0, 1, 1e-6)
PARAMETER, DEGREE, WEIGHT = Span(-20, 1, 1e-6), Whole(0, 25), Span(-0.5, 5, 1e-2)

# A row's name and its arguments. A number is a constant.
ELEMENTARY = [
    *[(name, DECAYS) for name in "exp expm1 sinh cosh sech csch softplus sigmoid".split()],
    *[(name, wide(-1e22, 1e22)) for name in "sin cos tan cot sec csc sinc".split()],
    *[(name, POSITIVE) for name in "log log2 log10 sqrt norm_root xlogx log_abs".split()],
    *[(name, ALL) for name in "atan acot asinh acsch cbrt".split()],
    *[(name, UNIT) for name in "asin acos atanh".split()],
    *[(name, wide(1)) for name in "acosh acoth asec acsc".split()],
    *[(name, wide(high=-1)) for name in "acoth asec acsc".split()],
    *[(name, wide(-350, 350)) for name in "tanh coth one_plus_tanh".split()],
    *[(name, wide(0, 1)) for name in "asech logit".split()],
    *[(name, within(1e6)) for name in "sinpi cospi".split()],
    ("exp2", wide(-1000, 1000)),
    ("exp10", wide(-300, 300)),
    ("log1p", wide(-1)),
    ("pow", Span(0, 1e8, 1e-8), within(20)),
    *[("pow", Span(0, 1e50, 1e-50), p) for p in (1.5, -0.5, 2.5, 1 / 3)],
    ("hypot", ALL, ALL),
    ("root_real", within(30), within(30)),
    ("root_imag", within(10), within(10)),
    ("log_modulus", within(10), within(10)),
    ("atan2", ALL, ALL),
    ("atan2", within(10), within(10)),
    ("logaddexp", within(300), within(300)),
    ("xlogy", SQUARABLE, Span(0, 1e100, 1e-100)),
    ("xlog1py", SQUARABLE, Span(-1, 1e100, 1e-100)),
    ("rel_entr", Span(0, 1e12), Span(0, 1e12)),
    ("exprel_derivative", 0, DECAYS),
    ("exprel_derivative", 4, within(100)),
    ("sinc_derivative", 4, within(100)),
    ("sinhc_derivative", 0, within(700)),
]
SPECIAL = [
    *[(name, within(26)) for name in "erf erfc erfi".split()],
    *[(name, within(20), within(20)) for name in ("erf2", "erf_difference")],
    ("erfcx", Span(-26, 1e9)),
    ("dawsn", within(1e6)),
    ("erfinv", Span(-1, 1)),
    ("erfcinv", Span(0, 2)),
    ("ndtr", within(37)),
    ("log_ndtr", Span(-1e9, 37)),
    ("tail_ratio", 2, Span(-5, 60)),
    ("ndtri", Span(0, 1)),
    ("ndtri_exp", Span(-50, 0)),
    *[(name, Span(-100, 170, 1e-6)) for name in "gamma rgamma".split()],
    *[(name, Span(-100, 1e12)) for name in "lgamma digamma".split()],
    ("loggamma", Span(0, 1e12)),
    *[("polygamma", n, Span(-50, 1e9, 1e-6)) for n in (1, 2, 9, 28)],
    ("polygamma", Whole(0, 5), Span(-5, 100)),
    *[(name, Span(0, 80, 1e-6), Span(0, 80, 1e-6)) for name in "beta betaln".split()],
    ("polygamma_step", 0, Span(0, 1e9, 1e-6), Span(0, 1e9, 1e-6)),
    ("poch", Span(-10, 60, 1e-3), Span(-5, 20, 1e-3)),
    ("binom", Span(-10, 60, 1e-3), Span(-5, 20, 1e-3)),
    ("zeta", Span(-20, 40, 1e-2), 1),
    ("bernoulli", Span(-5, 12, 1e-2), Span(0, 5, 1e-2)),
    ("zeta", Span(1, 10, 1e-2), Span(0, 10, 1e-2)),
    *[(name, SHAPE, Span(0, 100, 1e-4)) for name in "gammainc gammaincc lowergamma".split()],
    ("uppergamma", Span(-5, 30, 1e-2), Span(0, 100, 1e-4)),
    *[(name, SHAPE, SHAPE, FRACTION) for name in ("betainc", "betaincc")],
    ("stdtr", SHAPE, within(50)),
    ("stdtrit", Span(0.5, 30, 0.5), FRACTION),
    *[(name, Span(0.2, 30, 0.2), FRACTION) for name in ("gammaincinv", "gammainccinv")],
    *[(name, Span(1, 9, 1), 2.5, Span(0.01, 0.99, 0.01)) for name in ("betaincinv", "betainccinv")],
    ("owens_t", within(5), 1.5),
    ("beta_integral", 2.5, Span(-3, 5, 1e-2), 0, FRACTION),
    ("hyp0f1", Span(0, 10, 1e-2), within(20)),
    ("hyp1f1", Span(0, 5, 1e-2), Span(0, 5, 1e-2), within(20)),
    ("hyp2f1", 0.3, 1.25, Span(1, 5, 1e-2), Span(-0.8, 0.8)),
    ("expi", within(700)),
    ("li", Span(0, 1e12, 1e-3)),
    ("expint", 1, Span(0, 700)),
    ("expint", Whole(0, 20), Span(0, 700)),
    ("expint", Span(-3, 8, 1e-2), Span(0, 50, 1e-3)),
    *[(name, within(600)) for name in "si shi".split()],
    *[(name, Span(0, 600)) for name in "ci chi".split()],
    *[(name, within(30)) for name in "fresnels fresnelc".split()],
    *[(name, n, within(600)) for name in "jv iv".split() for n in (0, 1)],
    *[(name, n, Span(0, 600)) for name in "yv kv".split() for n in (0, 1)],
    *[("ive_derivative", 0, v, within(1e12)) for v in (0, 1, 7)],
    *[("kve_derivative", 0, v, Span(0, 1e12)) for v in (0, 2.5)],
    *[(name, order(-6, 20), Span(0, 200, 1e-3)) for name in "jv yv iv kv".split()],
    *[(f"spherical_{kind}n", Whole(0, 8), within(100)) for kind in "jy"],
    *[(name, within(60)) for name in "airyai airyaiprime airybi airybiprime".split()],
    ("lambertw", Span(-1 / math.e, 1e100)),
    ("wrightomega", Span(-700, 1e100)),
    ("saturation", Span(0, 1e9), Span(0, 9), Span(0, 9)),
    ("root_saturation", Span(-1e9, 1e9), Span(0, 9), Span(0, 9)),
    ("lambertw_lower", Span(-1 / math.e, 0, 1e-100)),
    *[(name, Span(-1e6, 1)) for name in "ellipk ellipe".split()],
    *[(f"{name}_derivative", 3, Span(-10, 1)) for name in "ellipk ellipe".split()],
    ("ellipkm1", Span(0, 100)),
    *[(name, Span(-10, 10, 1e-6), PARAMETER) for name in "ellipkinc ellipeinc".split()],
    ("ellippi", Span(-5, 0.99, 1e-3), Span(-5, 0.99, 1e-3)),
    ("ellippiinc", Span(-5, 0.99, 1e-3), Span(-5, 5, 1e-3), Span(-5, 0.99, 1e-3)),
    *[(name, n, within(3)) for name in "legendre chebyt chebyu".split() for n in (9, DEGREE)],
    *[(name, n, within(9)) for name in "hermite hermitenorm laguerre".split() for n in (9, DEGREE)],
    *[(name, n, WEIGHT, within(3)) for name in ("gegenbauer", "genlaguerre") for n in (6, DEGREE)],
    *[("jacobi", n, WEIGHT, WEIGHT, within(3)) for n in (3, DEGREE)],
    ("assoc_legendre", Whole(3, 12), Whole(0, 3), Span(-0.99, 0.99, 1e-3)),
]  # fmt: skip

_IN_MPMATH = {
    "erf2": lambda x, y: mp.sign(x) * (mp.erfc(abs(x)) - mp.erfc(mp.sign(x) * y)),
    "erfcinv": lambda y: mp.erfinv(1 - y),
    "sinc": mp.sinc,
    "jn": lambda n, x: mp.sign(x) ** n * mp.sqrt(mp.pi / 2 / abs(x)) * mp.besselj(n + 0.5, abs(x)),
    "yn": lambda n, x: mp.sign(x) ** n / x * mp.sqrt(mp.pi / 2 * abs(x))
    * mp.bessely(n + 0.5, abs(x)),
    "airyaiprime": lambda x: mp.airyai(x, 1),
    "airybiprime": lambda x: mp.airybi(x, 1),
    "assoc_legendre": lambda n, m, x: _ferrers(int(n), int(m), x),
    "assoc_laguerre": lambda n, a, x: mp.laguerre(n, a, x) if n >= 0 else 0,
    "hermite_prob": lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
    "laguerre": lambda n, x: mp.laguerre(n, 0, x),
    "RisingFactorial": mp.rf,
    "bernoulli": lambda n, x: -n * mp.zeta(1 - n, x),
    "betainc_regularized": lambda *args: mp.betainc(*args, regularized=True),
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "polygamma": lambda n, x: mp.psi(int(n), x),
}  # fmt: skip
#: Rows whose derivatives in SymPy are no quicker or surer than differences at high precision.
_BY_DIFFERENCES = {
    "zeta",
    "bernoulli",
    "ellippi",
    "ellippiinc",
    "lgamma",
    "betaln",
    "log_ndtr",
    "cbrt",
    "beta_integral",
}
for _name in "stdtr stdtrit gammaincinv gammainccinv betaincinv betainccinv owens_t".split():
    _IN_MPMATH[_name] = functools.partial(FUNCTIONS[_name].precise, mp.mp)
    _BY_DIFFERENCES.add(_name)
_BY_DIFFERENCES |= {
    "legendre",
    "chebyt",
    "chebyu",
    "laguerre",
    "genlaguerre",
    "gegenbauer",
    "jacobi",
}


def _ferrers(n, m, x):
    """By Rodrigues' formula: mpmath takes a slow limit at whole orders."""
    terms = [
        math.comb(n, k) * (-1) ** (n - k) * math.perm(2 * k, n + m) * x ** (2 * k - n - m)
        for k in range(n + 1)
    ]
    return (-1) ** m * mp.sqrt(1 - x * x) ** m * mp.fsum(terms) / (2**n * math.factorial(n))


class Case:
    def __init__(self, name, *specs):
        self.name, self.specs = name, specs
        self.elementary = (name, *specs) in ELEMENTARY
        self.inputs = [k for k, spec in enumerate(specs) if isinstance(spec, Span | Whole)]
        varied = [j for j, k in enumerate(self.inputs) if specs[k].varied]
        #: The inputs that each result is differentiated in.
        self.paths = [
            p for n in range(3) for p in itertools.combinations_with_replacement(varied, n)
        ]

    def __repr__(self):
        shown = [
            f"{s.low:g}..{s.high:g}" if isinstance(s, Span | Whole) else f"{s:g}"
            for s in self.specs
        ]
        return f"{self.name}({', '.join(shown)})"

    def _filled(self, values, lift):
        values = iter(values)
        return [next(values) if k in self.inputs else lift(s) for k, s in enumerate(self.specs)]

    def sample(self, count):
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))
        return [self.specs[k].sample(rng, count) for k in self.inputs]

    def nodes(self, inputs, count=None):
        found = {(): stabilise([make(self.name, *self._filled(inputs, g.real))])[0]}
        for path in self.paths[1:count]:
            [found[path]] = pullback([found[path[:-1]]], [g.ONE], [inputs[path[-1]]])
        return list(found.values())

    @functools.cached_property
    def _references(self):
        symbols = sp.symbols(f"x:{len(self.inputs)}", real=True)
        value = FUNCTIONS[self.name].sympy(*self._filled(symbols, sp.Rational))
        if self.name in _IN_MPMATH.keys() & _BY_DIFFERENCES:
            value = sp.Function(self.name)(*self._filled(symbols, sp.Rational))

        def compiled(form):
            ours = lambda part: type(part).__name__ in _IN_MPMATH
            form = form.replace(ours, lambda part: sp.Function(type(part).__name__)(*part.args))
            return sp.lambdify(symbols, form, [_IN_MPMATH, "mpmath"], docstring_limit=0)

        plain, found = compiled(value), {}
        for path in self.paths:
            form = value
            for k in () if self.name in _BY_DIFFERENCES else path:
                form = form.diff(symbols[k]).replace(sp.DiracDelta, lambda *_: 0)
            if path and (
                self.name in _BY_DIFFERENCES or form.has(sp.Derivative, sp.meijerg, sp.Subs)
            ):
                found[path] = functools.partial(_differences, plain, path)
            else:
                found[path] = compiled(form)
        return found

    def reference(self, path, point):
        extreme = max(abs(mp.mag(x)) for x in point if x) if any(point) else 0
        steep = 3 * min(max(map(abs, point)), 700) if self.elementary else 0
        if self.name in ("ndtr", "tail_ratio"):
            steep = min(point[0] ** 2, 1e4)
        if self.name.rstrip("c") in ("gammain", "lowergamma", "uppergamma", "betain"):
            steep = 900
        with mp.workprec(200 + 5 * extreme + int(steep)):
            value = self._references[path](*map(mp.mpf, point))
            return +mp.re(value) if abs(mp.im(value)) <= 1e-30 * abs(value) else mp.nan

    def error(self, path, point, got):
        """Relative, or near a zero relative to the smaller of the values 1% to either side."""
        expected = self.reference(path, point)
        if abs(expected) > 1e308:
            return 0.0 if abs(got) > 1e307 and got * expected > 0 else math.inf
        if mp.isnan(expected) or not math.isfinite(got):
            return 0.0 if mp.isnan(expected) and math.isnan(got) else math.inf
        size, gap = max(abs(expected), 1e-290), abs(expected - mp.mpf(got))
        if gap > 2e-15 * size and (path or not self.elementary):
            for j, k in enumerate(self.inputs):
                beside = [point[j] * factor for factor in (0.99, 1.01)]
                spec = self.specs[k]
                if spec.varied and all(spec.low < x < spec.high for x in beside):
                    moved = [[*point[:j], x, *point[j + 1 :]] for x in beside]
                    size = max(size, min(abs(self.reference(path, p)) for p in moved))
        return float(gap / size)


def _differences(function, path, *point):
    if not path:
        return function(*point)
    k = path[0]
    step = abs(point[k]) * mp.mpf(2) ** -(mp.mp.prec // 4)
    ends = [
        _differences(function, path[1:], *point[:k], point[k] + h, *point[k + 1 :])
        for h in (step, -step)
    ]
    return (ends[0] - ends[1]) / (2 * step)


CASES = [Case(*spec) for spec in ELEMENTARY + SPECIAL]


def compiled(cases, count=None):
    """One kernel for them all: from each case's arguments to its first results, by path."""
    inputs = [[sg.array(f"x{i}_{k}") for k in case.inputs] for i, case in enumerate(cases)]
    outputs = [case.nodes([x._node for x in own], count) for case, own in zip(cases, inputs)]
    # As in `grad`, the slopes go to the kernel as they are: a stable form could hide a poor one.
    with mock.patch("symgrad.compile.FORMULA_PASSES", []):
        function = sg.function([*chain(*inputs)], tuple(map(Array, chain(*outputs))))

    def run(arguments):
        results = iter(function(*chain(*arguments)))
        return [{path: next(results) for path in case.paths[:count]} for case in cases]

    return run


def worst_errors(case, arguments, results):
    """For the value and each order of derivative, the largest error and where it is."""
    worst = [(0.0, None)] * 3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        for path, values in results.items():
            for point, got in zip(np.transpose(arguments).tolist(), values.tolist()):
                error = case.error(path, point, got)
                if not error <= worst[len(path)][0]:
                    worst[len(path)] = error, (path, point, got)
    return worst
