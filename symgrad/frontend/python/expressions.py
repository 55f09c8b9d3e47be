"""The value of an expression, in a frame."""

from __future__ import annotations

import ast
import builtins
import operator
import types
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python import (
    arrays,
    attributes,
    branches,
    choices,
    deferred,
    library,
    lists,
    loops,
    methods,
    native,
    operators,
)
from symgrad.frontend.python.captured import LIBRARIES, is_library, is_numeric
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import MISSING, Scalar, Spot, scalar

#: They take all of a generator at once, so it may as well be a list.
_EAGER = {"list", "tuple", "max", "min", "sorted", "fsum", "prod", "dict", "set", "fromiter"}
_PLACES = (ast.Name, ast.Attribute, ast.Subscript)
_LAZY_IMPORT = getattr(types, "LazyImportType", None)

_MOST_ASSIGNED = 80


class CallFrame:
    """The variables of one call, or of one comprehension."""

    def __init__(
        self,
        r: Reading,
        function: types.FunctionType,
        own: frozenset[str],
        parent: CallFrame | None,
        declared: frozenset[str] = frozenset(),
    ) -> None:
        #: The outermost function, whose globals and cells these are.
        self.function, self.own, self.parent, self.declared = function, own, parent, declared
        self.variables: dict[str, Any] = r.heap.born({})
        self.flags: dict[str, Any] = r.heap.born({"returned": False})
        #: For `super()`.
        self.first: Any = parent.first if parent else None


class ExpressionReading(Reading):
    frame: CallFrame

    @abstractmethod
    def closure(self, tree: ast.FunctionDef | ast.Lambda) -> Any: ...

    def lowered(self, array: Array) -> Any:
        return arrays.from_array(self, array)

    def lifted(self, value: Any) -> Any:
        return arrays.to_array(self, value)

    def attribute(self, thing: Any, name: str) -> Any:
        return attributes.attribute(self, thing, name)

    def subscript(self, thing: Any, index: Any) -> Any:
        return operators.subscript(self, thing, index)

    def iterate(self, items: Any) -> Iterator[Any]:
        return loops.iterate(self, items)

    def method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return methods.method(self, owner, name, *args, **kwargs)

    def spot(self, node: Any, kind: str) -> Spot:
        return Spot(self.frame.function.__code__.co_filename, node.lineno, node.col_offset, kind)

    # Variables

    def _home(self, name: str) -> CallFrame | types.CellType | None:
        """None for a global."""
        frame: CallFrame | None = self.frame
        while frame:
            if name in frame.own or name in frame.declared:
                return frame if name in frame.own else None
            frame = frame.parent
        function = self.frame.function
        free = function.__code__.co_freevars
        return (
            function.__closure__[free.index(name)]
            if name in free and function.__closure__
            else None
        )

    def load(self, name: str) -> Any:
        home, scope = self._home(name), self.frame.function.__globals__
        is_fixed = str(scope.get("__name__")).partition(".")[0] in LIBRARIES
        if isinstance(home, CallFrame):
            value = home.variables.get(name, MISSING)
        elif home:
            value = attributes.Fields(home).get("cell_contents", MISSING)
            if not is_fixed:
                value = self.fetched(
                    value, self.captured.attribute(home, "cell_contents", value), name
                )
        else:
            if type(scope.get(name)) is _LAZY_IMPORT:
                eval(name, scope)  # Python imports it, and puts it in its place.
            value = scope.get(name, MISSING)
            if not is_fixed:
                value = self.fetched(value, self.captured.item(scope, name, value), name)
            value = vars(builtins).get(name, MISSING) if value is MISSING else value
        if value is MISSING:
            raise (UnboundLocalError if isinstance(home, CallFrame) else NameError)(
                f"name {name!r} is not defined"
            )
        return self.resolved(value)

    def store(self, name: str, value: Any) -> None:
        home = self._home(name)
        if isinstance(home, CallFrame):
            self.put(home.variables, name, value)
            if len(self.assigned) < _MOST_ASSIGNED and not is_library(home.function):
                node = self.heap.stored(value) if issubclass(type(value), np.ndarray) else None
                node = value.untied if type(value) is Scalar else node
                self.assigned += [(name, node)] if isinstance(node, g.Node) and name != "_" else []
            return
        holder = (
            self.parts_of_object(home, attributes.Fields)
            if home
            else self.frame.function.__globals__
        )
        self.changing_outside(holder)
        self.put(holder, "cell_contents" if home else name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        is_kept = isinstance(target, ast.Name | ast.Tuple) or type(value) is Choice
        value = value if is_kept else native.forced(value)
        match target:
            case ast.Name(name):
                self.store(name, value)
            case ast.Attribute(owner, name):
                attributes.set_attribute(self, self.evaluate(owner), self._mangled(name), value)
            case ast.Subscript(owner, index):
                at = self.index_of(thing := self.evaluate(owner), index)
                self.site = self.spot(target, "store")
                operators.set_item(self, thing, at, value)
            case ast.Tuple(parts) | ast.List(parts):
                items = list(self.iterate(value))
                star = next((k for k, p in enumerate(parts) if isinstance(p, ast.Starred)), None)
                if star is not None and len(items) >= len(parts) - 1:
                    end = len(items) - (len(parts) - 1 - star)
                    items[star:end] = [self.heap.born([*map(native.forced, items[star:end])])]
                if len(items) != len(parts):
                    how = "too many" if len(items) > len(parts) else "not enough"
                    raise ValueError(f"{how} values to unpack (expected {len(parts)})")
                for part, item in zip(parts, items):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _mangled(self, name: str) -> str:
        owners = self.frame.function.__code__.co_qualname.split(".")[:-1]
        is_private = name.startswith("__") and not name.endswith("__")
        return (
            f"_{owners[-1].lstrip('_')}{name}"
            if is_private and owners and owners[-1] != "<locals>"
            else name
        )

    # Expressions

    def evaluate(self, node: ast.expr) -> Any:
        return native.forced(getattr(self, type(node).__name__)(node))

    def chosen(self, node: ast.expr) -> Any:
        """For a use that takes a `Choice`."""
        value = getattr(self, type(node).__name__)(node)
        return choices.narrowed(value) if type(value) is Choice else native.forced(value)

    def lazily(self, node: ast.expr) -> Any:
        """For a value that is only named, indexed or measured."""
        return deferred.kept(getattr(self, type(node).__name__)(node))

    def test(self, node: ast.expr) -> bool | g.Node:
        """Its truth, which `and` and `or` can give where their values could not be merged."""
        if isinstance(node, ast.BoolOp):
            return branches.truth(
                self, self._connected(node, 0, lambda own: scalar(g.constant(self.test(own)), bool))
            )
        return branches.truth(self, self.chosen(node))

    def _all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += (
                self.iterate(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [self.chosen(node)]
            )
        return values

    def Constant(self, node: ast.Constant) -> Any:
        return node.value

    def Name(self, node: ast.Name) -> Any:
        return self.load(self._mangled(node.id))

    def Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._all(node.elts))

    def List(self, node: ast.List) -> Any:
        return self.heap.born(self._all(node.elts))

    def Set(self, node: ast.Set) -> Any:
        return self.call(set, self._all(node.elts))

    def Dict(self, node: ast.Dict) -> Any:
        pairs: list[Any] = []
        for key, value in zip(node.keys, node.values):
            pairs += (
                [(self.evaluate(key), self.chosen(value))]
                if key
                else self.call(dict, self.evaluate(value)).items()
            )
        return self.call(dict, pairs)

    def Slice(self, node: ast.Slice) -> Any:
        return slice(
            *[part and self.evaluate(part) for part in (node.lower, node.upper, node.step)]
        )

    def Attribute(self, node: ast.Attribute) -> Any:
        thing, self.site = self.lazily(node.value), self.spot(node, "attribute")
        return self.attribute(thing, self._mangled(node.attr))

    def Subscript(self, node: ast.Subscript) -> Any:
        index = self.index_of(thing := self.lazily(node.value), node.slice)
        self.site = self.spot(node, "index")
        return self.subscript(thing, index)

    def index_of(self, thing: Any, node: ast.expr) -> Any:
        return self.lazily(node) if is_numeric(thing) else self.chosen(node)

    def BinOp(self, node: ast.BinOp) -> Any:
        a, b, self.site = (
            self.chosen(node.left),
            self.chosen(node.right),
            self.spot(node, "operator"),
        )
        return operators.operate(self, operators.OPERATORS[type(node.op)], a, b)

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return scalar(~g.constant(self.test(node.operand)), bool)
        return operators.operate(
            self, operators.OPERATORS[type(node.op)], self.evaluate(node.operand)
        )

    def BoolOp(self, node: ast.BoolOp) -> Any:
        return self._connected(node, 0, self.chosen)

    def _connected(self, node: ast.BoolOp, k: int, value_of: Callable[[ast.expr], Any]) -> Any:
        value = value_of(node.values[k])
        if k + 1 == len(node.values):
            return value
        is_and = isinstance(node.op, ast.And)
        kept = (not is_and) if type(value) is Scalar and value.untied.dtype == g.BOOL else value
        sides = [lambda: self._connected(node, k + 1, value_of), lambda: choices.narrowed(kept)]
        site = self.spot(node.values[k + 1], "and" if is_and else "or")
        return branches.branch(
            self, site, branches.truth(self, value), *sides[:: 1 if is_and else -1]
        )

    def Compare(self, node: ast.Compare) -> Any:
        return self._compared(node, 0, self.chosen(node.left))

    def _compared(self, node: ast.Compare, k: int, left: Any) -> Any:
        kind, right = type(node.ops[k]), self.chosen(node.comparators[k])
        self.site = self.spot(node.comparators[k], "comparison")
        if kind in (ast.Is, ast.IsNot):
            result = operators.is_same(self, left, right)
        elif kind in (ast.In, ast.NotIn):
            result = operators.contains(self, right, left)
        else:
            result = operators.operate(self, operators.OPERATORS[kind], left, right)
        if kind in (ast.IsNot, ast.NotIn):
            result = scalar(~g.constant(branches.truth(self, result)), bool)
        if k + 1 == len(node.ops):
            return result
        site = self.spot(node.comparators[k], "comparison")
        return branches.branch(
            self,
            site,
            branches.truth(self, result),
            lambda: self._compared(node, k + 1, right),
            lambda: False,
        )

    def IfExp(self, node: ast.IfExp) -> Any:
        sides = (lambda: self.chosen(node.body)), (lambda: self.chosen(node.orelse))
        return branches.branch(self, self.spot(node, "if"), self.test(node.test), *sides)

    def NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target, value := self.chosen(node.value))
        return value

    def Lambda(self, node: ast.Lambda) -> Any:
        return self.closure(node)

    def JoinedStr(self, node: ast.JoinedStr) -> Any:
        return native.run(self, "".join, list(map(self.evaluate, node.values)))

    def FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, self.site = self.evaluate(node.value), self.spot(node, "text")
        if node.conversion >= 0:
            value = self.call({"s": str, "r": repr, "a": ascii}[chr(node.conversion)], value)
        return self.call(format, value, self.evaluate(node.format_spec) if node.format_spec else "")

    def Call(self, node: ast.Call) -> Any:
        function = self.chosen(node.func)
        if function is super and not node.args:
            return super(self.load("__class__"), self.frame.first)
        first = node.args[0] if node.args else None
        if function is len and len(node.args) == 1 and isinstance(first, _PLACES):
            return self.call(len, self.lazily(first))
        if (
            isinstance(first, ast.GeneratorExp | ast.ListComp)
            and function is sum
            and not node.keywords
        ):
            total = self.heap.born({"sum": self.evaluate(node.args[1]) if node.args[1:] else 0})
            add = lambda: self.put(
                total,
                "sum",
                operators.operate(
                    self, operator.add, self.resolved(total["sum"]), self.evaluate(first.elt)
                ),
            )
            self._comprehend(first, add)
            return self.resolved(total["sum"])
        is_eager = (
            isinstance(first, ast.GeneratorExp) and getattr(function, "__name__", "") in _EAGER
        )
        args = (
            [self.ListComp(first), *self._all(node.args[1:])] if is_eager else self._all(node.args)
        )
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.chosen(keyword.value) if keyword.arg else self.evaluate(keyword.value)
            kwargs |= {keyword.arg: value} if keyword.arg else self.call(dict, value)
        self.site = self.spot(node, "call")
        self.called[self.site] = node.func
        # Any other caller of these counts on getting an array.
        is_cast = (function is np.array or function is np.asarray) and len(args) == 1
        if is_cast and not kwargs and self.site.is_users:
            selected = lists.selection(self, args[0])
            return self.call(function, *args) if selected is None else selected
        return self.call(function, *args, **kwargs)

    def _inner_frame(self, node: Any) -> CallFrame:
        names = {
            n.id for own in node.generators for n in ast.walk(own.target) if isinstance(n, ast.Name)
        }
        return CallFrame(self, self.frame.function, frozenset(names), self.frame)

    def _comprehend(self, node: Any, emit: Callable[[], None]) -> None:
        outer, items = self.frame, self.evaluate(node.generators[0].iter)

        def level(k: int) -> None:
            own = node.generators[k]

            def filtered(j: int) -> None:
                if j < len(own.ifs):
                    branches.branch(
                        self,
                        self.spot(own.ifs[j], "if"),
                        self.test(own.ifs[j]),
                        lambda: filtered(j + 1),
                        lambda: None,
                    )
                else:
                    level(k + 1) if k + 1 < len(node.generators) else emit()

            loop = loops.PythonLoop(
                self, self.spot(own.target, "for"), self.frame.flags, lambda: filtered(0)
            )
            loop.over(
                self.evaluate(own.iter) if k else items, lambda item: self.assign(own.target, item)
            )

        self.frame = self._inner_frame(node)
        try:
            level(0)
        finally:
            self.frame = outer

    def ListComp(self, node: Any) -> Any:
        items = self.heap.born([])
        self._comprehend(node, lambda: self.method(items, "append", self.chosen(node.elt)))
        return items

    def SetComp(self, node: ast.SetComp) -> Any:
        return self.call(set, self.ListComp(node))

    def DictComp(self, node: ast.DictComp) -> Any:
        own = self.heap.born({})
        self._comprehend(
            node,
            lambda: operators.set_item(
                self, own, self.evaluate(node.key), self.evaluate(node.value)
            ),
        )
        return own

    def GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        frame = self._inner_frame(node)

        def level(k: int, items: Any) -> Iterator[Any]:
            own = node.generators[k]
            for item in self.iterate(items):
                self.within(frame, lambda item=item: self.assign(own.target, item))  # type: ignore[misc]
                tests = (self.within(frame, lambda test=test: self.test(test)) for test in own.ifs)  # type: ignore[misc]
                if not all(branches.decide(self, g.constant(test)) for test in tests):
                    continue
                if k + 1 < len(node.generators):
                    yield from level(
                        k + 1,
                        self.within(frame, lambda: self.evaluate(node.generators[k + 1].iter)),
                    )
                else:
                    yield self.within(frame, lambda: self.evaluate(node.elt))

        return library.lazy(self, level(0, self.evaluate(node.generators[0].iter)))

    def within(self, frame: CallFrame, run: Callable[[], Any]) -> Any:
        outer, self.frame = getattr(self, "frame", frame), frame
        try:
            return run()
        finally:
            self.frame = outer
