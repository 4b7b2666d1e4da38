"""Environments whose true score is known, trained on a real worker."""

import pytest

from tests.support.coordinator import TOKEN
from tests.support.local_run import run_ringspar_json
from tests.support.problem_envs import SOLVED_RETURN


def evaluate_remote_run(pool, run, *flags):
    flags = [run.run_id, "--coordinator", pool.coordinator.address, *flags]
    flags += ["--scenario", run.config["scenario"]]
    return run_ringspar_json("evaluate", *flags, env={"RINGSPAR_TOKEN": TOKEN})


@pytest.mark.parametrize("kwargs", [{}, {"on_failure": "omit"}, {"success_key": "success"}])
def test_success_rate_is_unbiased_and_higher_target_is_not_reached(pool, kwargs):
    run = pool.train("Coin", {"target.success_rate": 0.4}, kwargs=kwargs, steps=3000)
    assert run.end_reason == "max_steps" and run.best.score_is_final
    assert run.best.score.episodes >= 20
    assert run.best.score.success_rate == pytest.approx(0.3, abs=0.15)


def test_success_rate_is_zero_without_success_key(pool):
    run = pool.train("Coin", kwargs={"on_failure": "omit"})
    score = evaluate_remote_run(pool, run, "--set=env.kwargs.success_key='unread'")
    assert score["success_rate"] == 0


def test_faulted_episodes_count_as_failures(pool):
    run = pool.train("Coin", {"target.success_rate": 0.9}, kwargs={"on_failure": "raise"})
    score = run.best.score
    assert run.end_reason == "max_steps"
    assert score.success_rate == pytest.approx(0.7, abs=0.15)
    assert score.success_rate == pytest.approx(1 - score.faulted_episodes / score.episodes)
    evaluation = evaluate_remote_run(pool, run, f"--episodes={score.episodes}")
    assert evaluation["faulted_episodes"] == score.faulted_episodes
    assert evaluation["mean_return"] == pytest.approx(score.mean_return, rel=1e-4)


def test_fault_warning_redacts_secret_kwargs(pool):
    run = pool.train("Coin", kwargs={"on_failure": "raise", "api_key": "credential-5f3a"})
    assert "***" in str(run.warnings) and "credential" not in str(run.warnings)


def test_episodes_truncated_by_default_limit_confirm_no_target(pool):
    settings = {"target.mean_return": -15_000, "agent.envs": 20, "evaluation.episodes": 20}
    run = pool.train("Constant", settings, kwargs={"length": 20_000})
    assert run.end_reason == "max_steps"
    assert run.best.score.cut_episodes == run.best.score.episodes


def test_stop_during_confirmation_scores_only_complete_episodes(pool):
    settings = {"target.mean_return": -11, "agent.envs": 2, "agent.warmup_steps": 100}
    run_id = pool.create_run("Constant", settings, kwargs={"step_seconds": 0.002}, steps=None)
    pool.wait_for_run(run_id, lambda run: run.best)
    pool.client.stop_run(run_id)
    score = pool.wait_for_run(run_id).best.score
    assert (score.mean_return, score.return_error) == (-10, 0)


def test_nested_kwargs_are_copied_per_instance(pool):
    run = pool.train("Constant", kwargs={"table": {"reward": 2}})
    assert run.best.score.mean_return == evaluate_remote_run(pool, run)["mean_return"] == 20


def test_evaluate_with_same_scenario_keeps_env_options(pool):
    run = pool.train("Constant", {"env.options": {"bonus": [3, 4]}})
    score = evaluate_remote_run(pool, run)
    assert 20 < score["mean_return"] < 30


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [("Outlier", {}), ("Offset", {"offset": 5.4e6}), ("OutOfBounds", {}), ("SharedGoal", {})],
)
def test_ill_conditioned_environment_is_learned(pool, name, kwargs):
    run = pool.train(name, {"target.mean_return": SOLVED_RETURN}, kwargs=kwargs, steps=40_000)
    assert run.end_reason == "target"
    assert any("one instance" in warning for warning in run.warnings) == (name == "SharedGoal")


@pytest.mark.parametrize(
    ("name", "kwargs", "cause"),
    [("Normalized", {}, "NormalizeObservation"), ("Offset", {"offset": 1e10}, "float32")],
)
def test_unsupported_environment_is_rejected(pool, name, kwargs, cause):
    run = pool.wait_for_run(pool.create_run(name, kwargs=kwargs))
    assert run.state == "failed" and cause in run.error and not run.updates


def test_narrow_value_range_causes_warning(pool):
    run = pool.train("Constant", {"agent.value_range": [-0.1, 0]})
    assert any("agent.value_range" in warning for warning in run.warnings)
