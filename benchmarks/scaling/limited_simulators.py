"""Times rings whose workers may each run only two waiting simulators, as under a licence."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks.scaling.delayed_env import DELAYED_LANDER, DELAYED_PENDULUM
from benchmarks.scaling.held_out import TARGETS, HeldOutEpisodes
from benchmarks.timed_runs import Json, build_parser, format_median_range, print_table
from ringspar.policy.checkpoint import Checkpoint

DELAYED_IDS = {"Pendulum-v1": DELAYED_PENDULUM, "LunarLanderContinuous-v3": DELAYED_LANDER}
COLUMNS = {"training": "Training, s", "command": "Command, s", "confirmed": "Confirmed, s"}


def time_run(args: Namespace, worker_count: int, seed: int) -> Json:
    """Seconds until a checkpoint meets the target on held-out episodes, and until the run ends."""
    directory = args.out / f"{args.task}-{args.wait_ms}ms-{worker_count}-{seed}"
    shutil.rmtree(directory, ignore_errors=True)
    settings = {
        "simulators.max_instances": 2,
        "env.kwargs.step_seconds": args.wait_ms / 1000,
        "checkpoint.every_seconds": max(args.wait_ms / 25 / worker_count, 0.5),
    }
    command = [sys.executable, "-m", "ringspar", "train", DELAYED_IDS[args.task], "--json"]
    command += [f"--workers={worker_count}", f"--seed={seed}", f"--out={directory}"]
    command += [f"--target-return={TARGETS[args.task]}", f"--max-seconds={args.max_seconds}"]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    command += [f"--set={setting}" for setting in args.set]
    episodes, result = HeldOutEpisodes(args.task), dict.fromkeys(COLUMNS)
    start_time = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for checkpoint in _watch_checkpoints(directory, process):
            status = json.loads((directory / "status.json").read_text())
            seconds = time.monotonic() - start_time
            if episodes.meets_target(checkpoint.policy()):
                result |= {"training": status["train_seconds"], "command": seconds}
                result |= {"steps": status["env_steps"], "updates": checkpoint.updates}
                break
        if args.no_confirmation:
            process.kill()
        output, _ = process.communicate()
    if output and json.loads(output)["end_reason"] == "target":
        result["confirmed"] = time.monotonic() - start_time
    print(f"{worker_count} workers, seed {seed}: {result}", file=sys.stderr)
    return result


def _watch_checkpoints(directory: Path, process: subprocess.Popen[bytes]) -> Iterator[Checkpoint]:
    """Yield each stored checkpoint that has more updates than the earlier ones."""
    seen_paths, updates = set(), 0
    while process.poll() is None:
        time.sleep(0.1)
        paths = set(directory.glob("store/runs/*/checkpoint-*.safetensors"))
        new_paths, seen_paths = paths - seen_paths, paths
        for path in new_paths:
            with suppress(FileNotFoundError):  # it was pruned
                if (checkpoint := Checkpoint.from_bytes(path.read_bytes())).updates > updates:
                    updates = checkpoint.updates
                    yield checkpoint


def generate_rows(args: Namespace) -> Iterator[list[str]]:
    seeds, baseline = range(args.first_seed, args.first_seed + args.seeds), {}
    for worker_count in args.workers:
        # Single workers mostly wait, so their seeds can share the machine.
        with ThreadPoolExecutor(len(seeds) if worker_count == 1 else 1) as executor:
            results = list(executor.map(partial(time_run, args, worker_count), seeds))
        row = [str(worker_count), format_median_range((r.get("steps") for r in results), ",.0f")]
        for key in COLUMNS:
            seconds = [result[key] for result in results]
            if None in seconds:
                row.append(f"{len(seconds) - seconds.count(None)} of {len(seconds)} reached")
                continue
            cell = format_median_range(seconds, ".1f")
            if worker_count == args.workers[0]:
                baseline[key] = statistics.median(seconds)
            elif key in baseline:
                cell += f": {baseline[key] / statistics.median(seconds):.1f} times"
            row.append(cell)
        yield row


def main() -> None:
    parser = build_parser(__doc__, "runs/limited-simulators", first_seed=11_000)
    parser.add_argument("--task", choices=TARGETS, default="Pendulum-v1")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8, 16])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--wait-ms", type=int, default=200, help="of each step")
    parser.add_argument("--max-seconds", type=int, default=7200)
    parser.add_argument("--no-confirmation", action="store_true", help="kill a run at the quality")
    parser.add_argument("--set", action="append", default=[], help="as in `ringspar train`")
    args = parser.parse_args()
    print_table(["Workers", "Steps", *COLUMNS.values()], generate_rows(args))


if __name__ == "__main__":
    main()
