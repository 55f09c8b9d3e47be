"""Each function of the random formulas, as NumPy or SciPy, SymPy and mpmath spell it."""

# ruff: noqa: SIM905

import mpmath as mp
import numpy as np
import scipy.special
import sympy as sp
from sympy.codegen import cfunctions

_COMMON = "sin cos tan exp sinh cosh tanh arctan arcsinh expm1 log1p erf sqrt log".split()
_OTHER = "arcsin arccos arccosh arctanh log2 log10 exp2 cbrt sinc sec expit logit".split()
_SPECIAL = """erfc erfcx erfi dawsn ndtr log_ndtr erfinv gamma gammaln rgamma digamma lambertw j0 j1
i0 i1 i0e exprel log_expit entr expi ellipk ellipe""".split()
#: Groups that are chosen equally often.
OF_ONE = [_COMMON, _COMMON, _OTHER, _SPECIAL]
OF_TWO = "arctan2 hypot logaddexp xlogy arctan2 hypot xlog1py rel_entr boxcox beta betaln".split()
_REST = "abs sign floor heaviside maximum minimum clip where real imag conj angle".split()
#: These are quick in mpmath at any precision.
ELEMENTARY = {*_COMMON, *_OTHER, *_REST, "arctan2", "hypot", "logaddexp", "xlogy"} - {"erf"}
_OF_VECTORS = "sum prod max min mean var std cumsum cumprod sort".split()
_NAMES = [*_COMMON, *_OTHER, *_SPECIAL, *OF_TWO, *_REST, "gammainc", "equal"]

IN_NUMPY = {
    n: getattr(np, n, None) or getattr(scipy.special, n, None) for n in _NAMES + _OF_VECTORS
}
IN_NUMPY |= {"sec": lambda x: 1 / np.cos(x), "norm": np.linalg.norm, "i0": scipy.special.i0}
IN_NUMPY["lambertw"] = lambda x: np.where(
    x >= -1 / np.e, np.real(scipy.special.lambertw(x)), np.nan
)


def _shared(m, **own):
    """What SymPy and mpmath write alike."""
    found = {name: getattr(m, name.replace("arc", "a"), None) for name in _NAMES} | {
        "abs": abs,
        "real": m.re,
        "imag": m.im,
        "angle": m.arg,
        "sinc": lambda x: m.sinc(m.pi * x),
        "exp2": lambda x: 2**x,
        "expit": lambda x: 1 / (1 + m.exp(-x)),
        "logit": lambda x: m.log(x / (1 - x)),
        "ndtr": lambda x: m.erfc(-x / m.sqrt(2)) / 2,
        "erfcx": lambda x: m.exp(x**2) * m.erfc(x),
        "dawsn": lambda x: m.sqrt(m.pi) / 2 * m.exp(-(x**2)) * m.erfi(x),
        "j0": lambda x: m.besselj(0, x),
        "j1": lambda x: m.besselj(1, x),
        "i0": lambda x: m.besseli(0, x),
        "i1": lambda x: m.besseli(1, x),
    }
    return {name: f for name, f in (found | own).items() if f}


IN_SYMPY = _shared(
    sp,
    **{name: getattr(cfunctions, name) for name in "expm1 log1p log2 log10 hypot".split()},
    cbrt=None,
    equal=sp.Eq,
    conj=sp.conjugate,
    maximum=sp.Max,
    minimum=sp.Min,
    heaviside=sp.Heaviside,
    lambertw=sp.LambertW,
    expi=sp.Ei,
    ellipk=sp.elliptic_k,
    ellipe=sp.elliptic_e,
    where=lambda test, a, b: sp.Piecewise((a, test), (b, True)),
    gammainc=lambda k, x: sp.lowergamma(k, x) / sp.gamma(k),
)
IN_MPMATH = _shared(
    mp,
    cbrt=lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    log2=lambda x: mp.log(x, 2),
    heaviside=lambda x, middle: mp.mpf(x > 0) if x else middle,
    logaddexp=lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
    xlogy=lambda x, y: x and x * mp.log(y),
    xlog1py=lambda x, y: x and x * mp.log1p(y),
    entr=lambda x: x and -x * mp.log(x),
    rel_entr=lambda x, y: mp.nan if min(x, y) < 0 else x and x * mp.log(x / y),
    boxcox=lambda x, p: mp.expm1(p * mp.log(x)) / p if p else mp.log(x),
    exprel=lambda x: mp.expm1(x) / x if x else mp.mpf(1),
    log_expit=lambda x: -mp.log1p(mp.exp(-x)),
    log_ndtr=lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    gammaln=lambda x: mp.loggamma(x).real,
    betaln=lambda x, y: mp.log(abs(mp.beta(x, y))),
    i0e=lambda x: mp.exp(-abs(x)) * mp.besseli(0, x),
    expi=mp.ei,
    gammainc=lambda k, x: mp.gammainc(k, 0, x, regularized=True) if x >= 0 else mp.nan,
)
