"""Small random programs, as source text.

Statements are templates. `<s>` in one stands for a random scalar expression, `<v:3>` for a vector
of length 3, and so on: each is a method of `Writer`. `$` is the name that it declares.

What a loop feeds back is bounded, and thresholds are odd numbers, so that rounding decides nothing.
"""

import copy
import random
import re
import textwrap
from typing import NamedTuple

import numpy as np


class Program(NamedTuple):
    #: A module that defines `f`.
    source: str
    #: For each call: a statement that runs in the module before it, and the arguments.
    calls: tuple

    def __str__(self):
        lines = [self.source]
        for change, (x, *rest) in self.calls:
            arguments = ", ".join([f"np.array({x})", *map(repr, rest)])
            lines += [*filter(None, [change]), f"f({arguments})"]
        return "\n".join(lines)


#: What a program may capture: its definition, and the ways in which it changes between calls.
_OUTSIDE = {
    "C": ("C = 0.7", ["C = <c>", "C += 0.25", "C = 2", "C = np.float64(<c>)"]),
    "K": ("K = 2", ["K = 1", "K = 0", "K = (K + 1) % 3"]),
    "STEPS": ("STEPS = 14", ["STEPS += 1", "STEPS = 3", "STEPS = 0"]),
    "FLAG": ("FLAG = True", ["FLAG = not FLAG"]),
    "GV": ("GV = G[::-1]", ["GV[0] = <c>", "GV = GV.copy()", "GV = G"]),
    "G": (
        "G = np.cos(np.arange(<n>) * 1.3)",
        ["G[1] = <c>", "G *= -0.9", "G = G + 0.3", "G = G[::-1]", "G[:] = <c>"],
    ),
    "GM": (
        "GM = np.sin(np.arange(9.0)).reshape(3, 3)",
        ["GM[1, 1] = <c>", "GM = GM.T", "GM[0] += 0.4", "GM = GM * 0.5"],
    ),
    "IDX": ("IDX = np.array([2, 0, 2])", ["IDX[0] = 1", "IDX = IDX[::-1] - 1", "IDX[:] = 0"]),
    "MASK": ("MASK = np.arange(<n>) % 2 == 0", ["MASK[1] = True", "MASK = ~MASK"]),
    "DATA": (
        "DATA = [0.3, -0.8, 0.5]",
        ["DATA[0] = <c>", "DATA.append(<c>)", "DATA = DATA[::-1]", "DATA = DATA * 2 + [0.2] * 9"],
    ),
    "CFG": (
        "CFG = {'a': 0.4, 'w': np.array([0.2, -0.5, 0.9])}",
        ["CFG['a'] = <c>", "CFG['w'][1] = <c>", "CFG['b'] = <c>", "CFG = dict(CFG, a=<c>)"],
    ),
    "P": (
        "P = Box(0.6, np.array([0.5, 0.1, -0.7]))",
        ["P.a = <c>", "P.w[0] = <c>", "P.w = -P.w", "P = Box(<c>, P.w)", "Box.scale = <c>"],
    ),
    "Box": (
        """class Box:
    scale = 0.5
    def __init__(self, a, w):
        self.a, self.w = a, w
    def push(self, t):
        self.a = self.scale * self.a + t
        self.w[0] += t
    @property
    def level(self):
        return self.a * self.scale + self.w[-1]""",
        [],
    ),
    "shape": (
        "def shape(t, a=0.5):\n    return a * math.sin(t)",
        ["def shape(t, a=0.5):\n    return math.cos(a * t)", "shape.__defaults__ = (<c>,)"],
    ),
    "ramp": (
        "def ramp(t):\n    if t < 0.113:\n        return 0.1 * t\n    return math.tanh(t)",
        ["ramp = lambda t: math.atan(t) if t > 0.213 else 0.3", "ramp = np.tanh"],
    ),
    "gain": (
        """def closure(a):
    def gain(t):
        return a * math.tanh(t)
    def tune(b):
        nonlocal a
        a = b
    return gain, tune
gain, tune = closure(0.8)""",
        ["tune(<c>)", "gain, tune = closure(<c>)"],
    ),
    "bump": (
        "def bump(w, t):\n    w[0] += t\n    w *= 0.9\n    return w",
        ["def bump(w, t):\n    w[-1] = t\n    return w.copy()"],
    ),
    "mix": ("def mix(u, w):\n    u += 0.3 * np.sin(w)\n    w[-1] = 0.5 * u[0]", []),
    "GZ": (
        "GZ = np.exp(1j * np.arange(3.0))",
        ["GZ[1] = <c>j", "GZ = GZ.conj()", "GZ.imag *= <c>"],
    ),
    "CZ": ("CZ = 0.3 - 0.6j", ["CZ *= 1j", "CZ = <c>", "CZ = np.complex128(<c>, 0.2)"]),
    "cmath": ("import cmath", []),
    "COUNT": ("COUNT = 0", ["COUNT = 5"]),
    "LOG": ("LOG = []", ["LOG.clear()", "LOG = [0.5]"]),
}
#: The share of programs with lists that are indexed or may grow, and with modes.
TABLES = 0.15
_CAUGHT = ["ValueError", "ZeroDivisionError", "IndexError", "(ValueError, IndexError)", "Exception"]


class Scope:
    """The variables that are set. An array keeps its shape, and an integer stays in its range."""

    def __init__(self, n):
        self.scalars, self.integers, self.arrays = [], {}, {"x": (n,)}
        self.lists, self.dicts, self.boxes, self.functions = [], [], [], []
        self.steps, self.depth, self.in_loop = 1, 0, False


class Writer:
    def __init__(self, seed, is_pure):
        self.random = random.Random(seed)
        self.size = self.pick(3, 4, 4, 5, 6, 14, 15)
        self.scope, self.names, self.nesting = Scope(self.size), 0, 0
        self.has_effects = self.chance(0.15) and not is_pure
        self.has_parameters = self.chance(0.25) and not is_pure
        self.captures = self.chance(0.55)
        self.changes_x = self.has_effects and self.chance(0.2)
        self.left = self.random.randint(2, 7)
        #: Whether it has the complex number `z` and the complex vector `Z` yet.
        self.is_complex = False
        self.will_be_complex = random.Random(f"complex {seed}").random() < 0.2
        self.has_tables = random.Random(f"tables {seed}").random() < TABLES

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, p):
        return self.random.random() < p

    def fill(self, *templates):
        def part(match):
            name, *arguments = match[1].split(":")
            return str(getattr(self, name)(*map(int, arguments)))

        self.nesting += 1
        text = re.sub(r"<([a-z]+(?::\d+)*)>", part, self.pick(*templates))
        self.nesting -= 1
        return text

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def is_leaf(self):
        return self.chance(0.2 + 0.25 * self.nesting)

    # Expressions

    def n(self):
        return self.size

    def c(self):
        return self.pick(-1, 1, 1) * self.random.randint(2, 14) / 10

    def threshold(self):
        return self.pick(-0.413, -0.137, 0.071, 0.293, 0.619)

    def i(self, length):
        """An index that is in range."""
        known = [k for k, bound in self.scope.integers.items() if bound <= length]
        if known and self.chance(0.7):
            return self.pick("{}", "{}", "{}", "{} - 1", "-1 - {}").format(self.pick(*known))
        if self.scope.integers and self.chance(0.6):
            k = self.pick(*self.scope.integers)
            return self.pick(f"{k} % {length}", f"(2 * {k} + 1) % {length}")
        if self.nesting < 4 and self.chance(0.12):
            return self.fill(f"<k> % {length}", f"np.argmax(<view:{length}> + <ties:{length}>)")
        if self.captures and length > 2 and self.chance(0.1):
            return self.pick("K", "IDX[0]")
        return self.random.randrange(-1, length)

    def ties(self, length):
        return f"0.0137 * np.arange({length})"

    def k(self):
        """An integer from a value."""
        return self.fill(
            "int(2.37 * <a> + 0.013)",
            "int(abs(<a>) * 3.1 + 0.013)",
            "math.floor(1.7 * <a> + 0.013)",
            "int(np.sum(<any> > <threshold>))",
        )

    def item(self, is_target=0):
        name, shape = self.pick(*self.arrays(is_target))
        indices = [str(self.i(length)) for length in shape]
        return f"{name}[{self.pick(', ', ', ', '][').join(indices)}]"

    def arrays(self, is_target):
        found = list(self.scope.arrays.items())
        found += [(f"{box}.w", (3,)) for box in self.scope.boxes]
        found += [(f"{own}['w']", (3,)) for own in self.scope.dicts]
        if is_target and not self.changes_x:
            found = found[1:]
        if self.captures and (not is_target or self.has_effects) and self.chance(0.3):
            n = (self.size,)
            found += [("G", n), ("GV", n), ("GM", (3, 3)), ("P.w", (3,)), ("CFG['w']", (3,))]
        return found

    def a(self):
        """A scalar with no operation."""
        scope, options = self.scope, ["<item>"] * 4 + self.scope.scalars[-4:] * 2
        options += [f"{own}[{self.pick(0, -1, -1)}]" for own in scope.lists]
        options += [f"{own}['a']" for own in scope.dicts]
        options += [f"{own}.{self.pick('a', 'level')}" for own in scope.boxes]
        options += [f"(0.1 * {k})" for k in list(scope.integers)[-1:]]
        options += ["p"] * self.has_parameters
        if self.captures and self.chance(0.2):
            options = ["C", "C", "P.a", "P.level", "CFG['a']", "CFG.get('b', 0.2)", "DATA[-1]"]
            options += ["sum(DATA)", *["(0.1 * COUNT)", "(0.1 * len(LOG))"] * self.has_effects]
        return self.fill(*options)

    def b(self):
        """A scalar of size 1 or so, whatever the variables hold."""
        return self.fill(
            *["math.sin(<s>)", "np.tanh(<s>)", "math.cos(<s>)", "math.atan(<s>)", "np.sin(<s>)"],
            *["min(max(<s>, -0.913), 0.887)", "1 / (1 + <a> ** 2)", "math.exp(-abs(<s>))"],
            *["shape(<s>)", "ramp(math.sin(<s>))", "gain(<s>)"] * self.captures,
            *["<w>.real", "<w>.imag", "abs(<w> + 1.3)", "cmath.phase(<w> + 2.1)"] * self.is_complex,
        )

    def z(self):
        """A complex scalar."""
        if self.is_leaf():
            return self.fill(
                *["z", "Z[<i:3>]", "complex(<a>, <a>)", "(<a> + <c>j)"] * 2,
                *["CZ", "GZ[<i:3>]"] * self.captures,
            )
        return self.fill(
            *["(<z> + <z>)", "<z> * <w>", "(<z> - <s>)", "(<z>).conjugate()", "<z> / (<w> + 2.1)"],
            *["(<z> if <test> else <s>)", "np.sum(<wave>)", "np.vdot(Z, <wave>)", "(<w> ** 3)"],
            *["cmath.sqrt(<w> - 2.1j)", "np.log(<w> + 2.1j)", "(<w> + 2.1) ** <b>", "(-<z>)"],
        )

    def w(self):
        """A complex scalar of size 1 at most."""
        z = self.z()
        return self.fill(
            "np.exp(1j * <s>)",
            "cmath.rect(0.8, <s>)",
            f"(lambda u: u / (1 + abs(u) ** 2))({z})",
            f"(0.6 * np.tanh(<b> * 0.6j + ({z}).real))",
        )

    def wave(self):
        """A complex vector of length 3."""
        return self.fill(
            *["Z", "Z[::-1]", "Z.conj()", "(Z * <w>)", "np.exp(1j * <view:3>)", "np.fft.ifft(Z)"],
            *["np.array([<w>, <b>, 1j])", "np.where(Z.real > <threshold>, Z, <b>)"],
            *["GZ"] * self.captures,
        )

    def s(self):
        if self.is_leaf():
            return self.a()
        return self.fill(
            *["(<s> + <s>)", "(<s> - <c>)", "<a> * <b>", "<c> * <s>", "<b>", "<a> * <b>"] * 2,
            *["abs(<s>)", "max(<s>, <s>)", "min(<s>, <c>)", "float(<s>)", "math.hypot(<s>, 1.0)"],
            *["(<s> if <test> else <s>)", "(<s> if <test> else 0)", "(<test> and <a> or <c>)"],
            *["np.sum(<any>)", "sum(<any>)", "max(<any>)", "<any>.min()", "np.mean(<any>)"],
            *["<view:3> @ np.sin(<v:3>)", "0.1 * <k>", "(<test>) * <a>", "<masked>", "<summed>"],
            *[f"{own}(<s>)" for own in self.scope.functions] * 4,
            *[f"sum({own}) / len({own})" for own in self.scope.lists] * 2,
        )

    def masked(self):
        v = self.view(self.length())
        return self.fill(f"np.sum({v}[{v} > <threshold>])", f"np.sin({v}[{v} < <threshold>]).sum()")

    def summed(self):
        outer = self.enter()
        head = self.head()
        condition = self.fill("", "", " if <test>")
        text = self.fill(f"sum(<b> {head}{condition})", f"np.sum([<b> {head}{condition}])")
        self.scope = outer
        return f"0.2 * {text}"

    def test(self):
        options = ["<a> > <threshold>", "<s> < <threshold>", "<a> <= <a> + <threshold>"] * 3
        options += ["-0.413 < <a> < 0.619", "np.any(<any> > 0.871)", "<k> == 1"]
        if self.nesting < 3:
            options += ["(<test> and <test>)", "(<test> or <test>)", "(not <test>)"]
        for k in list(self.scope.integers)[-2:]:
            options += [f"{k} % 2 == 0", f"{k} > {self.pick(0, 1, 7)}", f"{k} == 2"]
        options += ["FLAG", "C > 0.613"] * self.captures + ["m > 1"] * self.has_parameters
        return self.fill(*options)

    def length(self, is_target=0):
        _, shape = self.pick(*self.arrays(is_target))
        return self.pick(*shape, *shape, 2, min(3, max(shape)))

    def any(self):
        return self.view(self.length())

    def view(self, length, is_target=0):
        """A vector that shares its memory with a variable, if one is large enough."""
        options = []
        for name, shape in self.arrays(is_target):
            lines = [(name, shape[0])] * 3
            if len(shape) == 2:
                rows, columns = shape
                lines = [(f"{name}[<i:{rows}>]", columns), (f"{name}[:, <i:{columns}>]", rows)]
                lines += [(f"{name}.T[<i:{columns}>]", rows)]
                flat = self.pick(".ravel()", ".reshape(-1)", ".T.ravel()", ".flatten()")
                lines += [(name + flat, rows * columns)]
                lines += [(f"np.einsum('ii->i', {name})", rows)] * (rows == columns)
            options += [(text, own) for text, own in lines if own >= length]
        if not options:
            return f"np.linspace(-0.5, 0.9, {length})"
        text, own = self.pick(*options, *[pair for pair in options if pair[1] == length] * 2)
        if own == length:
            return self.fill(text) + self.pick("", "", "", "", "[:]", "[::-1]")
        step = self.pick(1, 1, 2 if 2 * length - 1 <= own else 1)
        span = step * (length - 1) + 1
        start = self.random.randint(0, own - span)
        cut = f"[{start or ''}:{start + span}{':2' * (step == 2)}]"
        moving = [k for k, bound in self.scope.integers.items() if bound + length - 1 <= own]
        if moving and self.chance(0.5):
            cut = f"[{moving[-1]}:{moving[-1]} + {length}]"
        return self.fill(text) + self.pick(cut, cut, cut + "[::-1]", f"[-{length}:]")

    def target(self, length):
        return self.view(length, 1)

    def v(self, length):
        if self.is_leaf():
            return self.view(length)
        return self.new(length)

    def new(self, length):
        """A vector with memory of its own."""
        v = f"<v:{length}>"
        options = [f"np.sin({v})", f"{v} * <b>", f"({v} + <s>)", f"0.5 * ({v} - {v})"] * 2
        options += [f"np.where({v} > <threshold>, {v}, <s>)", f"np.maximum({v}, <c>)"]
        options += [f"np.cumsum({v}) / {length}", f"np.roll({v}, 1)", f"np.array({v})"]
        if length <= 3:
            options += [f"np.array([{', '.join(['<s>'] * length)}], float)"] * 2
        if length == 3:
            options += ["np.tanh(<matrix:3:3> @ <v:3>)", "<view:3>[<fancy>]"]
        return f"({self.fill(*options)})" if self.nesting > 1 else self.fill(*options)

    def fancy(self):
        return self.pick("[0, 2, 0]", "[2, 1, 0]", "np.array([-1, 2, 1])", *["IDX"] * self.captures)

    def matrix(self, rows, columns):
        known = [k for k, shape in self.arrays(0) if shape == (rows, columns)]
        known += [f"{k}.T" for k, shape in self.arrays(0) if shape == (columns, rows)]
        return self.fill(*known * 2, f"np.outer(<v:{rows}>, np.cos(<view:{columns}>))")

    # Statements

    def enter(self):
        outer, self.scope = self.scope, copy.copy(self.scope)
        vars(self.scope).update({k: copy.copy(own) for k, own in vars(outer).items()})
        return outer

    def block(self, most=2, last=None):
        outer = self.enter()
        self.scope.depth += 1
        lines = [self.statement() for _ in range(self.random.randint(not last, most))]
        lines += [last()] if last else []
        if self.chance(0.04):  # What follows may find a variable unset.
            outer.scalars = self.scope.scalars
        self.scope = outer
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self):
        self.left -= 1
        kinds = [self.define] * 2 + [self.assign] * 3 + [self.store] * 5 + [self.alias] * 2
        kinds += [self.turn] * 10 * self.is_complex
        kinds += [self.contain] * 2 + [self.effect] * 3 * self.has_effects
        if self.scope.depth < 3 and self.left > -2:
            kinds += [self.loop] * (6 if self.scope.depth == 0 else 2) + [self.branch] * 3
            kinds += [self.jump] * (3 if self.scope.in_loop else 1)
            kinds += [self.attempt, self.pick(self.repeat, self.closure, self.risk)]
            kinds += [self.idiom] * 3 * (self.scope.steps == 1)
            kinds += [self.table] * 20 * (self.scope.steps == 1 and self.has_tables)
        return self.pick(*kinds)()

    def declare(self, shape, *templates):
        name = self.name("v" if len(shape) == 1 else "M")
        text = self.fill(*templates).replace("$", name)
        self.scope.arrays[name] = shape
        return text

    def define(self):
        if self.chance(0.25):
            text, name = self.fill("<s>", "<s>", "0.0", "0", "<c>"), self.name("s")
            self.scope.scalars.append(name)
            return f"{name} = {text}"
        if self.chance(0.3):
            shape = r, c = self.pick((3, 3), (3, 3), (2, 3), (3, 2), (self.size, 3))
            return self.declare(
                shape,
                *[f"$ = np.zeros({shape})", f"$ = np.ones({shape}, order='F')"],
                *[f"$ = <matrix:{r}:{c}>.copy()", f"$ = np.sin(<matrix:{r}:{c}>)"],
                f"$ = np.empty({shape})\n$[:] = <v:{c}>",
            )
        n = self.pick(self.size, self.size, self.size, 3, 4, 16)
        if n == self.size and self.chance(0.5):
            return self.declare(
                (n,),
                *["$ = x.copy()", "$ = np.array(x)", "$ = np.zeros_like(x)", "$ = np.sin(x)"],
                *["$ = np.zeros(len(x))", "$ = np.asarray([t * <b> for t in x])"],
                "$ = np.empty(len(x))\nfor j in range(len(x)):\n    $[j] = x[j - 1] * <b>",
            )
        return self.declare((n,), f"$ = np.zeros({n})", f"$ = <new:{n}>", f"$ = np.full({n}, <c>)")

    def assign(self):
        s, t = self.pick(*self.scope.scalars), self.pick(*self.scope.scalars)
        return self.fill(
            *[f"{s} += <b>", f"{s} -= <c> * <b>", f"{s} = 0.5 * {s} + <b>", f"{s} = <b>"] * 2,
            *[f"{s} *= 0.9 * <b>", f"{s}, {t} = {t}, <b>", f"{s} = max({s}, <b>)", f"{s} = <a>"],
        )

    def store(self):
        n = self.length(1)
        t, v, view = f"<target:{n}>", f"np.sin(<v:{n}>)", f"<view:{n}>"
        same = self.target(n)
        options = ["<item:1> = <b>", "<item:1> += <b>", "<item:1> *= <b>", "<item:1> = <a>"] * 2
        options += [f"{t}[:] = {view}", f"{t}[:] = <b>", f"{t}[...] += {v}", f"{t}[:] *= <b>"]
        options += [f"np.multiply({view}, 0.7, out={t})", f"np.sin({view}, out={t})"]
        options += [f"{same}[{same} > <threshold>] = <b>", f"{t}[{view} < <threshold>] *= <b>"]
        options += ["<target:3>[<fancy>] = np.sin(<v:3>)", "<target:3>[<fancy>] += <b>"]
        options += ["np.add.at(<target:3>, <fancy>, np.sin(<v:3>))", f"{t}.fill(<b>)"]
        options += [f"bump({t}, <b>)", f"mix({t}, {t})"]
        options += [f"{t}[MASK] = <b>"] * (self.captures and n == self.size)
        name, shape = self.pick(*self.arrays(1))
        if len(shape) == 2:
            options += [f"np.fill_diagonal({name}, <b>)", f"{name} += np.sin(<v:{shape[1]}>)"] * 2
            options += [f"{name}[...] = {name}.T"] * 2 * (shape[0] == shape[1])
            options += [f"{name}[[0, 1]] = {name}[[1, 0]]", f"{name}.T[1:, ::2] *= <b>"]
        else:
            options += [f"{name} += np.sin(<v:{shape[0]}>)", f"{name} *= <b>"] * 2
            options += [f"{name}[1:] -= 0.1 * {name}[:-1]"]
            options += [f"{name}[0], {name}[-1] = {name}[-1], {name}[0]"]
        if self.scope.integers:
            k = self.pick(*self.scope.integers)
            options += [f"{t}[:{k}] *= 0.9", f"{t}[{k}:] += <b>"]
        return self.fill(*options)

    def turn(self):
        """A statement that changes a complex variable."""
        return self.fill(
            *["z += <w>", "z = 0.5 * z * <w> + <b>", "z = <w> if <test> else z.real"],
            *["Z[<i:3>] = <w>", "Z[<i:3>] += <b>", "Z *= <w>", "Z[1:] = Z[:-1] * <w>"],
            *["Z.real = np.sin(<v:3>)", "Z.imag[<i:3>] += <b>", "Z[<fancy>] = <w>"],
            *["Z = 0.5 * (Z + <wave>)", "Z[Z.imag > <threshold>] = <w>", "z, Z[0] = Z[1], z"],
            *["<target:3>[:] = np.sin(<wave>.imag)", "bump(Z.imag, <b>)"],
        )

    def alias(self):
        own = list(self.scope.arrays.items())[1:]
        a, shape = self.pick(*own)
        others = [name for name, other in own if other == shape and name != a]
        if others and self.chance(0.6):
            b = self.pick(*others)
            return self.fill(
                *[f"{a}, {b} = {b}, {a}"] * 3,
                *[f"{a} = {b}", f"{a} = {a} if <test> else {b}", f"{a}, {b} = np.sin({b}), {a}"],
            )
        if self.chance(0.25):
            return self.fill(f"{a} = np.sin({a}) + <b>", f"{a} = {a}[::-1]", f"{a} = {a}.copy()")
        if len(shape) == 2 and self.chance(0.4):
            return self.declare(shape[::-1], f"$ = {a}.T", f"$ = {a}.reshape({shape[::-1]})")
        if shape in ((4,), (6,), (14,), (16,)) and self.chance(0.3):
            return self.declare((shape[0] // 2, 2), f"$ = {a}.reshape(-1, 2)")
        n = self.length(1)
        t = f"<target:{n}>"
        return self.declare(
            (n,),
            *[f"$ = {t}", f"$ = {t}", f"$ = np.asarray({t})", f"$ = bump({t}, <b>)"],
            *[f"$ = {t} if <test> else {t}", f"$ = {t} if <test> else <new:{n}>"],
        )

    def contain(self):
        scope, options = self.scope, []
        for own in scope.lists:
            options += [f"{own}.append(<b>)", f"{own}.append(0.5 * {own}[-1] + <b>)"] * 2
            options += [f"{own}[<i:1>] = <b>", f"{own} += [<b>, <c>]", f"{own} = {own}[-2:]"]
            options += [f"{own}.append(<b>)\n{self.pick(*scope.scalars)} = {own}.pop(0)"]
        for own in scope.dicts:
            options += [f"{own}['a'] += <b>", f"{own}['b'] = {own}.get('b', 0.1) + <b>"] * 2
            options += [f"{own}['w'] = <target:3>", f"{own}.update(a=<b>)"]
        for own in scope.boxes:
            options += [f"{own}.push(<b>)", f"{own}.a += <b>"] * 2 + [f"{own}.w = <target:3>"]
        if options and self.chance(0.85):
            return self.fill(*options)
        names, prefix, template = self.pick(
            *[(scope.lists, "L", self.pick("[<s>]", "[0.0]", "list(<view:3>)", "[<c>] * 3"))] * 2,
            (scope.dicts, "D", "{'a': <s>, 'w': <target:3>}"),
            (scope.boxes, "B", "Box(<s>, <target:3>)"),
        )
        text = self.fill(template)
        names.append(self.name(prefix))
        return f"{names[-1]} = {text}"

    def effect(self):
        return self.fill(
            *["COUNT += 1", "COUNT += 1", "LOG.append(<s>)", "LOG.append(1)", "P.a = <b>"],
            *["LOG.append(<any>.copy())", "CFG['n'] = CFG.get('n', 0) + 1", "G[<i:3>] += <b>"],
            *["P.push(<b>)", "DATA[0] = <b>"],
        )

    def head(self):
        """`for ... in ...`, whose variables come into the scope."""
        scope, i, t = self.scope, self.name("i"), self.name("t")
        most = 20 if scope.steps <= 4 else self.pick(4, 4, 14) if scope.steps <= 20 else 2
        n = min(most, self.pick(2, 3, 4, 13, 14, 16, 20, self.size, self.size))
        ranges = [f"range({n})"] * 4 + [f"range(1, {n})", f"range({n - 1}, -1, -1)"]
        ranges += [f"range(0, {n}, 2)", f"reversed(range({n}))"]
        ranges += ["range(len(x))"] * 4 * (n == self.size)
        options = [(f"{i} in {own}", n, False) for own in ranges]
        for k, bound in scope.integers.items():
            if bound <= most:
                options += [(f"{i} in range({k})", bound, False)] * 3
                options += [(f"{i} in range({k} + 1, {bound})", bound, False)] * 3
        options += [(f"{i} in range(<k> % 4)", 3, False)]
        options += [(f"{i} in range(m)", 3, False)] * 2 * self.has_parameters
        if self.captures and most == 20:
            options += [(f"{i} in range(STEPS)", 20, False), (f"{t} in DATA", 0, True)]
        w = min(self.length(), most)
        options += [
            (f"{t} in <view:{w}>", 0, True),
            (f"{i}, {t} in enumerate(<v:{w}>)", w, True),
        ] * 2
        options += [(f"{i}, {t} in zip(range({n}), <view:{w}>)", min(n, w), True)]
        options += [(f"{t}, _ in zip(<view:{w}>, x)", 0, True)]
        template, bound, has_item = self.pick(*options)
        text = self.fill(template)
        scope.steps *= bound or w
        scope.integers |= {i: bound} if bound else {}
        scope.scalars += [t] * has_item
        return f"for {text}"

    def loop(self):
        outer = self.enter()
        matrices = [(k, shape) for k, shape in self.arrays(1) if len(shape) == 2]
        if matrices and self.scope.steps <= 4 and self.chance(0.2):
            (name, shape), row = self.pick(*matrices), self.name("row")
            head, self.scope.arrays[row] = f"for {row} in {name}", shape[1:]
            self.scope.steps *= shape[0]
        else:
            head = self.head()
        self.scope.in_loop = True
        text = f"{head}:\n{self.block(3)}"
        self.scope = outer
        return text + (f"\nelse:\n{self.block(1)}" if self.chance(0.3 * ("break" in text)) else "")

    def repeat(self):
        """A `while` that a counter bounds."""
        k, n = self.name("k"), self.pick(2, 3, 5, 15) if self.scope.steps <= 4 else 2
        head = self.fill(f"{k} < {n}", f"{k} < {n} and <test>", f"<test> and {k} < {n}", "True")
        stop = f"    if {k} >= {n}:\n        break\n" * (head == "True")
        self.scope.integers[k] = n + 1
        outer = self.enter()
        self.scope.in_loop, self.scope.steps = True, outer.steps * n
        text = f"{k} = 0\nwhile {head}:\n{stop}    {k} += 1\n{self.block()}"
        self.scope = outer
        return text

    def branch(self):
        text = f"if {self.test()}:\n{self.block()}"
        text += f"\nelif {self.test()}:\n{self.block(1)}" if self.chance(0.2) else ""
        return text + (f"\nelse:\n{self.block()}" if self.chance(0.5) else "")

    def jump(self):
        options = ["return <s>", "return <s>", "return <c>", "raise ValueError('no')"]
        options += ["break", "continue"] * 4 * self.scope.in_loop
        return f"if {self.test()}:\n{self.block(1, lambda: self.fill(*options))}"

    def risk(self):
        """A statement that raises at some points."""
        s = self.pick(*self.scope.scalars)
        return self.fill(
            *[f"{s} = math.sin(math.log(<s> + 0.413))", f"{s} += math.sqrt(<b> + 0.293)"],
            *[f"{s} += <b> / <k>", f"{s} = math.sin(1.0 / float(max(<a> - 0.071, 0.0)))"],
            *[f"{s} = <view:3>[<k> + 1]", f"{s} += [0.3, <b>][<k>]", "<target:3>[<k> + 1] = <b>"],
            *[f"{s} += math.log(<a> + 0.413) > 0", f"{s} = math.atan(1 / max(<a> - 0.071, 0.0))"],
            *["assert <a> < 0.871", "assert <test>, 'no'", f"{s} += math.acos(1.3 * <b> + 0.013)"],
        )

    def attempt(self):
        text = f"try:\n{self.block(1, self.risk)}"
        if self.chance(0.4):
            text += f"\n{self.block(1)}"
        if self.chance(0.12):
            return f"{text}\nfinally:\n{self.block(1)}"
        last = (lambda: self.fill("return <s>", "return 10.0")) if self.chance(0.3) else None
        text += f"\nexcept {self.pick(*_CAUGHT, 'Exception', 'Exception')}:\n{self.block(1, last)}"
        return text + (f"\n{self.pick('else', 'finally')}:\n{self.block(1)}" * self.chance(0.3))

    def idiom(self):
        """Code in which it matters which objects are the same, or what type a number has.

        `@` is the head of a loop, and `#` a scalar variable.
        """
        s, n = self.pick(*self.scope.scalars), self.length(1)
        outer = self.enter()
        head = self.head()
        templates = [
            "$ = []\n@:\n    $w[-1] += <b>\n    $.append($w)\n# += 0.1 * weigh($)",
            "$ = [$w]\n@:\n    $.append(np.sin($[-1]) + <b>)\n$[-1][0] = 0.2\n# += weigh($)",
            "$ = [0.1]\n@:\n    if <test>:\n        $.append(<b>)\n# += weigh($)",
            "$ = $b = [0.1, 0.2]\n@:\n    $[0] += <b>\n    $ = [$[1], $[0]]\n# += weigh($ + $b)",
            "$, $b = [0.1], [0.2]\n@:\n    ($ if <test> else $b)[0] += <b>\n# += $[0] - $b[0]",
            "$, $b = {'a': 0.1}, {'a': 0.2}\n@:\n    $['a'] += <b>\n    $, $b = $b, $\n# += $['a']",
            "$ = $w\n@:\n    $[0] += <b>\n    $ = np.sin($)\n# += weigh($)",
            "$ = $w.copy()\n@:\n    $[1:] = np.sin($w[:-1]) + <b>\n    $, $w = $w, $\n# += $[1]",
            "$ = np.sin($w)\n@:\n    if <test>:\n        $ = $w\n    $w[0] += <b>\n# += $[0]",
            "$ = None\n@:\n    if $ is None or <test>:\n        $ = <b>\n# += $ or 0.3",
            "$ = 0\n@:\n    if <test>:\n        $w[$ % 2] = <b>\n        $ += 1\n# += 0.1 * $",
            "$ = np.array([0, 0])\n@:\n    $[<i:2>] += 2.37 * <b> + 0.013\n# += weigh($)",
            "$ = 1\n@:\n    $ = $ * 37 + bool(<test>)\n# += $ % 7",
            "$ = [0.1]\n@:\n    $ = [0.5 * $[0] + <b>, *$[:2]]\n# += weigh($)",
            "$ = []\n@:\n    $b = <b>\n    $.append(lambda: $b)\n# += sum(h() for h in $)",
            "$ = {}\n@:\n    $[<test>] = <b>\n# += $.get(True, 0.1) + len($)",
            "@:\n    $ = <b>\n    if <test>:\n        break\n# += $",
        ]
        text = self.fill(*templates)
        self.scope = outer
        text = f"$w = {self.target(n)}\n{text}" if "$w" in text else text
        return text.replace("@:", f"{head}:").replace("#", s).replace("$", self.name("z"))

    def table(self):
        """As `idiom`, for lists that are indexed or may grow, and for modes."""
        s, outer = self.pick(*self.scope.scalars), self.enter()
        head = self.head()
        grid = self.pick(
            "[[0] * 3 for _ in range(3)]", "[[0.1] * 3] * 3", "[[<c>, 0, #], $r, $r[:]]"
        )
        read = self.pick("$[<i:3>][<i:3>]", "sum($[<i:3>])", "$r[<i:3>]", "max($[<i:3>][1:])")
        write = self.pick("$[<i:3>][<i:3>]", "$[<i:3>][<i:3>]", "$r[<i:3>]", "$[1][0]")
        other = self.pick(
            *["$r = $[<i:3>]", "$r = $[<i:3>][:]", "$r = list($r)", "$[0], $[2] = $[2], $[0]"],
            *["$r[:] = $[<i:3>]", "$[<i:3>] = $r", "$r = [<b> for _ in $r]", "pass", "pass"],
        )
        lines = [f"{write} = 0.5 * math.sin({read}) + <b>", other, f"{write} += <b>"]
        self.random.shuffle(lines)
        lines[0] = self.pick("", "if <test>: ") + lines[0]
        body = "".join(f"\n    {line}" for line in lines)
        use = self.pick(
            *[
                "sum($) / len($)",
                "max($)",
                "$[0] * $[-1]",
                "np.std($)",
                "np.sin(np.array($)).sum()",
            ],
            *["sum(k * u for k, u in enumerate($))", "$.pop() + weigh($)", "weigh($[1:] + $)"],
        )
        mode = self.pick("'on'", "'up'", "None", "<b>")
        text = self.fill(
            *[f"$r = [0.2, 0.3, 1]\n$ = {grid}\n@:{body}\n# += weigh($) + weigh($r)"] * 4,
            f"$ = [0.1]\n@:\n    if <test>:\n        continue\n    $.append(<b>)\n# += {use}",
            f"$ = [0.1] + [<b> {head} for _ in range(2) if <test>]\n# += {use}",
            f"$ = [0.1]\n@:\n    $.append(math.sin($[<i:3> % len($)] + {use}))\n# += weigh($)",
            "$, $b = [0] * 3, [0.2] * 3\n@:\n    $[<i:3>] = math.sin($b[<i:3>]) + <b>\n    "
            + self.pick("$, $b = $b, $", "$b = $[:]", "$b = $", "$b, $ = $, [0.1] * 3")
            + "\n# += weigh($ + $b)",
            f"$ = 'off'\n@:\n    if <test>:\n        $ = {mode}\n    elif $ != 'off' and <test>:\n"
            "        $ = 'off'\n    # += 0.1 * ($ is None) + 0.2 * ($ in ('on', 'up'))\n"
            "# += $ if isinstance($, float) else len($ or 'a')",
        )
        self.scope = outer
        return text.replace("@:", f"{head}:").replace("#", s).replace("$", self.name("z"))

    def closure(self):
        name, s = self.name("h"), self.pick(*self.scope.scalars)
        text = self.fill(
            f"{name} = lambda u: math.sin(u + <a>)",
            f"def {name}(u):\n    nonlocal {s}\n    {s} = 0.5 * {s} + math.sin(u)\n    return {s}",
            f"def {name}(u):\n    if u > <threshold>:\n        return <b>\n"
            "    <item:1> += math.sin(u)\n    return 0.5",
        )
        self.scope.functions.append(name)
        return f"{text}\n{self.pick(*self.scope.scalars)} += math.sin({name}({self.a()}))"

    def result(self):
        """It depends on every variable, and on the order of each array."""
        scope, terms = self.scope, list(dict.fromkeys(self.scope.scalars))
        terms += [f"weigh({own})" for own in [*list(scope.arrays)[1:], *scope.lists]]
        terms += [f"{own}['a'] + {own}.get('b', 0) + weigh({own}['w'])" for own in scope.dicts]
        terms += [f"{own}.a + weigh({own}.w)" for own in scope.boxes]
        terms += ["z.real - 0.7 * z.imag + (weigh(Z) * (1 + 0.6j)).real"] * self.is_complex
        return "return " + " + ".join([*terms, *[f"0.1 * {k}" for k in scope.integers]])

    def function(self):
        n = self.size
        lines = [f"s = {self.fill('<s>', 'x[0]', '0.0', '0')}"]
        self.scope.scalars.append("s")
        lines += [self.declare((n,), "$ = x.copy()", "$ = np.sin(x)", "$ = np.zeros(len(x))")]
        lines += [self.pick(self.define, self.alias, self.contain)()]
        if self.will_be_complex:
            first = self.fill("np.zeros(3, complex)", "np.exp(1j * x[:3])", "x[:3] + 0.3j")
            lines += [f"z, Z = {self.fill('0', '0.4j', 'complex(x[0], x[1])')}, {first}"]
            self.is_complex = True
        while self.left > 0:
            lines.append(self.statement())
        body = "\n".join([*lines, self.result()])
        rebound = [own for own in ("COUNT", "G", "GV", "GM") if re.search(rf"\b{own} .=", body)]
        body = f"global {', '.join(rebound)}\n{body}" if rebound else body
        return f"def f(x{', p, m' * self.has_parameters}):\n{textwrap.indent(body, '    ')}"


_WEIGH = """def weigh(a):
    a = np.ravel(a)
    return a @ np.cos(np.arange(len(a)))"""


def generate(seed, is_pure=False):
    """A pure program has one parameter and no effects, and what it captures does not change."""
    attempts = (Writer(f"{seed} {k}", is_pure) for k in range(1000))
    writer, text = next((w, t) for w in attempts if (t := w.function()).count("\n") < 25)
    parts, changes = [_WEIGH, text], []
    for name, (definition, ways) in _OUTSIDE.items():
        if re.search(rf"\b{name}\b", "\n".join(parts)):
            parts.insert(0, writer.fill(definition))
            changes += [ways] * bool(ways and not is_pure)
    numbers, calls = np.random.default_rng(seed), []
    x = None
    for k in range(writer.pick(3, 4)):
        change = writer.fill(*writer.pick(*changes)) if k and changes and writer.chance(0.8) else ""
        # At the same point, only a guard can tell that something has changed.
        if not (change and writer.chance(0.3)):
            length = writer.size + (k == 3 and writer.chance(0.2))
            x = numbers.uniform(-1.2, 1.2, length).round(4).tolist()
        rest = [writer.pick(0.5, writer.c()), writer.pick(1, 2, 2, 3)] * writer.has_parameters
        calls.append((change, (x, *rest)))
    return Program("\n".join(parts), tuple(calls))
