"""Instructions are reordered so that chains take turns, and never past a write to memory."""

from symgrad.native.ordering import MARK, interleaved


def chain(first):
    return [f"%v{k + 1} = fmul double %v{k}, %v{k}" for k in range(first, first + 3)]


def test_independent_chains_take_turns():
    a, b = chain(10), chain(20)
    assert interleaved(a + b, 1) == [MARK, a[0], b[0], a[1], b[1], a[2], b[2]]


def test_nothing_moves_past_a_store_or_a_call():
    for barrier in "store double %v13, ptr %v1", "%v30 = call double @lanes.d.8(ptr @sin)":
        lines = [*chain(10), barrier, *chain(20)]
        assert interleaved(lines, 1) == [MARK, *lines]
