"""The limits of a job, from files laid out as Linux lays them out."""

import os
import sys
from types import SimpleNamespace

import pytest

from symgrad.backends.cpu import thread_count
from symgrad.base import cgroups, limits

UNLIMITED = "9223372036854771712"
V2 = "30 23 0:26 / {}/fs rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "31 23 0:27 {root} {{0}}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 23 0:28 {root} {{0}}/cpu,cpuacct rw master:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 23 0:29 {root} {{0}}/my\\040memory rw - cgroup cgroup rw,memory\n"
)
JOBS = {
    "version 2, in a container": (
        "0::/",
        V2,
        {"fs/cpu.max": "150000 100000", "fs/memory.max": "4096"},
        (2, 4096),
    ),
    "version 2, with limits above the process": (
        "0::/slurm/job:7/step",
        V2,
        {
            "fs/slurm/cpu.max": "300000 100000",
            "fs/slurm/memory.max": "9000",
            "fs/slurm/job:7/cpu.max": "250000 50000",
            "fs/slurm/job:7/memory.max": "7000",
            "fs/slurm/job:7/step/cpu.max": "max 100000",
            "fs/slurm/job:7/step/memory.max": "max",
            "fs/slurm/other/cpu.max": "1000 100000",
            "fs/slurm/other/memory.max": "1",
        },
        (3, 7000),
    ),
    "version 1 beside an empty version 2": (
        "5:cpuset:/other\n4:memory:/a/b\n3:cpu,cpuacct:/c/d\n0::/a",
        V1.format(root="/") + V2,
        {
            "my memory/memory.limit_in_bytes": UNLIMITED,
            "my memory/a/memory.limit_in_bytes": "5000",
            "my memory/a/b/memory.limit_in_bytes": UNLIMITED,
            "cpu,cpuacct/c/cpu.cfs_quota_us": "20000",
            "cpu,cpuacct/c/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/c/d/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/c/d/cpu.cfs_period_us": "100000",
        },
        (1, 5000),
    ),
    "version 1, with only the container's group mounted": (
        "4:memory:/pod/box\n3:cpu,cpuacct:/pod/box",
        V1.format(root="/pod/box"),
        {
            "my memory/memory.limit_in_bytes": UNLIMITED,
            "my memory/memory.stat": "cache 1\nhierarchical_memory_limit 6000\ntotal_rss 2",
            "cpu,cpuacct/cpu.cfs_quota_us": "400000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
        (4, 6000),
    ),
    "another group is mounted": (
        "4:memory:/pod/box",
        V1.format(root="/pod/box2"),
        {"my memory/memory.limit_in_bytes": "1"},
        (64, 2**40),
    ),
    "no limits": ("0::/a", V2, {"fs/a/cpu.max": "max 100000", "fs/a/memory.max": ""}, (64, 2**40)),
    "no cgroups": ("", "", {}, (64, 2**40)),
}


@pytest.mark.skipif(sys.platform == "win32", reason="needs colons in names")
@pytest.mark.parametrize("job", JOBS)
def test_the_tightest_limit_holds(job, tmp_path, monkeypatch):
    groups, mounts, files, expected = JOBS[job]
    mounts = mounts.replace("{}", "{0}").format(tmp_path)
    for name, text in {"cgroup": groups, "mountinfo": mounts, **files}.items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20)
    for owner in ("SYMGRAD", "OMP", "NUMBA"):
        monkeypatch.delenv(f"{owner}_NUM_THREADS", raising=False)
    assert (thread_count._default(), limits.memory.__wrapped__()) == expected


def test_windows_has_a_memory_limit_too(monkeypatch):
    psutil = pytest.importorskip("psutil")
    expected = psutil.virtual_memory().total
    monkeypatch.setattr(limits, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(limits, "os", SimpleNamespace())
    assert limits.memory.__wrapped__() == expected
