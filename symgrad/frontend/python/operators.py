"""Python's operators and subscripts on the reader's values."""

from __future__ import annotations

import ast
import collections
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python import (
    arrays,
    branches,
    choices,
    indexing,
    integers,
    lists,
    native,
    selections,
    sparse,
    tagged,
)
from symgrad.frontend.python.captured import (
    in_class,
    is_library,
    is_numeric,
    is_of_pandas,
    is_pandas,
    is_sparse,
)
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.memory import root_of
from symgrad.frontend.python.pandas import cells
from symgrad.frontend.python.pandas import methods as pandas
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.values import (
    MISSING,
    Either,
    Formal,
    Scalar,
    Tagged,
    holds_complex,
    is_number,
    is_selection,
    kind_of,
    node_of,
    scalar,
    traits_of,
    untied,
)

_NAMES = """Add add Sub sub Mult mul Div truediv FloorDiv floordiv Mod mod Pow pow MatMult matmul
BitAnd and_ BitOr or_ BitXor xor LShift lshift RShift rshift Lt lt LtE le Gt gt GtE ge Eq eq
NotEq ne USub neg UAdd pos Invert invert"""
_PAIRS = zip(_NAMES.split()[::2], _NAMES.split()[1::2])
OPERATORS = {getattr(ast, kind): getattr(operator, name) for kind, name in _PAIRS}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
#: How large the result can be, from the sizes of the operands.
_GROWING = {operator.add: operator.add, operator.sub: operator.add, operator.mul: operator.mul}
_GROWING |= {operator.pow: operator.pow, operator.lshift: lambda a, b: a * 2**b}


def is_users(thing: Any) -> bool:
    """Whether it is an instance of a class whose methods are read."""
    return not (
        is_library(thing)
        or isinstance(thing, type | types.ModuleType | types.FunctionType | native.Interpreted)
    )


def special_method(r: Reading, thing: Any, name: str, *others: Any) -> Any:
    """The special method of one of the user's objects, or of any that holds or meets symbols."""
    is_made = type(thing).__new__ is object.__new__ and (id(thing) in r.heap.births or bool(others))
    is_made = is_made and not (is_of_pandas(thing) or is_sparse(thing))
    is_made = is_made and not isinstance(thing, native.Interpreted | Scalar | Tagged)
    is_made = is_made and native.has_symbols(r, (thing, others))
    found = in_class(type(thing), name) if is_made or is_users(thing) else None
    if not isinstance(found, types.FunctionType):
        return None
    if not is_library(type(thing)):
        r.captured.attribute(type(thing), name, found)
    return types.MethodType(found, thing)


def operate(r: Reading, function: Any, *operands: Any) -> Any:
    if all(type(x) in (int, float, bool) for x in operands):
        return function(*operands)
    name = function.__name__.strip("_")
    if Choice in map(type, operands):
        a, b = (choices.code_of(r, x) for x in (operands[0], operands[-1]))
        if name in ("eq", "ne") and a is not None and b is not None:
            return scalar(g.equal(a, b) if name == "eq" else ~g.equal(a, b), bool)
        return for_each_option(r, functools.partial(operate, r, function), *operands)
    if any(map(is_sparse, operands)) and not (name == "matmul" and _is_plain_product(r, operands)):
        operands = tuple([sparse.current(r, x, operands) for x in operands])
    for own, others, method in (
        (operands[0], operands[1:], name),
        *([(operands[1], operands[:1], _MIRRORED.get(name, f"r{name}"))] if operands[1:] else []),
    ):
        # NumPy, on the left, takes a library's object as an array unless that declines.
        left = kind_of(operands[0])
        is_asked = (
            own is operands[0] or left is Either or not issubclass(left, np.ndarray | np.generic)
        )
        is_asked |= getattr(type(own), "__array_ufunc__", MISSING) is None
        if isinstance(own, np.poly1d) and not is_asked:
            return operate(r, function, *others, r.attribute(own, "coeffs"))
        special = special_method(r, own, f"__{method}__", *others * is_asked)
        if special and (result := r.call(special, *others)) is not NotImplemented:
            return result
    if all(type(x) in (list, tuple, int) for x in operands) and name in ("add", "mul"):
        for x in operands:
            r.captured.freeze(x)
        return r.heap.born(
            function(*[lists.copied(r, x) if type(x) is list else x for x in operands])
        )
    if isinstance(operands[0], str) and name == "mod":
        return r.call(operands[0].__mod__, operands[1])
    is_numerical = any(
        type(x) in (Scalar, Tagged)
        or isinstance(x, np.ndarray)
        or hasattr(type(x), "toarray")
        or is_pandas(x)
        for x in operands
    )
    is_numerical &= not any(x is None or isinstance(x, str) for x in operands)
    if any(isinstance(x, list | tuple) for x in operands) and all(
        not isinstance(x, np.ndarray) and kind_of(x) in (list, tuple, int, float) for x in operands
    ):
        is_numerical = False
    if not (is_numerical and native.has_symbols(r, operands)):
        if (
            name in ("eq", "ne")
            and any(x is None or isinstance(x, str) for x in operands)
            and any(type(x) is Scalar for x in operands)
        ):
            return name == "ne"
        return r.heap.born(native.run(r, function, *operands))
    kinds = set(map(kind_of, operands))
    is_whole = kinds <= {int, bool, np.int64, np.bool_} and not r.is_abstract
    if function in _GROWING and is_whole and not kinds <= {bool, np.bool_}:
        operands = _within_64_bits(r, function, operands)
        if Scalar not in map(type, operands):
            return function(*operands)
    if all(kind_of(x) in (bool, int, float, Either) for x in operands) and (
        r.handlers or not r.is_abstract
    ):
        return _on_python_numbers(r, function, operands)
    if complex in kinds and kinds <= {bool, int, float, complex}:
        function(*[1j if holds_complex(x) else 1 for x in operands])  # It has no `<` and no `%`.
        if r.is_literal:
            r.checked(function, *operands)
        if function is operator.truediv and (r.handlers or not r.is_abstract):
            r.assume(g.constant(branches.truth(r, operands[1])))
    if any(isinstance(x, np.ndarray) and x.dtype == object for x in operands):
        operands = tuple(
            [
                r.call(np.array, x.tolist())
                if isinstance(x, np.ndarray) and x.dtype == object
                else x
                for x in operands
            ]
        )
    return tagged.apply(r, function, *operands)


def for_each_option(r: Reading, use: Callable[..., Any], *operands: Any) -> Any:
    """Of the first operand that is a `Choice`."""
    k = [type(x) for x in operands].index(Choice)
    return branches.each(r, operands[k], lambda x: use(*operands[:k], x, *operands[k + 1 :]))


def is_same(r: Reading, a: Any, b: Any) -> Any:
    """`a is b`."""
    if Choice in (type(a), type(b)):
        a, b = (a, b) if type(a) is Choice else (b, a)
        return scalar(choices.where(a, lambda x: node_of(is_same(r, x, b))), bool)
    if a is not b and a in r.captured and b in r.captured:
        r.captured.apart(a, b)
    is_flag = any(type(x) is Scalar and x.kind is bool for x in (a, b))
    return operate(r, operator.eq, a, b) if is_flag and bool in (type(a), type(b)) else a is b


def _is_plain_product(r: Reading, operands: tuple[Any, ...]) -> bool:
    """Of a sparse matrix of numbers and an array. Its rule takes named sizes too."""
    return all(not native.has_symbols(r, x) if is_sparse(x) else is_numeric(x) for x in operands)


def _on_python_numbers(r: Reading, function: Any, operands: tuple[Any, ...]) -> Any:
    """They raise where NumPy's give infinity or NaN, and `True + True` is 2."""
    is_logical = function in (operator.and_, operator.or_, operator.xor)
    values = [
        scalar(g.to_int(node_of(x)), int) if kind_of(x) is bool and not is_logical else x
        for x in operands
    ]
    if r.is_literal:
        r.checked(function, *values)
    if function is operator.pow:
        base, exponent = map(node_of, values)
        is_whole = (
            g.TRUE if exponent.dtype == g.INT else g.equal(g.to_real(g.to_int(exponent)), exponent)
        )
        if r.is_literal and r.value(is_complex := (base < 0) & ~is_whole):
            r.assume(is_complex)
            return operate(r, function, r.call(complex, values[0]), values[1])
        r.assume(~((base < 0) & ~is_whole) & ~(g.equal(base, 0) & (exponent < 0)))
        if exponent.dtype == g.INT == base.dtype and integers.bounds(r, exponent)[0] < 0:
            values[0] = scalar(g.to_real(base), float)
    elif function in _DIVISIONS:
        low, high = integers.bounds(r, node_of(values[1])) if kind_of(values[1]) is int else (0, 0)
        r.assume(g.boolean(low > 0 or high < 0) | ~g.equal(node_of(values[1]), 0))
    if not any(type(x) is Scalar for x in values):
        return function(*values)
    result = arrays.apply(r, function, *values)
    if type(result) is not Scalar:
        return result.item() if isinstance(result, np.generic) else result
    real = Either if Either in map(kind_of, operands) else float
    return Scalar(result.node, {g.REAL: real, g.INT: int, g.BOOL: bool}[result.node.dtype])


def _within_64_bits(r: Reading, function: Any, values: Any) -> Any:
    """Larger integers are left to Python, where they grow, or to NumPy, where they wrap."""
    if any(type(x) is int and abs(x) >= 2**62 for x in values):
        return native.concrete(r, values, "a large integer")
    a, b = (g.to_int(untied(x)) for x in values)
    is_small = any(kind_of(x) in (bool, np.bool_) for x in values)
    if function in (operator.add, operator.sub) and (a.plain or b.plain or is_small):
        return values  # Counting never gets so far.
    most = [
        2.0**31 if x.plain and x.op is not g.Op.CONST else max(map(abs, integers.bounds(r, x)))
        for x in (a, b)
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        if _GROWING[function](*map(np.float64, most)) <= 2.0**62:
            return values
    fits = _GROWING[function](abs(Array(g.to_real(a))), abs(Array(g.to_real(b)))) <= 2.0**62
    if r.is_literal and not r.value(fits._node):
        return native.concrete(r, values, "a large integer")
    r.assume(fits._node)
    return values


def in_place(r: Reading, function: Any, target: Any, other: Any) -> Any:
    """The value that `target += other` assigns."""
    name = function.__name__.strip("_")
    if is_sparse(target) and name in ("mul", "truediv") and is_number(other):
        target = sparse.changing(r, target, other)
    elif is_sparse(target):  # SciPy makes a new matrix.
        return operate(r, function, target, other)
    if special := special_method(r, target, f"__i{name}__"):
        return r.call(special, other)
    if type(target) is list and name == "add":
        r.call(r.attribute(target, "extend"), other)
    elif isinstance(target, np.ndarray) and (
        not indexing.is_writable_natively(r, target) or native.has_symbols(r, other)
    ):
        indexing.in_place(r, target, operate(r, function, target, other))
    elif is_selection(target):
        return selections.in_place(r, target, operate(r, function, target, other))
    elif native.holds_codes(r, target) or (is_pandas(target) and native.has_symbols(r, other)):
        return pandas.changed(r, target, operate(r, function, target, other))
    elif isinstance(target, np.ndarray | list | set | dict) or is_pandas(target):
        return r.call(getattr(target, f"__i{name}__"), other)
    else:
        result = operate(r, function, target, other)
        if leading := traits_of(target).leading:
            lost = leading._replace(lost="another name for an array that += changes")
            target.traits = target.traits._replace(leading=lost)
        return result
    return target


def contains(r: Reading, container: Any, item: Any) -> Any:
    if Choice in (type(container), type(item)):
        return for_each_option(r, functools.partial(contains, r), container, item)
    if special := special_method(r, container, "__contains__"):
        return r.call(special, item)
    if native.holds_codes(r, container):
        return pandas.method(r, container, "__contains__", item)
    if isinstance(container, dict):
        return scalar(native.has_key(r, container, native.concrete(r, item, "a key")), bool)
    if (
        type(container) in (list, tuple, range)
        and len(container) <= 64
        and native.has_symbols(r, (container, item))
    ):
        own = native.expanded(r, container) if isinstance(container, list) else container
        r.captured.freeze(container)
        truths = [
            g.constant(x is item or branches.truth(r, operate(r, operator.eq, x, item)))
            for x in own
        ]
        return scalar(g.any_of(truths), bool)
    return native.run(r, operator.contains, container, item)


def subscript(r: Reading, thing: Any, index: Any) -> Any:
    if Choice in (type(thing), type(index)):
        return for_each_option(r, functools.partial(subscript, r), thing, index)
    thing = sparse.current(r, thing)
    if isinstance(thing, native.Deferred):
        return thing.item(index)
    if special := special_method(r, thing, "__getitem__"):
        return r.call(special, index)
    if type(thing) is indexing.Updater:
        return indexing.Updater(r, thing.array, index)
    if type(thing) is pandas.Indexer:
        thing = cells.decoded(r, getattr(cells.encoded(r, thing.table), thing.name))
    if native.holds_codes(r, thing):
        return pandas.method(r, thing, "__getitem__", index)
    if type(thing) is Tagged:
        return selections.item(r, thing, index)
    if type(thing) is Formal and not isinstance(index, tuple):
        use = "a slice" if isinstance(index, slice) else "an index"
        r.pandas_uses.append((use, r.untied_contents(thing)))
    if isinstance(thing, np.ndarray):
        if (found := selections.gathered(r, thing, lists.as_array(r, index))) is not MISSING:
            return found
        is_view = (
            not native.has_symbols(r, index) and not isinstance(index, int | np.integer)
        ) or thing.ndim > 1
        own = indexing.viewed(r, thing) if is_view else thing
        if r.heap.is_symbolic(own) or native.has_symbols(r, index):
            return indexing.item(r, own, index)
    elif type(thing) is Scalar and (issubclass(thing.kind, np.generic) or r.is_abstract):
        return arrays.apply(r, operator.getitem, thing, index)
    elif isinstance(thing, dict) and type(index) is tuple and Choice in map(type, index):
        return for_each_option(r, lambda *key: subscript(r, thing, key), *index)
    elif isinstance(thing, dict):
        key = native.concrete(r, index, "a key")
        if special := special_method(r, thing, "__missing__"):
            present = lambda: dict_item(r, thing, key)
            return branches.unless_set(r, thing, key, lambda: r.call(special, key), present)
        if factory := hasattr(thing, "__missing__") and getattr(thing, "default_factory", None):
            make = lambda: r.put(thing, key, r.call(factory))
            branches.unless_set(r, thing, key, make, lambda: None)
        return dict_item(r, thing, key)
    elif isinstance(thing, collections.deque) and thing not in r.captured:
        return lists.item(r, tuple(thing), index, r.site)
    elif isinstance(thing, list | tuple | range) or (type(thing), type(index)) == (str, Scalar):
        return lists.item(r, thing, index, r.site)
    elif isinstance(thing, np.flatiter):
        return subscript(r, r.call(np.ravel, thing.base), index)
    elif thing is np.s_ or thing is np.index_exp:
        return thing[index]
    elif (thing is np.r_ or thing is np.c_) and native.has_symbols(r, index):
        return r.call(_joined, thing, index)
    return native.run(r, operator.getitem, thing, index)


def dict_item(r: Reading, thing: dict[Any, Any], key: Any) -> Any:
    if thing in r.captured and r.captured.variable(thing)[0]:
        variable = r.captured.item(thing, key, dict.get(thing, key, MISSING))
        return r.resolved(r.fetched(dict.__getitem__(thing, key), variable, str(key)))
    return r.resolved(dict.__getitem__(thing, key))


def shares_memory(a: np.ndarray, b: np.ndarray) -> bool:
    return root_of(a) is root_of(b)


def _joined(kind: Any, parts: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`. This is read, like the user's code."""
    given = parts if isinstance(parts, tuple) else (parts,)
    items = [np.arange(x.start or 0, x.stop, x.step) if isinstance(x, slice) else x for x in given]
    if kind is np.r_:
        return np.concatenate([np.atleast_1d(np.asarray(item)) for item in items])
    return np.column_stack(items)


def set_item(r: Reading, thing: Any, index: Any, value: Any) -> None:
    if Choice in (type(thing), type(index)):
        return for_each_option(r, lambda own, at: set_item(r, own, at, value), thing, index)
    value = value if type(thing) in (dict, list) else native.forced(value)
    thing = sparse.changing(r, thing, value)
    if special := special_method(r, thing, "__setitem__"):
        r.call(special, index, value)
    elif type(thing) is pandas.Indexer:
        cells.set_item(r, thing.table, index, value, thing.name)
    elif native.holds_codes(r, thing):
        pandas.method(r, thing, "__setitem__", index, value)
    elif is_selection(thing):
        set_item(r, indexing.unmasked(r, thing), index, value)
    elif isinstance(thing, np.ndarray) and (is_numeric(thing) or not native.has_symbols(r, value)):
        if is_numeric(thing):
            indexing.set_item(r, thing, index, value)
        else:
            r.call(thing.__setitem__, index, value)
    elif isinstance(thing, np.ndarray) and thing.dtype == object and not r.guesses:
        thing[native.concrete(r, index, "an index")] = value
    elif isinstance(thing, dict):
        r.put(thing, native.concrete(r, index, "a key"), value)
    elif isinstance(thing, list):
        lists.set_item(r, thing, index, value)
    elif isinstance(thing, np.flatiter):
        flat = (
            r.call(np.ravel, thing.base).copy()
            if not r.heap.is_symbolic(thing.base)
            else arrays.apply(r, np.ravel, thing.base)
        )
        indexing.set_item(r, flat, index, value)
        indexing.store(r, thing.base, r.call(np.reshape, flat, thing.base.shape))
    else:
        r.call(thing.__setitem__, index, value)
