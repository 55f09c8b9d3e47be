"""Whether the quick program may do without the masks that reverse scans carry.

Without them `0*inf` is NaN where no path was selected. The careful program has them.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions.marks import IN_HASTE
from symgrad.graph import Node, Op

_PASSING = {"derived", Op.BUILD, Op.READ, Op.CHOOSE, Op.SELECT, Op.ADD, Op.MUL, Op.NEG}


def with_haste(program: g.Program, is_allowed: bool) -> g.Program:
    """The program with `IN_HASTE` decided. Its checks stay exact."""
    if IN_HASTE not in g.walk_steps(program.roots):
        return program
    outputs = _decided(program.outputs, is_allowed and _shows_every_nan(program.outputs))
    return program.with_roots([*outputs, *_decided(program.roots[len(outputs) :], False)])


def _decided(roots: Sequence[Node], in_haste: bool) -> list[Node]:
    done = {IN_HASTE: g.boolean(in_haste)}
    return g.rewrite(roots, done=done, steps=lambda own: _decided(own, in_haste))


def _shows_every_nan(outputs: Sequence[Node]) -> bool:
    """Whether a NaN in a derivative is sure to be seen, and no user's code would get it."""
    order, every = g.walk(outputs), g.walk_steps(outputs)
    marks = [node for node in every if node.op == "derived"]
    return (
        bool(marks)
        and set(marks) <= set(order)
        and all(n.dtype == g.REAL and n.op in _PASSING for n in g.dependents(order, marks))
        and not any(n.op is Op.CALL and n.site.routine.users_code for n in every)
    )
