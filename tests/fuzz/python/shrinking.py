"""Makes a program smaller for as long as it fails in the same way."""

import ast
import contextlib

from tests.fuzz.python.generator import Program


def _edits(tree):
    """Changes the tree in place, in one way after another. Each is undone before the next."""
    nodes = list(ast.walk(tree))
    for node in nodes:
        for field in "body", "orelse", "finalbody":
            block = getattr(node, field, None)
            for k in reversed(range(len(block))) if isinstance(block, list) else ():
                own = block[k]
                inner = (
                    [] if isinstance(own, ast.FunctionDef | ast.ClassDef) else ["body", "orelse"]
                )
                for new in [[], *filter(None, [getattr(own, name, None) for name in inner])]:
                    setattr(node, field, block[:k] + new + block[k + 1 :])
                    yield
                setattr(node, field, block)
    for node in nodes:
        for field, own in ast.iter_fields(node):
            if isinstance(own, ast.BinOp | ast.IfExp | ast.BoolOp | ast.Call):
                parts = own.args if isinstance(own, ast.Call) else ast.iter_child_nodes(own)
                for new in [part for part in parts if isinstance(part, ast.expr)]:
                    setattr(node, field, new)
                    yield
                setattr(node, field, own)


def _smaller(program):
    calls = program.calls
    for k in reversed(range(len(calls))):
        yield Program(program.source, calls[:k] + calls[k + 1 :])
        if calls[k][0]:
            yield Program(program.source, (*calls[:k], ("", calls[k][1]), *calls[k + 1 :]))
    tree = ast.parse(program.source)
    for _ in _edits(tree):
        yield Program(ast.unparse(tree).replace("\n\n", "\n"), calls)


def shrunk(program, fails):
    """`fails` may raise for a program that makes no sense, as most of those tried here do."""
    start, has_shrunk = 0, False
    while True:
        for k, option in enumerate(_smaller(program)):
            with contextlib.suppress(Exception):
                if k >= start and fails(option):
                    program, start, has_shrunk = option, k, True
                    break
        else:
            if not has_shrunk:
                return program
            start, has_shrunk = 0, False
