"""The distributions of scipy.stats give SciPy's numbers, and have their derivatives."""

# ruff: noqa: SIM905

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import symgrad as sg
from tests.frontend.python.scipy.compare import assert_agrees

#: Floats are differentiated by. Integers are not.
DISTRIBUTIONS = [
    *[(name,) for name in "norm cauchy halfcauchy halfnorm laplace logistic expon uniform".split()],
    *[(name,) for name in "gumbel_r gumbel_l rayleigh maxwell levy".split()],
    *[(name, 2.5) for name in "t gamma invgamma chi2 chi weibull_min pareto lomax fisk".split()],
    *[(name, 0.7) for name in "lognorm gennorm gompertz nakagami triang".split()],
    *[(name, 1.5, 2.5) for name in "beta betaprime f burr12 johnsonsu loguniform".split()],
    *[(name, c) for name in ("genpareto", "genextreme") for c in (0.0, -0.3)],
    ("truncnorm", -1.0, 2.0),
    ("truncnorm", 5.0, np.inf),
]  # fmt: skip
#: Their quantiles are found by a search, which has a test of its own.
SEARCHED = [
    *[("skewnorm", a) for a in (0.0, 4.0)],
    *[(name, 0.7) for name in "invgauss exponnorm vonmises".split()],
    *[(name, 0.3) for name in "bernoulli geom poisson logser pearson3".split()],
    *[(name, 3.5, 0.4) for name in "nbinom skellam ncx2".split()],
    ("binom", 9, 0.4),
    ("betabinom", 9, 1.5, 2.5),
]  # fmt: skip


@pytest.mark.parametrize("case", DISTRIBUTIONS + SEARCHED, ids=str)
@pytest.mark.sample(2)
def test_a_distribution_agrees_with_scipy(case):
    name, *shapes = case
    dist = getattr(stats, name)
    is_discrete = isinstance(dist, stats.rv_discrete)
    given = [*shapes] if is_discrete else [*shapes, 0.25, 1.5]
    varied = [k for k, value in enumerate(given) if type(value) is float and value < np.inf]
    low, high = dist.support(*given)
    outside = [end for end in (low - 2, high + 2) if np.isfinite(end)]
    x = np.array([*dist.ppf([0.02, 0.4, 0.97], *given), *outside, np.nan, 0.5])
    q = np.array([0.02, 0.4, 0.97, 0, 1, 1.5])
    densities = ["pmf", "logpmf"] if is_discrete else ["pdf", "logpdf"]

    def code(p):
        own = [p[varied.index(k)] if k in varied else value for k, value in enumerate(given)]
        found = [getattr(dist, m)(x, *own) for m in [*densities, "cdf", "sf", "logcdf", "logsf"]]
        ends = slice(3 if name.startswith("gen") else None)  # At shape 0 an end comes into being.
        return (
            found
            if case in SEARCHED
            else [*found, dist.ppf(q[ends], *own), dist.isf(q[ends], *own)]
        )

    assert_agrees(code, [given[k] for k in varied])


def test_a_quantile_without_a_formula_is_searched_for():
    q = np.array([1e-9, 0.3, 0.99])

    def code(p):
        counts = (
            stats.nbinom.ppf(q, p[0], 0.3),
            stats.poisson.isf(q, p[0]),
            stats.binom.ppf(q, 9, p[1]),
        )
        return stats.invgauss.isf(q, p[0], scale=p[1]), *counts

    assert_agrees(code, [2.5, 0.7], is_compiled=True)


def test_the_moments_of_extreme_values_have_slopes_at_shape_zero():
    assert_agrees(lambda c: stats.genextreme.stats(c), [0.0, 0.04, -0.3], step=1e-4)


def test_a_far_tail_is_right_where_scipy_underflows():
    def exact(df):
        x = df / (df + mp.mpf(1e80) ** 2)
        return mp.log(mp.betainc(df / 2, 0.5, 0, x, regularized=True) / 2)

    got = sg.value_and_grad(lambda df: stats.t.logcdf(-1e80, df))(4.5)
    with mp.workdps(25):
        assert_allclose(got, [float(mp.diff(exact, 4.5, n)) for n in (0, 1)], rtol=1e-11)


def test_the_complement_of_a_distribution_function_keeps_its_digits():
    got = sg.jit(lambda p: np.log(1 - stats.norm.cdf(40, *p)))(np.array([1.0, 2.0]))
    assert got == pytest.approx(stats.norm.logsf(40, 1, 2))


def test_bad_parameters_give_nan_and_no_slope_of_zero():
    value, slope = sg.value_and_grad(lambda p: stats.weibull_min.sf(2.0, p[0]))([-1.0])
    assert np.isnan([value, *slope]).all()
    with pytest.raises(TypeError, match="a, loc, scale"):
        sg.grad(lambda s: stats.gamma.pdf(1.0, scale=s))(1.0)


class _Tilted(stats.rv_continuous):
    def _pdf(self, x, a):
        return (1 + a * x) / 2

    def _cdf(self, x, a):
        return (x + 1) / 2 + a * (x * x - 1) / 4


PRIOR, TILTED = stats.gamma(a=2, scale=2), _Tilted(a=-1, b=1)
NORMAL = stats.multivariate_normal([0, 1], [[2, 0.5], [0.5, 1]])
POINTS = np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])
SUMMARIES = ("mean", "var", "std", "median", "entropy", "support")
USES = {
    "frozen": lambda p: (
        stats.t(p[0], scale=p[1]).logpdf(POINTS),
        PRIOR.cdf(p),
        PRIOR.isf(q=p / 9),
    ),
    "broadcast": lambda p: stats.t.logpdf(POINTS[:, :1], df=[[3, np.inf]], loc=p[:2], scale=p[2]),
    "moments": lambda p: [np.array(getattr(stats.gamma(*p), name)()) for name in SUMMARIES],
    "more moments": lambda p: (
        *stats.beta.stats(*p, moments="mvsk"),
        *stats.norm.interval(p[1], 1),
    ),
    "counts' moments": lambda p: (
        *stats.binom.stats(7, p[1], moments="mvsk"),
        *stats.nbinom.stats(*p, moments="mvsk"),
    ),
    "raw moments": lambda p: (stats.gamma.moment(4, *p), *stats.truncnorm.stats(p[1], np.inf)),
    "wishart": lambda p: [
        own.logpdf(np.diag(p) + 0.1, 3 + p[0], p) for own in (stats.wishart, stats.invwishart)
    ],
    "kernels": lambda p: stats.gaussian_kde(POINTS[:, 0] * p[0], p[1])(p),
    "thin side": lambda p: stats.skewnorm.logcdf(-1.3, p[0]),
    "subclass": lambda p: (TILTED.logpdf([-2, 0.3], p[1]), TILTED(p[1]).logsf(p[1])),
    "normal": lambda p: stats.multivariate_normal.logpdf(POINTS, p[:2], [[p[0], 9], [p[1], p[2]]]),
    "normal frozen": lambda p: (NORMAL.pdf(p[:2]), stats.multivariate_normal(cov=p[0]).pdf(p)),
    "normal entropy": lambda p: stats.multivariate_normal(p, p).entropy(),
    "student": lambda p: stats.multivariate_t(p[:2], p[1:], df=p[0]).logpdf(POINTS),
    "dirichlet": lambda p: (stats.dirichlet.pdf(POINTS.T / 2, p), stats.dirichlet(p).entropy()),
    "multinomial": lambda p: stats.multinomial.logpmf([[1, 2, 0], [1, 1, 0]], 3, p / p.sum()),
    "logsumexp": lambda p: special.logsumexp(POINTS * p[0], 1, p[:2] - 2.5, return_sign=True),
    "weight 0": lambda p: special.logsumexp(
        [p[1], 900, -np.inf], b=[p[0] - 2.5, 0, 1] + np.eye(3)[0]
    ),
    "softmax": lambda p: (special.softmax(np.outer(p, p), 0), special.log_softmax(p * 400)),
    "gammas": lambda p: (special.polygamma(1, p), special.multigammaln(p + 1, 3)),
    "others": lambda p: (
        special.spherical_jn(2, p, True),
        special.wrightomega(p),
        special.softplus(p),
    ),
    "counts": lambda p: (special.comb(p + 3, 2), special.factorial(p), special.perm(p + 3, 2)),
}


@pytest.mark.parametrize("name", USES)
def test_a_use_agrees_with_scipy(name):
    assert_agrees(USES[name], [2.5, 0.7, 1.5])


def test_a_covariance_raises_or_is_singular_as_in_scipy():
    def code(p, allow_singular):
        try:
            cov = [[p[0], 1], [1, 1]]
            return stats.multivariate_normal.logpdf([1, 1], [0, 0], cov, allow_singular)
        except np.linalg.LinAlgError:
            return -100.0
        except ValueError:
            return -200.0

    jitted = sg.jit(code)
    for args in [([2.0], False), ([1 + 1e-12], False), ([0.5], False), ([1.0], True)]:
        assert_allclose(jitted(*args), code(*args))


def test_new_data_and_parameters_need_no_new_reading():
    jitted = sg.jit(
        lambda p, x: stats.lognorm.logpdf(x, p[0], scale=p[1]).sum() + PRIOR.logpdf(p[0])
    )
    p, x = np.array([0.5, 2.0]), np.array([1.0, 3.0])
    assert jitted.function(p, x) is not None and "slow" not in str(jitted.explain(p, x))
    assert sg.trace(lambda x, s: stats.norm.cdf(x, 0, s))([0, np.inf], 2).tolist() == [0.5, 1]
    weights = sg.trace(lambda t: special.logsumexp(POINTS[0] * t[..., None], axis=-1))([0, 0])
    assert_allclose(weights, np.log([2, 2]))
