"""The loops of a large matrix product.

A piece of the work is a band of the result's rows and a group of its panels, each one tile wide.
Slab by slab of the summed axis, the left factor's block stays in the second cache and a copy of the
right one's panel in the first, while tiles add up in registers. Where the result is too small to
divide among threads, pieces also divide the summed axis into parts.
"""

from __future__ import annotations

from dataclasses import replace

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.lower import loops as ir
from symgrad.lower.computations import Arrays
from symgrad.lower.loops import Loop, Nest, Store, least, most, quotient
from symgrad.lower.machine import Machine
from symgrad.lower.tiles import jammed

#: With four vectors across, or two on a narrow machine, six rows fill the registers.
_TILE_ROWS = 6
#: In a copy of the left factor, they are padded to a cache line.
_TILE_WIDTH = 8
#: The most rows and columns of a piece, which repay the copies, and the depth of a slab.
_ROWS, _COLUMNS, _SLAB = 44 * _TILE_ROWS, 256, 128
#: The multiplications that are worth a thread.
_GRAIN = 1 << 19
_MOST_PARTS = 16

_ZERO = g.integer(0)
_I, _J, _K, _ROW = g.axes([ir.UNBOUNDED] * 4)


def _ceiling(a: Node, b: Node | int) -> Node:
    return quotient(a + b - 1, b)


def product_loops(
    a: ir.Buffer,
    b: ir.Buffer,
    c: ir.Buffer,
    transposed: tuple[bool, bool],
    machine: Machine,
    arrays: Arrays,
) -> tuple[list[ir.Statement], Node]:
    """Statements that set `c = a @ b`, and their work."""
    (height, width), depth = c.shape, a.shape[not transposed[0]]
    lanes, work = machine.lanes * (4 if machine.wide else 1), height * width * depth
    # A narrow machine's panel is a quarter as wide, so a deeper one still fits the first cache.
    slab = _SLAB * (1 if machine.wide else 2)

    # Parts decide the order of the sums, so only bands and groups may follow the threads.
    bands, groups = most(_ceiling(height, _ROWS), 1), most(_ceiling(width, _COLUMNS), 1)
    parts = least(quotient(_MOST_PARTS, bands * groups), quotient(depth, 16 * _SLAB))
    parts = most(least(parts, quotient(work, _GRAIN)), 1)
    wanted = _ceiling(3 * ir.WORKERS - 2, parts)
    bands = most(bands, least(quotient(wanted, 2 * groups), quotient(height, 8 * _TILE_ROWS)))
    groups = most(groups, least(_ceiling(wanted, bands), _ceiling(width, lanes)))
    pieces = bands * groups * parts
    # A small product is one chunk, which takes all the pieces.
    share = most(quotient(pieces, most(quotient(work, _GRAIN), 1)), 1)

    peeled = not machine.wide

    def portion(number: Node, count: Node, length: Node, unit: int) -> tuple[Node, Node]:
        units = _ceiling(length, unit)
        start, stop = (unit * quotient(k * units, count) for k in (number, number + 1))
        return start, least(stop, length)

    part, rest = quotient(ir.PIECE, bands * groups), quotient(ir.PIECE, groups)
    rows = Loop(_I, *portion(rest - part * bands, bands, height, _TILE_ROWS))
    columns = Loop(
        ir.LEFT, *portion(ir.PIECE - rest * groups, groups, width, lanes), g.integer(lanes)
    )
    first, last = portion(part, parts, depth, slab)
    sums = Loop(_K, ir.BLOCK, least(ir.BLOCK + slab, last))
    across = Loop(_J, _ZERO, least(width - ir.LEFT, lanes))

    def own_memory(size: int) -> tuple[ir.Buffer, Node]:
        copies = arrays.new("scratch", g.REAL, [ir.WORKERS, g.integer(size)])
        return copies.identity, ir.WORKER * size

    before, left = [], ir.load(a, _I * depth + _K)
    if transposed[0]:
        # Down the columns of a large array, every load would miss the cache. Each tile gets a run.
        spacing = -(-slab * _TILE_WIDTH // _TILE_ROWS // 4) * 4
        buffer, start = own_memory((_ROWS + 2 * _TILE_ROWS) * spacing)
        start += (_I - rows.start) * spacing + (_K - ir.BLOCK) * _TILE_WIDTH
        within = Loop(_J, _ZERO, least(height - _I, _TILE_WIDTH))
        by_tiles = sums, replace(rows, step=g.integer(_TILE_ROWS)), within
        copy = Store(buffer, start + _J, ir.load(a, _K * height + _I + _J))
        before.append(Nest(by_tiles, (copy,), _J, _TILE_WIDTH, False, peeled))
        left = ir.load(buffer, start + _ROW)
    in_b = (ir.LEFT + _J) * depth + _K if transposed[1] else _K * width + ir.LEFT + _J
    buffer, start = own_memory(slab * lanes)
    start += (_K - ir.BLOCK) * lanes + _J
    copy = Store(buffer, start, ir.load(b, in_b))
    panel = Nest((sums, across), (copy,), _J, lanes, False, peeled)
    right = ir.load(buffer, start)

    others = arrays.new("scratch", g.REAL, [parts - 1, c.size]).identity
    total = arrays.new("view", g.REAL, c.shape).identity
    in_c = _I * width + ir.LEFT + _J
    add = Store(total, in_c, left * right, "sum", resumes=first < ir.BLOCK)
    whole = Nest((rows, across, sums), (add,), _J, lanes, False, peeled, price=1)
    tiles = jammed(whole, rows, _TILE_ROWS)
    if transposed[0]:
        values = [g.substitute(add.value, {_ROW: g.integer(k)}) for k in range(_TILE_ROWS)]
        stores = [replace(store, value=value) for store, value in zip(tiles.stores, values)]
        tiles = replace(tiles, stores=tuple(stores))
    # Even with nothing to sum there is one slab, which writes zeros.
    slabs = Loop(ir.BLOCK, first, most(last, first + 1), g.integer(slab))
    piece = (
        ir.View(total, others, g.select(part > 0, (part - 1) * c.size, -1), c),
        ir.For(slabs, (*before, ir.For(columns, (panel, tiles)))),
    )
    chunk = ir.For(Loop(ir.PIECE, ir.CHUNK * share, least(ir.CHUNK * share + share, pieces)), piece)

    gather = Store(c, _I, ir.load(others, _J * c.size + _I), "sum")
    loops = Loop(_I, _ZERO, g.select(parts > 1, c.size, 0)), Loop(_J, _ZERO, parts - 1)
    return [
        ir.Parallel(ir.CHUNK, ir.WORKER, _ceiling(pieces, share), (chunk,)),
        Nest(loops, (gather,), _I, machine.lanes, compensated=False),
    ], work
