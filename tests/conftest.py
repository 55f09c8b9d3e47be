"""Keeps the kernels that the tests compile out of the user's own cache, and verifies each pass."""

import tempfile

import pytest


def pytest_configure(config):
    # A hook rather than a fixture, since a test module may compile while it is imported.
    folder = tempfile.TemporaryDirectory(prefix="symgrad-tests-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    patch.setenv("SYMGRAD_CACHE_DIR", folder.name)
    patch.setenv("SYMGRAD_VERIFY_PASSES", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
