"""`source` and `export`: a Function as a Python module or as C, which need no symgrad."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from symgrad.base.errors import InputError
from symgrad.interop.export.c_files import c_files
from symgrad.interop.export.python_module import python_module
from symgrad.program.definition import Definition


def source(definition: Definition, language: Any) -> str:
    chosen = language.lower() if isinstance(language, str) else None
    if chosen not in ("python", "c"):
        raise InputError(f"source takes language='python' or 'c', not {language!r}.")
    if chosen == "python":
        return python_module(definition, "f")
    return "\n".join(c_files(definition, "f", include=None))


def export(definition: Definition, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or Path(given).suffix not in (".py", ".c"):
        raise InputError(f"export takes the path of a .py or a .c file, not {given!r}.")
    path = Path(given)
    if path.suffix == ".py":
        _replace({path: python_module(definition, path.stem)})
    else:
        header = path.with_suffix(".h")
        _replace(dict(zip((header, path), c_files(definition, path.stem, header.name))))
    return path


def _replace(files: Mapping[Path, str]) -> None:
    """Write all the files beside their places first, so that a failure changes none of them."""
    drafts: dict[Path, Path] = {}
    try:
        for path, text in files.items():
            target = Path(os.path.realpath(path))
            if target.is_dir():
                raise InputError(f"export cannot write {path}, which is a folder.")
            draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
            try:
                with open(draft, "x", encoding="utf-8", newline="\n") as file:
                    drafts[target] = draft
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise type(error)(error.errno, error.strerror, str(path)) from None
            if target.exists():
                shutil.copymode(target, draft)
        for target, draft in drafts.items():
            os.replace(draft, target)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
