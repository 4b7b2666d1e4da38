"""From training a game with two sides to an exported opponent, with real processes."""

import shutil

import numpy as np
import onnxruntime
import pytest

import ringspar
from tests.support.bidding_game import SCENARIO, write_bidding_run
from tests.support.local_run import run_ringspar_json

# Unlike the ring, allreduce gives the same policy for the same seed.
BUDGET = ["--workers=1", "--max-steps=4000", "--set=agent.warmup_steps=200"]
BUDGET += ["--set=ring.exchange=allreduce"]
# The defaults of self-play would make about 40 updates in that budget. With a lower critic_rate or
# temperature, a side can stay at the second-best bid for hundreds of updates.
FAST_SELF_PLAY = [
    "--set=agent={steps_per_update=4, hidden=[16], target_rate=0.15, average_share=0}",
    "--set=agent={critic_rate=0.02, temperature=0.2}",
]


def test_train_evaluate_and_export_a_side(tmp_path):
    opponent, run = tmp_path / "opponent", tmp_path / "run"
    write_bidding_run(opponent, {"red": 0, "blue": 1})
    fixed = f"--set=league.opponents=['{opponent}']"
    result = run_ringspar_json("train", SCENARIO, *BUDGET, *FAST_SELF_PLAY, fixed, "--out", run)
    assert (result["sides"], result["scored_against"]) == (["red", "blue"], str(opponent))

    score = run_ringspar_json("evaluate", run, "--side=blue", "--against", opponent)
    assert (score["side"], score["against"]) == ("blue", {"red": [str(opponent)]})
    assert score["mean_return"] > 3  # the best bid earns 4, and a random one 2
    shutil.rmtree(opponent)
    assert ringspar.evaluate(run).mean_return == pytest.approx(3, abs=1)
    assert str(tmp_path) not in ringspar.load_policy(run).provenance.to_json()

    model = tmp_path / "blue.onnx"
    assert run_ringspar_json("export", run, "--side=blue", "--onnx", model)["side"] == "blue"
    inputs = {"observation": np.ones((200, 1), np.float32)}
    (bids,) = onnxruntime.InferenceSession(model).run(None, inputs)
    assert bids.mean() == pytest.approx(score["mean_return"], abs=0.5)


def test_exploit_reports_the_gain_of_a_best_response(tmp_path):
    settings = {"env.kwargs.players": ["red", "blue", "green"]}
    run = write_bidding_run(tmp_path / "run", {"red": 1, "blue": 2, "green": 0}, settings)
    result = run_ringspar_json("exploit", run.path, "--side=blue", "--episodes=100", *BUDGET)
    assert (result["side"], result["exploiter_side"]) == ("blue", "red")
    assert result["against_exploiter"]["against"] == {"red": ["exploiter"], "green": ["self"]}
    low, high = result["gain_interval"]
    assert result["baseline_return"] == 0 and 2.5 < low <= result["gain"] <= min(high, 3)
    assert result["budget"] == {"max_seconds": None, "max_steps": 4000}
    assert ringspar.load_policy(run.path / "exploits/1").side == "red"
