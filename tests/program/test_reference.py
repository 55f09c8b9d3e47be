import re
from pathlib import Path

import symgrad as sg

PAGE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")


def test_reference_has_every_public_name():
    assert set(sg.__all__) <= set(re.findall(r"`sg\.(\w+)", PAGE))


def test_reference_has_every_method_of_function():
    methods = {name for name in dir(sg.Function) if not name.startswith("_")}
    assert methods <= set(re.findall(r"`[fJ]\.(\w+)", PAGE))
