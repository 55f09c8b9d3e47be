"""What the code takes from outside itself, and the test that a later call would find the same.

Each object from outside has a variable in a generated function, which fetches it again by the same
path. That function gives the inputs of the graph, or None if anything that the reading relied on
has changed.
"""

from __future__ import annotations

import builtins
import copy
import enum
import types
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.values import MISSING, NUMBERS, Formal

#: Their functions have no effects and depend on their arguments alone, but for those in `calls`.
_LIBRARIES = """abc builtins cmath collections contextlib copy dataclasses decimal enum fractions
functools inspect itertools math mpmath numbers numpy operator pandas random re scipy statistics
string symgrad sympy typing types warnings _operator _functools _collections _abc
_py_warnings annotationlib"""
#: Their arrays and derivatives are their own.
FRAMEWORKS = frozenset(["jax", "jaxlib", "torch", "tensorflow", "autograd", "cupy"])
LIBRARIES = frozenset(_LIBRARIES.split()) | FRAMEWORKS
_VALUES = (*NUMBERS, str, bytes, type(None), range, slice, np.dtype, np.generic)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_MAPPINGS: tuple[Any, ...] = (dict, types.MappingProxyType, getattr(builtins, "frozendict", dict))
_MOST_FROZEN = 5000
_SMALL = 2**31


class StandIn:
    """In place of a library's object that would hold symbolic values. It is read as a user's is."""

    #: The call that makes the library's own, for when its arguments have numbers.
    recipe: tuple[Any, Any, dict[str, Any]] | None = None


def is_library(thing: Any) -> bool:
    """Whether a module, or the module of a function, class or object, is one of `LIBRARIES`."""
    if issubclass(thing if isinstance(thing, type) else type(thing), StandIn):
        return False
    if isinstance(thing, types.ModuleType):
        name = thing.__name__
    elif isinstance(thing, types.FunctionType):
        name = thing.__globals__.get("__name__", "")  # `functools.wraps` copies `__module__`.
    else:
        is_code = isinstance(thing, type | types.BuiltinFunctionType)
        name = (thing if is_code else type(thing)).__module__ or "builtins"
    return str(name).partition(".")[0] in LIBRARIES


def in_class(kind: type, name: str, default: Any = None) -> Any:
    """What it or a base defines, with no descriptor called and no metaclass asked."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), default)


def has_hooks(thing: Any) -> bool:
    """Whether Python code of its class answers for its attributes."""
    is_python = isinstance(type(thing).__getattribute__, types.FunctionType)
    is_python |= in_class(type(thing), "__getattr__") is not None
    return is_python and not issubclass(type(thing), _CODE)


def stored(thing: Any, name: str, default: Any = MISSING) -> Any:
    """`getattr`, past such code."""
    try:
        return (object.__getattribute__ if has_hooks(thing) else getattr)(thing, name)
    except AttributeError:
        return default


def own_dict(thing: Any) -> Any:
    return vars(thing) if (found := stored(thing, "__dict__")) is MISSING else found


def is_of_pandas(thing: Any) -> bool:
    """Its groups, windows and indexers too."""
    return str(type(thing).__module__).partition(".")[0] == "pandas"


def is_pandas(thing: Any) -> bool:
    return is_of_pandas(thing) and hasattr(thing, "equals")


def is_sparse(thing: Any) -> bool:
    return str(type(thing).__module__).startswith("scipy.sparse") and hasattr(thing, "tocoo")


def is_numeric(thing: Any) -> bool:
    return (
        type(thing) in (np.ndarray, Formal)
        and thing.dtype.kind in "fiubc"
        and thing.dtype.itemsize <= (16 if thing.dtype.kind == "c" else 8)
    )


def is_small_integer(thing: Any) -> bool:
    return type(thing) in (int, np.int64) and -_SMALL < thing < _SMALL


def is_plain(thing: Any) -> bool:
    """Numbers and text, in lists and tuples."""
    waiting = [thing]
    for _ in range(64):
        kinds = set(map(type, waiting))
        if not all(kind in (list, tuple) or issubclass(kind, _VALUES) for kind in kinds):
            return False
        if kinds.isdisjoint((list, tuple, slice)):
            return True
        waiting = [(x.start, x.stop, x.step) if type(x) is slice else x for x in waiting]
        waiting = [part for item in waiting if type(item) in (list, tuple) for part in item]
    return False


def _are_plain_dicts(items: Any) -> bool:
    is_long = len(items) > 16 and set(map(type, items)) == {dict}
    return is_long and all(isinstance(x, _VALUES) for own in items for x in own.values())


def _same_array(array: np.ndarray, numbers: bytes) -> bool:
    return array.tobytes() == numbers


def _names(table: Any) -> list[Any]:
    own = [list(axis.names) for axis in getattr(table, "axes", [table]) if hasattr(axis, "names")]
    return [*own, getattr(table, "name", None) if table.ndim == 1 else None]


class Captured:
    def __init__(self, varying: Container[str], counters: Container[str]) -> None:
        #: The paths whose numbers have been seen to change, and so are inputs. An integer is
        #: one only if it is among the counters.
        self.varying, self.counters = varying, counters
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {
            "MISSING": MISSING,
            "same": _same_array,
            "stored": stored,
            "asarray": np.asarray,
        }
        #: By id, the variable and the path of each object from outside.
        self.names: dict[int, tuple[str, str]] = {}
        self.objects: list[Any] = []
        self._fetched: dict[str, tuple[Any, str]] = {}
        self._frozen: set[int] = set()
        #: By the id of an array: the line that tests its shape, and its variable.
        self._shapes: dict[int, tuple[int, str]] = {}
        self._plain: dict[int, bool] = {}
        self._required: set[Any] = set()
        #: Why no test can tell that a later call is the same, if so.
        self.untestable = ""

    def __contains__(self, thing: Any) -> bool:
        if id(thing) in self.names:
            return True
        return isinstance(thing, np.ndarray) and id(root_of(thing)) in self.names

    def found(self) -> list[Any]:
        """All that has been fetched."""
        return [value for value, _ in self._fetched.values()]

    def constant(self, thing: Any) -> str:
        self.scope[name := f"c{len(self.scope)}"] = thing
        return name

    def variable(self, thing: Any) -> tuple[str, str]:
        """Its variable and its path. Code is the same object in every call that gets so far."""
        return self.names.get(id(thing)) or (self.constant(thing), f"#{id(thing)}")

    def require(self, condition: str, path: str = "") -> None:
        self.lines.append(f"if not ({condition}): return {self.constant(path)}")

    def item(self, holder: Any, key: Any, value: Any) -> tuple[str, str]:
        name, path = self.variable(holder)
        form = "dict.get({}, {}, MISSING)" if isinstance(holder, dict) else "{}[{}]"
        form = "{}.get({}, MISSING)" if type(holder) is dict else form
        return self.fetched(
            f"{path}[{key!r}]", value, lambda: form.format(name, self.constant(key))
        )

    def attribute(self, holder: Any, key: str, value: Any) -> tuple[str, str]:
        name, path = self.variable(holder)
        get = "stored" if has_hooks(holder) and not is_library(holder) else "getattr"
        return self.fetched(
            f"{path}.{key}", value, lambda: f"{get}({name}, {self.constant(key)}, MISSING)"
        )

    def fetched(self, path: str, value: Any, expression: Callable[[], str]) -> tuple[str, str]:
        """Tests what can be known of a value without looking inside it."""
        if path in self._fetched:
            return self._fetched[path][1], path
        name = f"v{len(self._fetched)}"
        self._fetched[path] = value, name
        self.lines.append(f"{name} = {expression()}")
        known = self.names.get(id(value), ("", ""))[0]
        kind = f"type({name}) is {self.constant(type(value))}"
        if self.is_input(path, value):
            self.require(kind + f" and -{_SMALL} < {name} < {_SMALL}" * is_small_integer(value))
        elif isinstance(value, _VALUES):
            own = self.constant(value)
            self.require(f"{name} is {own} or ({kind} and {name} == {own})", path)
        elif known and not isinstance(value, np.ndarray | tuple):
            self.require(f"{name} is {known}")
        elif value is MISSING or isinstance(value, _CODE) or not _has_parts(value):
            self.require(f"{name} is {self.constant(value)}")
            self.add(value, name, path)
        else:
            self.require(kind)
            if isinstance(value, np.ndarray):
                self._shapes.setdefault(id(value), (len(self.lines), name))
                self.require(self.like(name, value), path)
            if known:
                self.require(f"{name} is {known}")
            self.add(value, name, path)
        return name, path

    def is_input(self, path: str, value: Any) -> bool:
        if is_small_integer(value):
            return path in self.counters
        return isinstance(value, float | complex | np.inexact) and path in self.varying

    def like(self, name: str, array: np.ndarray, named: Sequence[bool] = ()) -> str:
        """The test for an array of this dtype, layout and shape, but for the named axes."""
        dtype = self.constant(array.dtype)
        tests = [
            f"{name}.shape == {array.shape}",
            f"({name}.dtype is {dtype} or {name}.dtype == {dtype})",
        ]
        if any(named):
            tests[:1] = [f"{name}.ndim == {array.ndim}"] + [
                f"{name}.shape[{k}] {'> 1' if named[k] else f'== {n}'}"
                for k, n in enumerate(array.shape)
            ]
        if array.ndim > 1:  # That decides whether `reshape` gives a view.
            is_c = array.flags.c_contiguous
            tests += [
                f"{name}.flags.c_contiguous" if is_c else f"{name}.strides == {array.strides}"
            ]
        return " and ".join(tests)

    def loosen(self, array: np.ndarray, named: Sequence[bool]) -> None:
        line, name = self._shapes[id(array)]
        self.lines[line] = f"if not ({self.like(name, array, named)}): return ''"

    def add(self, thing: Any, name: str, path: str) -> None:
        if not (isinstance(thing, _CODE) and is_library(thing)) and thing is not MISSING:
            if not self.names.get(id(thing), ("", ""))[0]:
                self.names[id(thing)] = name, path
            self.objects.append(thing)
        if isinstance(thing, np.ndarray) and id(root := root_of(thing)) not in self.names:
            self.names[id(root)] = "", ""  # Only to tell that it is from outside.
            self.objects.append(root)

    def freeze(self, thing: Any, depth: int = 0) -> None:
        """Tests all of it, since code that cannot be seen into has used it."""
        name, path = self.names.get(id(thing), ("", ""))
        if not name or id(thing) in self._frozen or isinstance(thing, _CODE):
            return
        self._frozen.add(id(thing))
        if len(self._frozen) > _MOST_FROZEN:
            self.untestable = "it uses too many objects from outside"
        elif isinstance(thing, np.ndarray) and thing.dtype != object:
            self.require(f"same({name}, {self.constant(thing.tobytes())})", path)
            if np.ma.isMaskedArray(thing):
                self.untestable = "it uses a masked array"
        elif is_pandas(thing):
            self.require(f"{name}.equals({self.constant(thing.copy(deep=True))})")
            self.same_names(name, thing)
        elif type(thing) in (list, tuple) and (is_plain(thing) or _are_plain_dicts(thing)):
            self.require(f"{name} == {self.constant(copy.deepcopy(thing))}")
            self._mark_lists(thing)
        elif isinstance(thing, set | frozenset):
            self.require(f"{name} == {self.constant(set(thing))}")
        elif issubclass(type(thing), (list, tuple, *_MAPPINGS)):
            self.outline(thing)
            for key, value in thing.items() if isinstance(thing, _MAPPINGS) else enumerate(thing):
                self._part(self.item(thing, key, value), value, depth)
        elif isinstance(thing, types.MethodType):
            self._part(self.attribute(thing, "__self__", thing.__self__), thing.__self__, depth)
        elif type(thing).__module__.startswith(("symgrad", "sympy", "mpmath")):
            pass  # They cannot be changed.
        elif hasattr(thing, "__dict__"):
            for key, value in list(vars(thing).items()):
                # A library's object holds its parameters, beside much that never changes.
                is_data = isinstance(value, np.ndarray | tuple | list | dict | float | int)
                is_data |= is_pandas(value)
                if not is_library(thing) or (is_data and depth < 3):
                    self._part(self.attribute(thing, key, value), value, depth)
        elif not is_library(thing) or isinstance(thing, np.ndarray) or hasattr(thing, "__next__"):
            self.untestable = f"it uses a {type(thing).__name__} from outside"

    def apart(self, a: Any, b: Any) -> None:
        """Tests that they are still two objects."""
        names = tuple([self.names.get(id(x), ("", ""))[0] for x in (a, b)])
        if all(names) and names not in self._required:
            self._required.add(names)
            self.require(" is not ".join(names))

    def same_names(self, name: str, table: Any) -> None:
        """pandas' `equals` does not look at names."""
        self.require(f"{self.constant(_names)}({name}) == {self.constant(_names(table))}")

    def is_long_and_plain(self, items: Any) -> bool:
        if id(items) not in self._plain:
            self._plain[id(items)] = len(items) > 16 and is_plain(items)
        return self._plain[id(items)]

    def outline(self, thing: Any) -> None:
        """Tests the length of a list, or the keys of a dict."""
        name = self.names.get(id(thing), ("", ""))[0]
        if not name or id(thing) in self._required:
            return
        self._required.add(id(thing))
        if isinstance(thing, _MAPPINGS):
            self.require(f"list({name}) == {self.constant(list(thing))}")
        else:
            self.require(f"len({name}) == {len(thing)}")

    def _part(self, variable: tuple[str, str], value: Any, depth: int) -> None:
        name, path = variable
        if self.is_input(path, value):
            self.require(f"{name} == {self.constant(value)}")
        self.freeze(value, depth + 1)

    def _mark_lists(self, plain: Any) -> None:
        for part in plain:
            if type(part) in (list, dict):
                self.names.setdefault(id(part), ("", ""))
            if type(part) in (list, tuple):
                self._mark_lists(part)

    def test(self, inputs: list[str]) -> Callable[[Any, Any], Any]:
        """From `args` and `kwargs` to a tuple of the inputs, or else the path of what changed."""
        body = "\n    ".join(
            [
                "def test(args, kwargs):",
                *self.lines,
                f"return ({''.join(f'{x}, ' for x in inputs)})",
            ]
        )
        exec(compile(body, "<symgrad>", "exec"), self.scope)
        return self.scope["test"]


def _has_parts(thing: Any) -> bool:
    """Whether another object could stand for it, if its parts passed the same tests."""
    if isinstance(thing, np.ndarray | list | tuple | dict | set | types.MethodType) or is_pandas(
        thing
    ):
        return True
    return hasattr(thing, "__dict__") and not (is_library(thing) or isinstance(thing, enum.Enum))
