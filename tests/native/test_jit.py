import ctypes
import os
import subprocess
import sys
import threading

import pytest

from symgrad.base.locks import lasting_lock
from symgrad.native import capi, jit, thunks

UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
COPY = """
declare ptr @memcpy(ptr, ptr, i64)
define void @copy(ptr %to, ptr %from, i64 %count) {
  call ptr @memcpy(ptr %to, ptr %from, i64 %count)
  ret void
}
"""


def test_code_without_data_can_call_the_c_library():
    library, target = jit.load(COPY), ctypes.create_string_buffer(4)
    kind = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64)
    kind(library.address("copy"))(target, b"abc", 3)
    assert target.value == b"abc"


def test_a_dead_library_is_unloaded_by_the_next_load():
    engine = jit.load(COPY)._engine
    assert not engine.closed
    jit.load(COPY)
    assert engine.closed


def test_a_thunk_leaves_an_exception_for_its_caller():
    failure = capi.Failure()
    reciprocal = UNARY(thunks.into_python(lambda x: 1 / x, 1, False, failure))
    assert reciprocal(4.0) == 0.25 and not failure.is_pending()
    assert reciprocal(0.0) != reciprocal(0.0)
    assert type(failure.take()) is ZeroDivisionError and not failure.is_pending()


def test_a_thunk_waits_for_the_compilers_lock():
    thread = threading.Thread(target=thunks.into_python, args=(abs, 1, False, capi.Failure()))
    with jit.lock:
        thread.start()
        thread.join(0.2)
        assert thread.is_alive()
    thread.join()


def test_glue_runs_on_the_processor_that_numba_is_told_of():
    script = (
        "import numpy as np, symgrad as sg; from symgrad.native import jit\n"
        "f = sg.trace(lambda A: np.linalg.det(A), A=('n', 'n'))\n"
        "print(jit.processor().name, round(f(2 * np.eye(6)), 9))"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["generic", "64.0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_lock_that_another_thread_holds_is_free_in_a_child():
    lock, held, done = lasting_lock(), threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    child = os.fork()
    if child == 0:
        os._exit(0 if lock.acquire(blocking=False) else 1)
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
