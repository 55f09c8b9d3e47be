"""What the walker asks of a language, and the names in one listing."""

from __future__ import annotations

import enum
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.graph.routine import RoutineSource

WORD = re.compile(r"\b[^\W\d]\w*")


class Binds(enum.IntEnum):
    """How tightly an expression holds together. The order is the same in Python and in C."""

    CHOICE = 0
    LOGIC = 1
    NOT = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    SIGN = 6
    ATOM = 7


class Snippet(NamedTuple):
    text: str
    binds: Binds = Binds.ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, needed: Binds) -> str:
        return self.text if self.binds >= needed else f"({self.text})"


class Names:
    """Gives out identifiers that differ from each other and shadow nothing."""

    def __init__(self, spelled: Callable[[str], str], reserved: Callable[[str], bool]) -> None:
        self.spelled, self.reserved = spelled, reserved
        self.taken: set[str] = set()
        self._counts: dict[str, itertools.count[int]] = {}

    def is_free(self, name: str) -> bool:
        return name not in self.taken and not self.reserved(name)

    def near(self, wanted: str) -> str:
        """The name itself where that is safe."""
        stem = self.spelled(wanted)
        options = itertools.chain([stem, f"{stem}_"], (f"{stem}_{k}" for k in itertools.count(2)))
        return self._first(options)

    def numbered(self, stem: str) -> str:
        numbers = self._counts.setdefault(stem, itertools.count())
        return self._first(f"{stem}{k}" for k in numbers)

    def _first(self, options: Iterable[str]) -> str:
        name = next(filter(self.is_free, options))
        self.taken.add(name)
        return name


class Dialect(ABC):
    """The spelling of one language. An instance notes the helper functions that its text calls."""

    language: ClassVar[str]
    #: What the name of every helper starts with, and no name of the user's.
    prefix: ClassVar[str]
    #: How deeply loops may be nested.
    most_loops: ClassVar[int]
    #: The source of the helpers that belong to no routine.
    common_helpers: ClassVar[str]
    #: The name of each function that the language or its library has.
    functions: ClassVar[Mapping[str, str]]
    #: "and", "or", "not", "true", "false", "inf", "nan", "//", what ends a statement, and what
    #: ends a block.
    words: ClassVar[Mapping[str, str]]

    def __init__(self) -> None:
        #: By name, the source of the helpers in use. Each comes after those that it calls.
        self.used: dict[str, str] = {}
        #: The routines of `mathlib` that still have to be printed.
        self.wanted: dict[str, None] = {}
        #: The call that takes over from the function being written, if that doubts its results.
        self.careful = ""
        #: The source of each helper, by its name without the prefix.
        self.helpers: dict[str, str] = {}
        self.add_helpers(self.common_helpers)

    def add_helpers(self, source: str) -> str:
        """Takes in functions with a blank line between them, and gives the name of the first."""
        names = []
        for function in re.split(r"\n\n(?=\S)", source.strip()):
            name: str = re.findall(rf"\b{self.prefix}(\w+)\(", function)[0]
            known = self.helpers.setdefault(name, function)
            assert known == function, f"two helpers are called {name}"
            names.append(name)
        return names[0]

    def helper(self, name: str) -> str:
        if name not in self.used:
            source = self.helpers[name]
            for word in WORD.findall(source):
                other = word.removeprefix(self.prefix)
                if other not in (word, name) and other in self.helpers:
                    self.helper(other)
            self.used[name] = source
        return self.prefix + name

    def call(self, name: str, *args: Any) -> Snippet:
        """A call of a library function, a helper, or else a routine of `mathlib`."""
        if name in self.functions:
            callee = self.functions[name]
        elif name in self.helpers:
            callee = self.helper(name)
        else:
            callee, self.wanted[name] = self.prefix + name, None
        return Snippet(f"{callee}({', '.join(map(str, args))})")

    def refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"{what} has no form in stand-alone {self.language}, so this Function has no source in "
            "that language. Export the parts around it, or call f.kernel from Numba code."
        )

    def literal(self, value: Any) -> Snippet:
        if isinstance(value, bool):
            return Snippet(self.words["true" if value else "false"])
        text = repr(value)
        size = text.lstrip("-")
        text = text.replace(size, self.words.get(size, size))
        return Snippet(text, Binds.SIGN if text[0] == "-" else Binds.ATOM)

    def assign(self, place: str, value: Any, sign: str = "=") -> str:
        return f"{place} {sign} {value}{self.words['end']}"

    def block(self, header: str, body: Sequence[str]) -> list[str]:
        closing = [self.words["close"]] if self.words["close"] else []
        return [header, *indented(body), *closing]

    def routine(self, source: RoutineSource, dtypes: list[g.DType], operands: int) -> str | None:
        """Its text for arrays of these dtypes, of which the first ones are only read."""
        return source.python

    @abstractmethod
    def unsigned(self, factors: Sequence[str]) -> str:
        """A product of integers that wraps around."""

    @abstractmethod
    def signed(self, total: Snippet) -> Snippet:
        """A sum of such products as an ordinary integer."""

    @abstractmethod
    def names(self) -> Names: ...

    @abstractmethod
    def define(self, dtype: g.DType, name: str, value: Any) -> str: ...

    @abstractmethod
    def add_carefully(self, total: str, lost: str, term: str) -> str:
        """Adds to a sum, and keeps what the rounding loses."""

    @abstractmethod
    def loop(self, index: str, start: Snippet, stop: Snippet, step: Snippet) -> str: ...

    @abstractmethod
    def allocate(self, name: str, dtype: g.DType, shape: Sequence[Snippet]) -> list[str]:
        """New memory for a flat array whose size data has decided."""

    @abstractmethod
    def branch(self, condition: Snippet) -> str: ...

    @abstractmethod
    def fail(self, diagnostic: g.Diagnostic) -> list[str]: ...

    @abstractmethod
    def select(self, condition: Snippet, yes: Snippet, no: Snippet) -> Snippet: ...

    @abstractmethod
    def choose(self, dtype: g.DType, position: Snippet, items: Sequence[Snippet]) -> Snippet: ...

    @abstractmethod
    def to_real(self, integer: Snippet) -> Snippet: ...

    @abstractmethod
    def external(self, function: Any, call: str, args: Sequence[Snippet]) -> Snippet:
        """`call` is what the function says of itself in this language."""

    @abstractmethod
    def pointer(self, array: str, offset: Snippet) -> str:
        """The array from that element on."""

    @abstractmethod
    def function(
        self, name: str, arguments: Sequence[str], body: Sequence[str], result: Snippet
    ) -> str:
        """A helper from reals to a real."""


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]
