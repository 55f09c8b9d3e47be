"""Objectives as people write them are compiled, and agree with running them."""

import contextlib

import pytest

from tests.fuzz.python.checking import interpreting
from tests.transforms.agreement import assert_agrees

pytest.importorskip("pandas")
from tests.transforms.habits import CASES


@pytest.mark.parametrize(("family", "f", "x"), [pytest.param(*own[1:], id=own[0]) for own in CASES])
def test_a_habit(family, f, x):
    # Long loops take the interpreter longer than the compiler.
    is_long = family in ("solvers", "while", "inplace")
    with contextlib.nullcontext() if is_long else interpreting():
        assert_agrees(f, x, rtol=2e-3 if family == "solvers" else 1e-5)
