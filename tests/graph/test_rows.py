import subprocess
import sys

import numpy as np

from symgrad import graph as g
from symgrad.backends.cpu.identity import Identity
from symgrad.functions.table import OPERATIONS
from symgrad.graph.rows import RowWriter, read_rows
from symgrad.routines.solve import Solve

n = g.size("n")
x = g.variable(0, g.REAL, [n])


def weighted(weights, factor=2):
    carry, row = g.placeholder(g.REAL, ()), g.placeholder(g.REAL, ())
    rows = g.tabulate([n], lambda i: g.read(x, [i]) * g.read(g.data(weights), [i % 2]))
    return g.scan(n, [(carry, g.ZERO)], [(row, rows)], [carry * factor + row])


def key(roots):
    found = Identity(g.Program((), tuple(roots)), 0, False).key
    assert found
    return found


def test_rows_give_the_same_nodes_back():
    roots, writer, nodes = weighted([1.0, 2.0]), RowWriter(lambda value: value), []
    numbers = writer.add(roots)
    assert all(k < row for row, (_, _, args, _) in enumerate(writer.rows) for k in args)
    read_rows(writer.rows, OPERATIONS, lambda value: value, nodes)
    assert [nodes[k] for k in numbers] == roots


def test_the_key_of_the_rows_tells_steps_constants_and_roots_apart():
    one, other = g.variable(0), g.variable(1)
    square = g.variable(0, g.REAL, [n, n])
    graphs = [
        weighted([1.0, 2.0], 2),
        weighted([1.0, 2.0], 3),
        [g.real(0.0)],
        [g.real(-0.0)],
        [one, other],
        [other, one],
        [one, other, one],
        g.call(Solve(False), [square] * 4),
    ]
    assert len(set(map(key, graphs))) == len(graphs)
    # Code calls a routine by its address, so it does not depend on the routine's options.
    assert key(g.call(Solve(True), [square] * 4)) == key(graphs[-1])


def test_the_key_of_the_rows_is_the_same_in_another_process():
    script = "from tests.graph.test_rows import *; print(key(weighted(np.ones(2))))"
    root = __file__.rsplit("tests", 1)[0] or "."
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert printed.strip() == key(weighted(np.ones(2)))
