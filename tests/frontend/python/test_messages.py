"""Refusals and `explain` speak of what the user wrote."""

import pickle
import traceback

import numpy as np
import pytest
import scipy.linalg as la
import scipy.optimize

import symgrad as sg


def test_a_refusal_names_the_call_and_a_public_class():
    with pytest.raises(sg.DerivativeError, match=r"messages.py:\d+: la.qz has no deriv") as found:
        sg.jacobian(lambda r: la.qz(r * np.eye(2), np.eye(2))[0])(0.5)
    assert traceback.format_exception_only(found.value)[0].startswith("symgrad.DerivativeError")
    twin = pickle.loads(pickle.dumps(found.value))
    assert (type(twin), str(twin)) == (found.type, str(found.value))


def test_explain_has_no_line_of_a_library():
    text = sg.jit(lambda r: scipy.optimize.brentq(lambda x: x * x - r, 0, 1)).explain(0.5)
    assert text.count(".py") == text.count(__file__) > 0
