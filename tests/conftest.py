"""Samples the long sweeps, keeps kernels out of the user's own cache, and verifies each pass."""

import collections
import gc
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the long sweeps")


def pytest_collection_modifyitems(config, items):
    seen, left_out = collections.Counter(), set()
    for item in items:
        if (mark := item.get_closest_marker("sample")) and not config.getoption("--all"):
            left_out |= {item} if seen[item.function] % mark.args[0] else set()
            seen[item.function] += 1
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()  # The libraries and the cases live to the end, and need not be searched for cycles.


def pytest_configure(config):
    gc.set_threshold(20_000)
    config.addinivalue_line("markers", "sample(n): without --all, only every nth case is run")
    # A hook rather than a fixture, since a test module may compile while it is imported.
    folder = tempfile.TemporaryDirectory(prefix="symgrad-tests-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    patch.setenv("SYMGRAD_CACHE_DIR", folder.name)
    patch.setenv("SYMGRAD_VERIFY_PASSES", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
