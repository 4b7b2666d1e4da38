import os

import pytest

from ringspar.core.cpus import count_usable_cpus

CGROUP_V1_FILES = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cgroup_text", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "12800000 100000\n"}, 64),
        ("0::/a/b\n", {"a/cpu.max": "350000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 3),
        (
            "3:memory:/x\n2:cpu,cpuacct:/docker/x\n",
            CGROUP_V1_FILES | {"cpu/cpu.cfs_quota_us": "200000\n"},
            2,
        ),
        ("2:cpu,cpuacct:/\n", CGROUP_V1_FILES | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        (None, {}, 64),
    ],
)
def test_cgroup_quota_limits_cpu_count(tmp_path, monkeypatch, cgroup_text, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (
        contents | ({"proc/self/cgroup": cgroup_text} if cgroup_text else {})
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_usable_cpus(tmp_path) == expected
