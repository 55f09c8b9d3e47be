"""A case: a program's text, and how it is made into a Function. The text runs on any `xp`."""

import dataclasses
import functools
import re
import textwrap

import numpy as np

import symgrad as sg
from tests.fuzz.libraries import NumPy, Symgrad

#: Integer inputs, with their shapes and the size that they index, from either end.
INDICES = {"i": (("e",), "n"), "j": (("e",), "m"), "h": (("n",), "n"), "p": ((), "n")}
# A mode is a chain of methods, each by the same `wrt`. "sparse" is about the last.
FIRST_ORDER = ("grad", "vjp", "jvp", "jacobian", "sparse jacobian")
SECOND_ORDER = ("hessian", "sparse hessian", "hvp")
CHAINS = (
    *("grad jacobian", "jvp jvp", "vjp jvp", "jvp vjp", "jacobian jvp", "vjp sparse jacobian"),
    *("hessian jvp", "hvp jacobian", "hvp jvp", "jvp hessian", "jvp hvp", "jvp sparse hessian"),
    *("jvp jvp vjp", "grad grad grad"),
)
#: For each order of a method, whether it takes a direction as an argument, or gives axes for one.
_TAKES = {"jvp": [True], "hvp": [False, True], "hessian": [False, False], "value": []}


def takes(mode):
    return [x for word in mode.split() if word != "sparse" for x in _TAKES.get(word, [False])]


def needs_a_scalar(mode):
    return bool(re.search("grad|hessian|hvp", mode))


def concrete(shape, sizes):
    return tuple(sizes.get(n, n) for n in shape)


def draw(name, shape, sizes, rng):
    shape = concrete(shape, sizes)
    if name not in INDICES:
        return np.asarray(rng.uniform(-1.5, 1.5, shape))
    length = sizes[INDICES[name][1]]
    return np.asarray(rng.integers(-length, max(length, 1), shape))


@dataclasses.dataclass(frozen=True)
class Case:
    inputs: dict
    #: The body of a function of the inputs, which returns a tuple.
    text: str
    mode: str = "value"
    #: The text of each target: an input, a named value, a slice of one, or a list of those.
    wrt: tuple = ()
    #: Whether the derivative comes with the value.
    value: bool = False
    #: The sizes that are known when it is compiled.
    fixed: dict = dataclasses.field(default_factory=dict)
    single: bool = False
    #: Inputs with a further leading axis, of size "b".
    mapped: tuple = ()
    #: "batch" and "broadcast" map the derivative; "inner" differentiates the batched Function.
    mapping: str = "batch"
    via: tuple = ()
    by_edge: bool = False

    def __repr__(self):
        fields = [
            f"{field.name}={value!r}"
            for field in dataclasses.fields(self)[2:]
            if (value := getattr(self, field.name)) and value != field.default
        ]
        text = textwrap.indent(self.body, "    ")
        return f'Case(\n    {self.inputs},\n    """\n{text}\n    """,\n    {", ".join(fields)}\n)'

    @property
    def body(self):
        return textwrap.dedent(self.text).strip()

    @property
    def named_sizes(self):
        used = {n for shape in self.inputs.values() for n in shape} | {"b" * bool(self.mapped)}
        return [n for n in "nmkeb" if n in used and n not in self.fixed]

    @property
    def bases(self):
        """The inputs and named values that `wrt` is part of."""
        return list(dict.fromkeys(re.findall(r"[a-z]\w*", " ".join(self.wrt))))

    @property
    def labels(self):
        """The values that are named outside any scan or inner Function."""
        return re.findall(r"(?m)^(\w+) = xp.name\(", self.body)

    @functools.cached_property
    def _code(self):
        counted = re.sub(r"(?m)^( *\w+) = (.*)$", r"\1 = count(\2)", self.body)
        head = f"def program(xp, count, {', '.join(self.inputs)}):\n"
        exec(head + textwrap.indent(counted, "    "), scope := {"np": np})
        return scope["program"]

    def run(self, xp, arguments):
        """The outputs, for one element of the batch."""
        return self._code(xp, lambda value: value, *arguments)

    def spend(self, arguments, budget):
        """The outputs by NumPy, unless they take more elements than the budget."""

        xp = NumPy()

        def count(value):
            nonlocal budget
            budget -= np.size(value) + 150
            if budget < xp.work:
                raise MemoryError
            return value

        return self._code(xp, count, *arguments)

    def arguments(self, sizes, rng):
        drawn = [
            draw(name, ("b",) * (name in self.mapped) + shape, sizes, rng)
            for name, shape in self.inputs.items()
        ]
        # Only then: products of float32 numbers are exact in float64, and hide roundings.
        return [a.astype("f").astype("d") if self.single and a.dtype == "d" else a for a in drawn]

    def row(self, arguments, k):
        """The arguments of one element of the batch."""
        return [a[k] if name in self.mapped else a for name, a in zip(self.inputs, arguments)]

    def plain(self):
        """The Function of the text, and its inputs and named values."""
        xp, inputs = Symgrad(), {}
        for name, shape in self.inputs.items():
            dtype = int if name in INDICES else float
            inputs[name] = sg.array(name, concrete(shape, self.fixed), dtype)
        outputs = self.run(xp, inputs.values())
        is_single = "sparse" in self.mode or needs_a_scalar(self.mode)
        return sg.function(inputs, outputs[0] if is_single else outputs), inputs | xp.named

    def derived(self, f, values):
        wrt = tuple(text if text.isidentifier() else eval(text, dict(values)) for text in self.wrt)
        if self.mapped and self.mapping == "inner":
            f = f.batch(*self.mapped)
        options = (
            {"via": list(self.via), "by_edge": self.by_edge} if self.via or self.by_edge else {}
        )
        for sparse, method in re.findall(r"(sparse )?(\w+)", self.mode.replace("value", "")):
            if sparse:
                f = getattr(f, method)(list(wrt), sparse=True, value=self.value)
            else:
                f = getattr(f, method)(wrt, value=self.value, **options)
        return f.batch(*self.mapped) if self.mapped and self.mapping == "batch" else f

    def function(self):
        return self.derived(*self.plain())
