"""Measures whether reported scores are accurate. Exits 1 if a measurement misses its criterion."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.accuracy.calibration import measure_calibration
from benchmarks.accuracy.resume import measure_resume
from benchmarks.accuracy.selection import measure_selection

MEASUREMENTS = {
    "calibration": measure_calibration,
    "selection": measure_selection,
    "resume": measure_resume,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
parser.add_argument("--first-seed", type=int, default=100)
parser.add_argument("--jobs", type=int, default=1, help="runs at a time; each needs two cores")
args = parser.parse_args()
with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(args.jobs) as executor:
    passed = [
        MEASUREMENTS[name](Path(directory, name), args.first_seed, executor) for name in args.only
    ]
sys.exit(not all(passed))
