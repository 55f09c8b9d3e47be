"""The limits that Linux's control groups put on this process, in versions 1 and 2.

Slurm, systemd and Kubernetes put a job in a group within groups, and the tightest limit on the way
up holds. The readers in Dask and joblib look at only one group, and psutil has none.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def memory_limits() -> list[int]:
    """In bytes."""
    found = []
    for group in _groups("memory"):
        found += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        # Version 1 also tells of the groups that are above a container's mount.
        found += _numbers(group / "memory.stat", "hierarchical_memory_limit ")
    return found


def core_limits() -> list[int]:
    """The quotas of processor time, rounded up to whole cores."""
    found = []
    for group in _groups("cpu"):
        old = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match old or _numbers(group / "cpu.max"):
            case [quota, period]:
                found.append(-(-quota // period))
    return found


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, as far as they are mounted."""
    own = {}
    for names, path in re.findall(r"(?m)^\d+:(.*?):(.*)$", _read(_PROCESS / "cgroup")):
        if not names or controller in names.split(","):
            own["cgroup" if names else "cgroup2"] = PurePosixPath(path)
    mount = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for *places, kind, options in re.findall(mount, _read(_PROCESS / "mountinfo")):
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            root, folder = (re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), p) for p in places)
            if own[kind].is_relative_to(root):
                below = own[kind].relative_to(root)
                yield from (Path(folder, group) for group in (below, *below.parents))


def _numbers(path: Path, label: str = "") -> list[int]:
    """The positive numbers on the line with that label. No limit is written as `max` or -1."""
    line = re.search(f"(?m)^{label}(.*)", _read(path))
    return [int(word) for word in line[1].split() if word.isdecimal() and int(word)] if line else []


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
