"""A quick slice of the random programs. `python -m tests.fuzz` runs any number of them."""

import numpy as np
import pytest

from tests.fuzz import cases
from tests.fuzz.cases import Case
from tests.fuzz.checking import MismatchError, check
from tests.fuzz.generator import generate
from tests.fuzz.shrinking import shrunk
from tests.fuzz.tunings import tuning_for


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_agrees_with_its_oracles(seed):
    check(generate(seed), seed=seed, extras=("python",) * (seed % 5 == 0) + tuning_for(seed))


def test_a_seed_gives_one_program_that_prints_as_itself():
    case = generate(3)
    assert repr(generate(3)) == repr(case) == repr(eval(repr(case)))


@pytest.mark.parametrize("mode", ["value", *cases.FIRST_ORDER, *cases.SECOND_ORDER])
def test_a_small_error_is_noticed_in_every_mode(mode, monkeypatch):
    case = Case({"x": ("n",)}, "return (xp.sum(xp.sin(x)),)", mode, ("x",))
    assert {"numpy", "differences"} & set(check(case, {"n": 9}))
    monkeypatch.setattr(cases.SYMGRAD, "sin", lambda x: 1.001 * np.sin(x), raising=False)
    with pytest.raises(MismatchError):
        check(case, {"n": 9})


def test_shrinking_keeps_only_what_fails():
    text = "v1 = x * y\nv2 = xp.tanh(v1)\nv3 = v2 + y\nreturn (v3, v1,)"
    case = Case({"x": ("n",), "y": ()}, text, "vjp", ("x", "y"), single=True)
    small = shrunk(case, lambda option: "tanh" in option.text)
    assert (small.mode, small.single, len(small.inputs)) == ("value", False, 1)
    assert "+" not in small.text and "*" not in small.text
