"""The usable CPU cores and memory, which a container's cgroup may limit."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def count_usable_cpus(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, or the lowest cgroup quota, rounded down, if that is less."""
    return max(math.floor(min([os.process_cpu_count() or 1, *read_cpu_quotas(root)])), 1)


def read_cpu_quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of each cgroup that contains this process."""
    mounts = root / "sys/fs/cgroup"
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        process_group = PurePosixPath(path.lstrip("/"))
        # A container often mounts its cgroup at the root, while `path` is the one on the host.
        for group in (process_group, *process_group.parents):
            if not controllers:  # version 2
                fields = _read_text(mounts / group / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                paths = (f"cpu/{group}/cpu.cfs_{name}_us" for name in ("quota", "period"))
                fields = [_read_text(mounts / path) for path in paths]
            else:
                break
            if len(fields) == 2 and all(field.isdecimal() for field in fields):  # not "max" or -1
                yield int(fields[0]) / int(fields[1])


def read_free_cgroup_memory(directory: Path = Path("/sys/fs/cgroup")) -> float:
    """In bytes; infinite without a limit. The kernel reclaims the page cache, so that is free."""
    if not (limit := _read_text(directory / "memory.max")).isdecimal():
        return math.inf
    usage = dict(line.split() for line in _read_text(directory / "memory.stat").splitlines())
    return int(limit) - int(usage.get("anon", 0))


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
