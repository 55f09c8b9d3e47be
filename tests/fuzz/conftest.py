import pytest

from symgrad.emit.llvm.state import Word
from symgrad.runtime import state, thread_count, threads


@pytest.fixture(autouse=True)
def _keep_the_number_of_threads(monkeypatch):
    threads.prepare()
    before = state.shared()[Word.THREADS]
    monkeypatch.setattr(thread_count, "_count", thread_count._count)
    yield
    state.shared()[Word.THREADS] = before
