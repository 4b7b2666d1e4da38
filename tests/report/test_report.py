"""The page's content, for each kind of run and each run state."""

import json
import re
import shutil
from dataclasses import replace

import jinja2
import plotly.graph_objects as go
import pytest

from ringspar.client import Client
from ringspar.config.redaction import redact_secrets
from ringspar.evaluation.sweep.results import Axis, Cell, Estimate
from ringspar.policy.inference import Policy
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv, read_curve
from ringspar.runs.directory import RunDirectory
from ringspar.runs.milestones import copy_milestones, list_milestone_files, list_milestone_ids
from ringspar.runs.sweeps import save_sweep
from ringspar.scenarios.resolution import resolve_config
from ringspar.status import CurvePoint, ScoreStatus
from tests.support.coordinator import TOKEN
from tests.support.local_run import run_ringspar
from tests.support.reports import (
    create_run_directory,
    read_body,
    read_figures,
    read_section_ids,
    sweep_run,
    write_report,
)
from tests.support.toy_envs import get_toy_id

GAME_SECTIONS = [
    "replay",
    "failures",
    "learning",
    "from-above",
    "from-the-side",
    "escapes",
    "losses",
]
TOKEN_ENV = {"RINGSPAR_TOKEN": TOKEN}


def test_command_needs_no_store_or_torch_and_omits_tokens(trained_run):
    shutil.rmtree(trained_run.path / files.STORE)
    completed = run_ringspar("report", trained_run.path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    report = trained_run.path / files.REPORT
    assert (completed.returncode, completed.stdout) == (0, f"{report}\n")
    imported = re.findall(r"\| +([\w.]+)$", completed.stderr, re.MULTILINE)
    assert "numba" in imported and "torch" not in imported
    assert read_section_ids(report) == [*GAME_SECTIONS, "returns", "sweeps", "settings"]
    assert "Drawn fire" not in read_body(report)
    assert re.search(r"After [\d,]+ updates", read_body(report))
    for name in (files.TOKEN, files.WORKER_TOKEN):
        assert (trained_run.path / name).read_text() not in report.read_text()


def test_result_from_before_a_resume_stays_a_milestone(trained_run):
    """The first attempt's 6,000 steps allow under 100 updates."""
    assert min(list_milestone_files(trained_run)) < 100


def test_remote_run_has_same_figures_and_milestones(trained_run, make_coordinator, tmp_path):
    coordinator = make_coordinator(trained_run.path / files.STORE).start()
    run_id, output_path = (
        trained_run.read_record(files.LOCATION)["run_id"],
        tmp_path / "remote.html",
    )
    remote = run_id, "--coordinator", coordinator.address
    assert "--out" in run_ringspar("report", *remote, env=TOKEN_ENV).stderr
    flags = "--analysis-seconds=0", "--out", output_path
    assert run_ringspar("report", *remote, *flags, env=TOKEN_ENV).returncode == 0
    # By command too, since this process's matrix products may use more threads and round otherwise.
    assert run_ringspar("report", trained_run.path, flags[0]).returncode == 0
    # The three learning curves come first, and curve.csv has rounded times.
    assert read_figures(output_path)[3:] == read_figures(trained_run.path / files.REPORT)[3:] != []
    assert TOKEN not in output_path.read_text()

    table = tmp_path / "remote.csv"
    run_ringspar("sweep", *remote, "altitude=500", "--out", table, env=TOKEN_ENV)
    assert table.read_text().splitlines()[1].startswith("500.0,200,")

    first = next(iter(list_milestone_files(trained_run).values()))
    weights = Policy.from_bytes(first.read_bytes()).weights
    first.rename(first.with_stem("99999999"))
    with coordinator.create_client() as client:
        copy_milestones(trained_run, client, run_id)
        assert set(list_milestone_files(trained_run)) == set(list_milestone_ids(client, run_id))
    assert (Policy.from_bytes(first.read_bytes()).weights == weights).all()


def test_remote_run_imports_no_module(make_coordinator, tmp_path):
    (tmp_path / "untrusted.py").write_text("open('imported', 'w')")
    coordinator = make_coordinator().start()
    with Client(coordinator.address, token=TOKEN, timeout=60) as client:
        run_id = client.create_run("untrusted:Env-v0").run_id
    remote, options = (run_id, "--coordinator", coordinator.address), {"env": TOKEN_ENV}
    report = run_ringspar("report", *remote, "--out", "out.html", cwd=tmp_path, **options)
    sweep = run_ringspar("sweep", *remote, "g=1,2", cwd=tmp_path, **options)
    assert (report.returncode, sweep.returncode) == (0, 1)
    assert "ringspar download" in report.stderr and "ringspar download" in sweep.stderr
    assert not (tmp_path / "imported").exists()


def test_every_figure_is_valid_plotly(trained_run, tmp_path):
    save_sweep(trained_run, sweep_run(trained_run, "altitude=0,500"))
    save_sweep(trained_run, sweep_run(trained_run, "altitude=0:4000:13", "speed=250"))
    untrained_runs = (
        create_run_directory(tmp_path / "pair", "pair"),
        create_run_directory(tmp_path / "toy", get_toy_id("Counter")),
    )
    figures = [
        figure
        for run in (trained_run, *untrained_runs)
        for figure in read_figures(write_report(run))
    ]
    kinds = {trace.type for figure in figures for trace in go.Figure(figure).data}
    assert kinds == {"scatter", "heatmap", "box", "bar", "histogram"}


def test_gymnasium_run_has_only_generic_sections(tmp_path):
    report = write_report(
        create_run_directory(tmp_path, get_toy_id("Counter"), {"target.mean_return": 4})
    )
    assert read_section_ids(report) == ["learning", "returns", "sweeps", "settings"]
    for text in (
        "earns a mean return of 3 over 100 fresh episodes<",
        "Not met: mean return of at least 4",
        ">50%<",
    ):
        assert text in read_body(report)
    assert "drawAircraft" not in report.read_text() and "--decoy" not in read_body(report)


def test_faulty_simulator_falls_back_to_training_score(tmp_path):
    best = {"updates": 5, "score": {"mean_return": 12.5, "episodes": 4}}
    directory = create_run_directory(
        tmp_path, get_toy_id("Faulty"), {"env": {"kwargs": {"fault": "raise"}}}, best=best
    )
    body = read_body(write_report(directory))
    assert "12.5 over 4 episodes in training" in body and "Without fresh episodes" in body


def test_format_1_score_keeps_its_metric_without_fresh_episodes(tmp_path):
    best = {"updates": 5, "score": {"mean_return": 3, "episodes": 4, "exposure_ratio": 0.5609}}
    body = read_body(write_report(create_run_directory(tmp_path, "solo", policy=False, best=best)))
    assert "<dt>Exposure ratio</dt><dd><strong>0.5609<" in body


@pytest.mark.parametrize(("aircraft_count", "is_shown"), [(1, False), (2, True)])
def test_drawn_fire_is_shown_only_with_a_partner(tmp_path, aircraft_count, is_shown):
    directory = create_run_directory(tmp_path, "solo", {"game.aircraft": aircraft_count})
    score = ScoreStatus(4, 1.0, 0.1, 1.0, {"drawn_fire": 0, "drawn_fire_share": 0})
    directory.write_file(files.CURVE, format_curve_csv([CurvePoint("worker", 1, 1, 1, score)]))
    assert ("Drawn fire" in read_body(write_report(directory))) == is_shown


def test_undefined_name_in_page_template_raises(tmp_path):
    directory = create_run_directory(tmp_path, "solo", policy=False)
    state = directory.read_record(files.STATUS)
    del state["run_id"]
    directory.write_record(files.STATUS, state)
    with pytest.raises(jinja2.UndefinedError, match="run_id"):
        write_report(directory)


def test_run_without_policy_shows_its_state(tmp_path):
    directory = create_run_directory(tmp_path, "solo", policy=False, state="running")
    with directory.hold_lock():
        assert "Still training" in read_body(write_report(directory))
    body = read_body(write_report(directory))
    assert "Interrupted" in body and "no score yet" in body


@pytest.mark.parametrize(
    ("pattern", "part"),
    [
        (files.POLICY, "the policy"),
        (files.CURVE, "the learning curves"),
        (f"{files.MILESTONES}/*", "an early checkpoint"),
        (f"{files.SWEEPS}/*.json", "a sweep"),
    ],
)
def test_corrupt_file_omits_only_its_part(trained_run, pattern, part):
    save_sweep(trained_run, sweep_run(trained_run, "altitude=500"))
    for path in trained_run.path.glob(pattern):
        path.write_text("some\nnonsense\n")
    assert set(re.findall(r"Without ([\w ]+):", read_body(write_report(trained_run)))) == {part}


def test_stale_sweep_has_warning(tmp_path):
    directory = create_run_directory(tmp_path, get_toy_id("Counter"))
    save_sweep(directory, sweep_run(directory, "length=1,2"))
    assert "policy has changed" not in read_body(write_report(directory))
    policy = directory.load_policy()
    directory.write_file(files.POLICY, replace(policy, weights=policy.weights * 2).to_bytes())
    assert "policy has changed" in read_body(write_report(directory))


def test_secret_kwargs_are_redacted(tmp_path):
    kwargs = {"login": {"api_key": "hunter\\2"}, "url": "https://me:sesame@host/", "monkey": "seen"}
    error = f"cannot make it with kwargs {kwargs}"
    directory = create_run_directory(
        tmp_path, get_toy_id("Counter"), {"env.kwargs": kwargs}, policy=False, error=error
    )
    body = read_body(write_report(directory))
    assert "hunter" not in body and "sesame" not in body
    assert body.count("seen&#39;") == 2
    assert redact_secrets("a plain text", resolve_config("solo", {})) == "a plain text"


def test_largest_report_is_under_10_mb(tmp_path):
    game = {"aircraft": 8, "time_limit": 3600, "ticks_per_decision": 60, "max_range": 1e6}
    best = {"updates": 10**8, "score": None}
    directory = create_run_directory(
        tmp_path, "pair", {"game": game | {"detection_range": 1}}, best=best
    )
    (tmp_path / files.MILESTONES).mkdir()
    for updates in range(8):
        shutil.copy(tmp_path / files.POLICY, tmp_path / files.MILESTONES / f"{updates}.safetensors")
    score = ScoreStatus(128, 1 / 3, 1 / 7, 1 / 9, {"exposure_ratio": 1 / 11})
    curve = [
        CurvePoint(f"worker-{index}", index + 0.125, 10**10, 10**8, score) for index in range(1024)
    ]
    directory.write_file(files.CURVE, format_curve_csv(curve))
    assert read_curve(tmp_path / files.CURVE) == curve
    sweep, estimate = sweep_run(directory, "altitude=500"), Estimate(value=1 / 3, low=0.3, high=0.4)
    values = tuple(step / 7 for step in range(32))
    for number in range(13):
        axes = Axis(name=f"game.first_{number}", values=values), Axis(name="other", values=values)
        cells = (Cell(episodes=200, success_rate=estimate),) * 1024
        save_sweep(directory, sweep.model_copy(update={"axes": axes, "cells": cells}))

    report = write_report(RunDirectory(tmp_path))
    replay = re.search(r'id="replay-data">(.*?)</script>', read_body(report))[1]
    assert max(episode["end"] for episode in json.loads(replay)["episodes"]) >= 3600
    assert "newest 12 of 13 sweeps" in read_body(report)
    assert report.stat().st_size < 10_000_000
