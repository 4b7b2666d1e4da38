"""Times `ringspar train`, evaluates the result, and prints Markdown tables."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ringspar.core.atomic import open_atomically

Json = dict[str, Any]


@dataclass(frozen=True)
class TimedRun:
    seconds: float  # of the whole command
    load: float  # the machine's load average at its end; over the core count, the time is inflated
    summary: Json  # from `train --json`
    score: Json  # from `evaluate --json`

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))

    @property
    def has_reached_target(self) -> bool:
        return bool(self.summary["end_reason"] == "target")


def build_parser(
    description: str | None, output_directory: str, first_seed: int = 100
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--out", type=Path, default=Path(output_directory), help="completed runs are reused"
    )
    parser.add_argument("--first-seed", type=int, default=first_seed)
    return parser


def build_train_command(arguments: Sequence[str]) -> list[str]:
    return ["ringspar", "train", "--workers", "2", *arguments, "--json"]


def evaluate_directory(directory: Path, seed: int, *flags: str) -> Json:
    return run_module("ringspar", "evaluate", str(directory), f"--seed={seed}", "--json", *flags)


def run_timed(
    output_directory: Path,
    name: str,
    seed: int,
    command: Sequence[str],
    evaluate_run: Callable[[Path, int], Json] = evaluate_directory,
) -> TimedRun:
    """`command` is a module with its arguments, to which --seed and --out are added."""
    path = get_record_path(output_directory, name, seed)
    if not path.exists():
        directory = output_directory / path.stem
        shutil.rmtree(directory, ignore_errors=True)  # a resumed run would understate the time
        start_time = time.monotonic()
        summary = run_module(*command, "--seed", str(seed), "--out", str(directory))
        seconds, load = time.monotonic() - start_time, os.getloadavg()[0]
        run = TimedRun(seconds, load, summary, evaluate_run(directory, seed))
        with open_atomically(path) as file:
            file.write(json.dumps(asdict(run)).encode())
        print(f"{name}, seed {seed}: {summary['end_reason']} in {seconds:.1f} s", file=sys.stderr)
    return TimedRun.read(path)


def get_record_path(output_directory: Path, name: str, seed: int) -> Path:
    return output_directory / f"{name}-{seed}.json"


def run_module(*arguments: str) -> Json:
    command = [sys.executable, "-m", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    result: Json = json.loads(process.stdout)
    return result


def format_median_range(values: Iterable[float | None], format_spec: str) -> str:
    """The median, minimum and maximum of the values that are not None."""
    samples = sorted(value for value in values if value is not None)
    if not samples:
        return "none"
    values = statistics.median(samples), samples[0], samples[-1]
    return "{} ({} to {})".format(*(format(value, format_spec) for value in values))


def format_reached_count(runs: Sequence[TimedRun]) -> str:
    return f"{sum(run.has_reached_target for run in runs)} of {len(runs)}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()
