"""Sweeps: the axis syntax, the cells' episodes and the output files."""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.errors import RingsparError
from ringspar.evaluation.scoring import evaluate_policy
from ringspar.evaluation.sweep.axes import parse_axes
from ringspar.runs.directory import SWEEPS
from ringspar.runs.sweeps import read_sweep, save_sweep
from ringspar.scenarios.resolution import resolve_config
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.reports import create_run_directory, sweep_run
from tests.support.toy_envs import get_toy_id


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("scenario", "text", "name", "values"),
    [
        ("solo", "game.release_range=6e4:90_000:3", "game.release_range", [6e4, 7.5e4, 9e4]),
        ("solo", " Release-Range = 3, 1, 3,", "game.release_range", [3.0, 1.0]),
        ("solo", "heading=-0.3:0.3", "heading", [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3]),
        ("solo", "decoys=0:2:9", "game.decoys", [0, 1, 2]),
        ("pair", "altitude_1=500", "altitude_1", [500.0]),
        ("Pendulum-v1", "g=5:15:3", "env.kwargs.g", [5, 10, 15]),
        ("Pendulum-v1", "g=5.0:15:2", "env.kwargs.g", [5.0, 15.0]),
        ("Pendulum-v1", "env.kwargs.g=1,true,Up,none", "env.kwargs.g", [1, True, "Up", None]),
        ("Pendulum-v1", "env.options.X=1,2", "env.options.X", [1.0, 2.0]),
    ],
)
def test_axis_parses_range_or_list(scenario, text, name, values):
    (axis,) = parse_axes([text], resolve_config(scenario, {}))
    assert (axis.name, repr(list(axis.values))) == (name, repr(values))


@pytest.mark.parametrize(
    ("scenario", "texts", "message"),
    [
        ("solo", ["game.relase_range=1,2"], "did you mean game.release_range?"),
        ("solo", ["altitud=1,2"], "did you mean altitude?"),
        ("solo", ["agent.hidden=1,2"], "solo has no parameter 'agent.hidden'"),
        ("Pendulum-v1", ["env.kwargs.gg=1,2"], "did you mean env.kwargs.g?"),
        ("Pendulum-v1", ["g=nan,1"], "'nan' is not a number"),
        ("Pendulum-v1", [], "name what to vary"),
        ("solo", ["range"], "has no values"),
        ("solo", ["range=1:inf:3"], "'inf' is not a number"),
        ("solo", ["range=1:2:0.5"], "COUNT should be a whole number"),
        ("solo", ["range=1:2:3:4"], "a range is LOW:HIGH:COUNT"),
        ("solo", ["range=1:2:1e12"], "at most 1,024 cells"),
        ("solo", ["range=1:2:33", "speed=1:2:32"], "at most 1,024 cells, got 1,056"),
        ("solo", ["decoys=1", "game.decoys=2"], "both parameters are game.decoys"),
        ("solo", ["range=1", "speed=1", "altitude=1"], "one or two parameters"),
    ],
)
def test_invalid_axis_is_rejected(scenario, texts, message):
    with pytest.raises(RingsparError, match=re.escape(message)):
        parse_axes(texts, resolve_config(scenario, {}))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["range", "decoys", "g"]), st.text("0123456789.,:-e_ []{}'=a", max_size=12))
def test_any_text_parses_or_raises_one_line_error(name, text):
    try:
        (axis,) = parse_axes(
            [f"{name}={text}"], resolve_config("Pendulum-v1" if name == "g" else "solo", {})
        )
    except RingsparError as error:
        assert "\n" not in str(error)
    else:
        assert 1 <= len(axis.values) <= 1024


def test_default_gymnasium_axes_are_reset_options():
    config = resolve_config("Pendulum-v1", {"env.options": {"x_init": [0, 3], "y_init": 1}})
    (axis,) = parse_axes([], config)
    assert (axis.name, axis.values) == ("env.options.x_init", (0, 0.5, 1, 1.5, 2, 2.5, 3))


def test_default_grid_finds_boundary_and_matches_evaluate(trained_run):
    result = run_ringspar_json("sweep", trained_run.path, "--episodes", 20, "--seed", 3)
    rows = {
        (float(row["game.release_range"]), float(row["game.interceptor_speed"])): row
        for row in read_rows(result["csv"])
    }
    assert len(rows) == len(result["cells"]) == 63
    row, evaluation = (
        rows[90e3, 1000],
        evaluate_policy(trained_run.load_policy(), trained_run.config, episode_count=20, seed=3),
    )
    assert float(row["mean_return"]) == evaluation.mean_return
    assert (float(row["success_low"]), float(row["success_high"])) == evaluation.success_interval
    assert float(row["success_rate"]) >= 0.9 and float(rows[45e3, 2000]["success_rate"]) < 0.5


def test_table_has_first_axis_as_columns_and_marks_invalid_cells(tmp_path):
    create_run_directory(tmp_path, get_toy_id("Counter"))
    completed = run_ringspar("sweep", tmp_path, "length=2,5,9", "max_episode_steps=0,4,6")
    return_table, success_table = completed.stdout.split("\n\n")
    assert success_table.startswith("success rate") and "50.0%" in success_table
    assert [line.split() for line in return_table.splitlines()[1:]] == [
        ["2", "5", "9"],
        ["0", "-", "-", "-"],
        ["4", "2", "4", "4"],
        ["6", "2", "5", "6"],
    ]
    assert "3 of the cells cannot be played" in completed.stderr


def test_misspelled_option_is_rejected_and_ignored_one_has_warning(tmp_path):
    options = {"x_init": [0, 1], "unused": [0, 1]}
    create_run_directory(
        tmp_path, "Pendulum-v1", {"env.options": options, "env.max_episode_steps": 5}
    )
    completed = run_ringspar("sweep", tmp_path, "x_init=0,3", "env.options.x_int=1,2")
    assert completed.returncode == 1 and not (tmp_path / SWEEPS).exists()
    assert "made no difference; did you mean env.options.x_init?" in completed.stderr
    completed = run_ringspar("sweep", tmp_path, "unused=0,3", "env.options.y_init=1,2")
    assert re.findall("warning: (.*)", completed.stderr) == [
        "env.options.unused made no difference"
    ]


def test_cells_pin_initial_conditions_and_share_seeds(trained_run):
    # No aircraft covers 125 km in 340 s. The spread is for a second aircraft, so it does nothing.
    config = json.loads((trained_run.path / "config.json").read_text())
    config["game"]["time_limit"] = 340
    (trained_run.path / "config.json").write_text(json.dumps(config))
    sweep = sweep_run(trained_run, "range=140e3,215e3", "start_range_spread=1,2", episodes=20)
    near, far = sweep.rows[0]
    assert near.success_rate.value > 0.5 and far.success_rate.value == 0
    assert sweep.rows[0] == sweep.rows[1]
    assert (
        sweep.cells
        != sweep_run(
            trained_run, "range=140e3,215e3", "start_range_spread=1,2", episodes=20, seed=1
        ).cells
    )


@pytest.mark.parametrize(
    ("axis", "cause"),
    [
        ("altitude=500,5", "altitude should be from 30 to 10000, got 5"),
        ("release_altitude=2e3,2e4", "rising order"),
        ("aircraft=2,1", "does not fit"),
        ("decoys=1,1.5", "integer"),
    ],
)
def test_invalid_cell_does_not_affect_others(tmp_path, axis, cause):
    possible, impossible = sweep_run(create_run_directory(tmp_path, "pair"), axis).cells
    assert possible.episodes == 4 and possible.impossible is None
    assert impossible.success_rate is None and cause in impossible.impossible


def test_evaluation_whose_episodes_all_fault_names_the_cause(tmp_path):
    policy = create_run_directory(tmp_path, "MountainCar-v0").load_policy()
    config = resolve_config("MountainCar-v0", {"env": {"options": {"low": 0.0}}})
    with pytest.raises(RingsparError, match=r"every episode: in reset, ValueError: Lower bound"):
        evaluate_policy(policy, config, 2, 0)


def test_oversized_or_all_invalid_sweep_is_rejected(tmp_path):
    directory = create_run_directory(tmp_path, "solo")
    with pytest.raises(RingsparError, match=r"no cell can be played.*altitude"):
        sweep_run(directory, "altitude=1,2")
    with pytest.raises(RingsparError, match="from 1 to 500,000 for 2 cells"):
        sweep_run(directory, "altitude=500,600", episodes=500_001)


def test_file_names_and_csv_formulas_are_sanitized(tmp_path):
    directory = create_run_directory(tmp_path, get_toy_id("Faulty"))
    sweep = sweep_run(directory, "fault==1+1,@SUM(A1),raise", "env.options./../../x=-1")
    path = save_sweep(directory, sweep)
    assert path.parent == tmp_path / SWEEPS and read_sweep(path.with_suffix(".json")) == sweep
    rows = read_rows(path)
    assert [row["env.kwargs.fault"] for row in rows] == ["'=1+1", "'@SUM(A1)", "raise"]
    assert rows[0]["env.options./../../x"] == "-1.0"
    assert [bool(row["impossible"]) for row in rows] == [False, False, True]
    assert save_sweep(directory, sweep_run(directory, "fault=a", "env.options./../..|x=1")) != path
