"""A nested action with masks, history and action repeat, through the real commands."""

import pytest

import ringspar
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.masked_env import EPISODE_STEPS, Masked, get_masked_id
from tests.support.worker import ROOT


def test_commands_from_check_to_report(tmp_path):
    run, scenario = tmp_path / "run", [get_masked_id(), "--set=env.action_repeat=2"]
    findings = run_ringspar_json("check", *scenario, cwd=ROOT)["findings"]
    assert {finding["level"] for finding in findings} == {"note"}

    settings = "history_length=2", "hidden=16,16", "warmup_steps=200", "steps_per_update=4"
    flags = ["--out", run, "--workers=1", *(f"--set=agent.{setting}" for setting in settings)]
    first, resumed = (
        run_ringspar_json("train", *scenario, *flags, "--max-steps", steps, cwd=ROOT)
        for steps in (600, 2000)
    )
    assert 0 < first["updates"] < resumed["updates"] and first["run_id"] == resumed["run_id"]
    assert not first["warnings"] and not resumed["warnings"]

    score = run_ringspar_json("evaluate", run, "--episodes=6", cwd=ROOT)
    assert (score["episodes"], score["faulted_episodes"]) == (6, 0)
    sweep = run_ringspar_json("sweep", run, "env.kwargs.bonus=0,1", "--episodes=6", cwd=ROOT)
    returns = [cell["mean_return"]["value"] for cell in sweep["cells"]]
    assert returns == pytest.approx([score["mean_return"], score["mean_return"] + EPISODE_STEPS])
    completed = run_ringspar("report", run, "--episodes=6", cwd=ROOT)
    assert completed.returncode == 0 and "warning" not in completed.stderr, completed.stderr
    assert (run / "report.html").exists()

    policy, (observation, info) = ringspar.load_policy(run), Masked().reset(seed=0)
    assert (policy.history_length, policy.spaces.action_repeat) == (2, 2)
    assert Masked.action_space.contains(
        policy.start_episode().act(observation, info["action_mask"])
    )
