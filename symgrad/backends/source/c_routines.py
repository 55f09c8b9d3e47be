"""The exported loops of a routine, from Python to C, so that they are written once.

It knows loops, branches and arithmetic on flat arrays. A loop must not change its own limits, and
steps forwards or by -1. A variable keeps its first type. The rest raises `NotImplementedError`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.backends.source.dialect import WORD, Binds, Dialect, Snippet

TYPES = {g.REAL: "double", g.INT: "int64_t", g.BOOL: "bool"}
_ARITHMETIC: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_COMPARISONS |= {ast.Eq: "==", ast.NotEq: "!="}


def in_c(d: Dialect, python: str, dtypes: Sequence[g.DType], integers: int, operands: int) -> str:
    """The first parameters are integers, the others arrays of these dtypes, operands first."""
    [function] = ast.parse(python).body
    assert isinstance(function, ast.FunctionDef)
    names = [parameter.arg for parameter in function.args.args]
    parameters = [f"int64_t {name}" for name in names[:integers]]
    for k, (name, dtype) in enumerate(zip(names[integers:], dtypes, strict=True)):
        parameters.append(f"{'const ' * (k < operands)}{TYPES[dtype]} *{name}")
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    translator = _Translator(d, dict(zip(names, [g.INT] * integers + list(dtypes))))
    body = [f"(void){name};" for name in names if name not in used]
    body += translator.block(function.body[1:])
    # C has no overloads.
    name = function.name + "_" + "".join(dtype[0] for dtype in dtypes[:operands])
    header = f"static void sg{name}({', '.join(parameters)})\n{{"
    return "\n".join([f"/* {ast.get_docstring(function)} */", *d.block(header, body)])


class _Translator:
    def __init__(self, d: Dialect, dtypes: dict[str, g.DType]) -> None:
        self.d, self.dtypes = d, dtypes

    def block(self, statements: Sequence[ast.stmt], *indices: str) -> list[str]:
        inner = _Translator(self.d, self.dtypes | dict.fromkeys(indices, g.INT))
        return [line for statement in statements for line in inner._statement(statement)]

    def _statement(self, statement: ast.stmt) -> list[str]:
        d, of = self.d, self._expression
        match statement:
            case ast.For(ast.Name(i), ast.Call(ast.Name("range"), limits), body, []):
                given = [Snippet("0")] * (len(limits) == 1) + [*map(of, limits), Snippet("1")]
                if given[2].text == "-1" or given[2].text[0] != "-":
                    return d.block(d.loop(i, *given[:3]), self.block(body, i))
            case ast.While(test, body, []):
                return d.block(f"while ({of(test)}) {{", self.block(body))
            case ast.If(test, body, otherwise):
                lines = d.block(d.branch(of(test)), self.block(body))
                return lines + (d.block("else {", self.block(otherwise)) if otherwise else [])
            case ast.Return(None):
                return ["return;"]
            case ast.AugAssign(target, op, value) if type(op) in _ARITHMETIC:
                if self._dtype(target) == g.REAL:
                    return [d.assign(of(target).text, of(value), _ARITHMETIC[type(op)] + "=")]
            case ast.Assign(
                [ast.Subscript(array, ast.Slice(None, ast.expr() as end, None))], value
            ):
                header = d.loop("at", Snippet("0"), of(end), Snippet("1"))
                return d.block(header, [d.assign(f"{of(array)}[at]", of(value))])
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                return self._together(targets, values)
            case ast.Assign([ast.Name(name)], value) if name not in self.dtypes:
                self.dtypes[name] = self._dtype(value)
                return [d.define(self.dtypes[name], name, of(value))]
            case ast.Assign([target], value) if self._dtype(target) == self._dtype(value):
                return [d.assign(of(target).text, of(value))]
        raise NotImplementedError(ast.unparse(statement))

    def _together(self, targets: Sequence[ast.expr], values: Sequence[ast.expr]) -> list[str]:
        """An exchange, or assignments to variables that none of the values reads."""
        places = [self._expression(target).text for target in targets]
        texts = [self._expression(value).text for value in values]
        if len(places) == 2 and places == texts[::-1]:
            (a, b), dtype = places, self._dtype(targets[0])
            return [f"{{ {self.d.define(dtype, 'held', a)} {a} = {b}; {b} = held; }}"]
        if not set(WORD.findall(" ".join(places))).isdisjoint(WORD.findall(" ".join(texts))):
            raise NotImplementedError(", ".join(places))
        return [
            line for a, b in zip(targets, values) for line in self._statement(ast.Assign([a], b))
        ]

    def _dtype(self, tree: ast.expr) -> g.DType:
        match tree:
            case ast.Name(name) | ast.Subscript(ast.Name(name)) if name in self.dtypes:
                return self.dtypes[name]
            case ast.Constant(int()):
                return g.INT
            case ast.BinOp(a, _, b) | ast.IfExp(_, a, b) | ast.Call(ast.Name("max"), [a, b]):
                return g.REAL if g.REAL in (self._dtype(a), self._dtype(b)) else g.INT
            case ast.UnaryOp(ast.USub(), a):
                return self._dtype(a)
        return g.REAL

    def _expression(self, tree: ast.expr) -> Snippet:
        d, of, is_real = self.d, self._expression, self._dtype(tree) == g.REAL
        match tree:
            case ast.Name(name):
                return Snippet(name)
            case ast.Constant(int(value) | float(value)):
                return d.literal(value)
            case ast.Attribute(ast.Name("np"), "nan"):
                return d.literal(math.nan)
            case ast.Subscript(ast.Name(name), at):
                return Snippet(f"{name}[{of(at)}]")
            case ast.UnaryOp(ast.USub() | ast.Not() as op, a):
                sign = "-" if isinstance(op, ast.USub) else "!"
                return Snippet(sign + of(a).within(Binds.ATOM), Binds.SIGN)
            case ast.BinOp(a, ast.Add() | ast.Sub() as op, b):
                left, right = of(a).within(Binds.SUM), of(b).within(Binds.PRODUCT)
                return Snippet(f"{left} {_ARITHMETIC[type(op)]} {right}", Binds.SUM)
            case ast.BinOp(a, ast.Mult() | ast.Div() as op, b) if is_real or isinstance(
                op, ast.Mult
            ):
                left, right = of(a).within(Binds.PRODUCT), of(b).within(Binds.ATOM)
                return Snippet(left + _ARITHMETIC[type(op)] + right, Binds.PRODUCT)
            case ast.BinOp(a, ast.FloorDiv(), b) if not is_real:
                return d.call("floor_divide", of(a), of(b))
            case ast.Compare(a, [ast.Eq() | ast.NotEq() as op], [b]) if of(a) == of(b):
                is_nan = d.call("isnan", of(a)) if self._dtype(a) == g.REAL else d.literal(False)
                return Snippet("!" * isinstance(op, ast.Eq) + is_nan.text, Binds.SIGN)
            case ast.Compare(a, [op], [b]) if type(op) in _COMPARISONS:
                left, right = of(a).within(Binds.SUM), of(b).within(Binds.SUM)
                return Snippet(f"{left} {_COMPARISONS[type(op)]} {right}", Binds.COMPARISON)
            case ast.BoolOp(op, parts):
                sign = " && " if isinstance(op, ast.And) else " || "
                return Snippet(sign.join(of(p).within(Binds.NOT) for p in parts), Binds.LOGIC)
            case ast.IfExp(test, yes, no):
                return d.select(of(test), of(yes), of(no))
            case ast.Call(ast.Name("max"), [a, b]) if not is_real:
                return d.call("most", of(a), of(b))
            case ast.Call(ast.Name("abs" as name) | ast.Attribute(ast.Name("np"), name), args) if (
                name in d.functions
            ):
                return d.call(name, *map(of, args))
        raise NotImplementedError(ast.unparse(tree))
