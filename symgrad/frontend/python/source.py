"""The syntax tree of a function, if its source still says what its code does."""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import inspect
import linecache
import sys
import types
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

Syntax: TypeAlias = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_found = weakref.WeakKeyDictionary[types.CodeType, dict[str, Syntax | None]]()
#: Texts that came in pickles, by a function's name and first line: cloudpickle renames its file.
received: dict[tuple[str, int], set[str]] = {}


def syntax_of(code: types.CodeType, namespace: dict[str, object]) -> Syntax | None:
    known = _found.setdefault(code, {})  # Equal code may be in two files.
    if not known.get(code.co_filename):
        known[code.co_filename] = _searched(code, namespace)
    return known[code.co_filename]


def _searched(code: types.CodeType, namespace: dict[str, object]) -> Syntax | None:
    return next(filter(None, (_matching(code, text) for text in _texts(code, namespace))), None)


def _texts(code: types.CodeType, namespace: dict[str, object]) -> Iterator[str]:
    """All that may be its source."""
    text = "".join(linecache.getlines(code.co_filename, namespace))
    yield from (_block(text, code.co_firstlineno), text)
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
    if hasattr(linecache, "_getlines_from_code"):  # Python's own prompt, from 3.13.
        yield "".join(linecache._getlines_from_code(code))
    yield from tuple(received.get((code.co_name, code.co_firstlineno), ()))
    linecache.checkcache(code.co_filename)  # The module may have been edited and loaded again.
    yield "".join(linecache.getlines(code.co_filename, namespace))


def excerpt(function: types.FunctionType) -> str:
    """Its outermost definition at the right line, with nothing else of its file."""
    code = function.__code__
    text = next((t for t in _texts(code, function.__globals__) if _matching(code, t)), "")
    for node in ast.walk(ast.parse(text)):
        is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
        if isinstance(node, ast.FunctionDef | ast.ClassDef) or is_simple:
            first, last = _first_line(node), getattr(node, "end_lineno", 0)
            if first <= code.co_firstlineno <= last:
                own = "\n".join(text.split("\n")[first - 1 : last])
                return "if 1:" * own.startswith((" ", "\t")) + "\n" * (first - 1) + own
    return ""


def _first_line(node: Any) -> int:
    return min(own.lineno for own in [node, *getattr(node, "decorator_list", ())])


def _block(text: str, line: int) -> str:
    """What seems to be the definition around a line of a long file, which is slow to compile."""
    if len(text) < 50_000:
        return text
    lines = text.split("\n")
    starts = [
        k
        for k, own in enumerate(lines)
        if own.startswith(("def ", "class ", "@")) and not lines[k - 1].startswith("@")
    ]
    start = max([k for k in starts if k < line], default=0)
    end = min([k for k in starts if k >= line], default=len(lines))
    return "\n" * start + "\n".join(lines[start:end])


def _matching(code: types.CodeType, text: str) -> Syntax | None:
    # pytest compiles its own version of each `assert`.
    is_rewritten = any(name.startswith("@py") for name in (*code.co_names, *code.co_varnames))
    options = _functions(text, code.co_flags & _FUTURE_FLAGS).get(code.co_firstlineno, [])
    options = [(own, tree) for own, tree in options if own.co_name == code.co_name]
    same = [tree for own, tree in options if is_rewritten or _meaning(own) == _meaning(code)]
    return same[0] if same else None


def _constant(value: object) -> object:
    if isinstance(value, frozenset):  # Its order differs from one compilation to the next.
        return sorted(map(repr, value))
    return _meaning(value) if isinstance(value, types.CodeType) else repr(value)


def _meaning(code: types.CodeType) -> tuple[object, ...]:
    """What it does. Not its instructions, which differ with what its module imports."""
    constants = list(map(_constant, code.co_consts))
    lookups = ("LOAD_ATTR", "LOAD_METHOD")
    ignored = (*lookups, "PUSH_NULL", "NOP", "EXTENDED_ARG")
    kept = [i for i in dis.get_instructions(code) if i.opname not in ignored]
    position = functools.partial(bisect.bisect_left, [i.offset for i in kept])
    steps = [
        (
            i.opname.replace("_BORROW", ""),
            position(i.argval)
            if i.opcode in dis.hasjrel
            else (i.arg if i.opcode in dis.hasconst else i.argval),
        )
        for i in kept
    ]
    attributes = [
        (position(i.offset), i.argval) for i in dis.get_instructions(code) if i.opname in lookups
    ]
    handlers = [list(map(position, own[:3])) for own in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, stars
    return constants, steps, attributes, handlers, parameters, code.co_varnames


@functools.lru_cache(64)
def _functions(text: str, flags: int) -> dict[int, list[tuple[types.CodeType, Syntax]]]:
    """By first line, the code and the syntax of each function in a file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(tree, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    trees: dict[int, list[Syntax]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            trees.setdefault(_first_line(node), []).append(node)
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp):
            _without_unpacking(node)
    found: dict[int, list[tuple[types.CodeType, Syntax]]] = {}
    for code in _codes(module):
        own = [
            t
            for t in trees.get(code.co_firstlineno, ())
            if getattr(t, "name", "<lambda>") == code.co_name
        ]
        if len(own) > 1:  # Lambdas on one line: the innermost that holds all the code.
            own = sorted((t for t in own if _holds(t, code)), key=lambda t: -t.col_offset)
        for own_tree in own[:1]:
            own_tree.code = code  # type: ignore[union-attr]
        found.setdefault(code.co_firstlineno, []).extend((code, t) for t in own[:1])
    return found


def _without_unpacking(node: Any) -> None:
    """Python 3.15's `[*row for row in rows]` becomes `[x for row in rows for x in row]`."""
    name = lambda text, kind=ast.Load: ast.Name(f".{text}", kind())
    if isinstance(getattr(node, "elt", None), ast.Starred):
        place, target, items = node.elt, name("item", ast.Store), node.elt.value
        node.elt = name("item")
    elif getattr(node, "value", True) is None:
        place = node.key
        target = ast.Tuple([name("key", ast.Store), name("item", ast.Store)], ast.Store())  # type: ignore[assignment]
        items = ast.Call(ast.Attribute(ast.Dict([None], [place]), "items", ast.Load()), [], [])
        node.key, node.value = name("key"), name("item")
    else:
        return
    node.generators.append(ast.comprehension(ast.copy_location(target, place), items, [], 0))
    ast.fix_missing_locations(node)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _codes(constant)


def _holds(tree: Syntax, code: types.CodeType) -> bool:
    body = tree.body if isinstance(tree, ast.Lambda) else tree
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and d]
    return any(span == (start, end) for span in spans) or (
        bool(spans) and all(start <= a and b <= end for a, b in spans)
    )


@functools.lru_cache(4096)
def local_names(tree: ast.AST) -> tuple[frozenset[str], frozenset[str]]:
    """The names that a function binds for itself, and those that it declares global."""
    bound: set[str] = set()
    outer: dict[type, set[str]] = {ast.Global: set(), ast.Nonlocal: set()}
    assert isinstance(tree, ast.FunctionDef | ast.Lambda)
    waiting: list[ast.AST] = [
        tree.args,
        *(tree.body if isinstance(tree.body, list) else [tree.body]),
    ]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Global | ast.Nonlocal):
            outer[type(node)].update(node.names)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs):
            bound.update(filter(None, [node.name]))
        if isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef):
            waiting += ast.iter_child_nodes(node)
    return frozenset(bound - outer[ast.Global] - outer[ast.Nonlocal]), frozenset(outer[ast.Global])


@functools.lru_cache(4096)
def is_generator(tree: Syntax) -> bool:
    waiting = list(ast.iter_child_nodes(tree))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            waiting += ast.iter_child_nodes(node)
    return False


@functools.lru_cache(4096)
def is_innermost(loop: ast.For) -> bool:
    """Whether its body is a few statements with no loop among them."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    loops = (ast.For, ast.While, ast.comprehension)
    return len(nodes) < 120 and not any(isinstance(node, loops) for node in nodes)


@functools.lru_cache(4096)
def may_leave(loop: ast.For) -> bool:
    return any(isinstance(node, ast.Break | ast.Return | ast.Raise) for node in ast.walk(loop))
