import pytest

from symgrad.emit.llvm.state import Word
from symgrad.runtime import state, threads


@pytest.fixture(autouse=True)
def _keep_the_number_of_threads(monkeypatch):
    threads.prepare()
    before = state.shared()[Word.THREADS]
    monkeypatch.setattr(threads, "_chosen", threads._chosen)
    yield
    state.shared()[Word.THREADS] = before
