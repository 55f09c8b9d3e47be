"""Random formulas in what `rewrite/stable/` looks for, and points at which formulas go wrong."""

import dataclasses
import math
import random
import re

import numpy as np

from tests.fuzz.spellings import IN_NUMPY, IN_SYMPY, OF_ONE, OF_TWO

# $u, $v and $w are formulas, each the same wherever it stands in one rule. $c and $d are constants,
# $k is a small whole number, and $f and $g are functions. $A and $B are vectors, $Y and $Z complex.
PLAIN = """
$u + $v; $u - $v; $u * $v; $u / $v; $u + $v; $u - $v; $u * $v; -$u; $c * $u; $u + $c; $c - $u
$c / $u; $u**2; $u**$k; $u**-$k; $u**$c; $u**$v; $k**$u; $u * $v + $w; exp($u); log($u); sqrt($u)
$f($u); $f($u); $f($u); $f($u); $f($u); $f($u); $g($u, $v); $g($u, $v); $f($u) * $u
"""
SERIES = """
sin($v * $u) / $u; $u / (exp($u) - 1); ($u**$v - 1) / $v; $u - sin($u); (1 - cos($u)) / $u**2
($f($u) - $u) / $u**$k; $f($u) / $u; $u / $f($u); ($f($u) - 1) / $u; log(1 + $v * $u) / $u
1 / $u - 1 / tanh($u); 1 / $u - 1 / expm1($u); (exp($u) - 1 - $u) / $u**2; (1 + $u) * exp(-$u)
(1 + $u) ** (1 / $u); ((1 + $u) ** $c - 1) / $u; (sin($u) - $u * cos($u)) / $u**3; $f($u) - $u
$u / (1 - exp(-$u / $c)); tan($u) - sin($u); (1 + $v * $u) ** (-1 / $v); $u - log(1 + $u)
($f($u) - $f($v)) / ($u - $v); (exp(-$u * $w) - exp(-$v * $w)) / ($u - $v); ($u - $v) / log($u / $v)
sqrt($u**2 + 1) - $u; $f($u + $v) - $f($u); ($f($u + $v) - $f($u)) / $v; $f($u) - $f($v)
$u / ($v + $u); $u**$k / ($v**$k + $u**$k); $u**$w / ($c + $u**$w); $u / sqrt(1 + $u**2)
($u - 1) / log($u); (sqrt(1 + $u) - 1) / $u; $u * exp($v) / ($u - $w) - $w * exp($v) / ($u - $w)
($g($u, $w) - $g($v, $w)) / ($u - $v); ($u + $v) ** $w - $u**$w; ($f($u) - $f($c)) / ($u - $c)
"""
FORMS = """
log(1 + $u); exp($u) - 1; 1 - exp($u); 1 + tanh($u); 1 - tanh($u); 1 - tanh($u) ** 2; 1 - erf($u)
1 + erf($u); 2 - erfc($u); log(ndtr($u)); log(1 - ndtr($u)); log(ndtr($u) - ndtr($v)); log(erfc($u))
1 / (1 + exp(-$u)); exp($u) / (1 + exp($u)); log(1 + exp($u)); 1 - 1 / (1 + exp($u)); log(expit($u))
exp($u) / ($c + exp($u)) ** $k; log(1 - expit($u)); $v * log(expit($u)); log(exp($u) + exp($v))
log($w * exp($u) + $c * exp($v)); exp($u) / (exp($u) + exp($v)); log($v * exp($u)); log(1 - exp($u))
$v / (exp($u) - 1); lambertw($v * exp($u)); log($u**$v); log(cosh($u)); log(sinh($u)); log(i0($u))
log($u * $v); log(gamma($u)); log(beta($u, $v)); $u**$v * exp(-$u) / gamma($v + 1); log($f($u))
cosh($u) / cosh($v); sinh($u) / cosh($v); exp($u**2) * erfc($u); gamma($u + $v) / gamma($u)
i1($u) / i0($u); exp($u) * exp($v); exp($u) / exp($v); log10(1 + 10**$u); log2(2**$u + 2**$v)
log(exp($u) - exp($v)); (exp($u) - exp(-$u)) / (exp($u) + exp(-$u)); exp(-$u) * $f($u); $u * log($u)
exp($v * log($u)); exp(-1 / $u**2); 1 - gammainc($k, $u); expit($u) * (1 - expit($u))
"""
KINKS = """
abs($u); maximum($u, 0); minimum($u, $v); maximum($u, $v); clip($u, -1, 1); $u * abs($u); sign($u)
maximum($u, 0) + log(1 + exp(-abs($u))); maximum($u, 0) ** $k; abs($u) ** $k; abs($u) ** $c
maximum($u, $v) + minimum($u, $v); maximum($u, 0) - maximum(-$u, 0); sign($u) * $f(abs($u))
where($u > $v, $u, $w); where($u >= 0, $f($u), $u); where($u > 0, log($u), $v); $f(abs($u))
where(equal($u, 0), 1, $f($u) / $u); where(abs($u) < 1e-8, 1, $u / $f($u)); where($u < $c, $v, $w)
where(abs($u) < 1, $u**2 / 2, abs($u) - 0.5); $v * heaviside($u, 0.5); $u - floor($u); sqrt($u**2)
sqrt($u**2 + $v**2); $f(sqrt($u**2 + $v**2)); sin(hypot($u, $v)) / hypot($u, $v)
hypot($u, $v) ** $k; (1 + abs($u)) * exp(-abs($u)); (1 + hypot($u, $v)) * exp(-hypot($u, $v))
$u / (1 + abs($u)); maximum(maximum($u, 0), 0) - maximum(-abs($u), $u); sign($u) * abs($f($u))
where($u > 0, $f($u) / $u, where($u < 0, $f($u) / $u, 1)); clip(cos($u), -1, 1)
sign($u - $v) * abs($f($u) - $f($v)); maximum($f(maximum($u, 0)), 0) + minimum($u, 0)
"""
OF_VECTORS = """
sum($A); sum($A * $B); prod($A); max($A); min($A); mean($A); var($A); std($A); norm($A); $A[1]
log(sum(exp($A))); log(sum($B * exp($A))); log(mean(exp($A))); log(prod($A)); sqrt($A @ $A)
$f(norm($A)); norm($A - $B) ** $k; max($A) + log(sum(exp($A - max($A)))); sum(abs($A)); $A @ $B
log(sum(where($B > 0, exp($A), 0))); exp($A[0]) / sum(exp($A)); sum($A**2) ** $c; sum(cumprod($A))
(1 - cos(norm($A))) / norm($A) ** 2; sum(sort($A) * $B); max($A) - min($A)
where(equal(norm($A), 0), 1, $f(norm($A)) / norm($A)); max($A) * sort($A)[0] * sort($A)[1]
"""
VECTORS = "$A - $u; $u * $A; $A * $B; $A - $B; $A / sum($A); exp($A) / sum(exp($A)); cumsum($A)"
OF_COMPLEX = "real($Z); imag($Z); abs($Z); angle($Z); abs($Z)**2; real($Z * conj($Y)); log(abs($Z))"
COMPLEX = """
$Z + $Y; $Z * $Y; $Z / $Y; $u * $Z; $Z**$k; $Z**-$k; $Z**$c; $Z**$Y; $Z**$u; $k**$Z; conj($Z)
1 / $Z; exp($Z); log($Z); sqrt($Z); $h($Z); $h($Z); $h($Z); exp(1j * $u); $Z - $c; sin($Z) / $Z
"""
PLAIN, SERIES, FORMS, KINKS, OF_VECTORS, VECTORS, OF_COMPLEX, COMPLEX = (
    re.split(r"; |\n", text.strip())
    for text in (PLAIN, SERIES, FORMS, KINKS, OF_VECTORS, VECTORS, OF_COMPLEX, COMPLEX)
)
_ANALYTIC = "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh log1p expm1"
#: In characters. Long ones take most of the time, and show little more.
_LONGEST = 90
_CONSTANTS = [0.5, 1, 2, 3, -1, -2, 1.5, -0.5, 0.3, 10, 2.5]
_EXACT = [0.0, 0.0, 0.0, -0.0, 1.0, 1.0, -1.0, 2.0, 0.5, -2.0]
_CLOSE = [1e-3, 1e-5, 1e-9, 1e-17, 0.01, 0.03, 0.1]
_FAR = [20.0, 45.0, 200.0, 800.0, 1e5, 1e30]
_EXTREME = [1e200, 1e-200, math.inf, math.inf, math.nan]


@dataclasses.dataclass(frozen=True)
class Formula:
    text: str
    #: Whether it is given as SymPy, or as NumPy code.
    is_sympy: bool
    #: The inputs that are differentiated by, and a chain of methods.
    wrt: tuple
    mode: str

    @property
    def inputs(self):
        return sorted(set(re.findall(r"\b[abxyz]\b", self.text)))

    @property
    def is_complex(self):
        return bool(re.search(r"\dj", self.text))

    @property
    def topics(self):
        found = {"with complex numbers": self.is_complex, "with vectors": self.inputs[0] in "ab"}
        return [topic for topic, holds in (found | {"in SymPy": self.is_sympy}).items() if holds]

    def value(self, scope, point):
        return eval(self.text, scope | point)

    def by_numpy(self, point):
        try:
            return float(self.value(IN_NUMPY, {n: np.array(x)[()] for n, x in point.items()}))
        except ArithmeticError:  # `1j * x` is a number of Python's.
            return math.nan


def _written(rng, size, kind, families):
    """A scalar "u", a vector "A" or a complex number "Z", made by about so many rules."""
    if kind == "Z" and size <= 0:
        kind, size, rule = "u", 1, rng.choice(["$u + 1j * $v"] * 3 + ["$u + 0.5j", "1j * $u"])
    elif size <= 0:
        return rng.choice("xxxyyz" if kind == "u" else "aab")
    elif kind == "A":
        rule = rng.choice(rng.choice([VECTORS, PLAIN, rng.choice([SERIES, FORMS, KINKS])]))
        rule = rule if rule in VECTORS else rule.replace("$u", "$A")
    else:
        rule = rng.choice(COMPLEX if kind == "Z" else rng.choice(families))
    names = list(dict.fromkeys(re.findall(r"\$([uvwABYZ])", rule)))
    shares, holes = rng.choices(names, k=size - 1), {}
    for name in names:
        own = "u" if name.islower() else "A" if name < "C" else "Z"
        for _ in range(3):
            text = _written(rng, shares.count(name), own, families)
            if text not in holes.values():
                break
        holes[name] = text
    holes = {name: text if text.isalpha() else f"({text})" for name, text in holes.items()}
    holes |= {"c": f"({rng.choice(_CONSTANTS)})", "k": rng.choice([2, 2, 3, 4])}
    holes |= {"f": rng.choice(rng.choice(OF_ONE)), "g": rng.choice(OF_TWO)}
    holes |= {"h": rng.choice(_ANALYTIC.split())}
    return re.sub(r"\$(\w)", lambda match: str(holes[match[1]]), rule)


def generate(seed):
    rng = random.Random(seed)
    families = [PLAIN, PLAIN, *rng.choices([SERIES, FORMS, FORMS, KINKS], k=3)]
    families += rng.choice([[], [], [], [], [OF_VECTORS] * 5, [OF_COMPLEX] * 5])
    size = rng.choice([1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4])
    while len(text := _written(rng, size, "u", families)) > _LONGEST:
        pass
    can_be_sympy = set(re.findall(r"\b[a-z]\w*", text)) <= {*IN_SYMPY, *"xyz"}
    inputs = Formula(text, False, (), "").inputs
    wrt = tuple(name for name in inputs if rng.random() < 0.6) or (rng.choice(inputs),)
    modes = ["grad"] * 7 + ["jvp"] * 2 + ["hessian"] * 2 + ["hvp", "jvp jvp", "grad grad"]
    mode = rng.choice(modes + ["grad grad grad"] * (len(text) < 50))
    if "grad grad" in mode:
        mode, wrt = (mode, wrt[-1:]) if wrt[-1] in "xyz" else ("hvp", wrt)
    return Formula(text, can_be_sympy and rng.random() < 0.5, wrt, mode)


def points(formula, rng):
    """Pairs of a label and the inputs. Those that NumPy has a number for are preferred."""
    signed = lambda pool: rng.choice(pool) * rng.choice([1, -1])
    ordinary = lambda _: round(rng.uniform(-1.5, 2.5), 3)
    kinds = {
        "ordinary": [ordinary],
        "exact": [ordinary, *[lambda _: rng.choice(_EXACT)] * 3, lambda last: last],
        "close": [ordinary, lambda _: signed(_CLOSE), lambda last: last + signed(_CLOSE)],
        "far": [ordinary, *[lambda _: signed(_FAR)] * 2, lambda last: last],
        "extreme": [ordinary, lambda _: rng.choice(_EXACT), *[lambda _: signed(_EXTREME)] * 2],
    }
    for label in "ordinary", "exact", rng.choice(["close", "close", "far", "extreme"]):
        ways = kinds[label]
        for _ in range(8 if label == "ordinary" else rng.choice([1, 4])):
            last, point = rng.choice([1.0, ordinary(0)]), {}
            for name in formula.inputs:
                own = [last := rng.choice(ways)(last) for _ in range(1 if name in "xyz" else 3)]
                point[name] = own if own[1:] else own[0]
            if math.isfinite(formula.by_numpy(point)):
                break
        yield label, point
