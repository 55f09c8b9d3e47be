"""A seeded slice of `python -m tests.fuzz.python`, which also shrinks a failure."""

import pytest

from tests.fuzz.python.checking import check, interpreting
from tests.fuzz.python.generator import generate


@pytest.mark.parametrize("seed", range(75))
def test_a_random_program_means_what_it_does_by_itself(seed):
    with interpreting():
        assert check(generate(seed))


@pytest.mark.parametrize("seed", range(104, 108))
def test_it_does_so_in_machine_code(seed):
    assert check(generate(seed))
