"""Commands that start no service, run in this process."""

import csv
import io
import json
import logging
import os
import socket

import numpy as np
import psutil
import pytest

from ringspar.cli.panel import LivePanel
from ringspar.cli.progress import display_progress
from ringspar.cli.train import _format_summary
from ringspar.cli.warnings import use_log_handler
from ringspar.client import Client
from ringspar.core.episodes import Episodes
from ringspar.evaluation.scoring import summarize_episodes
from ringspar.launch.result import TrainResult
from ringspar.launch.session import count_default_workers
from ringspar.runs.curve import format_curve_csv
from ringspar.runs.directory import RunDirectory, StoreLocation
from ringspar.runs.mirror import Mirror
from ringspar.runs.ownership import claim_directory, get_default_directory
from ringspar.runs.state import build_starting_state
from ringspar.scenarios.resolution import resolve_config
from ringspar.status import CurvePoint, RunStatus, ScoreStatus


@pytest.fixture
def run_command(run_line):
    """Runs a command line in a directory that holds the untrained runs `solo` and `pendulum`."""
    for name, scenario in {"solo": "solo", "pendulum": "Pendulum-v1"}.items():
        directory, config = RunDirectory(name), resolve_config(scenario, {})
        with claim_directory(directory, config, StoreLocation("folder")):
            Mirror(directory).finalize(config)
    return run_line


def read_files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian solo", "'train'"),
        ("train", "SCENARIO"),
        ("train solo --max-step 5", "--max-steps"),
        ("train solo --workers 1.5", "not an integer"),
        ("train solo --workers 0", "workers should be greater"),
        ("train solo --exchange tree", "'ring' or 'allreduce'"),
        ("train solo --no-target --target-return 1", "contradict"),
        ("train solo --set [red]\x1b[2J=1", "[red]"),
        ("train solo --store localhost:6379", "redis://"),
        ("train solo --store redis://:hunter2/x@localhost", "percent-encoded"),
        ("train solo --coordinator nowhere", "127.0.0.1:50051"),
        ("train solo --out solo/config.json", "is a file"),
        ("train solo --out .", "holds other files"),
        ("train pair --out solo", "scenario was 'solo', is 'pair'"),
        ("train solo --out solo --seed 1", "seed was 0, is 1"),
        ("train solo --out solo --set agent.hidden=8", "agent.hidden was [96, 64], is [8]"),
        ("train solo --out solo --store redis://:hunter2@127.0.0.1:1", "neither --store"),
        ("status sollo", "did you mean solo?"),
        ("status solo --coordinator 127.0.0.1:1", "RINGSPAR_TOKEN"),
        ("download solo", "--coordinator"),
        ("evaluate solo --episodes 0", "from 1"),
        ("evaluate solo --scenario pair", "does not fit pair"),
        ("evaluate solo --set game.aircraft=2 --replays out", "does not fit solo"),
        ("evaluate solo --replays absent/out", "cannot write absent/out"),
        ("evaluate pendulum --against random", "the game has only one"),
        ("exploit pendulum", "exploit needs opponents; Pendulum-v1 has none"),
        ("evaluate pendulum --replays out", "not supported by Pendulum"),
    ],
)
def test_usage_error_is_one_line_and_changes_no_file(run_command, tmp_path, line, cause):
    before = read_files(tmp_path)
    exit_code, out, err = run_command(line)
    assert exit_code != 0 and out == ""
    assert cause in err and err.endswith("\n") and err[:-1].isprintable()
    assert "hunter2" not in err
    assert read_files(tmp_path) == before


def test_connection_error_names_the_address(run_command, monkeypatch):
    monkeypatch.setenv("RINGSPAR_TOKEN", "token")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        monkeypatch.setenv("RINGSPAR_COORDINATOR", address)
        for line in ("status an-id --watch", "stop an-id", "train solo --out new"):
            exit_code, _, err = run_command(line)
            assert exit_code == 1 and f"cannot reach {address}" in err
        assert run_command("status solo")[0] == 0  # an existing path is never a run id


def test_run_without_config_file_is_not_replaced(run_command, tmp_path):
    (tmp_path / "solo/config.json").unlink()
    before = read_files(tmp_path)
    assert "cannot read solo/config.json" in run_command("train pair --out solo")[2]
    assert read_files(tmp_path) == before


def test_failed_run_with_a_curve_is_not_replaced(run_command, tmp_path):
    directory = RunDirectory("solo")
    directory.write_file(
        "curve.csv",
        format_curve_csv(
            [CurvePoint("w", 1, 2, 3, ScoreStatus(8, 1, 0, 1, {"exposure_ratio": 0.5}))]
        ),
    )
    directory.write_record("status.json", {"state": "failed", "env_steps": 0, "best": None})
    before = read_files(tmp_path)
    assert "scenario was 'solo'" in run_command("train pair --out solo --max-seconds 0.01")[2]
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("scenario", "kwargs"), [("untrusted:Env-v0", {}), ("Hopper-v5", {"xml_file": "untrusted.xml"})]
)
def test_evaluate_rejects_a_remote_run_that_loads_code(run_command, monkeypatch, scenario, kwargs):
    settings = resolve_config(scenario, {"env": {"kwargs": kwargs}}).model_dump(mode="json")
    monkeypatch.setenv("RINGSPAR_TOKEN", "unused")
    monkeypatch.setattr(Client, "get_run", lambda *_: RunStatus("remote-run", settings))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        exit_code, _, err = run_command(f"evaluate remote-run --coordinator {address}")
    assert exit_code == 1 and "ringspar download remote-run" in err


def test_corrupt_policy_error_names_the_file(run_command, tmp_path):
    policy = tmp_path / "solo/policy.safetensors"
    policy.write_bytes(policy.read_bytes()[:-9])
    assert "solo/policy.safetensors: " in run_command("evaluate solo")[2]


def test_replays_contain_the_scored_episodes(run_command, tmp_path):
    plain = json.loads(run_command("evaluate solo --episodes 2e1 --json")[1])
    recorded = json.loads(run_command("evaluate solo --episodes 20 --json --replays out")[1])
    returns = [json.loads(line)["return"] for line in (tmp_path / "out").read_text().splitlines()]
    assert len(returns) == plain["episodes"] == 20
    assert recorded["mean_return"] == pytest.approx(np.mean(returns))
    assert recorded["mean_return"] == pytest.approx(plain["mean_return"], rel=1e-3)


def test_seed_selects_the_initial_conditions(run_command):
    lines = (f"evaluate pendulum --episodes 2 --json --seed {seed}" for seed in (1, 1, 2))
    first, repeat, other = (json.loads(run_command(line)[1]) for line in lines)
    assert first == repeat and first["mean_return"] != other["mean_return"]
    assert first["success_rate"] is None


def test_game_metrics_are_aggregated():
    counts, nan = np.zeros(4, np.int64), np.nan
    metrics = {
        "exposure_ratio": np.array([0.4, 0.5, 0.9, nan]),
        "drawn_fire": np.array([2, 0, 4, nan]),
        "drawn_fire_share": np.array([1, 0, nan, nan]),
    }
    episodes = Episodes(counts, np.arange(4.0), counts, np.array([1.0, 1, 0, 0]), counts, metrics)
    result = summarize_episodes(episodes, resolve_config("pair", {}), seed=0)
    assert (result.success_rate, result.exposure_ratio) == (0.5, 0.5)
    assert (result.drawn_fire, result.drawn_fire_share) == (2, 0.5)
    # 2 of 4: 0.5 ± z·sqrt(1/16 + z²/64) / (1 + z²/4)
    assert result.success_interval == pytest.approx((0.15, 0.85), abs=1e-3)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_worker_id_is_escaped_in_the_curve_csv(name):
    data = format_curve_csv([CurvePoint(name, 1, 2, 3, ScoreStatus(8, -1.5, 0.1, None))])
    (row,) = csv.DictReader(io.StringIO(data.decode()))
    assert row["worker"].startswith("'")
    assert (row["mean_return"], row["success_rate"]) == ("-1.5", "")


def test_panel_shows_markup_as_text(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    worker = {"id": "[/bold]", "pid": 1, "updates": 2, "env_steps": 3}
    state = build_starting_state("[red]", resolve_config("solo", {}).model_dump()) | {
        "workers": [worker]
    }
    panel = LivePanel()
    panel.show_state(state)
    panel.close()
    out, err = capsys.readouterr()
    assert "[/bold]" in err and "[red]" in err and out == ""


def test_default_directory_name_is_sanitized():
    assert str(get_default_directory(resolve_config("a.b:My_Lab/Env..2-v0", {"seed": 7}))) == (
        "runs/my-lab-env-2-v0-7"
    )


def test_rejected_train_command_leaves_no_worker(run_command):
    children = psutil.Process().children()
    assert run_command("train solo --set agent.batch_size=0")[0] == 1
    assert psutil.Process().children() == children


@pytest.mark.parametrize(
    ("host_gib", "cgroup_limit", "expected"),
    [(64, "max", 8), (4, "max", 4), (64, 2**31, 2), (64, 2**29, 1)],
)
def test_memory_limits_default_workers(tmp_path, monkeypatch, host_gib, cgroup_limit, expected):
    monkeypatch.setattr("ringspar.launch.session.count_usable_cpus", lambda: 32)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": host_gib, "SC_PAGE_SIZE": 2**30}.get)
    (tmp_path / "memory.max").write_text(f"{cgroup_limit}\n")
    assert count_default_workers(tmp_path / "memory.max") == expected


def test_remote_run_of_an_uninstalled_scenario(run_command, monkeypatch):
    config = resolve_config(
        "Pendulum-v1", {"metrics.depth.direction": "maximize", "target.depth": 3}
    )
    settings = config.model_dump(mode="json") | {"scenario": "maze", "maze": {"size": 9}}
    run = RunStatus("maze-0", settings, state="failed", error="no exit")
    monkeypatch.setenv("RINGSPAR_TOKEN", "unused")
    monkeypatch.setattr(Client, "get_run", lambda *_: run)
    monkeypatch.setattr(Client, "watch_run", lambda *_: [run])
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = f"maze-0 --coordinator 127.0.0.1:{server.getsockname()[1]}"
        exit_code, output, _ = run_command(f"status {arguments} --watch")
        assert exit_code == 0 and "maze-0 (maze)" in output and "depth" in output
        for command in ("download", "evaluate", "sweep", "exploit", "report --out page.html"):
            exit_code, _, error = run_command(f"{command} {arguments}")
            assert exit_code == 1 and "scenario 'maze' is not installed here" in error


def test_logged_warning_has_one_prefix_inside_and_outside_the_progress_display(capsys):
    log = logging.getLogger("ringspar.runs")
    with use_log_handler(logging.StreamHandler()):
        with display_progress():
            log.warning("inside")
            log.warning("progress", extra={"prefix": ""})
        log.warning("outside")
    assert capsys.readouterr().err == "warning: inside\nprogress\nwarning: outside\n"


@pytest.mark.parametrize("episode_count", [1, 2])
def test_evaluate_gives_a_standard_error_only_for_several_episodes(run_command, episode_count):
    code, stdout, _ = run_command(f"evaluate pendulum --episodes {episode_count}")
    assert code == 0 and ("standard error" in stdout) == (episode_count > 1)


@pytest.mark.parametrize(("updates", "cause"), [(0, "its source's"), (1, "did not finish")])
def test_summary_says_why_a_trained_policy_has_no_score(tmp_path, updates, cause):
    result = TrainResult(
        **dict.fromkeys(("seconds", "train_seconds", "env_steps", "episodes"), 1),
        **dict.fromkeys(("replica_digests", "warnings", "sides"), ()),
        run_id="run",
        out=tmp_path,
        end_reason="max_steps",
        trained=True,
        score=None,
        updates=updates,
        restarts={},
        scored_against="",
        return_against_random=None,
    )
    assert cause in _format_summary(result, "")[1]
