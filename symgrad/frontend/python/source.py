"""The syntax tree of a function, if its source still says what its code does."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
import sys
import types
import warnings
import weakref
from collections.abc import Iterator
from typing import TypeAlias

Syntax: TypeAlias = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_found = weakref.WeakKeyDictionary[types.CodeType, dict[str, Syntax | None]]()


def syntax_of(code: types.CodeType, namespace: dict[str, object]) -> Syntax | None:
    known = _found.setdefault(code, {})  # Equal code may be in two files.
    if not known.get(code.co_filename):
        known[code.co_filename] = _searched(code, namespace)
    return known[code.co_filename]


def _searched(code: types.CodeType, namespace: dict[str, object]) -> Syntax | None:
    text = "".join(linecache.getlines(code.co_filename, namespace))
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    if found := _matching(code, _block(text, code.co_firstlineno)) or _matching(code, text):
        return found
    linecache.checkcache(code.co_filename)  # The module may have been edited and loaded again.
    return _matching(code, "".join(linecache.getlines(code.co_filename, namespace)))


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


def _meaning(code: types.CodeType) -> tuple[object, ...]:
    """What it does. Not its instructions, which differ with what its module imports."""
    constants = [_meaning(c) if isinstance(c, types.CodeType) else repr(c) for c in code.co_consts]
    ignored = ("LOAD_ATTR", "LOAD_METHOD", "PUSH_NULL", "NOP", "EXTENDED_ARG")
    steps = [
        (
            i.opname,
            None if i.opcode in dis.hasjrel or i.opname == "LOAD_CONST" else i.argval,
            i.opname == "LOAD_CONST" and i.arg,
        )
        for i in dis.get_instructions(code)
        if i.opname not in ignored
    ]
    attributes = [i.argval for i in dis.get_instructions(code) if i.opname in ignored[:2]]
    return constants, steps, attributes, code.co_varnames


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
            first = min(n.lineno for n in [node, *getattr(node, "decorator_list", ())])
            trees.setdefault(first, []).append(node)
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
