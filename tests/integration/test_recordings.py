"""`train --recordings`, locally and on a standing coordinator."""

import gymnasium
import numpy as np
import pytest

import ringspar
from ringspar.errors import RingsparError
from ringspar.runs.directory import RunDirectory
from tests.support.bidding_game import SCENARIO, BiddingGame, write_bidding_run
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.pool import Pool
from tests.support.recordings import record_episode

OBSERVATION = np.ones(1, np.float32)
SETTINGS = {"agent": {"warmup_steps": 64, "steps_per_update": 8}, "budget.max_steps": 400}


def record_bids(directory, side, bid, bid_count=5):
    recorder = ringspar.Recorder(directory, BiddingGame(bid_count=bid_count), side)
    for _ in range(10):
        recorder.record_observation(OBSERVATION)
        recorder.record_action(bid)
        recorder.record_observation(OBSERVATION, 1000, terminated=True)
        recorder.save_game()
    return directory


def test_local_run_plays_the_imitation_and_refuses_other_games(tmp_path):
    source = write_bidding_run(tmp_path / "source", {"red": 1, "blue": 3})
    games, out = record_bids(tmp_path / "games", "blue", 2), tmp_path / "out"
    arguments = ["train", SCENARIO, f"--from={source.path}", f"--recordings={games}"]
    arguments += [f"--out={out}", "--workers=1"]
    arguments += ["--set=agent.warmup_steps=64", "--set=agent.steps_per_update=8"]
    summary = run_ringspar_json(*arguments, "--max-steps=400")
    assert summary["scored_against"] == "imitation"
    assert ringspar.evaluate(out, episodes=2).against == {"blue": ["imitation"]}
    [imitation] = RunDirectory(out).load_opponent_policies(0)
    assert imitation.start_episode(0).act(OBSERVATION) == 2

    record_bids(tmp_path / "games", "blue", 4)
    refused = run_ringspar(*arguments)
    assert "recordings.sha256 was" in refused.stderr


def test_coordinator_stores_the_recordings_and_workers_check_them(tmp_path):
    games = record_bids(tmp_path / "games", "blue", 2)
    with Pool(tmp_path) as pool:
        client = pool.client
        pool.add_worker("--allow-module", SCENARIO.partition(":")[0])
        settings = SETTINGS | {"league.every_updates": 10, "league.episodes": 2}
        client.create_run(SCENARIO, settings, run_id="first", recordings=games)
        run = pool.wait_for_run("first")
        assert run.state == "finished", run.error
        assert [member.name for member in client.league("first").fixed_opponents] == ["imitation"]
        # Only a demonstration has so high a return.
        assert client.checkpoint("first").normalization.value_max > 1000

        client.create_run(SCENARIO, run.config | {"budget": {"max_steps": 600}}, run_id="first")
        assert pool.wait_for_run("first").state == "finished"

        with pytest.raises(RingsparError, match="needs --recordings"):
            client.create_run("Pendulum-v1", {"recordings.sha256": 64 * "a"})
        record_episode(tmp_path / "pendulum", gymnasium.make("Pendulum-v1"))
        client.create_run("CartPole-v1", run_id="second", recordings=tmp_path / "pendulum")
        cause = "expected observation of shape (4,), got observation of shape (3,)"
        assert cause in pool.wait_for_run("second").error
