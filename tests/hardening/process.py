"""Runs code in a Python of its own, where a crash or a hang fails only one test."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = """
import gc, os, signal, sys, threading
import numpy as np, sympy as sp, symgrad as sg
"""


def run(script, **environment):
    """What the script prints. It must end well, and say nothing on stderr."""
    done = subprocess.run(
        [sys.executable, "-Wignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
