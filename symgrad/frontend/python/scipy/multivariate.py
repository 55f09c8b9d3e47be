"""The multivariate normal and t, Dirichlet, multinomial, Wishart and kernel densities."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special as sc
from scipy import stats

from symgrad.frontend.complex.fft import is_fixed
from symgrad.frontend.naming import either_way, stop_gradient
from symgrad.frontend.python.captured import StandIn
from symgrad.frontend.python.options import is_unusual, refuse
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.scipy.covariance import is_regular, whitened

#: SciPy takes an eigenvalue below this share of the largest as 0.
_NEGLIGIBLE = 1e6 * np.finfo(float).eps
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)


def _squeezed(value: Any) -> Any:
    return np.squeeze(value)[()]


def _centre_and_matrix(mean: Any, cov: Any) -> tuple[Any, Any]:
    cov = cov.covariance if isinstance(cov, stats.Covariance) else cov
    cov = np.asarray(1 if cov is None else cov, float)
    mean = np.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else np.asarray(mean, float)
    if mean.ndim != 1 and mean.size == 1:
        mean = mean.reshape(1)
    if cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim else cov * np.eye(len(mean))
    if mean.ndim != 1 or cov.ndim != 2 or len(cov) != len(mean) or cov.shape[1] != len(mean):
        raise ValueError("The mean must be a vector, and the covariance a square matrix as long.")
    return mean, cov


def _distances(x: Any, mean: Any, cov: Any, allow_singular: bool) -> tuple[Any, Any, Any, Any]:
    """Mahalanobis' squared, the log of the determinant, the rank, and what is off the support."""
    x = np.asarray(x, float)
    offsets = (x[..., None] if x.ndim < 2 and is_fixed(len(mean)) and len(mean) == 1 else x) - mean
    if not is_unusual(~is_regular(cov, _NEGLIGIBLE)):
        white, log_det = whitened(cov, offsets)
        return np.sum(white**2, axis=-1), log_det, len(mean), False
    values, vectors = np.linalg.eigh(cov)
    floor = _NEGLIGIBLE * np.max(abs(values))
    if not values[0] >= -floor:
        raise ValueError("The covariance must be finite and positive semidefinite.")
    if values[0] <= floor and not allow_singular:
        raise np.linalg.LinAlgError("The covariance is singular, and allow_singular is False.")
    is_kept, squares = values > floor, (offsets @ vectors) ** 2
    is_off = np.sum(np.where(is_kept, 0, squares), axis=-1) >= (1e3 * floor) ** 2
    distance = np.sum(np.where(is_kept, squares / values, 0), axis=-1)
    return distance, np.sum(np.where(is_kept, np.log(values), 0)), np.sum(is_kept), is_off


def _bivariate(h: Any, k: Any, rho: Any) -> Any:
    """The standard normal cdf, as an integral of the density over the correlation, tanh(s)."""
    # Beyond 40 nothing changes. As a clip that would be a kink, with a copy of the formula for it.
    h, k = (np.where(either_way(abs(x) > 40), np.where(x > 0, 40, -40), x) for x in (h, k))
    end = np.arctanh(rho)
    s, a, b = end * (_NODES + 1) / 2, np.expand_dims(h, -1), np.expand_dims(k, -1)
    square = ((a - b) * np.exp(s)) ** 2 + ((a + b) * np.exp(-s)) ** 2 + 2 * (a * a + b * b)
    total = np.sum(_WEIGHTS * np.exp(square / -8) / np.cosh(s), axis=-1)
    return sc.ndtr(h) * sc.ndtr(k) + end * total / (4 * np.pi)


class _Density(StandIn):
    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))  # type: ignore[attr-defined]


class _Normal(_Density):
    def __init__(
        self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, *_: Any, **__: Any
    ) -> None:
        self.mean, self.cov = _centre_and_matrix(mean, cov)
        self.dim, self.allow_singular = self.mean.size, allow_singular

    def logpdf(self, x: Any) -> Any:
        distance, log_det, rank, is_off = _distances(x, self.mean, self.cov, self.allow_singular)
        value = (rank * np.log(2 * np.pi) + log_det + distance) / -2
        return _squeezed(np.where(is_off, -np.inf, value))

    def cdf(self, x: Any, *, lower_limit: Any = None, rng: Any = None) -> Any:
        if self.dim != 2 or is_unusual(~is_regular(self.cov, _NEGLIGIBLE)):
            refuse("this cdf needs two dimensions and a regular covariance; use sg.custom")
        scales = np.sqrt(np.diag(self.cov))
        rho = self.cov[0, 1] / (scales[0] * scales[1])
        high = (np.asarray(x, float) - self.mean) / scales
        value = _bivariate(high[..., 0], high[..., 1], rho)
        if lower_limit is not None:
            low = (np.asarray(lower_limit, float) - self.mean) / scales
            value = value - _bivariate(low[..., 0], high[..., 1], rho)
            value = value - _bivariate(high[..., 0], low[..., 1], rho)
            value = value + _bivariate(low[..., 0], low[..., 1], rho)
        return _squeezed(np.asarray(value))

    def logcdf(self, x: Any, **kwargs: Any) -> Any:
        return np.log(self.cdf(x, **kwargs))

    def entropy(self) -> Any:
        _, log_det, rank, _ = _distances(self.mean, self.mean, self.cov, self.allow_singular)
        return (rank * np.log(2 * np.pi * np.e) + log_det) / 2


class _Student(_Density):
    def __init__(
        self,
        loc: Any = None,
        shape: Any = 1,
        df: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
    ) -> None:
        self.loc, self.shape = _centre_and_matrix(loc, shape)
        self.dim, self.df, self.allow_singular = (
            self.loc.size,
            1 if df is None else df,
            allow_singular,
        )
        if not self.df > 0:
            raise ValueError("df must be greater than zero.")

    def logpdf(self, x: Any) -> Any:
        distance, log_det, _, _ = _distances(x, self.loc, self.shape, self.allow_singular)
        if self.df == np.inf:
            return _Normal(self.loc, self.shape, self.allow_singular).logpdf(x)
        df, half = self.df, self.dim / 2
        peak = sc.gammaln(df / 2 + half) - sc.gammaln(df / 2) - half * np.log(np.pi * df)
        return _squeezed(np.asarray(peak - log_det / 2 - (df / 2 + half) * np.log1p(distance / df)))


class _Dirichlet(_Density):
    def __init__(self, alpha: Any, seed: Any = None) -> None:
        self.alpha = np.asarray(alpha)
        if self.alpha.ndim != 1 or np.min(self.alpha) <= 0:
            raise ValueError("alpha must be a vector of positive numbers.")

    def logpdf(self, x: Any) -> Any:
        x, alpha = np.asarray(x), self.alpha
        if len(x) + 1 == len(alpha):
            x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
        if len(x) != len(alpha):
            raise ValueError("x must have as many rows as alpha has entries, or one fewer.")
        x = x.T
        if np.any((x < 0) | (x > 1) | ((x == 0) & (alpha < 1))) or np.any(
            abs(x.sum(-1) - 1) > 1e-9
        ):
            raise ValueError("x must lie in the simplex, and be positive where alpha is below 1.")
        total = np.sum(sc.xlogy(alpha - 1, x), axis=-1).T
        return _squeezed(np.asarray(total + sc.gammaln(np.sum(alpha)) - np.sum(sc.gammaln(alpha))))

    def mean(self) -> Any:
        return self.alpha / np.sum(self.alpha)

    def var(self) -> Any:
        return self.mean() * (1 - self.mean()) / (np.sum(self.alpha) + 1)

    def entropy(self) -> Any:
        alpha, total = self.alpha, np.sum(self.alpha)
        own = np.sum(sc.gammaln(alpha) - (alpha - 1) * sc.psi(alpha))
        return own - sc.gammaln(total) + (total - len(alpha)) * sc.psi(total)


class _Multinomial(StandIn):
    def __init__(self, n: Any, p: Any, seed: Any = None) -> None:
        self.n, self.p = np.asarray(n), np.asarray(p, float)

    def logpmf(self, x: Any) -> Any:
        # The last share is what the others leave. SciPy sees to that if it is off by a rounding.
        x, n, others = np.asarray(x), self.n, self.p[..., :-1]
        last, rest = self.p[..., -1:], 1 - np.sum(others, axis=-1, keepdims=True)
        last = np.where(abs(rest - last) > 1e-14, rest, rest + stop_gradient(last - rest))
        p = np.concatenate([others, last], axis=-1)
        if not x.ndim or x.shape[-1] != p.shape[-1]:
            raise ValueError("x must have as many counts as p has probabilities.")
        with np.errstate(all="ignore"):
            value = sc.gammaln(n + 1) + np.sum(sc.xlogy(x, p) - sc.gammaln(x + 1), axis=-1)
        is_possible = np.all((x >= 0) & (x == np.floor(x)), axis=-1) & (np.sum(x, axis=-1) == n)
        is_valid = np.all((p >= 0) & (p <= 1), axis=-1) & (n >= 0)
        return np.where(is_possible, value, -np.inf) * np.where(is_valid, 1.0, np.nan)

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))


class _Wishart(_Density):
    sign = 1

    def __init__(self, df: Any = None, scale: Any = None, seed: Any = None) -> None:
        scale = np.asarray(1.0 if scale is None else scale, float)
        self.scale = np.diag(scale) if scale.ndim == 1 else np.atleast_2d(scale)
        self.df = len(self.scale) if df is None else df
        if self.df <= len(self.scale) - 1:
            raise ValueError("df must be greater than the size of the scale, less 1.")

    def logpdf(self, x: Any) -> Any:
        x, n = np.asarray(x, float), len(self.scale)
        x = np.diag(x) if x.ndim == 1 and n > 1 else x
        own = np.linalg.cholesky(np.moveaxis(x.reshape(n, n, -1), -1, 0))
        top, bottom = (own, np.linalg.cholesky(self.scale))[:: self.sign]
        log_det = lambda factor: 2 * np.sum(np.log(np.diagonal(factor, 0, -2, -1)), axis=-1)
        value = self.df * (log_det(top) - log_det(bottom) - n * np.log(2)) - (n + 1) * log_det(own)
        value -= np.sum(np.linalg.solve(bottom, top) ** 2, axis=(-2, -1))
        return _squeezed(value / 2 - sc.multigammaln(self.df / 2, n))


class _InverseWishart(_Wishart):
    sign = -1


@stands_for("scipy.stats.gaussian_kde.logpdf")
def _log_kde(own: Any, x: Any) -> Any:
    points = np.atleast_2d(x)
    points = points.T if len(points) == own.d else points
    white, log_det = whitened(own.covariance, points[:, None] - own.dataset.T)
    total = sc.logsumexp(np.sum(white**2, axis=-1) / -2, axis=1, b=own.weights)
    return total - (log_det + own.d * np.log(2 * np.pi)) / 2


stands_for("scipy.stats.gaussian_kde.evaluate")(lambda own, points: np.exp(_log_kde(own, points)))


def _family(name: str, kind: type, fields: str, at_points: str, others: str = "") -> None:
    """`fields` are those of SciPy's frozen class from which ours is made."""
    stands_for(f"scipy.stats.{name}.__call__")(kind)

    def register(method: str) -> None:
        @stands_for(f"scipy.stats._multivariate.{name}_frozen.{method}")
        def frozen(own: Any, x: Any, **kwargs: Any) -> Any:
            ours = kind(*[getattr(own, field) for field in fields.split()])
            return getattr(ours, method)(x, **kwargs)

        def at(x: Any, *args: Any, **kwargs: Any) -> Any:
            more = {key: kwargs.pop(key) for key in ("lower_limit", "rng") if key in kwargs}
            return getattr(kind(*args, **kwargs), method)(x, **more)

        def whole(*args: Any, **kwargs: Any) -> Any:
            return getattr(kind(*args, **kwargs), method)()

        stands_for(f"scipy.stats.{name}.{method}")(at if method in at_points.split() else whole)

    for method in f"{at_points} {others}".split():
        register(method)


_family(
    "multivariate_normal", _Normal, "mean cov allow_singular", "pdf logpdf cdf logcdf", "entropy"
)
_family("multivariate_t", _Student, "loc shape df allow_singular", "pdf logpdf")
_family("dirichlet", _Dirichlet, "alpha", "pdf logpdf", "mean var entropy")
_family("multinomial", _Multinomial, "n p", "pmf logpmf")
_family("wishart", _Wishart, "df scale", "pdf logpdf")
_family("invwishart", _InverseWishart, "df scale", "pdf logpdf")
