"""The time and page size of `ringspar report` on 20 runs of 10,000 synthetic curve points.

Usage: python -m benchmarks.comparison.page_cost
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.seed_groups import create_seed_group

GROUP_COUNT, SEED_COUNT, POINT_COUNT = 4, 5, 10_000


def measure_report(label, runs, out):
    start_time, start_cpu = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "ringspar", "report", *runs, "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - start_time
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(start_cpu[:2])
    megabytes = out.stat().st_size / 1e6
    print(f"{label}: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {megabytes:.1f} MB")


def main():
    with tempfile.TemporaryDirectory() as name:
        directory, returns = Path(name), [*map(float, range(SEED_COUNT))]
        groups = [
            create_seed_group(directory / f"group-{index}", returns, point_count=POINT_COUNT)
            for index in range(GROUP_COUNT)
        ]
        runs = [run.path for group in groups for run in group.list_members().values()]
        measure_report("20 runs", runs, directory / "runs.html")
        measure_report("4 groups of 5", [group.path for group in groups], directory / "groups.html")


if __name__ == "__main__":
    main()
