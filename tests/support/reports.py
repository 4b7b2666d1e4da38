"""Run directories created without training, and their reports."""

import json
import re
from contextlib import closing

from ringspar.evaluation.sweep.axes import parse_axes
from ringspar.evaluation.sweep.grid import run_sweep
from ringspar.report.data import load_directory_data
from ringspar.report.page import render_report
from ringspar.runs import directory as files
from ringspar.runs.directory import RunDirectory
from ringspar.runs.state import build_starting_state
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sources import format_scenario_file
from tests.support.policies import make_random_policy


def create_run_directory(path, scenario, settings=None, *, policy=True, **state):
    config, directory = resolve_config(scenario, settings or {}), RunDirectory(path)
    path.mkdir(exist_ok=True)
    directory.write_file(files.CONFIG, format_scenario_file(config).encode())
    final_state = {"state": "finished", "end_reason": "max_steps"}
    directory.write_record(
        files.STATUS, build_starting_state("run", config.model_dump()) | final_state | state
    )
    if policy:
        with closing(make_env(config, 1)) as env:
            directory.write_file(files.POLICY, make_random_policy(env.spaces).to_bytes())
    return directory


def sweep_run(directory, *axes, episodes=4, seed=0):
    config = directory.config
    return run_sweep(
        directory.load_policy(), config, parse_axes(axes, config), episode_count=episodes, seed=seed
    )


def write_report(directory, analysis_seconds=0):
    page = render_report(load_directory_data(directory), analysis_seconds=analysis_seconds)
    directory.write_file(files.REPORT, page)
    return directory.path / files.REPORT


def read_body(report):
    """The page up to its executable scripts."""
    return report.read_text().partition("<script>")[0]


def read_section_ids(report):
    return re.findall(r'<section id="([\w-]+)"', read_body(report))


def read_figures(report):
    blocks = re.findall(r'<script type="application/json">(.*?)</script>', read_body(report))
    return [json.loads(text) for text in blocks]
