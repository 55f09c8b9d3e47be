"""A case: a program's text, and how it is made into a Function. The text runs on any `xp`."""

import dataclasses
import functools
import re
import textwrap

import numpy as np

import symgrad as sg

#: Integer inputs, with their shapes and the size that they index, from either end.
INDICES = {"i": (("e",), "n"), "j": (("e",), "m"), "h": (("n",), "n"), "p": ((), "n")}
FIRST_ORDER = ("grad", "vjp", "jvp", "jacobian", "sparse jacobian")
SECOND_ORDER = ("hessian", "sparse hessian", "hvp")


class TooLargeError(Exception):
    """NumPy has spent its budget of elements."""


class Namespace:
    """NumPy's functions or JAX's, and what the three libraries spell differently."""

    def __init__(self, module, **own):
        self.module = module
        vars(self).update(own)

    def __getattr__(self, name):
        return getattr(self.module, name)


def _set(array, index, value):
    return array.at[index].set(value)


def _add(array, index, value):
    return array.at[index].add(value)


def _numpy_set(array, index, value):
    copy = np.array(array, np.result_type(array, value))
    copy[index] = value
    return copy


def _numpy_add(array, index, value):
    copy = np.array(array, np.result_type(array, value))
    np.add.at(copy, index, value)
    return copy


def _numpy_scan(step, carry, xs):
    rows = []
    for x in xs:
        carry, y = step(carry, x)
        rows.append(y)
    if not rows:
        return carry, np.zeros((0, *np.shape(step(carry, np.zeros(xs.shape[1:]))[1])))
    return carry, np.stack(rows)


def _softmax(a, axis):
    powers = np.exp(a - np.max(a, axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)


def _cholesky(a):
    """LAPACK has no long doubles."""
    rest, columns = a, np.zeros_like(a)
    for k in range(a.shape[-1]):
        column = rest[..., k] / np.sqrt(rest[..., k, k, None])
        columns[..., k:, k], rest = column[..., k:], rest - column[..., None] * column[..., None, :]
    return columns


def _inv(a):
    """One step of Newton's method gives the digits that LAPACK lacks."""
    rough = np.linalg.inv(a.astype(float))
    return 2 * rough - rough @ (a @ rough)


_WIDE_LINALG = Namespace(
    np.linalg,
    cholesky=_cholesky,
    inv=_inv,
    solve=lambda a, b: _inv(a) @ b,
    det=lambda a: np.prod(np.diagonal(_cholesky(a), 0, -2, -1), -1) ** 2,
)
NUMPY = Namespace(
    np,
    set=_numpy_set,
    add=_numpy_add,
    scan=_numpy_scan,
    softmax=_softmax,
    naive_softmax=_softmax,
    naive_softplus=lambda a: np.logaddexp(0, a),
    name=lambda a, _: a,
    linalg=_WIDE_LINALG,
)
SYMGRAD = Namespace(
    np,
    set=_set,
    add=_add,
    # These overflow as written, so the references use the stable forms that symgrad must find.
    naive_softmax=lambda a, axis: np.exp(a) / np.sum(np.exp(a), axis, keepdims=True),
    naive_softplus=lambda a: np.log(1 + np.exp(a)),
    **{n: getattr(sg, n) for n in ("scan", "softmax", "name", "arange", "eye", "zeros", "asarray")},
)


@functools.cache
def jax_namespace():
    import jax

    own = {"scan": jax.lax.scan, "softmax": jax.nn.softmax, "name": lambda a, _: a}
    own |= {"naive_softmax": jax.nn.softmax, "naive_softplus": jax.nn.softplus}
    return Namespace(jax.numpy, set=_set, add=_add, **own)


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

        def count(value):
            nonlocal budget
            budget -= np.size(value) + 150
            if budget < 0:
                raise TooLargeError
            return value

        return self._code(NUMPY, count, *arguments)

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

    def function(self):
        inputs = [
            sg.array(name, concrete(shape, self.fixed), int if name in INDICES else float)
            for name, shape in self.inputs.items()
        ]
        outputs = self.run(SYMGRAD, inputs)
        kind = self.mode.split()[-1]
        is_single = "sparse" in self.mode or kind in ("grad", "hessian", "hvp")
        f = sg.function(inputs, outputs[0] if is_single else outputs)
        if self.mapped and self.mapping == "inner":
            f = f.batch(*self.mapped)
        if "sparse" in self.mode:
            f = getattr(f, kind)(list(self.wrt), sparse=True, value=self.value)
        elif kind != "value":
            f = getattr(f, kind)(self.wrt, value=self.value)
        return f.batch(*self.mapped) if self.mapped and self.mapping == "batch" else f
