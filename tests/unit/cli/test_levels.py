"""RUN@easy, @medium and @hard, and `ringspar levels`."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

import ringspar
from ringspar.errors import RingsparError
from ringspar.league.table import LeagueTable, PastAgent, Rating
from ringspar.policy.files import write_policies
from ringspar.report.data import load_directory_data
from ringspar.runs import RunDirectory, open_policy_source
from ringspar.runs.snapshots import find_top_rated_snapshot
from tests.support.coordinator import TOKEN
from tests.support.graded_runs import write_graded_run
from tests.support.local_run import run_ringspar
from tests.support.released import copy_released_run

# The first is no better than random play, and `blue` improves later than `red`.
PROBABILITIES = [(0.05, 0.05), (0.3, 0.05), (0.65, 0.5), (0.97, 0.75), (0.999, 0.999)]


@pytest.fixture(autouse=True)
def set_working_directory(run_line, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def run(capfd):
    directory = write_graded_run(Path("run"), PROBABILITIES)
    capfd.readouterr()  # discards the simulator's output
    return directory


def list_updates(report):
    return [level["updates"] for level in report["levels"]]


def test_each_side_has_its_own_levels_against_a_fixed_opponent(run, run_line, caplog):
    code, output, _ = run_line("levels run --json")
    red, blue = json.loads(output), ringspar.list_levels("run", side="blue")
    assert (code, red["side"], red["warning"]) == (0, "red", None)
    assert (list_updates(red), list_updates(blue)) == ([200, 300, 500], [300, 400, 500])
    assert all(b["win_rate"] - a["win_rate"] > 0.15 for a, b in pairwise(red["levels"]))
    assert (red["opponent"], blue["opponent"]) == ("snapshots (as blue)", "snapshots (as red)")

    caplog.clear()
    score = ringspar.evaluate("run@easy", episodes=red["episodes"], seed=red["seed"])
    assert score.against == {"blue": ["snapshots"]}
    assert score.success_rate == red["levels"][0]["win_rate"]
    assert list(score.success_interval) == red["levels"][0]["win_interval"]
    assert ringspar.load_policy("run@easy", side="blue").provenance.updates == 300
    assert ringspar.evaluate("run", against="run@easy").success_rate > 0.85
    reported = load_directory_data(open_policy_source("run@easy"))
    assert {chain[-1].label for chain in reported.opponents} == {*score.against["blue"]}
    assert open_policy_source("run@medium").fetch_checkpoint()[1].checkpoint_id == 3
    assert "measuring" not in caplog.text

    (path := run.get_opponent_path(0)).mkdir(parents=True)
    write_policies(path, open_policy_source("run@easy").load_policies())
    assert [policy.provenance.updates for policy in run.load_opponent_policies(0)] == [200, 300]


def test_export_measures_levels_without_the_simulators_output(run, run_line):
    code, output, error = run_line("export run@medium --onnx out.onnx --json")
    assert (code, json.loads(output)["side"]) == (0, "red") and "simulator" in error
    assert "@medium" in run_line("levels run")[1]
    assert not ringspar.delete_run("run").kept and not run.path.exists()


@pytest.mark.parametrize("change", ["checkpoint", "settings", "format", "damage", "snapshot"])
def test_cache_is_replaced_after_a_change(change, monkeypatch):
    monkeypatch.setattr("ringspar.evaluation.levels.choose_episode_count", lambda _: 6)
    path = write_graded_run(Path("run"), PROBABILITIES[-2:]).path / "levels.json"
    assert ringspar.list_levels("run", episodes=4) == ringspar.list_levels("run")
    if change == "checkpoint":
        write_graded_run(Path("run"), PROBABILITIES[-3:])
    elif change == "settings":
        write_graded_run(Path("run"), PROBABILITIES[-2:], env={"kwargs": {"tie_probability": 0}})
    else:
        old, new = {
            "format": ('"format": 1', '"format": 2'),
            "damage": ("{", "\0"),
            "snapshot": ('"snapshot": "', '"snapshot": "../'),
        }[change]
        path.write_text(path.read_text().replace(old, new))
    assert ringspar.list_levels("run")["episodes"] == 6


def test_run_with_too_few_snapshots_warns_on_every_use(caplog):
    write_graded_run(Path("run"), [PROBABILITIES[0], PROBABILITIES[-1]])
    report = ringspar.list_levels("run", episodes=40)
    assert list_updates(report) == [200] * 3
    assert "easy and medium are the same policy" in report["warning"]
    ringspar.load_policy("run@easy")
    assert report["warning"] in caplog.text


def test_run_that_has_not_learned_says_so():
    write_graded_run(Path("run"), PROBABILITIES[:1])
    report = ringspar.list_levels("run", episodes=40)
    assert "easy is not measurably better than random play" in report["warning"]


def test_released_run_without_success_wins_by_return(make_coordinator, monkeypatch):
    run = RunDirectory(copy_released_run("pendulum-directory", Path("run")))
    report = ringspar.list_levels("run", episodes=4)
    assert report["criterion"].startswith("a return above -") and report["opponent"] == ""
    assert report["levels"][2]["win_rate"] > report["random_play"]["win_rate"]

    monkeypatch.setenv("RINGSPAR_TOKEN", TOKEN)
    address = make_coordinator(shutil.copytree(run.path / "store", "store")).start().address
    run_id = run.read_location().run_id
    assert ringspar.list_levels(run_id, episodes=4, coordinator=address) == report
    assert ringspar.list_levels(run_id, coordinator=address) == report
    policy = ringspar.load_policy(f"{run_id}@easy", coordinator=address)
    assert policy.provenance.updates == report["levels"][0]["updates"]


def test_released_run_without_its_store_uses_its_milestones(caplog):
    shutil.rmtree(copy_released_run("fleet-directory", Path("run")) / "store")
    report = ringspar.list_levels("run", episodes=4)
    assert len(report["snapshots"]) >= 4 and "using only the policy files" in caplog.text
    assert ringspar.load_policy("run@easy").spaces == ringspar.load_policy("run").spaces
    with pytest.raises(RingsparError, match="@easy has no checkpoint, only the policy file"):
        open_policy_source("run@easy").fetch_checkpoint()


def test_top_rated_snapshot_depends_on_the_side(run):
    agents = [PastAgent(round=n, updates=n, checkpoint_id=n, episodes=1, wins={}) for n in (1, 2)]
    ratings = [
        Rating(member_id=agent.member_id, side=side, value=sign * agent.round, low=-9, high=9)
        for agent in agents
        for side, sign in (("red", 1), ("blue", -1))
    ]
    assert find_top_rated_snapshot(run, None) is None
    table = LeagueTable(sides=["red", "blue"], agents=agents, ratings=ratings)
    run.write_file("league.json", table.model_dump_json().encode())
    assert [find_top_rated_snapshot(run, side) for side in (None, "blue")] == ["2", "1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate run/policy.safetensors@easy", "@easy applies to a run"),
        ("levels run@easy", "applies to a whole run"),
        ("levels run --side green", "no policy for side 'green'; expected red or blue"),
        ("levels run --episodes 3", "--episodes must be from 4"),
    ],
)
def test_invalid_command_gives_one_line(run, run_line, line, cause):
    code, _, error = run_line(line)
    assert code == 1 and cause in error and error.count("\n") == 1


def test_serve_refuses_to_follow_a_level(run):
    completed = run_ringspar("serve", f"{run.path.absolute()}@easy", "--follow")
    assert completed.returncode == 1 and "--follow cannot track @easy" in completed.stderr
