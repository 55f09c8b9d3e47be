"""Random SymPy formulas as text, and their values by an evaluator that knows nothing of symgrad."""

import functools
import operator
import re

import numpy as np
import sympy as sp

import symgrad as sg

_INTEGERS = i, j, k, n, m = sp.symbols("i j k n m", integer=True)
#: The inputs. Any but `h` may be given any value of the right shape, and the scalars broadcast.
LEAVES = {name: sp.Symbol(name, real=True) for name in "uw"}
LEAVES |= {name: sp.IndexedBase(name, (n,), real=True) for name in "ab"}
LEAVES |= {
    "T": sp.IndexedBase("T", (n, m), real=True),
    "h": sp.IndexedBase("h", (n,), integer=True),
}
LEAVES |= {"A": sp.MatrixSymbol("A", n, m), "r": sp.MatrixSymbol("r", n, 1)}
LEAVES |= {"s": sp.ImmutableMatrix(sp.symbols("s:3", real=True))}

# $E is a scalar, $C a condition, $I an index below n, $M a matrix (n, m), $V a vector (n, 1), and
# $P is positive definite (m, m). $L is a loop, $X an explicit matrix, and $F a whole formula.
# A rule with a Sum, Product or Lambda binds its i, j and k.
_GRAMMAR = {
    "F": "$L; $L; $L; $L; $E; $E; $E; $M; $V; $V; $M.T*$V; Matrix([$E, $E]); $X; $X",
    "L": """
    Sum($E, (i, 0, n - 1)); Sum($E*$E, (i, 1, n - 2)); Sum($E, (i, 2, 3)); Sum($E, (j, 0, m - 1))
    Sum($E*T[i, j], (j, 0, m - 1), (i, 0, n - 1)); Sum($E*b[k], (k, 0, i - 1), (i, 0, n - 1))
    Sum(sin(Sum($E*a[k], (k, i, n - 1))), (i, 0, n - 1)); Product(1 + sin($E)/9, (i, 0, n - 1))
    Sum(Product(cos($E*a[k]), (k, Max(i - 2, 0), i)), (i, 0, n - 1))
    Sum($E*a[k], (k, floor(i/2), Min(i + 1, n - 1)), (i, 0, n - 1))
    Sum(sin($E)*a[k], (k, 0, h[i]), (i, 0, n - 1)); log(1 + Sum(exp(sin($E)), (i, 0, n - 1)))
    """,
    "E": """
    u; w; u*w; a[$I]; a[$I]; b[$I]; a[i]; b[k]; a[i] - a[k]; T[$I, j]; T[$I, -1]; A[i, j]; r[i, 0]
    a[i]*i/n; s[1]; $L; $E + $E; $E - $E; $E*$E; $E/(2 + cos($E)); $E**2; sin($E); tanh($E)/3
    exp(-$E**2); sqrt(1 + $E**2); atan($E); log(1 + $E**2); Abs($E + 0.07); Max($E, $E + 0.11)
    Min($E, 0.31); Piecewise(($E, $C), ($E, True)); Piecewise(($E, $C), (0, $C), ($E, True))
    Piecewise((sqrt(u), u > 0.13), ($E, True)); Piecewise((a[i + 1], i < n - 1), ($E, True))
    $E*KroneckerDelta(i, k); $E*(1 - KroneckerDelta($I, $I)); $E*Heaviside($E - 0.23)
    Derivative(sin(u*$E), u); Trace($M.T*$M)/9; log(Determinant($P)); DotProduct(r, $V)
    """,
    "C": "$E > 0.23; $E <= -0.19; i < k; Eq(i, n - 1); Ne(Mod(i, 2), 0); And($C, $C); Or($C, ~$C)",
    "I": "0; -1; n - 2; i; i; k; i - 1; n - 1 - i; h[i]; h[k]; Mod(i + 1, n); floor(k/2); i - k",
    "M": """
    A; A; $M + $M; $M/3; HadamardProduct($M, $M); $M.applyfunc(sin); $M*Inverse($P); $M*$M.T*$M/9
    FunctionMatrix(n, m, Lambda((i, j), $E)); DiagMatrix(r)*$M; r*r.T*$M; u*$M
    """,
    "V": """
    r; r; $V - $V; $V.applyfunc(tanh); $M*Inverse($P)*$M.T*$V; A[:, :1]; Transpose($M*$M.T)*$V/9
    FunctionMatrix(n, 1, Lambda((i, j), $E)); (Identity(n) + r*r.T/9)**2*$V
    """,
    "P": "Identity(m) + A.T*A/9",
    "X": "s*$E; s.cross(s.applyfunc(sin)); s*s.T*$E; (s*sin(s.dot(s))).jacobian(s)",
}
_RULES = {key: re.split(r"; |\n +", text.strip()) for key, text in _GRAMMAR.items()}


def written(rng, depth, symbol="F", bound=frozenset()):
    """A formula. Matrices see no outer index, and at depth 0 it takes the shortest way out."""
    bound = frozenset() if symbol in "MVP" else bound
    while True:
        rule = rng.choice(_RULES[symbol])
        indices = set(re.findall(r"\b[ijk]\b", rule))
        binds = re.search(r"Sum|\bProduct|Lambda", rule)
        goes_on = re.search(r"\$[^I]" if symbol in "EMV" else rf"\${symbol}", rule)
        if (binds or indices <= bound) and (depth > 0 or not goes_on):
            break
    inner = lambda hole: f"({written(rng, depth - rng.randint(1, 2), hole[1], bound | indices)})"
    return re.sub(r"\$(\w)", inner, rule)


@functools.lru_cache(256)
def _parsed(text):
    try:
        return sp.sympify(eval(text, vars(sp) | LEAVES | {x.name: x for x in _INTEGERS}))
    except Exception as error:
        raise ValueError("SymPy does not make this.") from error


def function(text, names):
    return sg.function({name: LEAVES[name] for name in names}, _parsed(text))


def shape_of(name):
    """The shape of the argument, in which a column is a vector."""
    return [size for size in getattr(LEAVES[name], "shape", ()) if size != 1]


def evaluate(xp, text, values):
    known, formula = {}, _parsed(text)
    lead = np.broadcast_shapes(*[np.shape(x) for name, x in values.items() if not shape_of(name)])
    for name, value in values.items():
        leaf, shape = LEAVES[name], shape_of(name)
        for size, length in zip(shape, np.shape(value), strict=bool(shape)):
            if known.setdefault(size, size if size == 3 else length) != length:
                raise ValueError("The sizes differ.")
        known |= dict(zip(leaf, value)) if name == "s" else {leaf: value}
    if lead and (formula.is_Matrix or formula.has(sp.MatrixExpr)):
        raise ValueError("Only scalar formulas are broadcast here.")
    result = _Evaluator(xp, known, len(lead))(formula)
    if not formula.is_Matrix:
        return result + xp.zeros(lead)
    return result[:, 0] if formula.shape[1] == 1 else result


def _product(a, b):
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    if len(a) * np.size(b) > 10**7:
        raise MemoryError
    return a @ b


_FOLDS = {"Add": operator.add, "MatAdd": operator.add, "Mul": operator.mul, "And": operator.and_}
_FOLDS |= {"HadamardProduct": operator.mul, "Or": operator.or_, "Mod": operator.mod}
_FOLDS |= {"MatMul": _product}
_FOLDS |= {"Pow": lambda a, b: (1.0 * a) ** b, "KroneckerDelta": lambda a, b: 1.0 * (a == b)}
_FOLDS |= {"DotProduct": lambda a, b: (a * b).sum(), "HadamardPower": operator.pow}
_NAMES = {"Max": "maximum", "Min": "minimum", "Abs": "abs", "atan": "arctan", "ITE": "where"}
_NAMES |= {"Not": "logical_not", "Identity": "eye", "Trace": "trace", "Transpose": "transpose"}
_NAMES |= {"Heaviside": "heaviside", "ceiling": "ceil", "Equality": "equal"}
_NAMES |= {"Unequality": "not_equal", "StrictLessThan": "less", "LessThan": "less_equal"}
_NAMES |= {"StrictGreaterThan": "greater", "GreaterThan": "greater_equal"}
_NAMES |= {name: name for name in ("sin", "cos", "tanh", "exp", "log", "floor", "sign")}


class _Evaluator:
    """Each index is an array along a new first axis. `live` is where the value is used."""

    def __init__(self, xp, known, rank=0, live=np.True_):
        self.xp, self.known, self.rank, self.live = xp, known, rank, live

    def __call__(self, e):
        xp, kind = self.xp, type(e).__name__
        if isinstance(e, sp.MatrixBase):
            return xp.stack([self(x) + 0.0 for x in e]).reshape(e.shape)
        if e.is_Number or e in (sp.true, sp.false):
            return int(e) if e.is_Integer else float(e) if e.is_Number else np.bool_(bool(e))
        if e in self.known:
            return self.known[e][:, None] if e.is_Matrix and e.cols == 1 else self.known[e]
        if kind in _FOLDS:
            return functools.reduce(_FOLDS[kind], map(self, e.args))
        if kind in _NAMES:
            apply, args = getattr(xp, _NAMES[kind]), [self(x) for x in e.args]
            return functools.reduce(apply, args) if kind in ("Max", "Min") else apply(*args)
        match kind, e.args:
            case "Indexed" | "MatrixElement", [base, *position]:
                return self.read(self(base), [xp.asarray(self(x)).astype(int) for x in position])
            case "Sum" | "Product", [body, *limits]:
                return self.loop(kind, body, limits)
            case "Piecewise", branches:
                return self.choose(branches)
            case "Derivative", _ if (done := e.expr.diff(*e.variable_count)) != e:
                return self(done)
            case "Inverse" | "Determinant", [matrix, *_]:
                return getattr(xp.linalg, kind[:3].lower())(self(matrix))
            case "MatPow", [matrix, power] if power > 0:
                return functools.reduce(operator.matmul, [self(matrix)] * power)
            case "DiagMatrix", [vector]:
                return xp.diag(self(vector)[:, 0])
            case "MatrixSlice", [matrix, rows, columns]:
                return self(matrix)[slice(*map(self, rows)), slice(*map(self, columns))]
            case "ElementwiseApplyFunction", [f, matrix]:
                return _Evaluator(xp, {f.variables[0]: self(matrix)})(f.expr)
            case "FunctionMatrix", [rows, columns, f]:
                grid = np.indices((self(rows), self(columns)))
                inner = _Evaluator(xp, self.known | dict(zip(f.variables, grid)), 2)
                return inner(f.expr) + xp.zeros(grid[0].shape)
        raise ValueError(f"No rule for {kind}.")

    def read(self, array, position):
        is_numpy, array = getattr(self.xp, "module", np) is np, self.xp.asarray(array)
        for x, length in zip(position, array.shape if is_numpy else ()):
            if np.any(self.live & ((x < -length) | (x >= length))):
                raise IndexError
        return array[tuple(x % max(length, 1) for x, length in zip(position, array.shape))]

    def choose(self, branches):
        if not branches:
            return np.nan
        holds = self(branches[0].cond)
        first, rest = (
            _Evaluator(self.xp, self.known, self.rank, self.live & x) for x in (holds, ~holds)
        )
        return self.xp.where(holds, first(branches[0].expr), rest.choose(branches[1:]))

    def loop(self, kind, body, limits):
        if not limits:
            return self(body)
        index, *bounds = limits[-1]
        low, high = map(_Evaluator(np, self.known), bounds)
        values = np.arange(int(np.min(low, initial=0)), int(np.max(high, initial=-1)) + 1)
        values = values.reshape(-1, *[1] * self.rank)
        inside = (low <= values) & (values <= high)
        if values.size * np.size(self.live) > 20_000:
            raise MemoryError
        inner = _Evaluator(self.xp, self.known | {index: values}, self.rank + 1, self.live & inside)
        terms = self.xp.where(inside, inner.loop(kind, body, limits[:-1]), float(kind != "Sum"))
        return terms.sum(0) if kind == "Sum" else terms.prod(0)
