"""No code of an object's runs unread on a symbolic array, whose memory means nothing."""

import collections
import copy
import dataclasses
import functools
import operator

import numpy as np
import pytest
from pandas.util import cache_readonly
from scipy import stats

import symgrad as sg
from tests.frontend.python.checks import assert_right

pytestmark = pytest.mark.usefixtures("without_compiling")
BUFFER = np.zeros(3)
SHARING = np.poly1d(np.ones(3))


class Lazy:
    def __init__(self, function):
        self.function = function

    def __get__(self, thing, kind=None):
        return self.function(thing)


class CallableLazy(Lazy):
    def __call__(self):
        pass


class Positive:
    def __set_name__(self, kind, name):
        self.name = name

    def __get__(self, thing, kind=None):
        return self if thing is None else np.exp(thing.__dict__[self.name])

    def __set__(self, thing, value):
        thing.__dict__[self.name] = value / 2


class Doubling(property):
    def __get__(self, thing, kind=None):
        return 2 * self.fget(thing)


class Fit:
    scale = Positive()

    def __init__(self, x):
        self.x = self.scale = x

    def squares(self):
        return np.nansum(self.x**2)

    plain, lazy, called = property(squares), Lazy(squares), CallableLazy(squares)
    compiled, doubled = cache_readonly(squares), Doubling(squares)
    wrapped = property(functools.partial(squares))
    buffered = Lazy(lambda _: BUFFER.sum())

    def __array__(self, dtype=None, copy=None):
        return self.x**2

    def __float__(self):
        return float(self.plain)

    def __next__(self):
        return self.plain

    def __iter__(self):
        return self

    def __copy__(self):
        return Fit(self.x.copy())

    def __deepcopy__(self, memo):
        return Fit(self.x.copy())


class Child(Fit):
    @property
    def plain(self):
        return super().plain + super().lazy

    def __setattr__(self, name, value):
        super().__setattr__(name, 3 * value)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattribute__(self, name):
        try:
            return object.__getattribute__(self, name)
        except AttributeError:
            return getattr(super().__getattribute__("inner"), name)


class Squaring:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x

    def __getattribute__(self, name):
        own = object.__getattribute__(self, name)
        return own**2 if name == "x" else own


class Pending:
    def __init__(self, x):
        self.x, self.results = x, None

    def __getattr__(self, name):
        if self.results is None:
            self.results = {"total": np.nansum(self.x**2)}
        if name not in self.results:
            raise AttributeError(name)
        return self.results[name]

    def __call__(self, t):
        return t * self.total


class Eager:
    results = None

    def __getattribute__(self, name):
        own = object.__getattribute__(self, "__dict__")
        if "x" in own and "results" not in own:
            own["results"] = np.nansum(own["x"] ** 2)
        return object.__getattribute__(self, name)


class Sequence:
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return 3

    def __getitem__(self, k):
        return self.x[k]


class Table(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value**2)

    def __missing__(self, key):
        return self["x"] + 1


class Stack(list):
    def append(self, item):
        super().append(item**2)


class Unit(collections.namedtuple("Unit", "x")):
    def __new__(cls, x):
        return super().__new__(cls, x / np.sqrt(x @ x))


class Reader:
    def __call__(self, t):
        return t * BUFFER.sum()

    def __index__(self):
        return int(BUFFER.sum() > 1)


@dataclasses.dataclass
class Record:
    x: Positive = Positive()


Pair = collections.namedtuple("Pair", "a b")
OUTSIDE = Squaring(np.arange(3.0))


def table(p):
    own = Table()
    own["x"] = p
    return own["y"].sum()


def stack(p):
    own = Stack()
    own.append(p)
    return own[0].sum()


def flat(p):
    items = (p * p).flat
    return next(items) + 2 * next(items) + 3 * sum(items)


def written(use):
    def f(p):
        BUFFER[:] = p
        return use() + p[0]

    return f


def held_by_library(p):
    SHARING.coeffs[:] = p
    return SHARING(2.0)


def viewed(make, use):
    def f(p):
        view = make(own := np.zeros(3))
        own[:] = p
        return use(view) + p[0]

    return f


X, Y = np.arange(6.0), np.array([1, 3, 2, 5, 4, 7.0])
RIGHT = {
    **{
        name: lambda p, name=name: getattr(Wrapper(Fit(p)), name) + getattr(Fit(p[0]), name)
        for name in ("plain", "lazy", "called", "compiled", "doubled", "wrapped")
    },
    "data descriptor": lambda p: Fit(p).scale.sum() + Record(p).x.sum(),
    "super": lambda p: Child(p).plain + Child(p).scale.sum(),
    "slots": lambda p: Squaring(p).x @ OUTSIDE.x,
    "array": lambda p: np.sum(np.asarray(Fit(p))) + np.dot(p, Fit(p)) + np.size(Fit(p)),
    "float and next": lambda p: float(Fit(p)) + next(Fit(p)),
    "copy": lambda p: copy.copy(Fit(p)).plain,
    "poly1d": lambda p: sum(c * c for c in np.poly1d(p)) + np.dot(np.poly1d(p), p),
    "named tuple": lambda p: np.sum(Pair(p, p * p)) + (Unit(p) if p[0] > 1 else Unit(p + 1)).x[0],
    "pending": lambda p: Pending(p)(2.0),
    "dict": table,
    "list": stack,
    "flat": flat,
    "global": written(lambda: Fit(1.0).buffered + Fit.buffered),
    "held by a library": held_by_library,
    "linregress": lambda p: (own := stats.linregress(X, Y ** p[0])).slope + own.intercept_stderr,
    "ttest": lambda p: stats.ttest_ind(Y ** p[0], X, equal_var=False).pvalue,
}
REFUSED = {
    "Fit.__deepcopy__": lambda p: copy.deepcopy(Fit(p)).plain,
    "np.sum": lambda p: np.sum(Sequence(p)),
    "Reader": written(lambda: operator.index(Reader())),
    "memoryview": viewed(memoryview, lambda view: view[1]),
    "nditer": viewed(np.nditer, lambda items: next(items)),
    "itemgetter": lambda p: operator.itemgetter(np.argsort(p))(X)[0] * p[0],
    "args": lambda p: setattr(error := KeyError(), "args", p) or error.args[0],
}


@pytest.mark.parametrize("name", RIGHT)
def test_code_of_objects_is_read(name):
    assert_right(RIGHT[name])


@pytest.mark.parametrize("name", REFUSED)
def test_code_that_cannot_be_read_is_refused(name):
    with pytest.raises(sg.DerivativeError, match=name):
        sg.grad(REFUSED[name])(np.array([0.6, 0.3, 0.8]))


def test_a_hook_that_acts_on_any_question_is_refused():
    def f(p):
        own = Eager()
        own.x = p
        return own.results

    with pytest.raises(sg.UnsupportedError, match="__getattr__"):
        sg.grad(f)(np.ones(2))
