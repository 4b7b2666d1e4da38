"""Commands on a game with several sides. Each policy has a constant bid that identifies it."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

import ringspar
from ringspar.cli.panel import LivePanel
from ringspar.core.file_names import get_file_stem
from ringspar.core.provenance import Provenance
from ringspar.errors import RingsparError
from ringspar.evaluation.scoring import evaluate_policy
from ringspar.policy.files import select_policy, write_policies
from ringspar.runs import RunDirectory, open_policy_source
from ringspar.runs.directory import StoreLocation
from ringspar.runs.evaluation import is_untrusted
from ringspar.runs.mirror import Mirror
from ringspar.runs.ownership import claim_directory
from ringspar.runs.state import build_starting_state
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.status import SELF_PLAY
from ringspar_policy.reloader import PolicyReloader
from ringspar_policy.servicer import PolicyServicer
from tests.support.bidding_game import SCENARIO, SCRIPT, make_constant_policy, write_bidding_run

OBSERVATION = np.ones(1, np.float32)


@pytest.fixture(autouse=True)
def run(run_line):
    write_bidding_run("other", {"red": 2, "blue": 4})
    return write_bidding_run("run", {"red": 1, "blue": 0})


@pytest.fixture
def evaluate_run(run_line):
    def evaluate_run(arguments):
        exit_code, output, error = run_line(f"evaluate {arguments} --episodes 4 --json")
        assert exit_code == 0, error
        return json.loads(output)

    return evaluate_run


@pytest.mark.parametrize(
    ("arguments", "side", "against", "mean_return"),
    [
        ("run", "red", {"blue": ["self"]}, 1),
        ("run --side blue", "blue", {"red": ["self"]}, -1),
        ("run --set league.main_side=blue", "blue", {"red": ["self"]}, -1),
        ("run --against other", "red", {"blue": ["other"]}, -3),
        ("run --side blue --against other", "blue", {"red": ["other"]}, -2),
        (f"run --against {SCRIPT}", "red", {"blue": [SCRIPT]}, -2),
        (
            f"run/policy.safetensors --scenario {SCENARIO} --against other/side-blue.safetensors",
            "red",
            {"blue": ["other/side-blue.safetensors"]},
            -3,
        ),
    ],
)
def test_evaluate_reports_who_played(evaluate_run, arguments, side, against, mean_return):
    score = evaluate_run(arguments)
    assert (score["side"], score["against"], score["mean_return"]) == (side, against, mean_return)
    assert [score["metrics"][f"return/{name}"] for name in against] == [-mean_return]


def test_text_output_names_the_players(run_line):
    lines = run_line("evaluate run --against random --episodes 2")[1].splitlines()
    assert lines[1:3] == ["side            red", "against         random (as blue)"]


def test_random_opponent_is_uniform_and_seeded():
    first, repeat = (ringspar.evaluate("run", against="random", episodes=400) for _ in range(2))
    assert first == repeat and first.mean_return == pytest.approx(1 - 2, abs=0.25)


def test_path_object_is_never_a_keyword():
    shutil.copytree("other", "random")
    assert ringspar.evaluate("run", against=Path("random"), episodes=2).mean_return == -3


def test_fixed_opponents_play_in_turn_from_the_stored_copy(run_line, evaluate_run):
    settings = {"league.opponents": [SCRIPT, "other"]}
    directory = write_bidding_run("fixed", {"red": 1, "blue": 0}, settings)
    assert "no copy of league.opponents[1]" in run_line("evaluate fixed")[2]
    directory.get_opponent_path(1).mkdir(parents=True)
    write_policies(directory.get_opponent_path(1), RunDirectory("other").load_policies())
    write_bidding_run("other", {"red": 0, "blue": 0}, {})  # the original has changed since
    score = evaluate_run("fixed")
    assert (score["against"], score["mean_return"]) == ({"blue": [SCRIPT, "other"]}, -2.5)
    assert evaluate_run("fixed --against other")["mean_return"] == 1
    assert evaluate_run("fixed --side blue")["against"] == {"red": ["self"]}
    sweep = json.loads(run_line("sweep fixed env.max_episode_steps=5 --episodes 2 --json")[1])
    assert (sweep["against"], sweep["cells"][0]["mean_return"]["value"]) == (score["against"], -2.5)
    assert run_line("report fixed --episodes 2")[0] == 0
    assert "a mean return of -2.5 " in Path("fixed/report.html").read_text()


def test_side_that_the_opponent_lacks_is_played_by_the_run(evaluate_run):
    settings = {"env.kwargs.players": ["red", "blue", "green"]}
    write_bidding_run("three", {"red": 1, "blue": 0, "green": 2}, settings)
    score = evaluate_run("three --against other")
    assert score["against"] == {"blue": ["other"], "green": ["self"]}
    assert score["mean_return"] == 1 - (4 + 2) / 2


def test_symmetric_or_one_sided_policy_plays_any_side(run, evaluate_run):
    write_bidding_run("symmetric", {"red": 4, "blue": 4}, {"league.symmetric": True})
    Path("one-sided").write_bytes(make_constant_policy(run.load_policy().spaces, 4).to_bytes())
    for path in ("symmetric/policy.safetensors", "one-sided"):
        assert evaluate_run(f"run --against {path}")["mean_return"] == -3
        score = evaluate_run(f"{path} --scenario {SCENARIO} --side blue --against run")
        assert (score["side"], score["mean_return"]) == ("blue", 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate run --side green", "no policy for side 'green'; expected red or blue"),
        ("export run --onnx out --side green", "no policy for side 'green'"),
        ("exploit run --side green", "no policy for side 'green'"),
        ("evaluate run --against absent", "the opponent absent does not exist"),
        ("evaluate run --against .", "the opponent . has no policy"),
        ("evaluate run --against run/config.json", "run/config.json: "),
        ("evaluate run --against absent_module:act", "absent_module"),
        ("evaluate run --against run/policy.safetensors", "no policy for side blue, only for red"),
        ("evaluate run --against wide", "the opponent wide does not fit side blue"),
        ("evaluate run/policy.safetensors", "pass --scenario"),
        (f"evaluate run/side-blue.safetensors --scenario {SCENARIO}", "pass --side blue"),
        ("evaluate run --replays out", "--replays is not supported"),
        ("exploit run --out other", "other already holds a run"),
        ("exploit run --episodes 0", "from 1"),
    ],
)
def test_invalid_side_or_opponent_is_a_one_line_error(run_line, line, cause):
    write_bidding_run("wide", {"red": 0, "blue": 0}, {"env.kwargs.bid_count": 6})
    exit_code, output, error = run_line(line)
    assert (exit_code, output) == (1, "") and cause in error and error[:-1].isprintable()


def test_derived_success_rate_of_the_run_is_no_evidence_of_failure():
    settings = {"env.kwargs.payoffs": [[1, 1]]}
    config = resolve_config("tests.support.toy_games:Payoffs", settings)
    score = {"success_rate": 0.5, "metrics": {"draw": 0, "loss": 0.5, "return/b": 0}}
    with closing(load_scenario(config).make_env(1)) as env:
        policy = make_constant_policy(env.spaces, 0, scenario=config.scenario, score=score)
    assert evaluate_policy(policy, config, 2, 0).success_rate is None


def test_scripted_opponent_makes_a_remote_run_untrusted(run):
    config = resolve_config("Pendulum-v1", {"league.opponents": [SCRIPT]})
    assert is_untrusted(object(), config) and not is_untrusted(run, config)


@pytest.mark.parametrize("source", ["run --side blue", "run/side-blue.safetensors"])
def test_export_writes_the_selected_side(run_line, source):
    record = json.loads(run_line(f"export {source} --onnx out.onnx --json")[1])
    session = onnxruntime.InferenceSession("out.onnx")
    assert record["side"] == "blue"
    assert session.run(None, {record["inputs"][0]["name"]: OBSERVATION[None]})[0].item() == 0


def test_reloader_follows_the_selected_side():
    served = []
    servicer = PolicyServicer(CollectorRegistry())
    servicer.load_policy = lambda policy: served.append(policy.act(OBSERVATION))
    reloader = PolicyReloader(open_policy_source("run"), servicer, "blue")
    reloader.reload_policy()
    reloader.reload_policy()
    write_bidding_run("run", {"red": 1, "blue": 3})
    reloader.reload_policy()
    assert served == [0, 3]


def test_files_from_different_checkpoints_are_rejected(run, monkeypatch):
    monkeypatch.setattr("ringspar.policy.files._RETRY_SECONDS", 0)
    policy = run.load_policy()
    newer = replace(policy, provenance=policy.provenance.model_copy(update={"updates": 2}))
    run.write_file("policy.safetensors", newer.to_bytes())
    with pytest.raises(ringspar.RingsparError, match="from different checkpoints"):
        ringspar.load_policy("run", side="blue")


def test_side_names_stay_inside_the_run_directory(tmp_path):
    names = ["red", "../Blue", "../blue"]
    bids = dict(zip(names, range(3), strict=True))
    write_bidding_run("named", bids, {"env.kwargs.players": names})
    assert len(list(Path("named").glob("*.safetensors"))) == 3
    assert {
        name: ringspar.load_policy("named", side=name).act(OBSERVATION) for name in names
    } == bids


@given(st.lists(st.text(max_size=80), unique=True))
def test_file_stems_are_portable_and_distinct(names):
    stems = {get_file_stem(name).casefold() for name in names}
    assert len(stems) == len(names)
    assert all(stem.isascii() and "/" not in stem and len(stem) < 100 for stem in stems)


def test_untrained_run_has_a_policy_for_each_side(tmp_path):
    directory = RunDirectory(tmp_path)
    Mirror(directory).finalize(resolve_config("classic/tictactoe_v3", {}))
    policies = directory.load_policies()
    assert [policy.side for policy in policies] == ["player_1", "player_2"]
    assert all(policy.is_untrained for policy in policies)


@pytest.mark.parametrize(
    ("opponents", "expected"),
    [
        (SELF_PLAY, "red in self-play, which does not"),
        ("a, b", "red against a, b"),
        ("self-play and random", "red in self-play and against random, which"),
    ],
)
def test_status_says_whom_the_score_is_against(run, run_line, opponents, expected):
    state = build_starting_state("run", run.config.model_dump(mode="json"))
    state |= {"sides": ["red", "blue"], "scored_against": opponents, "return_against_random": 1.5}
    run.write_record("status.json", state)
    output = run_line("status run")[1]
    assert expected in output and "red, blue" in output and "1.5 against random" in output


def test_self_play_panel_plots_the_return_against_random(run, monkeypatch, capfd):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("ringspar.cli.panel._REDRAW_SECONDS", 0)
    state = build_starting_state("run", run.config.model_dump(mode="json"))
    state |= {"sides": ["red", "blue"], "scored_against": SELF_PLAY}
    panel = LivePanel()
    for value in (None, 0, 0, 1, 7):
        panel.show_state(state | {"return_against_random": value})
    panel.close()
    assert "▁▂█" in capfd.readouterr().err


def test_built_in_game_gains_a_side_for_an_opponent(run_line, evaluate_run):
    directory, config = RunDirectory("solo"), resolve_config("solo", {})
    with claim_directory(directory, config, StoreLocation("folder")):
        Mirror(directory).finalize(config)
    assert evaluate_run("solo")["against"] == {}
    score = evaluate_run("solo --against random --replays out")
    assert (score["side"], score["against"]) == ("aircraft", {"defence": ["random"]})
    assert len(Path("out").read_text().splitlines()) == 4
    assert evaluate_run("solo --side aircraft")["against"] == {}
    for command in ("evaluate", "exploit", "export --onnx out"):
        assert "no policy for side 'defence'" in run_line(f"{command} solo --side defence")[2]
    assert "require --max-seconds" in run_line("exploit solo --workers 1")[2]


def test_one_sided_policy_is_selected_by_the_name_in_its_settings(run):
    provenance = Provenance(settings={"league": {"trained_sides": ["aircraft"]}})
    policy = replace(run.load_policy(), provenance=provenance)
    assert select_policy([policy], "aircraft") is policy
    with pytest.raises(RingsparError, match="no policy for side 'defence'"):
        select_policy([policy], "defence")
