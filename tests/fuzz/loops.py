"""Statements about loops: those that the data end, and those that write a few entries at a time."""

import re

import numpy as np

# Each ends whatever the data. $k counts the steps, $u is the carry, and $i an outer counter.
CONDITIONS = """
$k < xp.sum($a > 0.23) % 4; ($k < 4) & (xp.sum(xp.sin($u)) < 0.83); $k < p % 5; $k <= $i % 4
($k < 5) & xp.any(xp.cos(3 * $u) > 0.23); ($k < 2) | (($k < 5) & (xp.sum($u) > xp.sum($a)))
$k < $u.shape[0]; $k < $h[$i % h.shape[0]] % 4; ($k < 3) & (xp.sum($a) > 0.23); $k < $i
"""
# $n is the length of the axis.
POSITIONS = """
$i % $n; $i % $n; $j % $n; $j % $n; $i % $n - 1; ($i + $j) % $n; (3 * $i + 1) % $n; $i // 2 % $n
0; -1; $h[$i % h.shape[0]] % $n; $n - 1 - $j % $n
"""
# $x is a part of the array, as it is or as it was, and $y a part of any value.
VALUES = """
0.5 * $x + 0.3 * xp.sin($y); 0.7 * xp.sin($x * $y); xp.tanh($y); 0.4 * xp.cos($x) * xp.tanh($X); $X
0.25; xp.where($x > 0.23, xp.sin($y), 0.5 * $X)
"""
GUARDS = "$i % 3 == 1; $i > $j; $y > 0.23; $x < 0.41; ($y > -0.41) & ($j % 2 == 0)"
LAZY = """
xp.where($a > 0.23, xp.box('$r', $a, $b)[0], $c); xp.settled('while', $a, $b)
xp.where(xp.sum($c) > 0.23, xp.box('$r', $a, $b)[1], 0.0); xp.settled('scan', $a, $b)
xp.where($c > 0.23, $a, xp.settled('while', $a, $b)); xp.box('$r', $a, $b)[0]
"""
CONDITIONS, POSITIONS, VALUES, GUARDS, LAZY = (
    re.split(r"; |\n", text.strip()) for text in (CONDITIONS, POSITIONS, VALUES, GUARDS, LAZY)
)


def filled(template, holes):
    """A hole that is callable is filled anew each time."""
    # JAX cannot index NumPy's arrays with a counter.
    template = template.replace("$h", "xp.asarray(h)")
    text = lambda hole: str(hole() if callable(hole) else hole)
    return re.sub(r"\$(\w)", lambda match: text(holes[match[1]]), template)


class LoopWriter:
    """Adds to the lines of the generator's writer."""

    def __init__(self, writer):
        self.w, self.rng, self.counters = writer, writer.rng, []

    def statement(self, depth):
        w, rng, count = self.w, self.rng, len(self.w.names)
        kind = rng.choice(["while", "while", "writes", "writes", "writes", "chain", "scan"])
        if kind == "scan":
            w.scan(depth)
        elif kind == "while":
            self.loop(w.pick(), lambda u: self.mixed(u, depth), is_while=True)
        elif self.rank(array := w.pick(rng.choice([1, 1, 2]))):
            self.chain(array) if kind == "chain" else self.writing_loop(array, depth)
        if len(w.names) > count and rng.random() < 0.3:
            test = rng.choice(["xp.sum($a) > 0.23", "$a > 0.23", "$u > 0.23"])
            text = rng.choice([f"xp.where({test}, $u, $a)", f"xp.where({test}, 0.0, $u)"])
            self.assigned(filled(text, {"u": w.names[-1], "a": w.pick}))

    def rank(self, name):
        return np.ndim(self.w.scopes[0][name])

    def assigned(self, text):
        name = self.w.new()
        return name if self.w.accepts([f"{name} = {text}"], [name]) else None

    def counter(self):
        """Most likely the innermost."""
        return self.rng.choice([*self.counters, *self.counters[-1:]] or ["1", "2"])

    def loop(self, first, body, is_while):
        """The name of the last carry. `body` writes the lines of a step, and names the next."""
        w, rng = self.w, self.rng
        u, k, step = w.new("c"), w.new("k"), w.new("step")
        holes = {"k": "carry[1]", "u": "carry[0]", "a": w.pick(), "i": self.counter()}
        over = rng.choice([first, first, w.pick(1)])
        length = f"{over}.shape[{rng.randrange(self.rank(over) or 1)}]"
        steps = f"xp.arange({rng.choice([length, length, '1, ' + length, 3, 10])})"
        for scope in w.scopes:
            scope |= {u: scope[first], k: np.int64(0)}
        outer, w.lines, w.names = (w.lines, w.names), [], [*w.names, u]
        self.counters.append(k)
        new = body(u)
        y = self.part(rng.choice([u, new]), None) if self.rank(u) else new
        self.counters.pop()
        lines, (w.lines, w.names) = w.lines, outer
        last, ys = w.new(), w.new()
        if is_while:
            test = filled(rng.choice(CONDITIONS), holes)
            lines = [f"def {step}(carry):", f"{u}, {k} = carry", *lines, f"return {new}, {k} + 1"]
            call = f"{last}, _ = xp.while_loop(lambda carry: {test}, {step}, ({first}, 0))"
        else:
            lines = [f"def {step}({u}, {k}):", *lines, f"return {new}, {y}"]
            call = f"{last}, {ys} = xp.scan({step}, {first}, {steps})"
        lines[1:] = ["    " + line for line in lines[1:]]
        names = [last] if is_while else rng.choice([[ys, last], [ys, last], [last, ys]])
        return last if w.accepts([*lines, call], names) else None

    def mixed(self, u, depth):
        self.w.block(self.rng.randint(1, 2), depth + 1)
        return self.w.next_carry(u)

    def writing_loop(self, array, depth):
        def body(u):
            versions = [u]
            for _ in range(self.rng.choice([1, 1, 2, 3])):
                if depth < 2 and len(self.counters) < 3 and self.rng.random() < 0.3:
                    new = self.writing_loop(versions[-1], depth + 1)
                else:
                    new = self.write(versions)
                versions += [new] if new else []
            return versions[-1]

        return self.loop(array, body, is_while=self.rng.random() < 0.3)

    def chain(self, array):
        rng, versions = self.rng, [array]
        axes = self.axes(array)
        least = np.min([np.shape(scope[array]) for scope in self.w.scopes] + [[5] * len(axes)], 0)
        for _ in range(rng.choice([3, 5, 13, 16])):
            fixed = lambda axis: rng.randint(-(rng.random() < 0.1), max(least[axis] - 1, 0))
            versions += filter(None, [self.write(versions[-2:], axes, fixed)])

    def axes(self, array):
        """For each axis, whether a write has one position along it."""
        rank = self.rank(array)
        axes = [self.rng.random() < 0.75 for _ in range(rank)]
        return axes if any(axes) else [True] * rank

    def place(self, array, axes, fixed=None):
        def at(axis):
            holes = {"i": self.counter, "j": self.counter, "n": f"{array}.shape[{axis}]"}
            return fixed(axis) if fixed else filled(self.rng.choice(POSITIONS), holes)

        axes = axes or [True] * self.rank(array)
        return ", ".join([str(at(axis)) if is_one else ":" for axis, is_one in enumerate(axes)])

    def part(self, array, axes, fixed=None):
        return f"{array}[{self.place(array, axes, fixed)}]" if self.rank(array) else array

    def write(self, versions, axes=None, fixed=None):
        """The name of the last version with one more write."""
        rng, u = self.rng, versions[-1]
        axes = axes or self.axes(u)
        others = [name for name in self.w.names if name[0] in "xyzwt"] + [self.w.pick()]
        holes = {
            "x": lambda: self.part(rng.choice([u, *versions]), axes, fixed),
            "X": lambda: self.part(rng.choice(versions), None, fixed),
            "y": lambda: self.part(
                rng.choice(others), None, fixed and (lambda _: rng.choice([0, -1]))
            ),
        }
        place, value = self.place(u, axes, fixed), filled(rng.choice(VALUES), holes)
        forms = [f"xp.set({u}, np.s_[{place}], {value})"] * 2
        text = rng.choice([*forms, f"xp.add({u}, np.s_[{place}], 0.1 * xp.sin({value}))"])
        if rng.random() < (0.05 if fixed else 0.3):
            holes |= {"x": holes["X"], "i": self.counter, "j": self.counter}
            sides = ", ".join(rng.sample([text, rng.choice([u, u, versions[0]])], 2))
            text = f"xp.where({filled(rng.choice(GUARDS), holes)}, {sides})"
        return self.assigned(text)
