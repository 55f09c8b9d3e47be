"""The manual lists the functions that the tables hold."""

import re

import numpy as np

from tools.function_docs import PAGE, between, lists


def test_the_names_in_the_manual_are_current():
    page = PAGE.read_text(encoding="utf-8")
    for label, modules in lists().items():
        rows = re.findall(r"\*\*(\S+):\*\* `(.*)`", between(label).search(page)[0])
        listed = {(module, name) for module, names in rows for name in names.split("` `")}
        # The newest functions are missing from the oldest NumPy.
        newer = "cumulative_sum", "cumulative_prod", "unstack", "matvec", "vecmat"
        listed -= {("numpy", name) for name in newer if not hasattr(np, name)}
        held = {(module, name) for module, names in modules.items() for name in names}
        # The page is made with the oldest Python.
        held -= {("math", "fmin"), ("math", "fmax"), ("math", "signbit"), ("itertools", "batched")}
        assert listed == held, "Run python -m tools.function_docs"
