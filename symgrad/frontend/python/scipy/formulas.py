"""The private methods of distributions for which SciPy's own cannot be read.

They call compiled code that has no derivative, search point by point, or single out a shape.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sc
from scipy import stats

from symgrad.frontend.naming import either_way, stop_gradient
from symgrad.frontend.python.options import refuse_given
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy import quantiles


def _define(name: str, **methods: Callable[..., Any]) -> None:
    for method, code in methods.items():
        stands_for(f"scipy.stats.{name}._{method}")(code)


def _log_tail(own: Any, other: Any) -> Any:
    return np.where(either_way(other < 0.5), np.log1p(-other), np.log(own))


def _searched(dist: Any, q: Any, shapes: Any, is_upper: bool) -> Any:
    """A quantile. That of a continuous distribution is from the smaller of its two tails."""
    zeros = np.zeros_like(sum(shapes, q), float)
    low, high = [end + zeros for end in dist._get_support(*shapes)]
    if isinstance(dist, stats.rv_discrete):
        gap = lambda k: q - dist._sf(k, *shapes) if is_upper else dist._cdf(k, *shapes) - q
        return quantiles.least_whole(gap, low, high)
    is_right, share = (q > 0.5) != is_upper, np.where(q > 0.5, 1 - q, q)

    def excess(x: Any) -> Any:
        return np.where(is_right, share - dist._sf(x, *shapes), dist._cdf(x, *shapes) - share)

    return quantiles.root(excess, low, high)


@stands_for("scipy.stats.rv_discrete._cdf")
def _summed(dist: Any, k: Any, *shapes: Any) -> Any:
    (low, high), zeros = dist._get_support(*shapes), np.zeros_like(sum(shapes, k), float)
    last = np.where(k >= high, low, k) + zeros
    return quantiles.summed(lambda j: dist._pmf(j, *shapes), low + zeros, last)


for _kind in "rv_continuous", "rv_discrete":
    _define(
        _kind,
        logcdf=lambda self, x, *args: _log_tail(self._cdf(x, *args), self._sf(x, *args)),
        logsf=lambda self, x, *args: _log_tail(self._sf(x, *args), self._cdf(x, *args)),
        ppf=lambda self, q, *args: _searched(self, q, args, False),
    )


def _by_search(name: str) -> None:
    dist = getattr(stats, name)
    _define(
        name,
        ppf=lambda q, *args: _searched(dist, q, args, False),
        isf=lambda q, *args: _searched(dist, q, args, True),
    )


for _name in "invgauss skewnorm exponnorm ncx2 rice pearson3 binom nbinom poisson".split():  # noqa: SIM905
    _by_search(_name)

_define(
    "beta",
    pdf=lambda x, a, b: np.exp(stats.beta._logpdf(x, a, b)),
    ppf=lambda q, a, b: sc.betaincinv(a, b, q),
)
_define(
    "betaprime",
    ppf=lambda q, a, b: sc.betaincinv(a, b, q) / sc.betainccinv(b, a, q),
    isf=lambda q, a, b: sc.betainccinv(a, b, q) / sc.betaincinv(b, a, q),
)
_define("f", isf=lambda q, n, m: 1 / sc.fdtri(m, n, q))


def _cauchy_ppf(q: Any) -> Any:
    tail = 1 / np.tan(np.pi * np.where(q < 0.5, -q, 1 - q))
    return np.where(abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tail)


def _student_logcdf(x: Any, df: Any) -> Any:
    """From one tail, where the default would compute both."""
    tail = sc.stdtr(df, np.where(x > 0, -x, x))
    return np.where(x > 0, np.log1p(-tail), np.log(tail))


_define("t", logcdf=_student_logcdf, logsf=lambda x, df: _student_logcdf(-x, df))
_define("cauchy", ppf=_cauchy_ppf, isf=lambda q: -_cauchy_ppf(q))
_define("laplace", logpdf=lambda x: -abs(x) - np.log(2))
_define("erlang", argcheck=lambda a: a > 0)
_define(
    "triang",
    pdf=lambda x, c: 2 * np.where((x < c) | (c == 1), x / c, (1 - x) / (1 - c)),
    cdf=lambda x, c: np.where(x < c, x * x / c, 1 - (1 - x) ** 2 / (1 - c)),
    sf=lambda x, c: np.where(x < c, 1 - x * x / c, (1 - x) ** 2 / (1 - c)),
)


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Between a and b. A right tail is mirrored, so that both terms are small."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    top, is_open = sc.log_ndtr(high), low == -np.inf
    in_a_tail = top + np.where(is_open, 0, np.log(-np.expm1(sc.log_ndtr(low) - top)))
    outside = np.where(is_open, 0, sc.ndtr(low)) + np.where(high == np.inf, 0, sc.ndtr(-high))
    across = np.log((sc.erf(high / np.sqrt(2)) - sc.erf(low / np.sqrt(2))) / 2)
    return np.where(high < -1, in_a_tail, np.where(outside < 0.5, np.log1p(-outside), across))


def _truncnorm_logcdf(x: Any, a: Any, b: Any) -> Any:
    left, right = [_log_normal_mass(*ends) - _log_normal_mass(a, b) for ends in ((a, x), (x, b))]
    return np.where(right < -1, np.log1p(-np.exp(right)), left)


def _truncnorm_ppf(q: Any, a: Any, b: Any) -> Any:
    mass = _log_normal_mass(a, b)
    left = np.logaddexp(sc.log_ndtr(a), np.log(q) + mass)
    right = np.logaddexp(sc.log_ndtr(-b), np.log1p(-q) + mass)
    return np.where(left < right, sc.ndtri_exp(left), -sc.ndtri_exp(right))


def _truncnorm_moment(order: int, a: Any, b: Any) -> Any:
    """About 0, by parts."""
    if order < 1:
        return 1.0
    ends = [
        np.where(np.isinf(x), 0, x ** (order - 1) * stats.truncnorm._pdf(x, a, b)) for x in (a, b)
    ]
    return (order - 1) * _truncnorm_moment(order - 2, a, b) + ends[0] - ends[1]


stands_for("scipy.stats._continuous_distns._log_gauss_mass")(_log_normal_mass)
_define(
    "truncnorm",
    logcdf=_truncnorm_logcdf,
    logsf=lambda x, a, b: _truncnorm_logcdf(-x, -b, -a),
    stats=lambda a, b, moments="": (None,) * 4,
    munp=_truncnorm_moment,
    ppf=_truncnorm_ppf,
    isf=lambda q, a, b: -_truncnorm_ppf(q, -b, -a),
)

_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(20)


def _skewnorm_cdf(x: Any, a: Any) -> Any:
    # On the thin side the two terms cancel. Their difference is an integral from a to infinity.
    h, start = np.expand_dims(x * x, -1), np.expand_dims(a * a, -1)
    t = start + 2 * _NODES / h
    integral = np.sum(_WEIGHTS / (h * np.sqrt(t) * (1 + t)), axis=-1)
    thin = np.exp(x * x * (1 + a * a) / -2) * integral / np.pi
    return np.where((x < 0) & (a * x < -3), thin, sc.ndtr(x) - 2 * sc.owens_t(x, a))


_define(
    "skewnorm",
    cdf=_skewnorm_cdf,
    pdf=lambda x, a: 2 * stats.norm._pdf(x) * sc.ndtr(a * x),
    logpdf=lambda x, a: np.log(2) + stats.norm._logpdf(x) + sc.log_ndtr(a * x),
)


def _counts(mean: Any, ratio: Any) -> Any:
    """The `_stats` of a count whose variance is `ratio` times its mean."""
    variance = mean * ratio
    return (
        mean,
        variance,
        (2 * ratio - 1) / np.sqrt(variance),
        (1 + 6 * ratio * (ratio - 1)) / variance,
    )


# Below this a probability is a plain power, whose slopes at 0 its logarithm does not have. The
# power is 0 long before the highest count, and the factor beside it stays finite.
_TINY, _HIGHEST_COUNT = 1e-30, 16


def _binomial(k: Any, n: Any, p: Any) -> Any:
    is_high = either_way(p > 0.5)
    count, chance = (
        np.minimum(np.where(is_high, n - k, k), _HIGHEST_COUNT),
        np.where(is_high, 1 - p, p),
    )
    at_an_end = sc.binom(n, count) * chance**count * (1 - chance) ** (n - count)
    return np.where(either_way(chance < _TINY), at_an_end, np.exp(stats.binom._logpmf(k, n, p)))


def _poisson(k: Any, mu: Any) -> Any:
    count = np.minimum(k, _HIGHEST_COUNT)
    at_zero = mu**count * np.exp(-mu - sc.gammaln(k + 1))
    return np.where(either_way(mu < _TINY), at_zero, np.exp(stats.poisson._logpmf(k, mu)))


_define("poisson", pmf=_poisson)
_define(
    "binom",
    stats=lambda n, p, moments="": _counts(n * p, 1 - p),
    pmf=_binomial,
    cdf=lambda k, n, p: sc.betaincc(np.floor(k) + 1, n - np.floor(k), p),
    sf=lambda k, n, p: sc.betainc(np.floor(k) + 1, n - np.floor(k), p),
)
_define("bernoulli", pmf=lambda k, p: k * p + (1 - k) * (1 - p))
_define(
    "nbinom",
    stats=lambda n, p: _counts(n * (1 - p) / p, 1 / p),
    pmf=lambda k, n, p: np.exp(stats.nbinom._logpmf(k, n, p)),
    cdf=lambda k, n, p: sc.betainc(n, np.floor(k) + 1, p),
    sf=lambda k, n, p: sc.betaincc(n, np.floor(k) + 1, p),
    logcdf=lambda *args: _log_tail(stats.nbinom._cdf(*args), stats.nbinom._sf(*args)),
)
_define("hypergeom", pmf=lambda *args: np.exp(stats.hypergeom._logpmf(*args)))


def _power_times(z: Any, j: Any, log: Any) -> Any:
    """`z**j * exp(log)`, which neither overflows nor loses its slope at 0."""
    return np.where(z > 1e-3, np.exp(j * np.log(z) + log), z**j * np.exp(log))


def _around(term: Callable[[Any], Any], one: Any, other: Any) -> Any:
    """The sum over j >= 0 of terms that peak between two places, as sharply as Poisson's do."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    first = np.floor(np.maximum(low - 9 * np.sqrt(low) - 20, 0))
    return quantiles.summed(term, first, high + 9 * np.sqrt(high) + 20)


def _ncx2_logpdf(x: Any, df: Any, nc: Any) -> Any:
    z, half = nc * x / 4, df / 2
    log = lambda j: sc.gammaln(half) - sc.gammaln(half + j) - sc.gammaln(j + 1)
    peak = stop_gradient(np.floor(np.sqrt(half * half / 4 + z) - half / 2))
    top = stop_gradient(sc.xlogy(peak, z) + log(peak))
    total = _around(lambda j: _power_times(z, j, log(j) - top), peak, peak)
    return stats.chi2._logpdf(x, df) - nc / 2 + top + np.log(total)


def _ncx2_tail(central: Any, x: Any, df: Any, nc: Any) -> Any:
    """A Poisson mixture of central ones."""
    weight = lambda j: _power_times(nc / 2, j, -nc / 2 - sc.gammaln(j + 1))
    peak = np.sqrt(df * df / 16 + nc * x / 4) - df / 4
    peak = np.minimum(peak, nc + 1000)  # Beyond that the weights are 0.
    return _around(lambda j: weight(j) * central(df / 2 + j, x / 2), nc / 2, peak)


def _skellam_tail(own: Any, other: Any, k: Any, up: Any, down: Any) -> Any:
    k = np.floor(k)
    left, right = (2 * down, -2 * np.minimum(k, -1), 2 * up), (2 * up, 2 * abs(k) + 2, 2 * down)
    return np.where(k < 0, _ncx2_tail(own, *left), _ncx2_tail(other, *right))


def _skellam_logpmf(k: Any, up: Any, down: Any) -> Any:
    bessel = np.log(sc.ive(abs(k), 2 * np.sqrt(up * down)))
    return k / 2 * np.log(up / down) - (np.sqrt(up) - np.sqrt(down)) ** 2 + bessel


def _vonmises_cdf(x: Any, kappa: Any) -> Any:
    """By the Fourier series of the density."""
    ones = np.ones_like(x + kappa)
    term = lambda j: sc.ive(j, kappa) * np.sin(j * x) / j
    series = quantiles.summed(term, ones, ones * (20 + 9 * np.sqrt(kappa)))
    return 0.5 + (x / 2 + series / sc.i0e(kappa)) / np.pi


_define(
    "ncx2",
    logpdf=_ncx2_logpdf,
    pdf=lambda *args: np.exp(_ncx2_logpdf(*args)),
    cdf=lambda *args: _ncx2_tail(sc.gammainc, *args),
    sf=lambda *args: _ncx2_tail(sc.gammaincc, *args),
)
_define(
    "rice",
    logpdf=lambda x, b: np.log(x) - (x - b) ** 2 / 2 + np.log(sc.i0e(x * b)),
    cdf=lambda x, b: _ncx2_tail(sc.gammainc, x * x, 2, b * b),
    sf=lambda x, b: _ncx2_tail(sc.gammaincc, x * x, 2, b * b),
)
_define(
    "skellam",
    logpmf=_skellam_logpmf,
    pmf=lambda *args: np.exp(_skellam_logpmf(*args)),
    cdf=lambda *args: _skellam_tail(sc.gammainc, sc.gammaincc, *args),
    sf=lambda *args: _skellam_tail(sc.gammaincc, sc.gammainc, *args),
)
_define("vonmises", cdf=_vonmises_cdf)


# SciPy gives the shape 0 of the next four a formula of its own, which has no slope in it.


def _log_ratio(x: Any, c: Any) -> Any:
    """`log1p(c*x)/c`."""
    u = np.where((c == 0) & np.isinf(x), 0, c * x)
    return np.where(either_way(abs(u) > 0.5), np.log1p(u) / c, x / sc.exprel(np.log1p(u)))


def _genextreme_logpdf(x: Any, c: Any) -> Any:
    log, at_an_end = -_log_ratio(x, -c), (c * x == 1) | np.isinf(x)
    return np.where(
        at_an_end, np.where((c == 1) & (x == 1), 0, -np.inf), (1 - c) * log - np.exp(log)
    )


_POWERS = np.arange(20, 1, -1)
#: Of `gammaln(1 - c)`, from the highest power of c down to the second.
_LOG_GAMMA = sc.zeta(_POWERS) / _POWERS


def _genextreme_stats(c: Any) -> Any:
    """From the quotients of `gammaln(1 + c)` by c, and of its second difference by c**2."""
    log, is_small = sc.gammaln(1 + c), abs(c) < 0.05
    first = np.where(is_small, c * np.polyval(_LOG_GAMMA, -c) - np.euler_gamma, log / c)
    series = np.polyval(_LOG_GAMMA * (2.0**_POWERS - 2), -c)
    second = np.where(is_small, series, (sc.gammaln(1 + 2 * c) - 2 * log) / c**2)
    mean, variance = -first * sc.exprel(log), np.exp(2 * log) * second * sc.exprel(second * c * c)
    return np.where(c < -1, np.nan, mean), np.where(c < -0.5, np.nan, variance), None, None


def _kappa4_logcdf(x: Any, h: Any, k: Any) -> Any:
    return _log_ratio(-np.exp(-_log_ratio(x, -k)), h)


def _pearson3(x: Any, skew: Any, near: Any, far: Callable[..., Any]) -> Any:
    """`far` is of the gamma variable and its shape, and `near` is its series in the skewness."""
    return np.where(abs(skew) < 1e-4, near, far(2 / skew * (x + 2 / skew), 4 / skew**2))


def _pearson3_logpdf(x: Any, skew: Any) -> Any:
    series = x * (x * x - 3) / 6 - skew * (3 * x**4 - 6 * x * x + 1) / 48
    far = lambda y, a: np.where(y < 0, -np.inf, stats.gamma._logpdf(y, a) + np.log(a) / 2)
    return _pearson3(x, skew, stats.norm._logpdf(x) + skew * series, far)


def _pearson3_cdf(x: Any, skew: Any) -> Any:
    series = (x * x - 1) / 6 + skew * x * (2 * x**4 - 11 * x * x + 3) / 144

    def far(y: Any, a: Any) -> Any:
        return np.where(y < 0, skew < 0, np.where(skew > 0, sc.gammainc(a, y), sc.gammaincc(a, y)))

    return _pearson3(x, skew, sc.ndtr(x) - skew * stats.norm._pdf(x) * series, far)


_define(
    "genpareto",
    logpdf=lambda x, c: np.where((c == -1) & (x == 1), 0, -(c + 1) * _log_ratio(x, c)),
    logsf=lambda x, c: -_log_ratio(x, c),
)
_define(
    "genextreme",
    stats=_genextreme_stats,
    munp=lambda n, c: refuse_given("genextreme", **{"moments beyond the second": True}),
    logpdf=_genextreme_logpdf,
    logcdf=lambda x, c: -np.exp(-_log_ratio(x, -c)),
    ppf=lambda q, c: -sc.boxcox(-np.log(q), c),
    isf=lambda q, c: -sc.boxcox(-np.log1p(-q), c),
)
_define(
    "kappa4",
    logpdf=lambda x, h, k: (k - 1) * _log_ratio(x, -k) + (1 - h) * _kappa4_logcdf(x, h, k),
    logcdf=_kappa4_logcdf,
    ppf=lambda q, h, k: -sc.boxcox(-sc.boxcox(q, h), k),
)
_define(
    "pearson3",
    logpdf=_pearson3_logpdf,
    pdf=lambda x, skew: np.exp(_pearson3_logpdf(x, skew)),
    cdf=_pearson3_cdf,
    sf=lambda x, skew: _pearson3_cdf(-x, -skew),
)


@stands_for(*(f"scipy.{x}.array_api_extra.apply_where" for x in ("_lib", "_external")))
def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    own = args if isinstance(args, tuple) else (args,)
    # The condition is not broadcast first: one that is a constant then leaves a single branch.
    chosen = np.where(cond, f1(*own), f2(*own) if f2 else fill_value)
    return np.array(np.broadcast_to(chosen, np.shape(sum(own, cond * 1.0))))


@stands_for("scipy._lib._util._lazywhere")
def _lazywhere(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    """What older releases have for `apply_where`."""
    return _apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)
