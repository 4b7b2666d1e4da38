"""Trains with the real commands."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.timed_runs import Json, run_module
from tests.support.local_run import LocalRun, run_ringspar


def run_training(directory: Path, seed: int, arguments: Sequence[str], stop_steps: int = 0) -> Json:
    """With `stop_steps`, `ringspar stop` ends the run once it has made that many steps."""
    arguments = [*arguments, "--workers=2", f"--seed={seed}"]
    if not stop_steps:
        return run_module("ringspar", "train", *arguments, f"--out={directory}", "--json")
    with LocalRun(directory, *arguments) as run:
        run.wait_for(lambda status: status["env_steps"] >= stop_steps, f"{stop_steps} steps")
        run_ringspar("stop", directory).check_returncode()
        summary: Json = run.wait_for_summary()
    return summary
