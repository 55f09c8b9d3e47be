"""The fuzzer of Python programs notices what is wrong, and does not judge a kink."""

import numpy as np
import pytest

import symgrad as sg
from tests.fuzz.python.checking import MismatchError, verdict
from tests.fuzz.python.generator import Program
from tests.fuzz.python.shrinking import shrunk

_COUNTING = """LOG = []
def f(x):
    LOG.append(1)
    assert x[0] > 0
    return len(LOG) * x[0] * x[1]"""
_CALLS = (("", ([0.5, 2.0],)), ("", ([1.5, 3.0],)), ("", ([-1.0, 1.0],)))


def _by_hand(fault):
    def value_and_grad(f):
        def call(x):
            if fault == "no AssertionError" and x[0] < 0:
                return 0.0, x
            value, log = f(x), f.__globals__["LOG"]
            gradient = len(log) * x[::-1] + [0, 1e-3 * (fault == "gradient")]
            log += [1] * (fault == "effects")
            x[0] += fault == "argument"
            return value + 1e-6 * (fault == "value"), gradient

        return call

    return value_and_grad


def test_a_right_gradient_passes(monkeypatch):
    monkeypatch.setattr(sg, "value_and_grad", _by_hand(None))
    assert verdict(Program(_COUNTING, _CALLS)) == [
        *["gradients compared"] * 2,
        "exceptions compared",
    ]


@pytest.mark.parametrize("fault", ["value", "gradient", "effects", "argument", "no AssertionError"])
def test_each_kind_of_disagreement_is_found(fault, monkeypatch):
    monkeypatch.setattr(sg, "value_and_grad", _by_hand(fault))
    found = verdict(Program(_COUNTING, _CALLS))
    assert isinstance(found, MismatchError) and found.args[0] == fault


@pytest.mark.parametrize("at", [0.0, 1e-6, -2e-6])
def test_the_gradient_near_a_kink_is_skipped(at, monkeypatch):
    monkeypatch.setattr(sg, "value_and_grad", lambda f: lambda x: (f(x), np.ones(1)))
    program = Program("def f(x):\n    return abs(x[0])", (("", ([at],)),))
    assert verdict(program) == ["values compared, gradient skipped"]


def test_shrinking_leaves_what_the_failure_needs():
    def fails(program):
        compile(program.source, "<program>", "exec")
        return "LOG.append" in program.source and bool(program.calls)

    found = shrunk(Program(_COUNTING, _CALLS), fails)
    assert found == Program("def f(x):\n    LOG.append(1)", _CALLS[:1])
