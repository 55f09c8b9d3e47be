"""Bytes kept on disk between processes. Whatever goes wrong here costs only the cache.

An entry is one file: a checksum, then the contents. The checksum covers the key as well, so a file
under another's name is as damaged as a truncated one.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import re
import stat
import sys
import time

import numpy as np
import sympy as sp

from symgrad.native import jit

log = logging.getLogger("symgrad")

MOST_BYTES = 256 * 2**20
MOST_ENTRIES = 4096
#: The folder may hold the user's own files too. Only these names are ever removed.
_OURS = re.compile(r"[0-9a-f]{64}\.kernel(\.[0-9a-f]{16}\.tmp)?")
#: After this many seconds, the writer of a temporary file is taken to have died.
_ABANDONED = 3600
_CHECKSUM = hashlib.sha256().digest_size
# A link or a pipe under an entry's name must neither be followed nor block.
_PLAIN_FILE = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_PACKAGE = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))


def load(key: str) -> bytes | None:
    """What this build of symgrad stored under the key on such a machine, if it is intact."""
    try:
        path = _path(key)
        if path is None:
            return None
        with open(path, "rb", opener=_opener) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            checksum, contents = file.read(_CHECKSUM), file.read(min(status.st_size, MOST_BYTES))
    except OSError:
        return None
    if checksum != _checksum(path, contents):
        log.info("%s is damaged, and will be rebuilt", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return contents


def store(key: str, contents: bytes) -> None:
    """Readers see the whole entry or none. After a power cut, the checksum tells which."""
    try:
        path = _path(key)
        # Edited source may differ from the code that runs, which would then be stored as its work.
        if path is None or len(contents) > MOST_BYTES // 4 or _sources() != _IMPORTED:
            return
        temporary = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            with open(temporary, "xb", opener=_opener) as file:
                file.write(_checksum(path, contents) + contents)
            os.replace(temporary, path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
        _make_room(os.path.dirname(path), len(contents))
    except OSError as error:
        log.info("a kernel was not stored in the cache: %s", error)


def _opener(path: str, flags: int) -> int:
    return os.open(path, flags | _PLAIN_FILE, 0o600)


def _checksum(path: str, contents: bytes) -> bytes:
    return hashlib.sha256(os.path.basename(path).encode() + contents).digest()


def _path(key: str) -> str | None:
    build = _build()
    if build is None:
        return None
    folder = os.path.expanduser(os.environ.get("SYMGRAD_CACHE_DIR") or _default_folder())
    os.makedirs(folder, 0o700, exist_ok=True)
    if not _is_private(os.stat(folder)):
        _refuse(folder)
        return None
    return os.path.join(folder, hashlib.sha256(build + key.encode()).hexdigest() + ".kernel")


def _default_folder() -> str:
    import platformdirs

    try:
        return platformdirs.user_cache_dir("symgrad", appauthor=False)
    except (KeyError, RuntimeError) as error:
        raise OSError("this user has no home folder") from error


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as machine code, so nobody else may be able to write them."""
    if not hasattr(os, "geteuid"):
        return True  # Windows keeps access lists, which are private in the user's own folders.
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def _refuse(folder: str) -> None:
    log.warning(
        "symgrad keeps no kernels in %s, since others can write there. Set SYMGRAD_CACHE_DIR to a "
        "folder of your own, or run chmod go-w on this one.",
        folder,
    )


#: By folder, the share of its bounds that this process has written since it last looked.
_written: dict[str, float] = {}


def _make_room(folder: str, added: int) -> None:
    """Removes the entries that were used longest ago. Listing is slow, so it is seldom done."""
    _written[folder] = _written.get(folder, 1) + max(added / MOST_BYTES, 1 / MOST_ENTRIES)
    if _written[folder] < 1 / 16:
        return
    _written[folder] = 0
    entries, now = [], time.time()
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):  # Another process may have removed it.
            status = os.lstat(path)
            if not name.endswith(".tmp"):
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif now - status.st_mtime > _ABANDONED:
                os.unlink(path)
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if max(total / MOST_BYTES, count / MOST_ENTRIES) > 15 / 16:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _sources() -> list[tuple[str, int, int]]:
    """The path, the size and the time of each of symgrad's modules."""
    found = []
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
        for name in names:
            if name.endswith(".py"):
                with contextlib.suppress(OSError):
                    status = os.stat(path := os.path.join(folder, name))
                    found.append((path, status.st_size, status.st_mtime_ns))
    return sorted(found)


_IMPORTED = _sources()


@functools.cache
def _build() -> bytes | None:
    """A hash of all that decides a program's code. None if the source that runs is not on disk."""
    import llvmlite

    versions = sys.version, np.__version__, sp.__version__, llvmlite.__version__
    digest = hashlib.sha256(repr((versions, jit.processor())).encode())
    for path, size, _ in _IMPORTED:
        with open(path, "rb", buffering=0) as file:
            digest.update(repr((path[len(_PACKAGE) :], size)).encode() + file.read())
    return digest.digest() if _IMPORTED and _sources() == _IMPORTED else None
