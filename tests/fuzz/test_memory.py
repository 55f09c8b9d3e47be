"""Kernels stay inside their arrays. The random programs all run against guard pages as well."""

import contextlib
import functools
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from tests import exported
from tests.fuzz import guards
from tests.fuzz.cases import INDICES
from tests.fuzz.generator import generate
from tests.fuzz.guards import guarded
from tests.operations import INDICES as TABLE_INDICES
from tests.operations import OPERATIONS, SIZES

needs_guards = pytest.mark.skipif(not guards.AVAILABLE, reason="needs mprotect")

SWEEP = [
    dict(zip("nmke", sizes))
    for sizes in [
        (0, 0, 0, 0),
        (1, 1, 1, 1),
        (0, 2, 1, 3),
        (2, 0, 3, 1),
        (8, 7, 9, 16),
        (34, 17, 3, 9),
    ]
]


def reference(operation, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(operation.reference(*arguments), float)


@needs_guards
@pytest.mark.parametrize(("at_end", "offset"), [(True, 24), (False, -1)])
def test_one_byte_beyond_a_guarded_array_ends_the_process(at_end, offset):
    code = (
        "import ctypes, resource, numpy, guards; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"[x] = guards.guarded([numpy.ones(3)], {at_end}); print(x.sum(), flush=True);"
        f"ctypes.string_at(x.ctypes.data + {offset}, 1)"
    )
    folder = Path(__file__).parent
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True)
    assert done.stdout.strip() == b"3.0"
    assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS)


@needs_guards
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda op: op.name)
@pytest.mark.sample(3)
def test_an_operation_and_its_vjp_read_only_their_arguments(operation):
    # The same kernel as in the tests of values, so that the two share one compilation.
    kernel = operation.function().vjp(tuple(operation.reals), value=True)
    for sizes in [SIZES, *SWEEP]:
        arguments = operation.arguments(sizes)
        try:
            expected = reference(operation, arguments)
        except (ValueError, IndexError, ZeroDivisionError):
            continue
        for at_end in (True, False):
            with contextlib.suppress(*[sg.ShapeError] * (expected.size == 0)):
                value, _ = kernel(*guarded([*arguments, np.ones(expected.shape)], at_end))
                np.testing.assert_allclose(value, expected, 1e-10, 1e-12)


@needs_guards
@pytest.mark.parametrize(
    "operation",
    [op for op in OPERATIONS if set(op.parameters) & set(TABLE_INDICES)],
    ids=lambda op: op.name,
)
def test_an_index_out_of_range_raises_as_in_numpy_and_touches_nothing(operation):
    kernel = operation.function().vjp(tuple(operation.reals), value=True)
    for k, name in enumerate(operation.parameters):
        length = SIZES[TABLE_INDICES[name][1]] if name in TABLE_INDICES else None
        # NumPy's own `take` wraps by subtracting, once for each turn.
        far = [] if "wrap" in operation.name else [2**31, -(2**40), 2**61]
        # The bound of a slice has a limit of its own.
        far = far[:2] if ":p" in operation.name else far
        for wild in [length, -length - 1, 1000, *far] if length else []:
            arguments = operation.arguments()
            weights = np.ones(reference(operation, arguments).shape)
            arguments[k] = np.array(arguments[k])
            arguments[k].flat[-1] = wild
            try:
                expected = reference(operation, arguments)
            except IndexError:
                with pytest.raises(sg.ShapeError):
                    kernel(*guarded([*arguments, weights], wild > 0))
            else:
                value, _ = kernel(*guarded([*arguments, np.ones(expected.shape)], wild > 0))
                np.testing.assert_allclose(value, expected, 1e-10, 1e-12)


@functools.cache
def has_sanitizers():
    if not shutil.which("cc"):
        return False
    x = sg.array("x")
    try:
        return exported.run_c(sg.function([x], 2 * x), 1.0, flags=exported.SANITIZED) == 2
    except AssertionError:
        return False


def sanitized_jobs(seeds):
    """Random programs that C can run, with calls at small sizes and with indices out of range."""
    for seed in seeds:
        case, rng, calls = generate(seed), np.random.default_rng(seed), []
        if case.mode not in ("value", "grad", "jacobian", "hessian") or case.mapped:
            continue
        if "xp.box" in case.text:
            continue
        for sizes in SWEEP[:-1]:
            arguments = case.arguments(sizes | case.fixed, rng)
            wild = [a + 5 if name in INDICES else a for name, a in zip(case.inputs, arguments)]
            calls += [arguments, wild]
        with contextlib.suppress(sg.ShapeError):
            yield case.function(), calls


def test_exported_c_is_clean_under_the_sanitizers(seeds=range(30)):
    if not has_sanitizers():
        pytest.skip("needs a C compiler with AddressSanitizer")
    results = exported.run_all_in_c(list(sanitized_jobs(seeds)), exported.SANITIZED)
    kinds = {type(result) for own in results for result in own}
    assert IndexError in kinds and tuple in kinds
