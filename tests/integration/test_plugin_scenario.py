"""examples/marble, installed as a third-party package and used through the command line."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ringspar.core.episodes import compute_score
from ringspar.core.initial_conditions import SeedStream
from ringspar.core.network_spec import NetworkSpec
from ringspar.envs.contract import Step
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.policy.checkpoint import Checkpoint
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.preflight import make_checked_env
from ringspar.scenarios.resolution import resolve_config
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.reports import read_body, read_section_ids

EXAMPLE = Path(__file__).parents[2] / "examples" / "marble"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """With the example, a variant of it, and a broken entry point that must affect neither."""
    site = tmp_path_factory.mktemp("site")
    flags = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"
    command = [sys.executable, "-m", "pip", "install", *flags, "--target", site, EXAMPLE]
    subprocess.run(command, check=True)
    metadata = site / "broken-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    lines = "[ringspar.scenarios]", "broken = absent:Scenario", "windy = windy_marble:WindyScenario"
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    shutil.copy(Path(__file__).parents[1] / "support" / "windy_marble.py", site)
    return {"PYTHONPATH": str(site)}


@pytest.fixture
def marble(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("ringspar_marble")


@pytest.fixture
def scenario(marble):
    return marble.MarbleScenario(marble.MarbleConfig(scenario="marble"))


def run_job(scenario, env, episode_count):
    conditions = scenario.spec.initial_conditions.sample(
        episode_count, seed=0, stream=SeedStream.EVALUATION
    )
    policy = Checkpoint.create_untrained(NetworkSpec(env.spaces, (8,), 4), 0).policy()
    return EvaluationJob(policy, env, conditions).run()


def test_scenario_works_with_every_command(environment, tmp_path):
    def run_json(*arguments):
        return run_ringspar_json(*arguments, env=environment)

    assert run_json("check", "marble")["ok"]
    settings = "--set=marble.steps=10", "--set=target.final_error=5"
    summary = run_json("train", "marble", "--workers=1", *settings, "--out", tmp_path)
    assert summary["end_reason"] == "target" and summary["score"]["metrics"]["final_error"] <= 5

    evaluation = run_json("evaluate", tmp_path)
    counts = evaluation["metric_episodes"]
    assert counts["final_error"] == 100
    assert counts.get("winning_effort", 0) == round(100 * evaluation["success_rate"])

    sweep = run_json("sweep", tmp_path, "distance=0.5,20", "friction=0,5", "--episodes=8")
    assert [axis["name"] for axis in sweep["axes"]] == ["distance", "marble.friction"]
    assert len({cell["mean_return"]["value"] for cell in sweep["cells"]}) == 4

    completed = run_ringspar("report", tmp_path, env=environment)
    assert (completed.returncode, completed.stderr) == (0, "")
    report = tmp_path / "report.html"
    section_ids = ["failures", "learning", "accuracy", "returns", "sweeps", "settings"]
    assert read_section_ids(report) == section_ids
    assert f"<strong>{evaluation['metrics']['final_error']:.4g}</strong>" in read_body(report)
    assert "Met: final error of at most 5" in read_body(report)


def test_league_and_exploit_use_the_scenarios_opponents(environment, tmp_path):
    league = "generations=1", "candidates=4", "episodes=2"
    search = [f"--set=league.{setting}" for setting in league]
    settings = (
        *("league.enabled=true", "league.every_updates=64", "ring.exchange=allreduce"),
        *("agent.warmup_steps=64", "agent.steps_per_update=1", "budget.max_steps=800"),
        "marble.steps=5",
    )
    flags = "--workers=1", *search, *(f"--set={setting}" for setting in settings)
    run_ringspar_json("train", "windy", *flags, "--out", tmp_path, env=environment)
    table = json.loads((tmp_path / "league.json").read_text())
    assert table["agents"] and table["opponents"][0]["doctrine"] == {"x": 0, "y": 0}

    exploit = run_ringspar_json("exploit", tmp_path, "--episodes=20", *search, env=environment)
    assert exploit["searched_episodes"] == 8 and list(exploit["wind"]) == ["x", "y"]
    default, exploiter = exploit["against_default"], exploit["against_exploiter"]
    assert default["episodes"] == exploiter["episodes"] == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["marble", "--set=marble.fricton=1"], "did you mean marble.friction?"),
        (["broken"], "cannot load the scenario broken from absent:Scenario: ModuleNotFoundError"),
    ],
)
def test_error_names_its_cause(environment, arguments, message):
    completed = run_ringspar("check", *arguments, env=environment)
    assert completed.returncode == 1
    assert message in completed.stderr and "Traceback" not in completed.stderr


def test_metrics_in_get_spec_are_rejected():
    class WithMetrics(GymnasiumScenario):
        def get_spec(self):
            return super().get_spec().model_copy(update={"metrics": {"fuel": {}}})

    with pytest.raises(RingsparError, match="get_defaults"):
        _ = WithMetrics(resolve_config("Pendulum-v1", {})).spec


@pytest.mark.parametrize("method", ["get_spec", "get_defaults"])
@pytest.mark.parametrize("replacement", [lambda *_: 1 / 0, lambda *_: None])
def test_failing_method_is_named(monkeypatch, method, replacement):
    monkeypatch.setattr(GymnasiumScenario, method, replacement)
    with pytest.raises(RingsparError, match=f"in {method} of Pendulum-v1: "):
        _ = GymnasiumScenario(resolve_config("Pendulum-v1", {})).spec


@pytest.mark.parametrize(
    ("method", "corrupt", "message"),
    [
        ("receive", lambda step: step._replace(rewards=step.rewards * np.nan), "must be finite"),
        ("receive", lambda step: step._replace(truncated=step.terminated), "max_episode_steps"),
        ("receive", lambda step: step._replace(terminated=~step.acted), "an idle slot"),
        ("get_results", lambda results: results._replace(metrics={"x": np.zeros(9)}), "shape"),
        ("get_results", lambda results: results._replace(metrics={"": results[0]}), "name must"),
        ("get_results", lambda results: results._replace(success=results[0] + 0.5), "0, 1 or NaN"),
        ("receive", lambda step: step._replace(rewards=np.tile(step.rewards, 2)), "by_slot"),
    ],
)
def test_contract_violation_is_rejected(monkeypatch, marble, scenario, method, corrupt, message):
    make_checked_env(scenario, 2)
    original = getattr(marble.MarbleEnv, method)
    monkeypatch.setattr(marble.MarbleEnv, method, lambda *arguments: corrupt(original(*arguments)))
    with pytest.raises(RingsparError, match=message):
        make_checked_env(scenario, 2)


def test_spaces_must_match_the_spec(monkeypatch, marble, scenario):
    assert scenario.spec.sides
    monkeypatch.setattr(marble, "SPACES", marble.SPACES.model_copy(update={"action_low": (0, 0)}))
    with pytest.raises(RingsparError, match="must equal those of get_spec"):
        make_checked_env(scenario, 2)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_reward_in_last_step_is_an_error(marble, scenario, value):
    class DivergingEnv(marble.MarbleEnv):
        def receive(self):
            step = super().receive()
            return step._replace(rewards=np.where(step.ended, value, step.rewards))

    with pytest.raises(RingsparError, match="rewards must be finite"):
        run_job(scenario, DivergingEnv(scenario.config.marble, 2), 4)


def test_results_are_copied_and_non_finite_metrics_are_missing(marble, scenario):
    values, buffer = iter([1, np.inf, 3, np.nan, -1e300]), np.zeros(1)

    class ReusingEnv(marble.MarbleEnv):
        def get_results(self, slots):
            buffer[:] = next(values)
            return super().get_results(slots)._replace(metrics={"fuel": buffer})

    score = compute_score(run_job(scenario, ReusingEnv(scenario.config.marble, 1), 5))
    assert (score.metrics, score.metric_episodes) == ({"fuel": 2}, {"fuel": 2})


def test_latency_changes_neither_preflight_nor_episodes(monkeypatch, marble, scenario):
    class BusyEnv(marble.MarbleEnv):
        """A step takes one call for each running slot."""

        call_count = 0

        def receive(self):
            self.call_count += 1
            if self.call_count < np.count_nonzero(self.steps_left):
                return Step(np.zeros(self.size), *np.zeros((3, self.size), bool), faults={})
            self.call_count = 0
            return super().receive()

    expected = run_job(scenario, scenario.make_env(2), 5)
    monkeypatch.setattr(marble, "MarbleEnv", BusyEnv)
    env, warnings = make_checked_env(scenario, 2)
    assert (type(env), env.size, warnings) == (BusyEnv, 2, [])
    np.testing.assert_equal(run_job(scenario, env, 5), expected)


@pytest.mark.parametrize("name", ["observations", "action_masks"])
def test_replacing_an_array_of_the_contract_is_rejected(monkeypatch, marble, scenario, name):
    class ReplacingEnv(marble.MarbleEnv):
        def receive(self):
            setattr(self, name, getattr(self, name).copy())
            return super().receive()

    monkeypatch.setattr(marble, "MarbleEnv", ReplacingEnv)
    with pytest.raises(RingsparError, match="must be overwritten in place"):
        make_checked_env(scenario, 2)
