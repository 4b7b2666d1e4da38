"""Where a scenario's instances run, and how many there are."""

import os
import tempfile
from contextlib import ExitStack, closing
from functools import cache

import pytest

from ringspar.envs import instance_index
from ringspar.envs.profile import SimulatorProfile
from ringspar.errors import RingsparError
from ringspar.scenarios import env_provider
from ringspar.scenarios.check import check_scenario
from ringspar.scenarios.env_provider import EnvProvider, profile_scenario
from ringspar.scenarios.registry import load_scenario
from ringspar_worker.environments import open_environments
from tests.support.game_episodes import create_config, play_episodes
from tests.support.pooled_envs import MODULE
from tests.support.problem_envs import get_env_id

SCRIPTED = f"{MODULE}:Scripted"
WAITING = SimulatorProfile(0.005, 0.00025)


def create_scenario(name, **settings):
    return load_scenario(create_config(name, **settings))


def test_profile_separates_waiting_from_computing():
    waiting, computing = (
        profile_scenario(create_scenario(SCRIPTED, env__kwargs={name: 0.02}))
        for name in ("step_seconds", "cpu_seconds")
    )
    assert waiting.cpu_seconds < waiting.seconds / 2 and computing.cpu_seconds >= 0.02


@pytest.mark.parametrize(
    ("profile", "settings", "expected"),
    [
        (SimulatorProfile(1e-4, 1e-4), {}, (False, 8)),
        (SimulatorProfile(1e-3, 1e-3), {}, (False, 8)),
        (WAITING, {}, (True, 30)),
        (SimulatorProfile(1, 1e-4), {}, (True, 64)),
        (SimulatorProfile(0.03, 0.03), {}, (True, 8)),
        (WAITING._replace(memory_bytes=2**50), {}, (True, 1)),
        (WAITING, {"agent__envs": 3}, (True, 3)),
        (WAITING, {"simulators__max_instances": 2}, (True, 2)),
        (WAITING, {"simulators__execution": "in_process"}, (False, 8)),
    ],
)
def test_execution_and_count_follow_the_cost(monkeypatch, profile, settings, expected):
    monkeypatch.setattr(env_provider, "profile_scenario", lambda _: profile)
    monkeypatch.setattr(env_provider, "count_usable_cpus", lambda: 4)
    with closing(EnvProvider(create_scenario(SCRIPTED, **settings))) as provider:
        assert (provider.uses_subprocesses, provider.env_count) == expected


def test_repeatable_pool_has_the_default_size_and_is_synchronous():
    scenario = create_scenario(SCRIPTED, env__kwargs={"step_seconds": 0.02})
    with closing(EnvProvider(scenario, is_repeatable=True)) as provider:
        assert (provider.uses_subprocesses, provider.env_count) == (True, 8)
        with closing(provider.make_env(1)) as env:
            assert not env.is_asynchronous


def test_in_process_instances_have_distinct_indices():
    with closing(create_scenario(SCRIPTED).make_env(4)) as env:
        assert len(set(play_episodes(env, range(4))[0].metrics["index"])) == 4


def test_unusable_lock_file_does_not_prevent_construction(tmp_path, monkeypatch):
    (tmp_path / f"ringspar-instances-{os.getuid()}.lock").symlink_to("missing")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(
        instance_index, "_open_lock_file", cache(instance_index._open_lock_file.__wrapped__)
    )
    with closing(create_scenario(SCRIPTED).make_env(2)) as env:
        assert len(set(play_episodes(env, range(2))[0].metrics["index"])) == 2


def test_plug_in_scenario_rejects_subprocess_execution():
    with pytest.raises(RingsparError, match="applies to a Gymnasium or PettingZoo"):
        EnvProvider(create_scenario("solo", simulators__execution="subprocess"))


def test_instances_with_shared_state_get_a_process_each():
    with ExitStack() as cleanup:
        envs = open_environments(create_scenario(get_env_id("SharedGoal"), agent__envs=2), cleanup)
        assert envs.training.is_asynchronous and envs.training.size == envs.evaluation.size == 2
        assert envs.training is not envs.evaluation and "share state" in envs.warnings[0]


@pytest.mark.parametrize("limit", [None, 2])
def test_licensed_instances_serve_training_and_evaluation(tmp_path, limit):
    kwargs = {"directory": str(tmp_path), "seat_count": 2}
    scenario = create_scenario(
        f"{MODULE}:Licensed", env__kwargs=kwargs, agent__envs=3, simulators__max_instances=limit
    )
    with ExitStack() as cleanup:
        envs = open_environments(scenario, cleanup)
        assert envs.training.size == 2 and envs.training is envs.evaluation is envs.open_env(8)
        assert ["no licence is free" in text for text in envs.warnings] == [True] * (not limit)
    assert not any(tmp_path.iterdir())


def test_check_runs_a_slow_simulator_in_subprocesses():
    config = create_config(SCRIPTED, env__kwargs={"step_seconds": 0.001})
    findings = check_scenario(config)
    assert {finding.level for finding in findings} == {"note"}
    assert any("in subprocesses" in finding.message for finding in findings)
