"""Hand-written C on one thread, for two workloads: the machine's limit rather than a peer."""

import ctypes
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

FLAGS = ["-O3", "-march=native", "-ffast-math"]


def prepare(workload, size, data):
    name = workload.name.replace("-", "_")
    source = Path(__file__).parents[1] / "c" / f"{name}.c"

    def build():
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            library = os.path.join(folder, f"{name}.so")
            compiler = os.environ.get("CC", "cc")
            command = [compiler, *FLAGS, "-shared", "-fPIC", source, "-o", library, "-lm"]
            subprocess.run(command, check=True)
            function = getattr(ctypes.CDLL(library), name)
        function.restype = ctypes.c_double
        gradient = np.empty_like(data[0])
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (*data, gradient)]
        value = partial(function, ctypes.c_long(size), *pointers)
        return lambda: (value(), gradient)

    return build
