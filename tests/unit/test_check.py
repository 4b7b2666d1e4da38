"""The findings of `ringspar check`."""

import pytest

from ringspar.scenarios.check import check_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.toy_envs import get_toy_id


def get_messages(scenario, level, **env):
    findings = check_scenario(resolve_config(scenario, {"env": env}))
    return [finding.message for finding in findings if finding.level == level]


@pytest.mark.parametrize(
    ("scenario", "env"),
    [
        ("Pendulum-v1", {"options": {"x_init": [0.1, 3]}, "max_episode_steps": 20}),
        ("CartPole-v1", {}),
        (get_toy_id("Nested"), {}),
        (get_toy_id("CounterSameStep"), {"options": {"level": [0, 1]}}),
        (get_toy_id("CounterVectorOnlyNextStep"), {}),
    ],
)
def test_valid_environment_passes(scenario, env):
    findings = check_scenario(resolve_config(scenario, {"env": env}))
    assert {finding.level for finding in findings} == {"note"}
    assert "a step takes" in findings[0].message


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", "expected observation['speed'] to be finite"),
        ("reset_nan", "in reset with seed"),
        ("outside", "observation['speed'] is outside its space: element 1 is 10"),
        ("shape", "to have shape (2,), got (1,)"),
        ("gear", "from 0 to 1, got 2"),
        ("reward", "the reward to be finite"),
        ("no_reward", "the reward to be one number"),
        ("old_api", "got a tuple of length 4"),
        ("raise", "ValueError: the solver diverged (toy_envs.py:"),
        ("sleep", "it hung"),
    ],
)
def test_intermittent_fault_is_reported(fault, message):
    kwargs = {"fault": fault, "seed_digits": [7]}
    [actual] = get_messages(get_toy_id("Faulty"), "fault", kwargs=kwargs, step_timeout_seconds=0.5)
    assert message in actual


@pytest.mark.parametrize(
    ("scenario", "env", "message"),
    [
        (get_toy_id("Unseeded"), {}, "call super().reset(seed=seed)"),
        (get_toy_id("SharedState"), {}, "instances share state"),
        (
            get_toy_id("Counter"),
            {"options": {"level": [0, 1], "levle": [0, 1]}},
            "'levle' makes no",
        ),
        (get_toy_id("TextAction"), {}, "is unsupported"),
    ],
)
def test_silent_defect_is_reported(scenario, env, message):
    [actual] = get_messages(scenario, "fault", **env)
    assert message in actual


def test_missing_termination_and_ignored_seed_are_warnings():
    [warning] = get_messages(get_toy_id("Counter"), "warning", kwargs={"length": 0})
    assert "set env.max_episode_steps" in warning
    assert get_messages(get_toy_id("Bandit"), "warning") == [
        "the seed makes no difference to an episode"
    ]
