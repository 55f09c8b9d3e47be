"""Every way into a kernel treats awkward arguments alike."""

import array

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg

f = sg.trace(lambda data, at: data[at] * data[0], data=("m", "n"), at=sg.array("at", "k", int))
nested = sg.trace(
    lambda p, at: p["data"][at] * p["data"][0], p={"data": ("m", "n")}, at=sg.array("at", "k", int)
)
box = sg.custom("(m,n)->(m,n)", lambda data: data * 2, finite_difference=True)
DATA, AT = np.tile([[1.0], [2.0], [3.0]], 20), np.array([2, 0])
WAYS = {
    "position": lambda data: f(data, AT),
    "keyword": lambda data: f(at=AT, data=data),
    "dict": lambda data: nested({"data": data}, AT),
    "bind": lambda data: f.bind(data=data)(AT),
    "sparse": lambda data: f.jacobian("data", sparse=True)(data, AT).toarray(),
    "box": box,
}


def awkward_forms():
    memory = bytearray(1) + DATA.tobytes()
    yield np.frombuffer(memory, offset=1).reshape(DATA.shape)
    yield np.frombuffer(DATA.tobytes()).reshape(DATA.shape)
    yield np.asfortranarray(DATA)
    yield DATA.astype(DATA.dtype.newbyteorder())
    yield DATA[::-1].copy()[::-1]
    yield np.broadcast_to(DATA[:, :1], DATA.shape)
    yield DATA.astype(np.int16)
    yield DATA.view(type("Subclass", (np.ndarray,), {}))
    yield np.rec.fromarrays([DATA.astype(np.int8), DATA])["f1"]
    yield memoryview(DATA)
    yield [array.array("d", row) for row in DATA]
    yield tuple(map(tuple, DATA))


@pytest.mark.parametrize("way", WAYS)
def test_awkward_forms_give_the_same_result_once_a_kernel_exists(way):
    expected = WAYS[way](DATA)
    for form in awkward_forms():
        assert_array_equal(WAYS[way](form), expected, strict=True)
        assert_array_equal(form, DATA)


@pytest.mark.parametrize("way", WAYS)
def test_bad_values_are_refused_once_a_kernel_exists(way):
    WAYS[way](DATA)
    forms = [DATA + 0j, DATA.astype(str), DATA.astype("m8[s]"), np.ma.masked_equal(DATA, 2)]
    for form in [*forms, None, [[1, 2], [3]], DATA[0], DATA[None], iter(DATA), b"12", {"a": 1}]:
        with pytest.raises(sg.Error, match="data"):
            WAYS[way](form)


def test_indices_of_any_integer_type_work_and_floats_do_not():
    for at in (AT.astype(">i8"), AT.astype(np.uint64), AT.astype(np.longlong), range(2, -1, -2)):
        assert_array_equal(f(DATA, at), f(DATA, AT))
    for at in (AT.astype(float), [2, 0.0], [2**63], [-(2**63)], [2**63 - 1]):
        with pytest.raises(sg.Error, match="at"):
            f(DATA, at)


def test_a_mask_is_not_taken_for_indices():
    mask, rows = np.array([True, False, True]), sg.array("rows", (3, "n"))
    for call in (f, f.jacobian("data"), lambda d, at: f.bind(at=at), lambda d, at: f(rows, at)):
        with pytest.raises(sg.InputError, match=r"flatnonzero\(at\)"):
            call(DATA, mask)
    counts = sg.trace(lambda x, k: x[k + 1] * k, x="n", k=sg.array("k", "m", int))
    assert counts([1, 2, 3], mask).tolist() == [3, 0, 3]


def test_pandas_frames_work_and_missing_values_are_named():
    pandas = pytest.importorskip("pandas")
    at = sg.array("at", "k", int)
    rows = sg.trace(lambda data, at: np.take(data * 1, at, axis=0), data=("m", "n"), at=at)
    assert_array_equal(rows(pandas.DataFrame(DATA), pandas.Series(AT, dtype="Int64")), DATA[AT])
    with pytest.raises(sg.InputError, match="an index means something else"):
        f(pandas.DataFrame(DATA), AT)
    with pytest.raises(sg.InputError, match="data"):
        rows(pandas.DataFrame({"a": [1.0, 2.0, pandas.NA], "b": 1.0}), AT)
