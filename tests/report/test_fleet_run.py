"""A short, real run of `fleet` with its league, and the commands that use it."""

import json
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pytest

from ringspar.client import Client
from ringspar.league.table import read_league_table
from ringspar.onnx_export import export_onnx
from ringspar.runs import directory as files
from ringspar.runs.directory import RunDirectory
from ringspar.runs.sweeps import save_sweep
from tests.support.local_run import LocalRun, run_ringspar_json
from tests.support.policy_service import serve_policy
from tests.support.reports import sweep_run, write_report
from tests.support.waiting import wait_until

SMALL_LEAGUE = ["--set=league={every_updates=100, generations=1, candidates=4, episodes=4}"]
# A release from this range is learned in a few hundred updates.
EASY_GAME = ["--set=game={release_range=100e3, release_altitude=500, aircraft=3}"]
FLEET = ["fleet", "--no-target", *SMALL_LEAGUE, *EASY_GAME]


@pytest.fixture(scope="module")
def _fleet_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("fleet") / "run"
    with LocalRun(run_directory, *FLEET, "--workers=2") as run:
        status = run.wait_for_training(2)
        token = (run_directory / files.TOKEN).read_text().strip()
        with Client(status["coordinator"]["address"], token=token, timeout=60) as client:

            def list_stored_agents():
                return [
                    agent for agent in client.league(status["run_id"]).agents if agent.checkpoint_id
                ]

            first, *_ = wait_until(list_stored_agents, "a round", timeout=120)
            assert client.checkpoint(status["run_id"], first.checkpoint_id).updates == first.updates
            wait_until(lambda: list_stored_agents()[-1].updates >= 600, "more rounds", timeout=120)
            client.stop_run(status["run_id"])
        assert run.wait_for_summary()["end_reason"] == "stopped"
    return run_directory


@pytest.fixture
def fleet_run(_fleet_run, tmp_path):
    return RunDirectory(shutil.copytree(_fleet_run, tmp_path / "run"))


def test_report_renders_league_fleet_and_sweep(fleet_run, open_report):
    sweep = sweep_run(fleet_run, "ships=1:3:3", "game.doctrine.hold_seconds=0,6")
    assert not any(cell.impossible for cell in sweep.cells)
    save_sweep(fleet_run, sweep)
    table = read_league_table(fleet_run.path / files.LEAGUE)
    page = open_report(write_report(fleet_run))
    assert "up to 3 aircraft meet up to 3 moving ships" in page.inner_text("header")
    assert page.locator("#opponents tbody th").all_inner_texts() == [
        opponent.name for opponent in table.opponents
    ]
    assert "Holds fire" in page.inner_text("#opponents")
    result_count = sum(len(agent.wins) for agent in table.agents)
    assert (
        sum(map(bool, page.locator("#league .heatmap-label").all_text_contents())) == result_count
    )
    assert page.locator(".plot").count() == page.locator(".plot.js-plotly-plot").count()
    episodes = json.loads(page.text_content("#replay-data"))["episodes"]
    for index, episode in enumerate(episodes):
        page.select_option("#episode", index=index)
        page.press("#seek", "End")
        entity_count = len(episode["aircraft"]) + len(episode["ships"])
        assert page.locator("#status li").count() == entity_count


def test_corrupt_league_omits_only_its_section(fleet_run):
    fleet_run.write_file(files.LEAGUE, b'{"format": 3}')
    page = write_report(fleet_run).read_text()
    assert "Without the league" in page and 'id="replay"' in page and 'id="league"' not in page


def test_exploiter_result_is_reproducible(fleet_run, tmp_path):
    exploit = run_ringspar_json("exploit", fleet_run.path, "--episodes=20", *SMALL_LEAGUE)
    assert exploit["searched_episodes"] == 16
    assignments = [
        f"--set=game.doctrine.{name}={value!r}" for name, value in exploit["doctrine"].items()
    ]
    replays = tmp_path / "replays.jsonl"
    evaluation = run_ringspar_json(
        "evaluate", fleet_run.path, "--episodes=20", "--replays", replays, *assignments
    )
    for measure in ("success_rate", "mean_return"):
        assert evaluation[measure] == pytest.approx(exploit["against_exploiter"][measure], abs=1e-3)
    for replay in map(json.loads, replays.read_text().splitlines()):
        assert replay["start"].items() >= exploit["doctrine"].items()
        assert len(replay["ships"]) == replay["start"]["ships"]


def test_onnx_and_service_match_policy_on_gymnasium_env(fleet_run):
    policy, env = fleet_run.load_policy(), gymnasium.make("ringspar/Fleet-v0")
    observation, _ = env.reset(seed=0, options={"aircraft": 4, "ships": 2})
    actions = policy.act(observation)
    assert actions in env.action_space and observation.any(axis=1).all()
    model = onnxruntime.InferenceSession(export_onnx(policy))
    np.testing.assert_allclose(model.run(None, {"observation": observation})[0], actions, atol=1e-4)
    with serve_policy(fleet_run.path) as service, service.create_client() as client:
        np.testing.assert_allclose(client.act(observation), actions, atol=1e-4)
    assert env.step(actions)[0] in env.observation_space
