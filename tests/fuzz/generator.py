"""Seeded random programs. A statement is a guess that NumPy accepted at two sets of sizes."""

import random
import re
import warnings

import numpy as np

from tests.fuzz import boxes, formulas, loops
from tests.fuzz.cases import CHAINS, INDICES, SECOND_ORDER, Case, draw, needs_a_scalar, takes
from tests.fuzz.libraries import NumPy
from tests.fuzz.seeds import kind_of
from tests.fuzz.shrinking import tidied, words

# $a, $b and $c are values, $k and $l axes of $a, and $s, $t slices. $d is a small shift.
# Capitals have at least two axes, and $P and $K are positive definite. $r is a black box's rule.
ELEMENTWISE = """
$a + $b; $a - $b; $a * $b; $a * $b + $c; $a * $b; $a / (1.5 + $b * $b); -$a; 0.5 * $a; $a + 0.25
$a**2; $a * $a * $b; xp.sin($a); xp.tanh($a); xp.exp(-$a * $a); xp.sqrt(1 + $a**2); xp.abs($a)
xp.log(2 + xp.cos($a)); xp.maximum($a, $b); xp.minimum($a, 0.31); xp.clip($a, -0.43, 0.61)
xp.logaddexp($a, $b); $a * xp.floor(2 * $b + 0.137); $a / (1 + $a.shape[$k]); xp.hypot($a, $b)
$a * xp.arange($a.shape[-1]) / (1 + $a.shape[-1]); xp.zeros($a.shape) + 0.5; $a * ($b > 0.23)
1 / (1 + xp.exp(-$a)); xp.naive_softplus($a - $b); xp.exp(xp.sin($a)) - 1; (1 + $a**2) ** -3
xp.exp(xp.sin($a)) / (xp.exp(xp.sin($a)) + xp.exp(xp.cos($b))); (2 + xp.sin($a)) ** xp.cos($b)
"""
MASKS = """
xp.where($a > 0.23, $b, $c); xp.where($a < -0.19, $b, 0.0); xp.where($a > 0.23, 0.0, $b)
xp.where($a > 0.13, xp.log($a + 0.07), $b); xp.where($a < 0.29, $b, xp.sqrt($a - 0.11))
xp.where($a > 0.23, $b * xp.where($a > 0.11, $c, np.nan), 0.0)
xp.where($a > 0.23, $c, $b + xp.where($a < 0.41, 0.5, np.inf))
xp.where(($a > -0.41) & ($b < 0.53), $a, $c); xp.where(($a > 0.41) | ~($b < 0.53), $b, 0.0)
xp.where(xp.any($a > 0.93, axis=$k), $b, $c); xp.where(xp.all($a > -1.23), $b, 2 * $b)
xp.tril($A, $d); xp.triu($A, $d); xp.tril($A); $A * xp.eye($A.shape[-2], $A.shape[-1], $d)
xp.where(xp.arange($A.shape[-2])[:, None] != xp.arange($A.shape[-1]), $A, 0.0)
xp.where(xp.arange($A.shape[-2])[:, None] + xp.arange($A.shape[-1]) < $A.shape[-1], $A, $b)
xp.where(xp.arange($a.shape[-1]) % 3 == 1, $a, $b); xp.where(xp.arange($a.shape[-1]) < 2, $a, $b)
xp.where(xp.arange($a.shape[-1]) == $a.shape[-1] - 1, $b, $a); xp.where(i > 0, $a, $b)
xp.where(xp.arange($a.shape[-1]) >= p, $a, 0.0); xp.where(h == xp.arange(h.shape[0]), $a, 0.0)
xp.where(i[:, None] == xp.arange($a.shape[-1]), $a, 0.0); xp.where(p > 0, $a, 0.0)
xp.sum(xp.where(xp.arange($a.shape[-1]) <= h[:, None], $a, 0.0), -1)
xp.max(xp.where($a > 0.23, $b, -np.inf), $k, initial=-0.37); xp.sum(xp.tril($A, $d) * $b, $k)
"""
SLICES = """
$a[$s]; $a[..., $s]; $A[$s, $t]; $a[$d]; $a[..., $d]; $A[$d, $s]; $a[::-1]; $a[1:] - $b[:-1]
$a[..., 1:] * $b[..., :-1]; $a[2:] + $a[:-2] - 2 * $b[1:-1]; $a[: $a.shape[0] // 2]; $a[$s] * $b[$s]
xp.roll($a, $d, $k); xp.roll($a, p, $k); xp.flip($a, $k); xp.diff($a, axis=$k); xp.pad($a, (1, 2))
xp.pad($a, 1, 'edge'); xp.pad($a, 2, 'wrap'); xp.pad($a, (0, 2), 'reflect'); xp.diag($a, $d)
xp.diagonal($A, $d); xp.trace($A); xp.pad($a[1:] * $b[:-1], (1, 0))
"""
GATHERS = """
$a[i]; $a[h]; $a[j]; $a[p]; $A[:, j]; $A[i, j]; $a[..., i]; $a[h[i]]; $A[i[:, None], j]
$a[i] - $b[i[::-1]]; $a[i % $a.shape[0]]; $a[np.array([0, -1, 0, 1])]; $a[h[$s]]; $A[h, h]
$a[xp.arange($a.shape[0]) - 1]; $a[xp.arange($a.shape[0]) // 2]; $a[h] * $b; $A[p, $s]
$a[(3 * xp.arange($a.shape[0])) % $a.shape[0]]; xp.asarray(np.arange(5.0) / 4)[i % 5] * $a
$a[xp.where($b > 0.23, 0, -1)]; $a[xp.minimum(xp.arange($a.shape[0]) + 1, $a.shape[0] - 1)]
"""
UPDATES = """
xp.add($a, i, $b); xp.add($a, i, $b[i]); xp.add($a, h, $b); xp.add($A, (i, j), $b)
xp.add($A, np.s_[:, j], $b); xp.add(xp.zeros($a.shape), h, $a); xp.set($a, i, 0.5)
xp.set($a, np.s_[$s], $b[$s]); xp.add($a, np.s_[$s], $b[$s]); xp.set($a, np.s_[1:], $b[:-1])
xp.set($a, np.s_[..., $d], $b); xp.add($A, np.s_[$s, $t], $b); xp.set($a, $d, $b)
xp.set($a, p, $b); xp.add($a, p, $b); xp.set($a, i, $b[i])
xp.add($a, np.array([0, -1, 0]), $b); xp.add($A, (h, h), $b)
"""
REDUCTIONS = """
xp.sum($a); xp.sum($a, $k); xp.sum($a, $k); xp.sum($a * $b, $k); xp.sum($a, $k, keepdims=True)
xp.sum($A, ($k, $l)); xp.mean($a, $k); $a - xp.mean($a, $k, keepdims=True); xp.var($a, $k)
xp.max($a); xp.max($a, $k); xp.min($a, $k, keepdims=True); xp.softmax($a, $k); xp.cumsum($a, $k)
xp.prod(1 + 0.1 * xp.sin($a), $k); xp.prod(xp.cos($a)); xp.cumprod(xp.cos($a), $k); xp.sort($a, $k)
xp.sum($a > 0.23, $k) * 0.1; xp.sqrt(xp.sum($a**2, $k) + 1)
xp.log(xp.sum(xp.exp(xp.sin($a)), $k)); xp.naive_softmax(-$a**2, $k)
xp.take_along_axis($a, xp.argmax($a, $k, keepdims=True), $k); xp.max(-$a, $k) + xp.min($b)
xp.cumsum($a > 0.23, $k) * 0.1; xp.max(h) * $a / (1 + h.shape[0]); xp.min($A, 0) + xp.max($A)
"""
PRODUCTS = """
$a @ $b; $A @ $b; $a @ $B; $A @ $B; $A.T @ $B; $A @ $B.T; xp.outer($a, $b); $A @ ($B @ $c)
xp.tanh($A @ $B + $c); xp.maximum($A @ $B, 0.13); xp.einsum('ij,j,kj->ik', $A, $b, $C)
xp.einsum('...ij,...kj->...ik', $A, $B); xp.einsum('ij,ij->j', $A, $B); xp.tensordot($A, $B, (0, 0))
xp.einsum('i,ij,j', $a, $B, $c); xp.convolve($a, np.array([1, -2, 0.5]), 'same')
xp.convolve($a, $b); $a[:, None] - $b[None]; $a[..., None] * $b; $a[:, None] - $a; xp.cross($a, $b)
xp.linalg.solve($P, $b); xp.linalg.inv($P); xp.linalg.cholesky($P); xp.log(xp.linalg.det($P))
xp.diag(xp.linalg.cholesky($K)); xp.linalg.solve($K, $b); xp.linalg.norm($A, axis=-1)
"""
SHAPES = """
$A.T; xp.swapaxes($A, $k, $l); $a.reshape(-1); $A.reshape($A.shape[::-1]); $a[None]; $a[..., None]
$A.T.reshape($A.shape); xp.stack([$a, $b], $k); xp.stack([$a, $b, $c], -1); xp.stack([$a, $b] * 3)
xp.concatenate([$a, $b], $k); xp.concatenate([$a[1:], $b[:1]]); xp.concatenate([$a, $b[$s], $c])
xp.repeat($a, 2, $k); xp.tile($a, 2); xp.broadcast_to($a, $b.shape); $a.reshape(2, -1)
xp.stack([$a[0] * $a[1], xp.sin($a[-1]), $a[1]]); xp.kron($a, $b); $a.reshape($b.shape)
"""
# The term after a tie keeps later ties from being a matter of rounding.
MARKED = """
xp.stop($a) * $b; $a - xp.stop(xp.max($a)); xp.stop(xp.sin($a)) * $a; xp.sin($a * xp.stop($a))
xp.tied('max', xp.steps($a), $k) + xp.mean($a, $k); xp.tied('min', xp.steps($a), None) + xp.mean($a)
xp.tied('maximum', xp.steps($a), xp.steps($b)) + $a; xp.tied('minimum', xp.steps($a), 0.0) + $a
xp.tied('abs', xp.steps($a)) + $a; xp.tied('clip', xp.steps($a), -1.0, 0.0) + $a
xp.box('$r', $a, $b)[0]; xp.box('$r', $a, $b)[1]; xp.box('$r', $a, $b.reshape(-1))[0]
xp.box('$r', $a, $b[$d])[0] * xp.box('$r', $a, $b[$d])[1][..., None]; xp.box('$r', $A.T, $A[0])[1]
"""
# $z is a value that is made complex. The shifts keep what is real or imaginary off the cuts.
COMPLEX = """
$a + 1j * $b; $a * (0.6 - 0.8j); xp.exp(1j * $a); $z * $b; $z / (2.1 + 0.3j + xp.conj($b))
$a * $a.conj(); xp.abs($z); xp.angle($z); xp.conj($z); xp.real($a) * xp.imag($z); xp.exp($z)
xp.log($z); xp.sqrt($z); $z**3; $z**-2; $z**0.3; $z ** xp.sin($b); 2**$z; (0.3 + 1j) ** $a; 1 / $z
xp.abs($z) ** 2; $z / xp.abs($z); xp.sin($z); xp.cosh($z); xp.tanh($z); xp.tan($z); xp.expm1($z)
xp.log1p($z); xp.arctan($z); xp.arcsin($z); xp.arccos($z); xp.arcsinh($z); xp.arccosh($z)
xp.arctanh($z); xp.sign($z); xp.sinc($z); xp.log10($z); xp.fft.fft($a, axis=$k)
xp.fft.ifft($z, axis=$k); xp.fft.rfft(xp.real($a)); xp.fft.irfft($z); xp.fft.fft2($A)
xp.fft.fft($a, 4, norm='ortho'); xp.fft.ifft(xp.fft.fft($a) * $b); xp.fft.irfft($a, 5, $k)
xp.fft.hfft($z); xp.fft.fftshift($z); xp.vdot($z, $b); xp.vecdot($z, $b)
xp.correlate($b, $z, 'full'); $A.conj().T @ $z; xp.prod($z, $k); xp.cumprod($z, $k); xp.std($z)
xp.linalg.norm($z); xp.linalg.solve($H, $z); xp.linalg.inv($H)
"""
*FAMILIES, COMPLEX = (
    re.split(r"; |\n", text.strip())
    for text in (
        *(ELEMENTWISE, MASKS, SLICES, GATHERS, UPDATES, REDUCTIONS, PRODUCTS, SHAPES, MARKED),
        COMPLEX,
    )
)
# These take no complex numbers, or would meet a cut.
_REAL_ONLY = re.compile(r"soft|clip|tied|box|\$[PK]|log|sqrt|\*\* xp|np\.(nan|inf)")
# Its diagonal is a kink, so the masks of its derivatives depend on the data.
_KERNEL_MATRIX = (
    "xp.eye($A.shape[0]) + xp.exp(-xp.linalg.norm(($A[:, None] - $A[None]) * $b, axis=-1))"
)
_SLICES = "1: :-1 ::2 1::2 ::-1 ::-2 2:-1 :2 -2: 1::3 -2::-3 3:1 : 1:-1 :1 4:0:-1".split()  # noqa: SIM905
_CARRIES = ["0.5 * $c + 0.3 * xp.sin($y)", "$c + 0.1 * xp.tanh($y)", "0.9 * xp.tanh($y) + 0 * $c"]
_SHIFTS = ["($a + 0.13 + 0.31j)", "($a - 0.17 - 0.43j)", "($a + 0.11 + 1j * ($c + 0.07))"]
_INPUTS = [
    *[(), ("n",), ("n",), ("n",), ("m",), ("e",), (3,), (2,), (1,), ("n", "m"), ("n", "m")],
    *[("m", "k"), ("n", "n"), ("m", "m"), ("n", 3), ("e", 2), (3, 3), ("n", 1), (4, "n"), ("m", 5)],
    *[("n", "m", "k"), ("n", 2, 2), ("k", "n", 3)],
]
_PROBES = [{"n": 11, "m": 7, "k": 5, "e": 13}, {"n": 9, "m": 14, "k": 17, "e": 6}]
_FIXED = [0, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 65, 70]
#: How many statements are tried. High orders take the first few of these.
_LENGTHS = {
    "arrays": [2, 3, 4, 5, 6, 8, 11],
    "loops": [1, 1, 2, 2, 2, 3, 3],
    "short": [1, 2, 2, 2, 3, 3, 4],
    "complex": [1, 1, 2, 2, 2, 3, 4],
    "large": [10, 10, 15, 15, 20, 30, 80],
}
_MODES = ["value", "grad", "grad", "vjp", "vjp", "jvp", "jacobian", "jacobian", "sparse jacobian"]


class _Writer:
    def __init__(self, rng, scopes, names, order, kind):
        self.rng, self.scopes, self.names = rng, scopes, names
        self.lines, self.count = [], 0
        # Each program has a few favourite families, so that rare pairs of operations meet often.
        self.weights = [rng.choice([0.2, 1, 1, 4]) for _ in FAMILIES]
        self.weights[0] += 1
        self.formulas, self.naming = rng.choice([0, 0, 0.1, 0.5]), rng.choice([0, 0, 0.5])
        self.order, self.rules = order, boxes.RULES[: 1 if order > 1 else None]
        self.families, self.loops, self.kind = FAMILIES, None, kind
        if kind in ("short", "complex"):
            self.formulas = 0
        if kind == "complex":
            either = [[text for text in own if not _REAL_ONLY.search(text)] for own in FAMILIES]
            self.families, self.weights = [*either, COMPLEX], [*self.weights, sum(self.weights)]
        if kind == "loops":
            self.loops = loops.LoopWriter(self)
            self.rules += boxes.FORWARD_RULES[: 1 if order > 1 else None]
            self.families, self.weights = [*FAMILIES, loops.LAZY], [*self.weights, 3]
            self.formulas = 0

    def new(self, stem="v"):
        self.count += 1
        return f"{stem}{self.count}"

    def pick(self, rank=0):
        """A value, most likely a recent one."""
        names = [n for n in self.names if np.ndim(self.scopes[0][n]) >= rank] or self.names
        return names[-1 - min(int(self.rng.expovariate(0.6)), self.rng.randrange(len(names)))]

    def accepts(self, lines, names):
        try:
            code = compile("\n".join(lines), "guess", "exec")
            for scope in self.scopes:
                exec(code, scope)
        except (ValueError, IndexError, TypeError, ZeroDivisionError, MemoryError):
            return False
        for name in names:
            values = [np.asarray(scope[name]) for scope in self.scopes]
            if any(v.ndim > 3 or v.size > 20_000 or not np.all(abs(v) < 1e3) for v in values):
                return False
        self.lines += lines
        self.names += names
        return True

    def statement(self):
        rng, name = self.rng, self.new()
        for _ in range(20):
            template = rng.choice(rng.choices(self.families, self.weights)[0])
            # The oracles take a tie as linear, which its second derivative is not.
            if self.order > 1 and "tied" in template:
                continue
            template = template.replace("$P", "xp.eye($A.shape[-1]) + $A.mT @ $A / 9")
            template = template.replace("$K", _KERNEL_MATRIX)
            template = template.replace(
                "$H", "xp.eye($A.shape[-1]) + $A.conj().mT @ $A * (0.1 + 0.1j)"
            )
            template = template.replace("$z", rng.choice(_SHIFTS) if "$z" in template else "")
            for _ in range(4):
                holes = {c: self.pick(2 if c.isupper() else rng.random() < 0.8) for c in "abcABC"}
                if rng.random() < 0.5:
                    holes[rng.choice("abc")] = rng.choice(self.names)
                rank = np.ndim(self.scopes[0][holes["A" if "$A" in template else "a"]])
                if not rank and "$k" in template:
                    continue
                holes |= {c: rng.randrange(rank or 1) for c in "kl"} | {"d": rng.randint(-2, 2)}
                holes |= {c: rng.choice(_SLICES) for c in "st"} | {"r": rng.choice(self.rules)}
                sizes = [np.size(self.scopes[1][holes[c]]) for c in "ab"]
                if re.search("outer|kron|None", template) and sizes[0] * max(sizes) > 10**6:
                    continue
                text = re.sub(r"\$(\w)", lambda m, holes=holes: str(holes[m[1]]), template)
                if self.assigns(name, text):
                    return

    def assigns(self, name, text):
        if self.rng.random() < self.naming + 0.02 and self.kind != "complex":
            text = f"xp.name({text}, '{name}')"
        return self.accepts([f"{name} = {text}"], [name])

    def formula(self, depth):
        name = self.new()
        for _ in range(8):
            text = formulas.written(self.rng, 5 - max(self.order, 1) - depth)
            leaves = [leaf for leaf in formulas.LEAVES if re.search(rf"(?<!\.)\b{leaf}\b", text)]
            for _ in range(3):
                given = ", ".join(f"{leaf}={self.fitting(leaf)}" for leaf in leaves)
                if self.assigns(name, f"xp.sympy('{text}', {given})"):
                    return

    def fitting(self, leaf):
        """A value with as many axes as this input of a formula."""
        if leaf == "h":
            return leaf
        rank = len(formulas.shape_of(leaf))
        name = self.pick(rank)
        spare = np.ndim(self.scopes[0][name]) - rank
        if not rank and self.rng.random() < 0.3:
            return name
        text = f"xp.outer({name}, {self.pick()})" if spare < 0 else name + "[-1]" * spare
        return f"{text}[np.array([0, 1, -1])]" if leaf == "s" else text

    def call(self, depth):
        """Some statements as a Function of the values that they use."""
        outer, names = self.lines, self.names
        self.lines, self.names = [], list(names)
        self.block(self.rng.randint(1, 3), depth + 1)
        body = [*self.lines, f"return {self.names[-1]}"]
        self.lines, self.names = outer, names
        used = ", ".join(name for name in [*names, *INDICES] if name in words("\n".join(body)))
        f, name = self.new("f"), self.new()
        lines = [f"def {f}({used}):", *["    " + line for line in body]]
        self.accepts([*lines, f"{name} = xp.call({f}, {used})"], [name])

    def scan(self, depth):
        rng, xs = self.rng, self.pick(1)
        if not all(np.shape(scope[xs])[:1] > (0,) for scope in self.scopes):
            return
        firsts = [self.pick() for _ in range(rng.choice([1, 1, 2]))]
        carries, row, step = [self.new("c") for _ in firsts], self.new("t"), self.new("step")
        for scope in self.scopes:
            scope |= {c: scope[x] for c, x in zip(carries, firsts)} | {row: scope[xs][0]}
        outer = self.lines, self.names
        self.lines, self.names = [], [*self.names, *rng.sample([row, *carries], len(firsts) + 1)]
        self.block(rng.randint(1, 3), depth + 1)
        for carry in carries:
            self.next_carry(carry)
        body = [f"{', '.join(carries)}, = carry", *self.lines]
        body += [f"return ({', '.join(self.names[-len(carries) :])},), {self.pick()}"]
        self.lines, self.names = outer
        lasts, ys = [self.new() for _ in firsts], self.new()
        call = f"({', '.join(lasts)},), {ys} = xp.scan({step}, ({', '.join(firsts)},), {xs})"
        lines = [f"def {step}(carry, {row}):", *["    " + line for line in body], call]
        self.accepts(lines, rng.sample([*lasts, ys], len(lasts) + 1))

    def next_carry(self, carry):
        new = self.new()
        for y in [self.pick(), self.pick(), f"xp.sum({self.pick()})"]:
            text = self.rng.choice(_CARRIES).replace("$c", carry).replace("$y", y)
            if self._keeps_shape(text, carry) and self.accepts([f"{new} = {text}"], [new]):
                return new
        self.accepts([f"{new} = {carry}"], [new])
        return new

    def _keeps_shape(self, text, carry):
        try:
            form = lambda x: (np.shape(x), np.iscomplexobj(x))
            return all(form(eval(text, s)) == form(s[carry]) for s in self.scopes)
        except ValueError:
            return False

    def block(self, length, depth=0):
        for _ in range(length):
            if (
                self.loops
                and depth < 2
                and self.rng.random() < (0.7, 0.4 / max(self.order, 1))[depth]
            ):
                self.loops.statement(depth)
            elif depth < 2 and self.rng.random() < 0.1 / max(self.order, 1) ** (1 + 2 * depth):
                self.rng.choice([self.scan, self.call])(depth)
            elif self.rng.random() < self.formulas:
                self.formula(depth)
            else:
                self.statement()


def generate(seed):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return _generate(random.Random(seed), np.random.default_rng(seed), kind_of(seed))


def _generate(rng, numbers, kind):
    mode = rng.choice(CHAINS if rng.random() < 0.15 else [*_MODES, *SECOND_ORDER])
    if kind == "large":
        mode = rng.choice(["value", "grad", "grad", "vjp", "vjp", "jvp", "hvp"])
    inputs = {name: rng.choice(_INPUTS) for name in "xyzw"[: rng.choice([1, 2, 2, 3, 3, 4])]}
    inputs |= {"x": ()} if mode == "grad grad grad" else {}
    reals = list(inputs)
    inputs |= {name: shape for name, (shape, _) in INDICES.items()}
    share = rng.choice([0, 0, 0.4, 1])
    fixed = {n: rng.choice(_FIXED) for n in "nmke" if rng.random() < share}
    fixed = {name: min(n, {"arrays": n, "loops": 12}.get(kind, 6)) for name, n in fixed.items()}
    scopes = [
        {name: draw(name, shape, sizes | fixed, numbers) for name, shape in inputs.items()}
        | {"xp": NumPy(), "np": np}
        for sizes in _PROBES
    ]
    order = len(takes(mode))
    writer = _Writer(rng, scopes, list(reals), order, kind)
    writer.block(rng.choice(_LENGTHS[kind][: {2: 5, 3: 2}.get(order)]))

    outputs = [writer.names[-1], *[writer.pick() for _ in range(rng.choice([0, 0, 1, 2]))]]
    if kind == "large":
        unused = [
            v
            for v in writer.names
            if not any(v in words(x.partition(" = ")[2]) for x in writer.lines)
        ]
        writer.lines += ["total = " + " + ".join(f"xp.sum(xp.sin({v}))" for v in unused)]
        outputs[0] = "total"
    if kind == "complex":
        parts = ["xp.real({0})", "xp.real({0}) - 0.7 * xp.imag({0})", "xp.abs({0} + 0.19)"]
        outputs = [f"({rng.choice(parts).format(v)})" for v in outputs]
    if needs_a_scalar(mode):
        forms = ["xp.sum({}**2)", "xp.sum(xp.sin({}))", "xp.sum({})"]
        writer.lines += ["loss = " + " + ".join(rng.choice(forms).format(v) for v in outputs)]
        outputs = ["loss"]
    outputs = outputs[: 1 if "sparse" in mode else None]
    text = "\n".join([*writer.lines, f"return ({', '.join(outputs)},)"])
    case = tidied(Case(inputs, text, fixed=fixed))

    reals = [name for name in reals if name in case.inputs]
    if not reals or (kind == "complex" and not re.search(r"\dj|fft", case.text)):
        return _generate(rng, numbers, kind)
    scalars = tuple(name for name in reals if not inputs[name])
    mapped, mapping = (), "batch"
    if rng.random() < 0.25 and "sparse" not in mode:
        mapped = tuple(name for name in case.inputs if name != "p" and rng.random() < 0.6)
        if not needs_a_scalar(mode) and ("vp" in mode or "vjp" in mode or rng.random() < 0.3):
            mapping = "inner"
        elif scalars and "vp" not in mode:
            mapped, mapping = scalars, "broadcast"

    is_chain = mode in CHAINS
    labels = [name for name in case.labels if _matters(name, case, scopes[0])]
    bases = reals + [
        n for n in labels if not is_chain and mapping != "inner" and rng.random() < 0.6
    ]
    wrt = _targets(rng, bases, scopes)
    if mode == "grad grad grad":
        mode, wrt = (mode, scalars[:1]) if scalars else ("hessian jvp", wrt)
    value, single = rng.random() < 0.6 and mode != "value" and not is_chain, rng.random() < 0.15
    single = single and any(inputs[name] for name in reals)
    via, by_edge = (), False
    if mode in ("grad", "vjp"):
        via = tuple(name for name in labels if rng.random() < 0.5)[:2]
        by_edge = rng.random() < 0.3
    fields = value, case.fixed, single, mapped, mapping, via, by_edge
    return Case(case.inputs, case.text, mode, wrt, *fields)


def _matters(label, case, scope):
    """A name that no output depends on is no part of the Function."""
    arguments = [scope[name] for name in case.inputs]
    before, after = (case.run(NumPy({label: shift}), arguments) for shift in (0, 0.1))
    return not all(map(np.allclose, before, after))


def _targets(rng, bases, scopes):
    def part(name):
        shapes = [np.shape(scope[name]) for scope in scopes]
        if not shapes[0] or 0 in shapes[0] + shapes[1] or rng.random() < 0.75:
            return name
        items = [rng.choice([*_SLICES, *["0", "-1"] * 4]) for _ in shapes[0]]
        return f"{name}[{rng.choice([items[0], '..., ' + items[0], ', '.join(items)])}]"

    chosen = [name for name in bases if rng.random() < 0.7] or bases[:1]
    wrt = [part(name) for name in chosen + rng.choices(bases, k=rng.random() < 0.1)]
    return (f"[{', '.join(wrt[:3])}]", *wrt[3:]) if rng.random() < 0.15 else tuple(wrt)
