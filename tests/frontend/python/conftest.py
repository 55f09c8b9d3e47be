import pytest

from tests.fuzz.python.checking import interpreting


@pytest.fixture
def without_compiling():
    with interpreting():
        yield
