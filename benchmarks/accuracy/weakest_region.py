"""Compares the report's weakest region with independent evaluations.

python -m benchmarks.accuracy.weakest_region RUN [RUN ...]

Each run's `env.options` must be float ranges. The reference divides each pair of options into a
grid, and scores every cell on new episodes.
"""

import argparse
import html
import re
import shlex
import time
from itertools import combinations
from pathlib import Path

import numpy as np

import ringspar
from ringspar.evaluation.scoring import open_evaluator
from ringspar.report.data import load_directory_data
from ringspar.report.page import render_report
from ringspar.runs.directory import RunDirectory

SEED = 10**6  # which the report does not use
REGION_EPISODES, REFERENCE_EPISODES, GRID_SIZE = 1000, 8192, 5


def measure_region(run: Path) -> None:
    start = time.monotonic()
    page = render_report(load_directory_data(RunDirectory(run))).decode()
    print(f"{run}: the report took {time.monotonic() - start:.1f} s")
    finding = page.partition('id="weakest-region">')[2].partition("</p>")[0]
    print(" ", *html.unescape(re.sub("<.*?>", "", finding)).split())
    if "Weakest where" not in finding:
        return
    command = re.findall('<code class="command">(.*?)</code>', page)[0]
    pairs = (text.split("=") for text in shlex.split(html.unescape(command)) if "=" in text)
    # Changing the options' ranges shares no code with --where.
    ranges = {f"env.options.{name}": list(map(float, text.split(":"))) for name, text in pairs}
    score = ringspar.evaluate(run, settings=ranges, episodes=REGION_EPISODES, seed=SEED)
    print(f"  evaluate there: {score.success_rate:.1%}, 95% interval {score.success_interval}")


def measure_reference(run: Path) -> None:
    directory = RunDirectory(run)
    with open_evaluator(directory.load_policy(), directory.config, (), 256) as evaluator:
        batches = list(evaluator.sample_batches(REFERENCE_EPISODES, SEED + 1))
        episodes = [evaluator.create_job(batch).run() for batch in batches]
        space = evaluator.scenario.spec.initial_conditions
    success = np.concatenate([batch.fill_missing_success().success for batch in episodes])
    parameters, region = np.concatenate([batch.parameters for batch in batches]), space.regions[0]
    cells = []
    for pair in combinations(range(len(space.names)), 2):
        edges = [np.linspace(region.low[i], region.high[i], GRID_SIZE + 1) for i in pair]
        counts, sums = (
            np.histogramdd(parameters[:, pair], edges, weights=weights)[0]
            for weights in (None, success)
        )
        cell = np.unravel_index((sums / counts).argmin(), counts.shape)
        bounds = zip(pair, edges, cell, strict=True)
        text = ", ".join(f"{space.names[i]} {e[k]:g} to {e[k + 1]:g}" for i, e, k in bounds)
        cells.append((sums[cell] / counts[cell], text))
    print("  the reference's lowest cell: {:.1%} at {}".format(*min(cells)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path)
    for path in parser.parse_args().runs:
        measure_region(path)
        measure_reference(path)
