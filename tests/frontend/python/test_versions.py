"""Source is matched to code, and new syntax is read, on each version of Python."""

import linecache
import sys
import textwrap

import numpy as np
import pytest

import symgrad as sg
from symgrad.frontend.python import handles, source
from tests.transforms.agreement import assert_agrees

PRELUDE = "import copy, dataclasses, functools, itertools, math\nimport numpy as np\n"
X = [0.3, -0.7, 1.1]


def defined(text, folder, shown=None):
    """The `f` of a module whose file has the text `shown`."""
    path, text = folder / "module.py", PRELUDE + textwrap.dedent(text)
    path.write_text(text if shown is None else PRELUDE + textwrap.dedent(shown))
    linecache.checkcache(str(path))
    exec(compile(text, str(path), "exec"), scope := {"__name__": __name__})
    return scope["f"]


#: The first version that has it, whether it is read from its source, and the text.
PROGRAMS = {
    "comprehension_scope": (11, True, "def f(x):\n y = [x * x for x in x]\n return y[0] * x[1]"),
    "comprehension_cells": (
        *(11, True),
        "def f(x):\n return sum(g() for g in [lambda: x[k] ** 2 for k in range(3)])",
    ),
    "comprehension_walrus": (11, True, "def f(x):\n [(s := v * v) for v in x]\n return s"),
    "lambdas_on_a_line": (11, True, "g, f = lambda x: 1.0, lambda x: sum([v**3 for v in x])"),
    "constant_lambda": (
        11,
        True,
        "g, h = lambda: 1.0, lambda: 2.0\nf = lambda x: h() * x[0] * g()",
    ),
    "annotations": (
        *(11, True),
        "def f(x: np.ndarray) -> float:\n def g(v: float) -> float: return v * v\n"
        " y: Missing = g(x[0])\n return y",
    ),
    "super": (
        *(11, True),
        "class A:\n def g(self, x): return x @ x\nclass B(A):\n __k = 2.0\n"
        " def g(self, x): return self.__k * super().g(x)\nf = B().g",
    ),
    "dataclass": (
        *(11, True),
        "@dataclasses.dataclass(frozen=True)\nclass P:\n a: float\n b: float = 2.0\n"
        "def f(x):\n p = dataclasses.replace(P(x[0]), b=x[1])\n return p.a * p.b",
    ),
    "generic": (12, True, "def f[T: float](x: T) -> T:\n return x[0] ** len(T.__name__ * 2)"),
    "generic_inside": (12, True, "def f(x):\n def g[T](v: T) -> T: return v * v\n return g(x[0])"),
    "generic_used": (
        *(12, False),
        "def f(x):\n def g[T](v): return v * len(T.__name__)\n return g(x[0])",
    ),
    "generic_class": (
        *(12, True),
        "class A[T]:\n __k = 3\n def g(self, x: T): return x[0] ** self.__k\nf = A[float]().g",
    ),
    "type_statement": (12, False, "def f(x):\n type V = list[float]\n y: V = x * x\n return y[1]"),
    "f_string": (12, True, """def f(x):\n return {"a 1": x[0] ** 2}[f"{"a"!s}{1:>{2}}"]"""),
    "sumprod": (12, True, "def f(x):\n return math.sumprod(x, (v * v for v in x))"),
    "batched": (12, True, "def f(x):\n return sum(map(math.prod, itertools.batched(x, 2)))"),
    "replace": (
        *(13, True),
        "@dataclasses.dataclass\nclass P:\n a: float\n"
        "f = lambda x: copy.replace(P(1), a=x[0]).a ** 2",
    ),
    "t_string": (14, False, "def f(x):\n return t'{x[0] ** 2} m'.interpolations[0].value"),
    "lazy_annotations": (
        14,
        True,
        "def f(x: Later):\n def g(v: Later): return v * v\n return g(x[0])",
    ),
    "except_list": (
        *(14, True),
        "def f(x):\n try: return {}[0]\n except KeyError, IndexError: return x[0] ** 2",
    ),
    "placeholder": (
        *(14, True),
        "g = functools.partial(lambda a, b: a / b, functools.Placeholder, 3.0)\n"
        "f = lambda x: g(x[0])",
    ),
    "keywords": (
        *(14, True),
        "def f(x):\n return functools.reduce(max, map(pow, x, [2] * 3, strict=True), initial=0.0)",
    ),
    "unpacking": (
        *(15, True),
        "def f(x):\n d = {**{k: x[k]} for k in range(2)}\n"
        " return [*(v, v * v) for v in x][3] * d[0] + sum(*row for row in (x, x * x))",
    ),
    "lazy_import": (
        15,
        True,
        "lazy import numpy as xp\nlazy from math import sin\n"
        "f = lambda x: xp.sum(x * x) * sin(x[0])",
    ),
    "frozendict": (
        15,
        True,
        "D = frozendict(k=2.0)\nf = lambda x: x[0] * D['k']",
    ),
    "fmax": (15, True, "f = lambda x: math.fmax(x[0], math.nan) * math.signbit(x[1])"),
}


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_means_what_python_says(name, has_source, tmp_path, monkeypatch):
    version, is_read, text = PROGRAMS[name]
    if sys.version_info < (3, version):
        pytest.skip(f"needs Python 3.{version}")
    # In NumPy, to spare a kernel for each.
    monkeypatch.setattr(sg.transforms.Transformed, "__call__", interpreted)
    f = defined(text, tmp_path, None if has_source else "")
    assert_agrees(f, X, is_compiled=False)
    if has_source:
        assert ("cannot be read" not in sg.grad(f).explain(np.array(X))) == is_read


def interpreted(self, *args):
    traced = self._read(args, {})
    derived, tables = self._derive(traced)
    r = traced.reading
    values = [*(r.values[node][()] for node in r.inputs), *tables]
    return derived.interpreted(values, derived.checking(False))


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("def f(x):\n if x:\n  x += 1\n  x *= 2\n return x", (" x *=", "x *=")),
        ("def f(x):\n for k in x:\n  k += 1\n  k *= 2\n return k", (" k *=", "k *=")),
        ("def f(x, y):\n return x.real + y", ("x.real + y", "x + y.real")),
        ("def f(x, y):\n return x - y", ("x, y", "x, *, y")),
        ("def f(x):\n return x + 1", ("1", "2")),
        ("def f(x):\n return 1.0", ("1.0", "1")),
    ],
)
def test_source_that_was_edited_is_not_trusted(text, edited, tmp_path):
    f = defined(text, tmp_path, text.replace(*edited))
    assert source.syntax_of(f.__code__, f.__globals__) is None
    f = defined(text, tmp_path)
    assert source.syntax_of(f.__code__, f.__globals__).name == "f"


def test_a_handler_is_no_loop_and_a_comprehension_no_handler(tmp_path):
    text = "def f(x):\n try: x = 1 / x\n except Exception: x = 0\n return x * x + x * x + x"
    code = defined(text, tmp_path).__code__
    assert handles._catches(code) and not handles._has_loops(code)
    code = defined("f = lambda x: [v for v in x]", tmp_path).__code__
    assert handles._has_loops(code) and not handles._catches(code)
