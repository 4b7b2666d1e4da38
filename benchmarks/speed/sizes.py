"""Times the commands around training, and checkpoints, at their usual size and at ten times it.

Each command is a separate process on a synthetic run of `pair` with an untrained policy, so its
time and its peak resident memory include the interpreter's. Checkpoints go through a real
coordinator, whose memory is given. It exits 1 if anything grows more than tenfold. Linux only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speed.startup import ENVIRONMENT, RINGSPAR
from benchmarks.timed_runs import print_table
from ringspar.game.spaces import get_game_spaces
from ringspar.policy.checkpoint import Checkpoint
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv
from ringspar.scenarios.resolution import resolve_config
from ringspar.status import CurvePoint, ScoreStatus
from tests.support.coordinator import CoordinatorProcess, FakeWorker
from tests.support.reports import create_run_directory

# For the usual size and for ten times the parameters.
HIDDEN = {1: (256, 256), 10: (880, 880)}
# A child's peak starts from its parent's, so a small intermediate process starts it.
MEASURE_SCRIPT = """
import json, resource, subprocess, sys, time
start_time = time.monotonic()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps([time.monotonic() - start_time, peak]))
"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def measure_command(*arguments: object) -> Cost:
    command = [sys.executable, "-c", MEASURE_SCRIPT, *RINGSPAR, *map(str, arguments)]
    process = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    return sys.exit(process.stderr) if process.returncode else Cost(*json.loads(process.stdout))


def create_checkpoint(hidden: tuple[int, ...]) -> Checkpoint:
    config = resolve_config("pair", {"agent.hidden": hidden})
    spec = config.agent.build_network_spec(get_game_spaces(config.game))
    return Checkpoint.create_untrained(spec, seed=0)


def create_run(path: Path, hidden: tuple[int, ...], point_count: int = 0) -> Path:
    run = create_run_directory(path, "pair", {"agent.hidden": hidden}, policy=False)
    run.write_file(files.POLICY, create_checkpoint(hidden).policy().to_bytes())
    scores = (
        ScoreStatus(128, rate, 0.1, rate, {"exposure_ratio": 0.5})
        for rate in np.linspace(0, 1, point_count).tolist()
    )
    curve = [
        CurvePoint(f"w{index % 8}", index, 99 * index, index, score)
        for index, score in enumerate(scores)
    ]
    run.write_file(files.CURVE, format_curve_csv(curve))
    return path


def measure_commands(directory: Path, scale: int) -> dict[str, Cost]:
    run = create_run(directory / "run", (64, 64), point_count=1000 * scale)
    wide = create_run(directory / "wide", HIDDEN[scale])
    grid = f"game.release_range=30000:60000:{2 * scale}", "game.interceptor_speed=600:900:5"
    return {
        "`evaluate`, 1,000 episodes": measure_command(
            "evaluate", run, f"--episodes={1000 * scale}"
        ),
        "`evaluate --replays`, 200 episodes": measure_command(
            "evaluate", run, f"--episodes={200 * scale}", "--replays", directory / "replays"
        ),
        "`sweep`, 10 cells": measure_command("sweep", run, *grid),
        "`report --analysis-seconds 0`: that sweep and 1,000 points of curve": measure_command(
            "report", run, "--analysis-seconds=0"
        ),
        "`export`, two layers of 256": measure_command(
            "export", wide, "--onnx", directory / "onnx"
        ),
    }


def measure_checkpoints(directory: Path, scale: int) -> dict[str, Cost]:
    coordinator = CoordinatorProcess(directory / "store", directory / "log").start()
    proc_directory = Path(f"/proc/{coordinator.process.pid}")

    def measure_call(action: Callable[[int], object]) -> Cost:
        (proc_directory / "clear_refs").write_text("5")  # resets the peak
        times = []
        for repeat in range(5):
            start_time = time.monotonic()
            action(repeat)
            times.append(time.monotonic() - start_time)
        peak = (proc_directory / "status").read_text().partition("VmHWM:")[2].split()[0]
        return Cost(float(np.median(times)), int(peak) / 1024)

    try:
        with coordinator.create_client() as client:
            client.create_run("pair", {"agent.hidden": HIDDEN[scale]}, run_id="run")
            worker, state = FakeWorker(coordinator).join_attempt(), create_checkpoint(HIDDEN[scale])
            return {
                "Checkpoint put, two layers of 256": measure_call(
                    lambda repeat: worker.put_checkpoint(replace(state, updates=repeat).to_bytes())
                ),
                "Checkpoint get, the same": measure_call(
                    lambda _: client.checkpoint("run", latest=True)
                ),
            }
    finally:
        coordinator.stop()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    costs = []
    with tempfile.TemporaryDirectory() as directory:
        measure_command("report", create_run(Path(directory, "warm"), (64, 64)))  # fills the caches
        for scale in HIDDEN:
            (path := Path(directory, str(scale))).mkdir()
            costs.append(measure_commands(path, scale) | measure_checkpoints(path, scale))
    usual, large = costs
    print_table(
        ["Usual size", "Seconds", "Ten times it", "Peak MiB", "Ten times it"],
        (
            [
                name,
                *(f"{cost[name].seconds:.3g}" for cost in costs),
                *(f"{cost[name].mebibytes:.0f}" for cost in costs),
            ]
            for name in usual
        ),
    )
    superlinear = [name for name in usual if (np.divide(large[name], usual[name]) > 10).any()]
    sys.exit(f"worse than linear: {'; '.join(superlinear)}" if superlinear else None)


if __name__ == "__main__":
    main()
