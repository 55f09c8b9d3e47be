import pytest

from symgrad.backends.cpu import state, thread_count, threads
from symgrad.backends.cpu.llvm.state import Word


@pytest.fixture(autouse=True)
def _keep_the_number_of_threads(monkeypatch):
    threads.prepare()
    before = state.shared()[Word.THREADS]
    monkeypatch.setattr(thread_count, "_count", thread_count._count)
    yield
    state.shared()[Word.THREADS] = before
