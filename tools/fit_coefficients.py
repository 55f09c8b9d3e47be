"""Fits the polynomials in symgrad/functions/mathlib/coefficients.py.

Run `python tools/fit_coefficients.py`; it takes some seconds. Each fit is Lawson's iteration:
least squares on Chebyshev points, reweighted until the largest error is nearly the least possible.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

mp.mp.dps = 90

TARGET = Path(__file__).parent.parent / "symgrad" / "functions" / "mathlib" / "coefficients.py"
ROUNDS = 12

#: Where a routine changes from one formula to another.
LIMITS = {
    "ERF_SMALL": 1.0,
    "ERF_ONE": 6.0,
    "ERFCX_LARGE": 2.0**30,
    "GAMMA_LARGE": 8.0,
}


class Problem(NamedTuple):
    """Make `weight*(top/bottom - function)` small between `low` and `high`."""

    formula: str
    function: Callable
    weight: Callable
    low: float
    high: float
    #: Spreads the points over a long interval, evenly in x/(x + spread).
    spread: float | None = None

    def points(self, count):
        low, high = mp.mpf(self.low), mp.mpf(self.high)
        if self.spread:
            low, high = low / (low + self.spread), high / (high + self.spread)
        angles = [mp.pi * (k + 0.5) / count for k in range(count)]
        points = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
        return [self.spread * t / (1 - t) for t in points] if self.spread else points


def value_of(terms, x):
    return mp.polyval(terms[::-1], x)


def fit(problem, top_count, bottom_count=1):
    """The two polynomials, the second starting with 1, and the largest weighted error."""
    points = problem.points(6 * (top_count + bottom_count))
    values = [problem.function(x) for x in points]
    weights = [abs(problem.weight(x)) for x in points]
    columns = [[x**k for x in points] for k in range(top_count)]
    columns += [[-y * x**k for x, y in zip(points, values)] for k in range(1, bottom_count)]
    emphasis = [mp.mpf(1)] * len(points)
    bottoms = [(1 + x) ** (bottom_count - 1) for x in points]
    best = None
    for round_ in range(ROUNDS):
        # A quotient is fitted as top - function*bottom, over the bottom of the round before.
        scales = [e * (w / b) ** 2 for e, w, b in zip(emphasis, weights, bottoms)]
        scaled = [[s * c for s, c in zip(scales, column)] for column in columns]
        normal = mp.matrix([[mp.fdot(row, column) for column in columns] for row in scaled])
        solution = list(mp.lu_solve(normal, [mp.fdot(row, values) for row in scaled]))
        top, bottom = solution[:top_count], [mp.mpf(1), *solution[top_count:]]
        bottoms = [value_of(bottom, x) for x in points]
        errors = [
            abs(w * (value_of(top, x) / b - y))
            for x, y, w, b in zip(points, values, weights, bottoms)
        ]
        if best is None or max(errors) < best[2]:
            best = top, bottom, max(errors)
        if round_ >= 2:
            emphasis = [e * error / best[2] for e, error in zip(emphasis, errors)]
    return best


def in_square(formula, function, weight, limit):
    """A problem in z = x*x, from functions of x."""
    return Problem(
        formula, lambda z: function(mp.sqrt(z)), lambda z: weight(mp.sqrt(z)), 0, limit**2
    )


def stirling_offset():
    return (mp.log(2 * mp.pi) - 1) / 2


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def erfcx_up_to(high):
    return Problem("erfcx(x) = top(x)/bottom(x)", erfcx, lambda x: 1 / erfcx(x), 0, high, 3)


def bump_up_to(high):
    line = lambda x: float(mp.sqrt(mp.pi)) * x + 1
    return Problem(
        "erfcx(x) = (1 + x*top(x)/bottom(x))/(ROOT_PI*x + 1)",
        lambda x: (erfcx(x) * line(x) - 1) / x,
        lambda x: x / (erfcx(x) * line(x)),
        0,
        high,
        3,
    )


# The intervals are a little wide, since the reductions round.
EXPM1 = Problem(
    "expm1(x) = x + x**2*p(x)",
    lambda x: (mp.expm1(x) - x) / x**2,
    lambda x: x**2 / mp.expm1(x),
    -0.3466,
    0.3466,
)
ATANH = in_square(
    "2*atanh(x) = 2*x + x**3*p(x**2)",
    lambda x: 2 * (mp.atanh(x) - x) / x**3,
    lambda x: x**3 / (2 * mp.atanh(x)),
    0.1716,
)
LOG1P = Problem(
    "log1p(x) = x + x**2*p(x)",
    lambda x: (mp.log1p(x) - x) / x**2,
    lambda x: x**2 / mp.log1p(x),
    -0.2929,
    0.4143,
)
SIN = in_square(
    "sin(x) = x + x**3*p(x**2)",
    lambda x: (mp.sin(x) - x) / x**3,
    lambda x: x**3 / mp.sin(x),
    0.7856,
)
COS = in_square(
    "cos(x) = 1 + x**2*p(x**2)",
    lambda x: (mp.cos(x) - 1) / x**2,
    lambda x: x**2 / mp.cos(x),
    0.7856,
)
COT = in_square(
    "x*cot(x) = 1 + x**2*p(x**2)",
    lambda x: (x * mp.cot(x) - 1) / x**2,
    lambda x: x * mp.tan(x),
    0.7856,
)
ATAN = in_square(
    "atan(x) = x + x**3*p(x**2)",
    lambda x: (mp.atan(x) - x) / x**3,
    lambda x: x**3 / mp.atan(x),
    0.5,
)
ERF = in_square(
    "erf(x) = x + x*p(x**2)",
    lambda x: mp.erf(x) / x - 1,
    lambda x: x / mp.erf(x),
    LIMITS["ERF_SMALL"],
)
ERF_TAIL = Problem(
    "erf(x) = 1 - exp(-x**2)*top(x)/bottom(x)",
    erfcx,
    lambda x: mp.exp(-x * x),
    LIMITS["ERF_SMALL"],
    LIMITS["ERF_ONE"],
    1,
)
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5) - 1
LGAMMA = Problem(
    "lgamma(1 + x) = x*(x - 1)*top(x)/bottom(x)",
    lambda x: mp.loggamma(1 + x) / (x * (x - 1)),
    lambda x: x * (x - 1) / mp.loggamma(1 + x),
    0,
    LIMITS["GAMMA_LARGE"] - 1,
    3,
)
STIRLING = in_square(
    "lgamma(x) = (x - 1/2)*(log(x) - 1) + STIRLING_OFFSET + p(1/x**2)/x",
    lambda t: (mp.loggamma(1 / t) - (1 / t - 0.5) * (-mp.log(t) - 1) - stirling_offset()) / t,
    lambda t: t / mp.loggamma(1 / t),
    1 / LIMITS["GAMMA_LARGE"],
)
DIGAMMA = Problem(
    "digamma(1 + x) = (x - DIGAMMA_ROOT)*top(x)/bottom(x)",
    lambda x: mp.digamma(1 + x) / (x - DIGAMMA_ROOT),
    lambda x: (x - DIGAMMA_ROOT) / mp.digamma(1 + x),
    0,
    LIMITS["GAMMA_LARGE"],
    3,
)
DIGAMMA_FAR = in_square(
    "digamma(x) = log(x) - 1/(2*x) + p(1/x**2)/x**2",
    lambda t: (mp.digamma(1 / t) + mp.log(t) + t / 2) / t**2,
    lambda t: t**2 / mp.digamma(1 / t),
    1 / LIMITS["GAMMA_LARGE"],
)
REFLECTION = in_square(
    "pi*cot(pi*x) = top(x**2)/(x*bottom(x**2))",
    lambda x: mp.pi * x * mp.cot(mp.pi * x),
    lambda x: 1,
    0.5,
)

#: The name, the problem, and the number of terms of the polynomial or of the top and the bottom.
DOUBLE = [
    ("expm1", EXPM1, 10),
    ("log", ATANH, 7),
    ("pow", ATANH, 8),
    ("sin", SIN, 6),
    ("cos", COS, 7),
    ("cot", COT, 9),
    ("atan", ATAN, 12),
    ("erf", ERF, 12),
    ("erf", ERF_TAIL, 6, 7),
    ("erfc", bump_up_to(27.3), 9, 12),
    ("erfcx", bump_up_to(LIMITS["ERFCX_LARGE"]), 10, 12),
    ("lgamma", LGAMMA, 10, 10),
    ("stirling", STIRLING, 5),
    ("digamma", DIGAMMA, 9, 9),
    ("digamma far", DIGAMMA_FAR, 5),
    ("reflection", REFLECTION, 5, 5),
]
SINGLE = [
    ("expm1", EXPM1, 5),
    ("log", LOG1P, 9),
    ("pow", LOG1P, 11),
    ("sin", SIN, 3),
    ("cos", COS, 4),
    ("atan", ATAN, 5),
    ("erf", ERF, 7),
    ("erf", ERF_TAIL, 3, 3),
    ("erfc", erfcx_up_to(10.2), 5, 6),
    ("erfcx", erfcx_up_to(LIMITS["ERFCX_LARGE"]), 6, 7),
    ("lgamma", LGAMMA, 5, 6),
    ("stirling", STIRLING, 2),
]


def words(value, widths):
    """The value as a sum of positive floats with at most so many bits; the last is rounded."""
    parts = []
    for width in widths:
        unit = mp.ldexp(1, mp.frexp(value)[1] - width)
        parts.append(float(mp.floor(value / unit) * unit))
        value -= parts[-1]
    return (*parts, float(value))


def constants():
    ln2_high, ln2_low = words(mp.ln2, [42])
    # Two short words make up the first long one, so that subtracting both is still exact.
    leading = words(mp.mpf(float(mp.pi / 2)), [31])
    return {
        **LIMITS,
        "LN2": float(mp.ln2),
        "LN2_HIGH": ln2_high,
        "LN2_LOW": ln2_low,
        "ROOT_PI": float(mp.sqrt(mp.pi)),
        "OVER_ROOT_PI": float(1 / mp.sqrt(mp.pi)),
        "STIRLING_OFFSET": float(stirling_offset()),
        "DIGAMMA_ROOT": words(DIGAMMA_ROOT, [53]),
        "HALF_PI": words(mp.pi / 2, [53, 53]),
        "HALF_PI_SHORT": leading + words(mp.pi / 2 - float(mp.pi / 2), [31]),
        "HALF_PI_SHORT_SINGLE": words(mp.pi / 2, [31]),
    }


def rows(numbers, indent):
    texts = [f"{float(number)!r}," for number in numbers]
    return [indent + " ".join(texts[k : k + 3]) for k in range(0, len(texts), 3)]


def table(title, fits):
    lines = ["", f"{title}: dict[str, tuple[float, ...]] = {{"]
    for name, problem, *counts in fits:
        top, bottom, error = fit(problem, *counts)
        note = f"{problem.formula}, to {float(error):.1e}"
        if (title, name) == ("DOUBLE", "pow"):
            top.insert(1, top[0] - float(top[0]))
            note += "; the constant term takes two words"
        print(title, name, note)
        lines.append(f"    # {note}")
        parts = {f"{name} top": top, f"{name} bottom": bottom} if counts[1:] else {name: top}
        for key, terms in parts.items():
            lines += [f'    "{key}": (', *rows(terms, " " * 8), "    ),"]
    return [*lines, "}"]


def main():
    lines = ['"""Written by tools/fit_coefficients.py: change that script, not this file."""']
    lines += ["", "# fmt: off"]
    for name, value in constants().items():
        if isinstance(value, tuple):
            lines += [f"{name} = (", *rows(value, " " * 4), ")"]
        else:
            lines.append(f"{name} = {value!r}")
    TARGET.write_text("\n".join([*lines, *table("DOUBLE", DOUBLE), *table("SINGLE", SINGLE), ""]))


if __name__ == "__main__":
    main()
