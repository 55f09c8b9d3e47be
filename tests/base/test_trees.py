import pickle
from typing import NamedTuple

import pytest

import symgrad as sg
from symgrad.base.trees import flatten, leaves_like, tree_text, unflatten


class State(NamedTuple):
    position: float
    speed: float


def test_a_nest_comes_back_as_it_was_and_a_list_is_a_leaf():
    value = {"b": (1, [2, 3], ()), "a": State(4, None)}
    leaves, tree = flatten(value)
    assert leaves == [1, [2, 3], 4, None]
    assert repr(unflatten(tree, leaves)) == repr(value)
    assert hash(pickle.loads(pickle.dumps(tree))) == hash(tree)
    assert tree_text(tree) == "{'b': (*, *, ()), 'a': (*, *)}"


def test_dicts_match_by_key_in_any_order():
    _, tree = flatten({"a": 0, "b": (0, 0)})
    assert leaves_like(tree, {"b": (2, 3), "a": 1}) == [1, 2, 3]
    for other in ({"a": 1}, {"a": 1, "b": [2, 3]}, {"a": (1,), "b": (2, 3)}, (1, (2, 3))):
        assert leaves_like(tree, other) is None


def test_a_dict_that_holds_itself_is_refused():
    loop = {}
    loop["again"] = loop
    with pytest.raises(sg.InputError, match="nested"):
        flatten(loop)
