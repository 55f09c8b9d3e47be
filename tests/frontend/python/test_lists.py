"""Lists that grow under a condition, tables as lists of lists, and what masks select."""

import copy
import math

import numpy as np
import pytest

import symgrad as sg
from tests.frontend.python.checks import POINTS, assert_one_reading, assert_right

pytestmark = pytest.mark.usefixtures("without_compiling")
N = 14
Y = np.sin(1.3 * np.arange(N))
X = np.random.default_rng(0).random((5, 2))


def gated(p):
    x, terms = 0.0, []
    for y in Y:
        if abs(y - x) > p[0]:
            continue
        x += p[1] * (y - x)
        terms.append(np.log(p[0] - abs(y - x)))
    spread = np.sum((np.array(terms) - np.mean(terms)) ** 2)
    return sum(terms) / len(terms) + max(terms) + spread + terms[0] * terms[-1]


def events(p):
    found, modes = [], []
    for k, y in enumerate(Y):
        modes.append("up" if y > p[2] else "down")
        if modes[-1] == "up":
            found.append((k, p[0] * y))
    total = sum(j * k * v for j, (k, v) in enumerate(found))
    return total + sum(p[1] for mode in modes if mode == "up")


def pairs(p):
    gaps = [p[0] * (Y[i] - Y[j]) for i in range(N) for j in range(i) if Y[i] - Y[j] > p[1]]
    return sum(math.sqrt(gap) for gap in gaps) if gaps else 0.0


def warping(p):
    table = [[math.inf] * (N + 1) for _ in range(4)]
    table[0][0] = 0
    for j in range(1, N + 1):
        for i in range(1, 4):
            best = min(table[i - 1][j], table[i][j - 1], table[i - 1][j - 1])
            table[i][j] = (p[i - 1] - Y[j - 1]) ** 2 + best
    return table[-1][-1]


def tree(p):
    values = [[0] * (i + 1) for i in range(N)]
    for j in range(N):
        values[-1][j] = p[0] ** j
    for i in range(N - 2, -1, -1):
        row = values[i]
        for j in range(len(row)):
            row[j] = p[1] * values[i + 1][j] + p[2] * values[i + 1][j + 1]
    return values[0][0] + sum(values[3])


def two_rows(p):
    last, row = [1.0] * 3, [0.0] * 3
    for y in Y:
        row[0] = p[0] * y
        row[1 + int(y > 0)] = p[1] * sum(last)
        last, row = row, last
    return last[1] + 2 * row[2]


def costs(p):
    table = [[p[0] * a + p[1] * b for b in Y] for a in Y]
    for i in range(1, N):
        table[i][i] += p[2] * table[i - 1][i - 1]
    return np.trace(np.array(table))


def lags(p):
    x, s = [0.1], [0.9]
    for t in range(N):
        s.append(s[t] - 0.1 * p[0] * s[t])
        x.append(s[t] + p[1] * x[t // 2] + p[2] * sum(x) / len(x))
    return x[-1]


def neighbours(p):
    x, force = X * p[:2], np.zeros((5, 2))
    i, j = np.where(np.triu(np.linalg.norm(x[:, None] - x, axis=2) < 0.413, 1))
    gaps = x[i] - x[j]
    lengths = np.linalg.norm(gaps, axis=1)
    np.add.at(force, i, gaps / lengths[:, None])
    return np.sum(1 / lengths) + force[0, 1] + len(i) + x[x[:, 0] > 0.1].mean(axis=0)[1]


def rise(p):
    y = p[0] * np.arange(N) ** 2 / 50
    i = np.where(y >= 0.913)[0][0]
    return np.interp(0.913, y[i - 1 : i + 1], Y[i - 1 : i + 1])


def two_buffers(p):
    old, new = np.ones(3), np.zeros(3)
    for y in Y:
        new[1:] = old[:-1] * p[0] + y
        old, new = new, old
    return old[2]


def letters(p):
    scores = {(a, b): p[0] if a == b else -p[1] for a in "ACT" for b in "ACT"}
    first, second, states = "CATTACACATTACA", "TCATCCTACATCCT", [np.ones(2)]
    for t, a in enumerate(first):
        states.append(np.sin(states[t]) * scores[a, second[t]] + (a == second[t - 1]))
    return states[-1].sum()


def keys(p):
    found = {}
    if p[0] > 0.5:
        found["a"] = p[1]
    return p[0] * len(found) + (p[1] if "a" in found else p[2]) + found.get("a", p[0]) ** 2


@pytest.mark.parametrize(
    "f",
    [
        *(gated, events, pairs, warping, tree, two_rows, costs, lags),
        *(neighbours, rise, two_buffers, letters, keys),
    ],
)
def test_one_reading_serves_every_way(f):
    assert_one_reading(f)


def shared_rows(p):
    table = [[0.0] * 2] * N
    first = table[0]
    for i in range(N):
        table[i][i % 2] += p[0] * first[0] + p[1]
    return table[3][1]


def copies(p):
    table = [[p[0], 1.0] for _ in range(3)]
    for i in range(N):
        before, whole = table[i % 3][:], copy.deepcopy(table)
        table[i % 3][1] *= p[1]
        table[0][0] += before[1] + whole[1][1] + (table[2] + [0])[1]
    table[1].append(p[2])
    return sum(map(sum, table))


def written_ahead(p):
    values = [p[0]] * N
    for i, value in enumerate(values):
        values[(i + 1) % N] += p[1] * value
    return values[0]


def written_selection(p):
    kept = np.array([p[0] * y for y in Y if y < p[1]])
    alias, end = kept, kept[1:]
    end[0] = p[2]
    kept -= kept.mean()
    return np.cumsum(alias) @ alias + np.average(
        Y[Y * p[0] > 0.2], weights=Y[Y * p[0] > 0.2] + p[1]
    )


def two_names_before(p):
    total = 0.0
    a = b = [0.0]
    for _ in Y:
        b[0] += p[0]
        total += a[0]
        a = [0.1 * total]
    return total


def two_names_after(p):
    rows = []
    for y in Y:
        rows.append(row := [p[0] * y])
    row[0] = p[1]
    return rows[-1][0]


def one_row_appended(p):
    rows, row = [], [p[0]]
    for y in Y:
        row[0] += p[1] * y
        rows.append(row)
    return rows[3][0]


@pytest.mark.parametrize(
    "f",
    [
        *(shared_rows, copies, written_ahead, written_selection),
        *(two_names_before, two_names_after, one_row_appended),
    ],
)
def test_a_change_reaches_every_name(f):
    assert_right(f)


def test_a_traced_list_has_a_length_if_only_its_counter_decides():
    def f(p):
        odd = [p[0] * k for k in range(N) if k % 2]
        return np.array(odd) @ np.arange(len(odd))

    assert sg.trace(f, p=3)(POINTS[0]) == pytest.approx(f(POINTS[0]))


def test_an_empty_list_raises_what_it_would():
    def mean(p):
        kept = [p[0] * y for y in Y if y > p[0]]
        return sum(kept) / len(kept)

    slope = sg.grad(mean)
    slope(POINTS[0])
    with pytest.raises(ZeroDivisionError):
        slope(POINTS[1])
