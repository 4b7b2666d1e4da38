"""Measures the start-up, CPU overhead and shutdown of `ringspar train`, and the fast commands.

The times come from the processes' own logs. An untimed first run fills the caches. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import psutil

from benchmarks.timed_runs import format_median_range, print_table

RINGSPAR = [sys.executable, "-m", "ringspar"]
# Targets that the first snapshot meets, so that a run is only start-up and shutdown.
SCENARIOS = {
    "solo": [
        "--set=target.success_rate=none",
        "--set=target.exposure_ratio=none",
        "--target-return=-1e6",
    ],
    "Pendulum-v1": ["--target-return=-1e6"],
}
# An installed package has its bytecode, and a checkout gets it from the first run.
ENVIRONMENT = {key: text for key, text in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
POPEN_OPTIONS = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": ENVIRONMENT}


def find_log_time(log: Path, text: str) -> float | None:
    lines = [line for line in log.read_text().splitlines() if text in line]
    return datetime.fromisoformat(lines[0][:23]).timestamp() if lines else None


def time_command(*arguments: str) -> float:
    start_time = time.monotonic()
    subprocess.run([*RINGSPAR, *arguments], check=True, **POPEN_OPTIONS)
    return time.monotonic() - start_time


def time_short_run(scenario: str, run_directory: Path) -> tuple[float, float | None, float]:
    """Seconds to the first update, to that of the later worker, and from the target to the exit."""
    start_time = time.time()
    end_time = start_time + time_command(
        "train", scenario, *SCENARIOS[scenario], "--workers=2", f"--out={run_directory}"
    )
    update_times = [
        find_log_time(log, "made its first update")
        for log in run_directory.glob("logs/worker-*.log")
    ]
    first, *later = sorted(update_time - start_time for update_time in update_times if update_time)
    target_time = find_log_time(run_directory / "logs/coordinator.log", "is finishing: target")
    return first, max(later, default=None), end_time - target_time


def get_cpu_seconds(launcher_pid: int, status: dict) -> Counter[str]:
    cpu_seconds = Counter[str]()
    for name, pid in ("launcher", launcher_pid), ("coordinator", status["coordinator"]["pid"]):
        cpu_seconds[name] = sum(psutil.Process(pid).cpu_times()[:2])
    for worker in status["workers"]:
        [process] = psutil.Process(worker["pid"]).children()  # the supervisor's child
        for thread in process.threads():
            if thread.id != process.pid:
                is_zeromq = Path(f"/proc/{thread.id}/comm").read_text().startswith("ZMQ")
                name = (
                    "workers' ZeroMQ threads" if is_zeromq else "workers' other background threads"
                )
                cpu_seconds[name] += thread.user_time + thread.system_time
    return cpu_seconds


def measure_cpu_overhead(scenario: str, run_directory: Path, seconds: float) -> dict[str, float]:
    """The CPU time of all but the training threads, as fractions of two cores."""
    command = [*RINGSPAR, "train", scenario, "--no-target", "--workers=2", f"--out={run_directory}"]
    with subprocess.Popen(command, **POPEN_OPTIONS) as run:
        try:
            while not (run_directory / "policy.safetensors").exists():
                if run.poll() is not None:
                    sys.exit("the run ended early")
                time.sleep(0.2)
            time.sleep(1)
            status = json.loads((run_directory / "status.json").read_text())
            before = get_cpu_seconds(run.pid, status)
            time.sleep(seconds)
            after = get_cpu_seconds(run.pid, status)
        finally:
            run.terminate()
    return {name: (after[name] - before[name]) / (2 * seconds) for name in after}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--watch", type=float, default=8, help="seconds of training; 0 skips it")
    arguments = parser.parse_args()
    repeats = range(arguments.repeats)
    with tempfile.TemporaryDirectory() as temporary_directory:
        runs, rows = Path(temporary_directory), []
        for scenario in SCENARIOS:
            time_short_run(scenario, runs / scenario)
            times = [time_short_run(scenario, runs / f"{scenario}-{repeat}") for repeat in repeats]
            rows.append(
                [
                    scenario,
                    *(format_median_range(column, ".2f") for column in zip(*times, strict=True)),
                ]
            )
        print_table(
            ["Scenario", "First update, s", "On both workers, s", "Target to exit, s"], rows
        )
        commands = {"--help": ["--help"], "status": ["status", str(runs / "solo")]}
        print_table(
            ["Command", "Seconds"],
            (
                [
                    f"`ringspar {name}`",
                    format_median_range((time_command(*command) for _ in repeats), ".2f"),
                ]
                for name, command in commands.items()
            ),
        )
        if arguments.watch:
            fractions = measure_cpu_overhead("pair", runs / "pair", arguments.watch)
            rows = [[name, f"{fraction:.1%}"] for name, fraction in fractions.items()]
            print_table(["Overhead in training `pair`", "Fraction of two cores"], rows)


if __name__ == "__main__":
    main()
