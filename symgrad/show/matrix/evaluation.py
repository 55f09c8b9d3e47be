"""The text of a formula beside the graph that it is for, at a few small points."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.assumptions import Assumption
from symgrad.graph import Node, Op

#: The least and greatest entry of each input at each point, until two points were in the domain.
_SPREADS = [(0.3, 1.0), (-1.0, 1.0), (0.05, 0.3), (1.1, 3.0), (-0.3, 0.3), (0.3, 1.0), (-3.0, 3.0)]
#: Beyond this many entries in one value of the graph, the algebra is trusted alone.
_MOST_ENTRIES = 3_000_000


def namespace() -> dict[str, Any]:
    """What the words of a formula mean."""
    from scipy import special

    own = {"sigmoid": special.expit, "softplus": lambda z: np.logaddexp(0, z)}
    own |= {name: getattr(np.linalg, name) for name in ("inv", "det", "norm")}
    return vars(special) | vars(np) | own | {"__builtins__": {}}


def agrees(
    names: Mapping[Node, str],
    facts: Mapping[Node, Assumption],
    lines: Sequence[tuple[str, str]],
    results: Sequence[tuple[Node, str]],
    shapes: Set[g.Shape],
) -> bool:
    """`names` has the inputs, the sizes, and the results of routines, which are never called.

    `shapes` are those of all that the text computes.
    """
    roots = [root for root, _ in results]
    order = g.walk(roots, lambda node: node not in names)
    opaque = [node for node in order if node.op is Op.RESULT and node not in names]
    opaque = [node for node in opaque if node.args[0].site.name not in ("inv", "det")]
    lengths = {size.size_name: 3 + k % 4 for k, size in enumerate(g.sizes_in([*names, *roots]))}

    def shape_of(shape: Sequence[Node]) -> list[int]:
        return [int(n) for n in interpreter.evaluate(shape, {}, lengths)]

    extents = {(*map(g.extent, node.free), *node.shape) for node in [*order, *names]} | set(shapes)
    if max([math.prod(shape_of(own)) for own in extents], default=0) > _MOST_ENTRIES:
        return True
    random, compared = np.random.default_rng(0), 0
    for low, high in _SPREADS:
        values: dict[Node, Any] = {}
        for node in [*names, *opaque]:
            if node.op in (Op.SIZE, Op.DATA):
                values[node] = (
                    np.asarray(lengths[node.size_name]) if not node.shape else node.table.values
                )
                continue
            known, value = (
                facts.get(node, Assumption()),
                random.uniform(low, high, shape_of(node.shape)),
            )
            value = np.abs(value) if known.positive else value
            if value.ndim > 1 and value.shape[-1] == value.shape[-2]:
                value = (value + value.mT) / 2 if known.symmetric else value
                value = value + np.eye(value.shape[-1]) * value.shape[-1] * high * (
                    low > 0 or known.definite
                )
            whole = value > (low + high) / 2 if node.dtype == g.BOOL else np.ceil(3 * value)
            values[node] = np.asarray(
                value if node.dtype == g.REAL else whole, g.NUMPY_DTYPES[node.dtype]
            )
        scope = namespace() | {name: values[node][()] for node, name in names.items()}
        try:
            with np.errstate(all="ignore"):
                wanted = interpreter.extend(dict(values), roots, lengths)
                if not all(np.isfinite(value).all() for value in wanted):
                    continue
                for name, text in lines:
                    scope[name] = eval(text, scope)
                for value, (_, text) in zip(wanted, results):
                    if not _is_close(np.squeeze(value), text, scope):
                        return False
        except np.linalg.LinAlgError:
            continue
        except (ArithmeticError, NameError, SyntaxError, TypeError, ValueError, IndexError):
            return False
        compared += 1
        if compared == 2:
            break
    return compared > 0


def _is_close(wanted: np.ndarray, text: str, scope: dict[str, Any]) -> bool:
    axes: Any = np.indices(wanted.shape, sparse=True)
    grid = {f"i{k}": index for k, index in enumerate(axes)}
    got = np.asarray(eval(text, scope | grid))
    got = np.broadcast_to(got, wanted.shape) if wanted.ndim > 2 else np.squeeze(got)
    tolerance = 1e-8 * np.abs(wanted.astype(float)).max(initial=1e-4)
    return got.shape == wanted.shape and bool(np.allclose(got, wanted, rtol=1e-7, atol=tolerance))
