"""The derivatives of a Function, each again a `Definition`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from symgrad import graph as g
from symgrad.base import limits
from symgrad.base.errors import DerivativeError
from symgrad.base.progress import stage, waiting
from symgrad.base.trees import COMPLEX, Tree, flatten, unflatten, value_trees, whole_values
from symgrad.compile import derivative_program
from symgrad.derive.checkpoints import with_checkpoints
from symgrad.derive.forward import pushforward
from symgrad.derive.jacobian import picked_jacobian
from symgrad.derive.marking import Marker, with_order_raised
from symgrad.derive.repeated import scalar_derivative
from symgrad.derive.reverse import pullback, pullback_by_edge
from symgrad.functions.marks import unmarked
from symgrad.graph import Check, Node, Op, Shape
from symgrad.program.definition import (
    Definition,
    Input,
    Origin,
    Parameter,
    Segment,
    Target,
    unused_name,
)
from symgrad.program.inputs import leaf_names, usable_name, whole_name
from symgrad.program.targets import bases_of, gather, gather_all, is_whole, named_values, resolve
from symgrad.rewrite.careful.constancy import MOST_APART


def request(
    parent: Definition, method: str, wrt: Any, value: bool, via: Any = None, by_edge: bool = False
) -> tuple[Origin, tuple[Check, ...]]:
    """What the user asked for, in a form that can be compared."""
    targets, tree, checks = resolve(parent, wrt)
    if by_edge and COMPLEX in value_trees(tree):
        raise DerivativeError("by_edge is for real values. Give wrt the .real or the .imag.")
    origin = Origin(
        parent, method, targets, tree, bool(value), named_values(parent, via), bool(by_edge)
    )
    return origin, tuple(checks)


@waiting("differentiating")
@stage("deriving")
def derive(origin: Origin, checks: Sequence[Check] = ()) -> Definition:
    parent = origin.parent
    work = _Derivative(origin)
    with limits.budget(limits.MOST_NODES, f"This {origin.method}", limits.USE_PRODUCTS):
        nested = getattr(work, origin.method)()
    if origin.value:
        # From the very loops that reverse mode has made, so that they run once.
        is_reverse = origin.method in ("grad", "vjp") and not origin.by_edge
        values = with_checkpoints(parent.program.outputs) if is_reverse else parent.program.outputs
        nested = unflatten(parent.results.tree, values), nested
    outputs, tree = flatten(nested)
    outputs = with_order_raised(outputs, work.bases, steps_of(origin))
    first = len(parent.program.outputs) if origin.value else 0
    sums = dict(parent.results.sums) if origin.value else {}
    sums |= {first + k: segments for k, segments in enumerate(work.sums) if segments}
    # A loop may have a first derivative and refuse the second.
    failures = [check.failed for check in parent.program.checks]
    failures = with_order_raised(failures, work.bases, steps_of(origin))
    inherited = [c._replace(failed=new) for c, new in zip(parent.program.checks, failures)]
    program = derivative_program(work.nodes, outputs, [*inherited, *checks])
    made = parent.computing(program, tree, sums).with_arguments(parameters=tuple(work.parameters))
    return dataclasses.replace(made, inputs=tuple(work.inputs), origin=origin)


def steps_of(origin: Origin) -> int:
    """By how much it raises the order."""
    return 2 if origin.method in ("hessian", "hvp") else 1


def differentiated(origin: Origin) -> tuple[list[Node], Tree]:
    """What a Jacobian or a Hessian is the Jacobian of, and how that nests."""
    work = _Derivative(origin)
    if origin.method == "hessian":
        return work.adjoints(work.seed()), origin.wrt_tree
    return work.outputs, origin.parent.results.tree


def _floating(output: Node) -> Node:
    is_real = output.dtype == g.REAL
    return output if is_real else g.build(output.shape, g.to_real(g.element(output)))


class _Derivative:
    """Each method named like one of `Function` gives the nested outputs."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.parent, self.targets = origin, origin.parent, origin.wrt
        self.bases = bases_of(self.targets)
        self.outputs = [_floating(output) for output in self.parent.program.outputs]
        self.nodes = list(self.parent.program.inputs)
        self.inputs = list(self.parent.inputs)
        self.parameters = list(self.parent.arguments.parameters)
        self.sums: list[tuple[Segment, ...] | None] = []

    def grad(self) -> Any:
        seed, origin = self.seed(), self.origin
        is_plain = len(self.bases) == 1 and not (origin.via or origin.by_edge)
        is_high = [bool(earlier.wrt) for earlier in self.parent.origins()[:2]] == [True, True]
        base = self.bases[0] if is_plain and is_high else None
        if isinstance(base, Node) and (found := scalar_derivative(unmarked(self.outputs[0]), base)):
            return self.nest(self.marked(self.gathered([found]), Marker(self.outputs)))
        return self.nest(self.adjoints(seed))

    def vjp(self) -> Any:
        tree = self.parent.results.tree
        cotangents: list[Node] = []
        for name, own in zip(leaf_names("cotangent", whole_values(tree)), value_trees(tree)):
            shape = self.outputs[len(cotangents)].shape
            cotangents += self.argument(name, own, [shape] * 2, [True] * 2)
        results = self.adjoints(cotangents)
        for target, result in zip(self.targets, results):
            self.sums += [self.segments(target)] * len(flatten(result)[0])
        return self.nest(results)

    def jvp(self) -> Any:
        self.sums = [self.parent.results.sums.get(k) for k in range(len(self.outputs))]
        return unflatten(
            self.parent.results.tree, self.tangents(self.outputs, self.directions("tangent"))
        )

    def jacobian(self) -> Any:
        return unflatten(self.parent.results.tree, self.blocks(self.outputs))

    def hessian(self) -> Any:
        return self.nest(self.blocks(self.adjoints(self.seed())))

    def hvp(self) -> Any:
        gradients = self.adjoints(self.seed())
        vectors = self.directions("vector")
        # One reverse pass is cheaper, but gives the transpose: that needs a symmetric Hessian.
        by_inputs = all(isinstance(base, Node) and base.op is Op.INPUT for base in self.bases)
        # Through a loop it would also store what forward mode does not.
        if by_inputs and not any(n.op in (Op.STOP, Op.SCAN) for n in g.walk(self.outputs)):
            products = self.gathered(pullback([*map(unmarked, gradients)], vectors, self.bases))
            return self.nest(self.marked(products, Marker(gradients)))
        return self.nest(self.tangents(gradients, vectors))

    def nest(self, results: Sequence[Any]) -> Any:
        return unflatten(self.origin.wrt_tree, results)

    def gathered(self, results: Sequence[Node], lead: Shape = ()) -> list[Node]:
        return gather_all(self.targets, results, lead)

    def marked(self, results: Sequence[Node], marker: Marker) -> list[Node]:
        """The results, one for each target."""
        return [marker(r, bases_of([target])) for r, target in zip(results, self.targets)]

    def seed(self) -> list[Node]:
        """The cotangent 1, for an output of one element."""
        if len(self.outputs) == 1 and g.fixed(g.volume(self.outputs[0].shape)) == 1:
            return [g.build(self.outputs[0].shape, g.ONE)]
        if self.parent.results.tree == COMPLEX:
            raise DerivativeError(
                f"{self.origin.method} needs a real output, but this Function's is complex. "
                "Use jacobian, jvp or vjp, or take the real part or the modulus."
            )
        shapes = [g.shape_text(output.shape) for output in self.outputs]
        found = f"shape {shapes[0]}" if len(shapes) == 1 else f"{len(shapes)} outputs"
        wrt = self.targets[0].name if len(self.targets) == 1 else "..."
        raise DerivativeError(
            f"{self.origin.method} needs one output of one element, but this Function returns "
            f"{found}. Use jacobian({wrt}) for one gradient per output, vjp({wrt}) to weight the "
            "outputs, or np.sum to add them."
        )

    def adjoints(self, cotangents: Sequence[Node]) -> list[Any]:
        via, bases, marker = self.origin.via, self.bases, Marker(self.outputs)
        outputs = [*map(unmarked, self.outputs)]
        if not self.origin.by_edge:
            return self.marked(self.gathered(pullback(outputs, cotangents, bases, via)), marker)
        names = {node: own.name for node, own in zip(self.nodes, self.inputs)}
        for leaf, value in self.parent.symbols.leaves.items():
            names.setdefault(value, str(leaf))
        edges = dict(zip(bases, pullback_by_edge(outputs, cotangents, bases, via, names)))
        return [
            {
                key: marker(edge, bases_of([target]))
                for key, edge in _edges_of(target, edges).items()
            }
            for target in self.targets
        ]

    def tangents(self, outputs: Sequence[Node], tangents: Sequence[Node]) -> list[Node]:
        if len(self.bases) < len(self.targets) or not all(map(is_whole, self.targets)):
            # Picking entries is linear, and its transpose puts the tangents in their places.
            shapes = {
                p.base: getattr(p.base, "shape", p.shape) for t in self.targets for p in t.pieces
            }
            wholes = [g.placeholder(g.REAL, shapes[base]) for base in self.bases]
            tangents = pullback(self.gathered(wholes), tangents, wholes)
        marker = Marker(outputs)
        found = pushforward([*map(unmarked, outputs)], self.bases, tangents)
        return [marker(tangent, self.bases) for tangent in found]

    def blocks(self, outputs: Sequence[Node]) -> list[Any]:
        rows = picked_jacobian([*map(unmarked, outputs)], self.bases, self.gathered)
        # The rows of a Hessian are derivatives by different targets.
        is_hessian = self.origin.method == "hessian" and len(outputs) <= MOST_APART
        markers = [Marker([o]) for o in outputs] if is_hessian else [Marker(outputs)] * len(outputs)
        return [self.nest(self.marked(row, marker)) for row, marker in zip(rows, markers)]

    def directions(self, word: str) -> list[Node]:
        """New inputs, one for each target. A dict of targets takes one dict."""
        tree = self.origin.wrt_tree
        is_tuple = tree is not None and tree[1] is None and tree != COMPLEX
        groups = tree[2] if tree and is_tuple else (tree,)
        waiting, found = list(self.targets), []
        for number, group in enumerate(groups):
            count = len(leaf_names(word, group))
            own, waiting = waiting[:count], waiting[count:]
            label = usable_name(own[0].name) if group is None else None
            label = usable_name(whole_name(own[0].name)) if group == COMPLEX else label
            name = f"{word}_{label or number}" if len(groups) > 1 else word
            inheriting = [self.inherits_axes(target) for target in own]
            found += self.argument(name, group, [target.shape for target in own], inheriting)
        return found

    def inherits_axes(self, target: Target) -> bool:
        sources = [k for segment in self.segments(target) for k in segment.sources]
        return bool(sources) and (
            bool(target.shape) or all(self.inputs[k].inherits_axes for k in sources)
        )

    def argument(
        self, name: str, tree: Tree, shapes: Sequence[Shape], inheriting: Sequence[bool]
    ) -> list[Node]:
        used = self.parent.names() | {p.name for p in self.parameters}
        used |= {own.name for own in self.inputs}
        name, first = unused_name(name, used), len(self.nodes)
        for leaf, shape, flag in zip(leaf_names(name, tree), shapes, inheriting):
            self.nodes.append(g.variable(len(self.nodes), g.REAL, shape))
            self.inputs.append(Input(unused_name(leaf, used), None, flag))
        self.parameters.append(Parameter(name, tuple(range(first, len(self.nodes))), tree))
        return self.nodes[first:]

    def segments(self, target: Target) -> tuple[Segment, ...]:
        @functools.cache
        def sources(base: Node | str) -> tuple[int, ...]:
            roots = [base] if isinstance(base, Node) else self.outputs
            reached = set(g.walk(roots, lambda node: node.op is not Op.INPUT))
            pairs = enumerate(zip(self.parent.program.inputs, self.parent.inputs))
            return tuple(
                [k for k, (n, i) in pairs if n in reached and (i.inherits_axes or not n.shape)]
            )

        own = [Segment(sources(piece.base), g.volume(piece.shape)) for piece in target.pieces]
        if len(target.shape) != 1 or not any(segment.sources for segment in own):
            every = sorted({k for segment in own for k in segment.sources})
            return (Segment(tuple(every), g.volume(target.shape)),)
        return tuple(own)


def _edges_of(target: Target, edges: dict[Node | str, dict[str, Node]]) -> dict[str, Node]:
    """An operation that consumes several bases of one target is one edge."""
    zeros = {p.base: g.build(getattr(p.base, "shape", p.shape), g.ZERO) for p in target.pieces}
    keys = dict.fromkeys(key for base in zeros for key in edges[base])
    found = {
        key: gather(target, {base: edges[base].get(key, zero) for base, zero in zeros.items()})
        for key in keys
    }
    return found if is_whole(target) else {k: v for k, v in found.items() if not g.is_zeros(v)}
