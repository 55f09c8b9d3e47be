"""`eval` and `query`, which look for `@name` among variables that only the reader has."""

from __future__ import annotations

import ast
import contextlib
import re
from typing import Any

import numpy as np

from symgrad.frontend.python import native
from symgrad.frontend.python.foreign import any_active, as_it_is
from symgrad.frontend.python.pandas import cells

#: What means the same to pandas as to Python.
_ARITHMETIC = """BinOp UnaryOp Compare Call Name Load Constant Add Sub Mult Div FloorDiv Mod Pow
UAdd USub Lt LtE Gt GtE"""


def evaluated(r: Any, table: Any, name: str, expr: Any, **options: Any) -> Any:
    expr, own = native.concrete(r, expr, name), cells.current(r, table)
    coded = {str(key) for key, column in own.items() if cells.has_codes(column)}
    for key in options.keys() - {"engine", "local_dict", "inplace"} if coded or "@" in expr else ():
        r.refuse(f"pandas' {name} does not take {key} here; leave that out")
    variables = r.call(dict, options.pop("local_dict", None) or {})
    for key in set(re.findall(r"@\s*(\w+)", expr)) - set(variables):
        with contextlib.suppress(NameError):
            variables[key] = r.load(key)
    words = {word.strip("`") for word in re.findall(r"`.*?`|\w+", expr)}
    options["local_dict"] = variables
    if not (coded or any_active(r, variables)):
        return as_it_is(r, getattr(own, name), (expr,), options)
    if options.get("inplace"):
        r.refuse(f"pandas' {name} would change a symbolic value; assign its result")
    if not (coded & words or any_active(r, variables)):
        return cells.decoded(r, getattr(own, name)(expr, **native.concrete(r, options, name)))
    cause = f"pandas' {name} takes only arithmetic on columns here; write this in Python"
    try:
        tree = ast.parse(re.sub(r"@\s*", "_at_", expr).strip(), mode="eval").body
    except SyntaxError:
        r.refuse(cause)
    known = {key: getattr(np, key) for key in words if isinstance(vars(np).get(key), np.ufunc)}
    known |= {key: r.subscript(table, key) for key in words if key in own.columns}
    known |= {f"_at_{key}": value for key, value in variables.items()}
    for node in list(ast.walk(tree)):
        is_known = not isinstance(node, ast.Name) or node.id in known
        is_known &= len(getattr(node, "ops", ())) < 2 and type(getattr(node, "value", 0)) is not str
        if not is_known or type(node).__name__ not in _ARITHMETIC.split():
            r.refuse(cause)
        if isinstance(node, ast.Name):
            node.__class__, node.value = ast.Constant, known[node.id]  # type: ignore[assignment, attr-defined]
    result = r.evaluate(ast.increment_lineno(tree, r.site.line - 1))
    return result if name == "eval" else r.subscript(r.attribute(table, "loc"), result)
