"""The whole way from a formula to a kernel, as lists of named passes.

    front end ─> `formula_program` ─> `derive/` ─> `derivative_program` ─> `kernel_for`

`SYMGRAD_PRINT_PASSES=1` prints the graph after each pass, and `SYMGRAD_VERIFY_PASSES=1`, as the
tests set it, verifies it.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu import loading
from symgrad.backends.cpu.kernel import Kernel
from symgrad.backends.cpu.llvm.body import write_body
from symgrad.backends.cpu.llvm.entry import write_entry
from symgrad.backends.cpu.llvm.rare import result_buffers
from symgrad.backends.cpu.llvm.values import Unit
from symgrad.base import limits
from symgrad.base.progress import stage, waiting
from symgrad.derive.convergence import with_limits
from symgrad.derive.spectra import through_ties
from symgrad.graph import Check, Level, Node, Op, Program
from symgrad.graph.cost import assumed, assuming
from symgrad.graph.searching import Holding
from symgrad.graph.sizes import size_rules
from symgrad.lower import loops
from symgrad.lower.arithmetic import to_primitives
from symgrad.lower.machine import Machine
from symgrad.lower.products import with_products
from symgrad.lower.schedule import schedule, without_tables
from symgrad.native import jit
from symgrad.native.float_mode import in_default_mode
from symgrad.rewrite import exact
from symgrad.rewrite.careful import Doubts, with_care
from symgrad.rewrite.careful.haste import with_haste
from symgrad.rewrite.chains import collapse_updates
from symgrad.rewrite.inline import inline_cheap, inline_views
from symgrad.rewrite.laziness import lazily
from symgrad.rewrite.nesting import join_nested_loops
from symgrad.rewrite.powers import unroll_powers
from symgrad.rewrite.ragged import maxima_within_ranges, within_ranges
from symgrad.rewrite.requirements import program_of
from symgrad.rewrite.routines import unroll_routines
from symgrad.rewrite.scans import read_in_place
from symgrad.rewrite.simplify import is_straight, simplify, without_limits
from symgrad.rewrite.solvers import is_solve, join_points, share_solves, write_out_solves
from symgrad.rewrite.stable import stabilise
from symgrad.rewrite.unroll import split_short_axes
from symgrad.rewrite.vectorising import vectorise_scans


class Pass(NamedTuple):
    name: str
    run: Callable[[Sequence[Node]], Sequence[Node]]
    #: The operations that its result may hold.
    level: Level = Level.PROGRAM


#: On a formula's outputs, before any derivative: so these may change what the derivatives are.
FORMULA_PASSES = [
    Pass("collapse chains of updates", collapse_updates),
    Pass("give converging loops their limits", with_limits),
    Pass("join nested loops", join_nested_loops),
    Pass("join the points of solves", join_points),
    Pass("differentiate through ties of eigenvalues", through_ties),
    Pass("stabilise", stabilise),
]
#: Once no further derivative will be taken, and before a kernel is told what to doubt.
CLOSING_PASSES = [
    Pass("drop limits", without_limits),
    Pass("keep carried integers exact", exact.with_exact_carries),
    Pass("share solves", share_solves),
    Pass("guard loops and black boxes", lazily),
]
#: On all that a kernel computes.
KERNEL_PASSES = [
    Pass("write out solves", write_out_solves),
    Pass("write out small matrices", unroll_routines),
    Pass("simplify", simplify),
]
#: Then, where the machine has vectors.
VECTOR_PASSES = [Pass("move work from steps into vectors", vectorise_scans)]
#: Last, since the others look for the `xs` of a scan.
LAST_PASSES = [Pass("read rows in place", read_in_place)]


def block_passes(machine: Machine, has_loops: bool) -> list[Pass]:
    """Then on each block by itself: the kernel's body, and the step of each scan."""
    expand = Pass("expand functions", lambda nodes: to_primitives(nodes, machine), Level.LOWERED)
    if not has_loops:
        return [expand]
    return [
        Pass("write out runs of powers", unroll_powers),
        Pass("write out short axes", _short_axes_written_out),
        Pass("keep sums within their ranges", within_ranges),
        *([Pass("find matrix products", with_products)] if machine.vectors else []),
        expand,
        Pass("inline views", inline_views, Level.LOWERED),
        Pass("keep maxima within their ranges", maxima_within_ranges, Level.LOWERED),
    ]


def _short_axes_written_out(roots: Sequence[Node]) -> Sequence[Node]:
    split = split_short_axes(roots)
    return roots if split == list(roots) else inline_cheap(split)


def formula_program(
    inputs: Sequence[Node], outputs: Sequence[Node], checks: Sequence[Check] = ()
) -> tuple[Program, Program]:
    """The program of what a front end has made, and that program as it was written."""
    written = _with_checks("front end", inputs, outputs, checks)
    # A check that watches a loop changes with it, or else the loop would run twice.
    has_loop = Holding(lambda node: node.op is Op.SCAN or is_solve(node), bool)
    watching = [check.failed for check in written.checks if has_loop(check.failed)]
    old = [*written.outputs, *watching]
    with limits.budget(limits.MOST_NODES, "Preparing this function", limits.USE_SCAN):
        new = dict(zip(old, run_passes(FORMULA_PASSES, old)))
    roots = [new.get(root, root) for root in written.roots]
    return written if roots == written.roots else written.with_roots(roots), written


def derivative_program(
    inputs: Sequence[Node], outputs: Sequence[Node], checks: Sequence[Check]
) -> Program:
    """The program of what `derive/` has made. The rule of a black box may bring requirements."""
    return _with_checks("differentiate", inputs, outputs, checks)


def _with_checks(
    source: str, inputs: Sequence[Node], outputs: Sequence[Node], checks: Sequence[Check]
) -> Program:
    _observe(source, outputs)
    program = program_of(inputs, outputs, checks)
    _observe("turn requirements into checks", program.roots)
    return program


def closed_program(program: Program, in_haste: bool = False) -> Program:
    """The program for a back end, which no derivative will be taken of."""
    program = with_haste(program, in_haste)
    return program.with_roots(run_passes(CLOSING_PASSES, program.roots))


def loops_for(program: Program, machine: Machine) -> loops.Schedule:
    """The loops of a program that has no tables. Every back end starts from these."""
    passes = [*KERNEL_PASSES, *VECTOR_PASSES * machine.vectors, *LAST_PASSES]
    program = program.with_roots(run_passes(passes, program.roots))
    plan = schedule(
        program,
        machine,
        lambda nodes: run_passes(block_passes(machine, not is_straight(nodes)), nodes),
    )
    if _is_printing():
        _print("schedule loops", loops.listing(plan.body))
    return plan


def host(single: bool) -> Machine:
    processor = jit.processor()
    return Machine(single, vectors=True, wide=processor.wide, fused=processor.fused, threads=True)


def llvm_for(
    program: Program,
    plan: loops.Schedule,
    passed: int,
    single: bool,
    doubts: Doubts = Doubts(),  # noqa: B008
) -> Unit:
    unit = Unit(single, jit.processor().fused, jit.processor().wide)
    unit.doubted = result_buffers(plan) if doubts.nan else set()
    unit.doubts_infinity, unit.doubt_check = doubts.infinite, doubts.check
    inputs, sizes = program.inputs[:passed], g.sizes_in(program.inputs)
    write_body(unit, plan, sizes)
    reals = [k for k, node in enumerate(inputs) if node.dtype == g.REAL]
    largest = exact.limits(program, reals) if any(not inputs[k].shape for k in reals) else {}
    write_entry(unit, plan, inputs, sizes, size_rules(inputs), largest)
    return unit


@waiting("compiling")
@limits.budget(limits.MOST_NODES_COMPILING, "Compiling this Function", limits.USE_PRODUCTS)
def machine_code(program: Program, passed: int, single: bool, care: int) -> loading.ObjectCode:
    """The code of a program without tables, of whose inputs the caller passes the first ones."""
    with stage("scheduling loops"):
        program, doubts = with_care(closed_program(program, in_haste=not care), care)
        _observe(f"take care ({care})", program.roots)
        plan = loops_for(program, host(single))
    with stage("writing LLVM IR"):
        unit = llvm_for(program, plan, passed, single, doubts)
    with stage("generating machine code"):
        code = jit.compile_object(str(unit.module))
    return loading.ObjectCode(code, tuple(unit.links), unit.may_be_long)


@in_default_mode
def kernel_for(program: Program, precision: np.dtype[Any]) -> Kernel:
    """The program as a callable: from memory, the disk, or `machine_code`."""
    key = program, np.dtype(precision), assumed()
    return loading.kept(key, lambda: _kernel(*key, 0))


def _kernel(
    program: Program, precision: np.dtype[Any], sizes: tuple[tuple[Node, int], ...], care: int
) -> Kernel:
    bare, tables = without_tables(program)
    request = bare, len(program.inputs), precision == np.float32, care
    with assuming(dict(sizes)):
        code, links = loading.load(machine_code, request, from_disk=not _is_printing())
    careful = functools.partial(_kernel, bare, precision, sizes, care + 1)
    return Kernel(code, links, tables, precision, bare, careful)


def evaluate(formula: Node, inputs: Sequence[Node] = (), numbers: Sequence[Any] = ()) -> Any:
    """The value of a formula that has no inputs but these scalars."""
    program, _ = formula_program(inputs, [formula])
    return kernel_for(program, np.dtype(np.float64)).call(*numbers)


def run_passes(passes: Sequence[Pass], roots: Sequence[Node]) -> list[Node]:
    verified: set[Node] = set()  # The levels of a list only rise.
    for name, run, level in passes:
        roots = run(roots)
        _observe(name, roots, level, verified)
    return list(roots)


def _observe(
    name: str,
    roots: Sequence[Node],
    level: Level = Level.PROGRAM,
    verified: set[Node] | None = None,
) -> None:
    if _is_printing():
        _print(name, g.listing(roots))
    if is_verifying():
        try:
            g.verify(roots, level, verified)
        except AssertionError as error:
            error.add_note(f"It was found after the pass {name!r}.")
            raise


def is_verifying() -> bool:
    return os.environ.get("SYMGRAD_VERIFY_PASSES") == "1"


def _is_printing() -> bool:
    return os.environ.get("SYMGRAD_PRINT_PASSES") == "1"


def _print(name: str, listing: str) -> None:
    print(f"=== {name} ===\n{listing}", file=sys.stderr)
