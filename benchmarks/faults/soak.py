"""Checks that memory is constant over a long run in which one worker is repeatedly replaced."""

import argparse
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tests.support.local_run import LocalRun
from tests.support.paced_env import PACED_ENV_ID, SMALL_SETTINGS, convert_to_flags
from tests.support.worker import ROOT, scrape_metrics

RESTART_INTERVAL_SECONDS = 20
MAX_GROWTH_MIB = 4  # the maximum growth from the run's second quarter to its last


def sample_memory(run: LocalRun, seconds: float) -> dict[str, list[float]]:
    """The resident MiB of each long-lived process, sampled every second."""
    run.wait_for_training(3)
    pids = run.get_pids()
    processes = {"launcher": run.process, "coordinator": psutil.Process(pids["coordinator"])}
    for name in ("worker-0", "worker-1"):
        [processes[name]] = psutil.Process(pids[name]).children()  # the training process
    samples: dict[str, list[float]] = {name: [] for name in processes}
    deadline = time.monotonic() + seconds
    restart_count = 0
    while time.monotonic() < deadline:
        for _ in range(RESTART_INTERVAL_SECONDS):
            time.sleep(1)
            for name, process in processes.items():
                samples[name].append(process.memory_info().rss / 2**20)
        run.wait_for_training(3)
        run.send_signal("worker-2", signal.SIGTERM if restart_count % 2 else signal.SIGKILL)
        restart_count += 1  # the launcher replaces it
    status = run.get_status()
    coordinator = scrape_metrics(status["coordinator"]["metrics_url"])
    urls = {worker["id"]: worker["metrics_url"] for worker in status["workers"]}
    worker = scrape_metrics(urls["worker-0"])
    print(
        f"{restart_count} workers were replaced."
        f" The run stored {coordinator['checkpoints_total']:,.0f}"
        f" checkpoints; worker-0 made {worker['updates_total']:,.0f} updates and received"
        f" {worker['frames_received_total']:,.0f} ring messages.\n"
    )
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = 60 * parser.parse_args().minutes
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalRun(
            Path(directory, "run"),
            PACED_ENV_ID,
            "--workers",
            3,
            *convert_to_flags(SMALL_SETTINGS),
            cwd=ROOT,
        ) as run,
    ):
        samples = sample_memory(run, seconds)
    print("| Process | MiB, 1st quarter | 2nd | 3rd | 4th | Flat |\n|---|---|---|---|---|---|")
    growing = []
    for name, sizes in samples.items():
        medians = [np.median(quarter) for quarter in np.array_split(sizes, 4)]
        if medians[3] - medians[1] > MAX_GROWTH_MIB:
            growing.append(name)
        cells = " | ".join(f"{median:.1f}" for median in medians)
        print(f"| {name} | {cells} | {'no' if name in growing else 'yes'} |")
    if growing:
        raise SystemExit(f"memory grew by over {MAX_GROWTH_MIB} MiB in: {', '.join(growing)}")


if __name__ == "__main__":
    main()
