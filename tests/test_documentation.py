"""Every doctest runs, and so does every Python block of the README and of docs/."""

import doctest
import re
import subprocess
import sys
import traceback
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symgrad as sg

ROOT = Path(__file__).parents[1]
OPTIONAL = "casadi|dask|distributed|graphviz|jax|joblib|matplotlib|pandas|torch"
MISSING = re.compile(rf"No module named '({OPTIONAL})['.]")
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def read(path):
    return path.read_text(encoding="utf-8")


def name_of(path):
    return path.relative_to(ROOT).as_posix()


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [path for path in sorted((ROOT / "symgrad").rglob("*.py")) if ">>> " in read(path)]


def script_of(page):
    """A page's Python blocks, each on its own lines of the page, so that tracebacks point there."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
        script += re.sub(f"(?m)^{block[1]}", "", block[2])
    return script


def test_blocks_keep_their_lines_and_lose_their_indent():
    page = "text\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert script_of(page) == "\n\na = 1\n\n\n\n\n\n\nb = 2\n"


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in read(p)], ids=name_of)
def test_the_python_blocks_of_a_page_run(page, tmp_path):
    assert len(BLOCK.findall(read(page))) == read(page).count("```python"), "a malformed block"
    script = tmp_path / "page.py"
    script.write_text(script_of(read(page)), encoding="utf-8")
    # Any warning that a reader would see is an error.
    filters = ["error", "ignore::DeprecationWarning", "error::DeprecationWarning:__main__"]
    command = [sys.executable, "-X", "utf8", *(f"-W{rule}" for rule in filters), script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600)
    if done.returncode and (missing := MISSING.search(done.stderr)):
        pytest.skip(f"{missing[1]} is not installed")
    assert done.returncode == 0, done.stderr


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```|\]\(\S+\)", "", read(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=name_of)
def test_the_links_of_a_page_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", read(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)


@pytest.mark.parametrize("path", MODULES, ids=name_of)
def test_the_doctests_of_a_module_pass(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = name_of(path).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        if MISSING.search(str(error)):
            pytest.skip(f"{error.name} is not installed")
        raise
    runner = doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(module, extraglobs={"np": np, "sp": sp, "sg": sg}):
        try:
            runner.run(test)
        except doctest.DocTestFailure as failure:
            example = failure.example
            pytest.fail(f"{test.name}: {example.source}gave {failure.got}not {example.want}")
        except doctest.UnexpectedException as failure:
            text = "".join(traceback.format_exception(*failure.exc_info))
            if not MISSING.search(text):
                pytest.fail(f"{test.name}: {failure.example.source}{text}")
