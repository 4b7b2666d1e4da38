"""Trains a queue of runs through a seeded series of faults: `make chaos`."""

import argparse
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.support.chaos import run_chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--workers", type=int, default=4)
    args = parser.parse_args()
    log = partial(print, file=sys.stderr)
    directory, start_time = Path(tempfile.mkdtemp(prefix="ringspar-chaos-")), time.monotonic()
    log(f"On failure, the logs remain in {directory}")
    fault_counts, checkpoint_count = run_chaos(
        directory,
        faults=args.faults,
        seed=args.seed,
        run_count=args.runs,
        worker_count=args.workers,
        log_progress=log,
    )
    shutil.rmtree(directory)
    for kind, count in sorted(fault_counts.items()):
        print(f"{count:4} {kind}")
    print(
        f"All {args.runs} runs reached their target after {fault_counts.total()} faults in"
        f" {time.monotonic() - start_time:.0f} s, {checkpoint_count} checkpoints were loaded,"
        " and no process is left."
    )


if __name__ == "__main__":
    main()
