import io
import re
import sys
import threading

import numpy as np
import pytest

import symgrad as sg
from symgrad.base import progress
from symgrad.native import jit


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.written.set()


def test_a_terminal_is_told_during_a_long_compilation(monkeypatch):
    f, stream, original = sg.trace(lambda v: v * 0.7310581), Stream(True), jit.compile_object
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(jit, "compile_object", lambda ir: stream.written.wait(60) and original(ir))
    assert f(1) == 0.7310581
    assert re.fullmatch(
        r"symgrad: compiling a large function \.\.\. \d+\.\d s\n", stream.getvalue()
    )


@pytest.mark.parametrize(("is_terminal", "patience"), [(False, 0), (True, 600)])
def test_a_pipe_and_a_short_wait_hear_nothing(is_terminal, patience, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Stream(is_terminal))
    monkeypatch.setattr(progress, "PATIENCE", patience)
    before = set(threading.enumerate())
    with progress.waiting("compiling"):
        stream.written.wait(0.05)
    assert stream.getvalue() == "" and set(threading.enumerate()) <= before


def test_a_process_without_stderr_compiles(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert sg.trace(lambda v: v * 0.7310582)(1) == 0.7310582


def test_logging_gives_the_time_of_each_stage(caplog):
    with caplog.at_level("DEBUG", "symgrad"):
        sg.trace(lambda v: np.sin(v * 0.7310583)).grad()(1)
    assert re.findall(r"(\w+)[\w ]* took [\d.]+ ms", "\n".join(caplog.messages)) == [
        *["converting", "deriving", "looking", "scheduling", "writing", "generating"]
    ]
