"""Machine code and kernels, from memory or the disk where they were made before."""

from __future__ import annotations

import json
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.backends.cpu import cache
from symgrad.backends.cpu.identity import Identity
from symgrad.backends.cpu.kernel import Kernel, LoadedCode
from symgrad.base.progress import stage
from symgrad.native import jit


class ObjectCode(NamedTuple):
    """Machine code, which holds no address of this process and so can be stored."""

    object: bytes
    #: What it calls: an `External`, or a routine's site with its types.
    links: tuple[Any, ...]
    #: Whether it needs `threads.prepare`.
    may_be_long: bool


_loaded: weakref.WeakValueDictionary[str, LoadedCode] = weakref.WeakValueDictionary()
#: A loop that makes a Function for each new table of data should compile only once.
_recent_code: deque[LoadedCode] = deque(maxlen=48)


def load(
    make: Callable[..., ObjectCode], request: tuple[g.Program, int, bool, int], from_disk: bool
) -> tuple[LoadedCode, tuple[Any, ...]]:
    """The code that `make(*request)` would give, and its links. `Identity` takes the same."""
    with jit.lock:
        with stage("looking in the cache"):
            identity = Identity(*request)
            key = identity.key
            loaded = _loaded.get(key) if key else None
            if key and from_disk and not loaded:
                loaded = _from_disk(key)
        if loaded is None:
            code = make(*request)
            names = identity.name_links(code.links) if key else None
            loaded = LoadedCode(jit.Library(code.object), names or [], code.may_be_long)
            if names is None:
                return loaded, code.links
            header = json.dumps([names, code.may_be_long, _scipy_version(names)])
            cache.store(f"kernel {key}", header.encode() + b"\n" + code.object)
        assert key
        _loaded[key] = loaded
        _keep(loaded, _recent_code)
        return loaded, identity.find_links(loaded.links)


def _from_disk(key: str) -> LoadedCode | None:
    entry = cache.load(f"kernel {key}")
    if entry is None:
        return None
    header, _, code = entry.partition(b"\n")
    names, may_be_long, scipy_version = json.loads(header)
    if scipy_version != _scipy_version(names):
        return None
    return LoadedCode(jit.Library(code), names, may_be_long)


def _scipy_version(names: Sequence[Any]) -> str | None:
    if not any(tag == "scipy" for tag, *_ in names):
        return None
    import scipy

    return str(scipy.__version__)


def _keep(item: Any, recent: deque[Any]) -> None:
    if item in recent:
        recent.remove(item)
    recent.append(item)


_kernels: weakref.WeakValueDictionary[Any, Kernel] = weakref.WeakValueDictionary()
#: A worker loads a Function for each task and drops it, and should still link only once.
_recent_kernels: deque[Kernel] = deque(maxlen=32)
_MOST_BYTES_KEPT = 2**20


def kept(key: Hashable, make: Callable[[], Kernel]) -> Kernel:
    """The one kernel for this key."""
    # Linking may take Numba's lock, under which `f.kernel` takes ours: so ours is not held here.
    kernel = _kernels.get(key) or make()
    with jit.lock:
        kernel = _kernels.setdefault(key, kernel)
        if sum(table.nbytes for table in kernel.tables) <= _MOST_BYTES_KEPT:
            _keep(kernel, _recent_kernels)
        return kernel
