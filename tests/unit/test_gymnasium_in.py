"""Gymnasium environments as a batch: initial conditions, transitions, spaces and ids."""

import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import Config, EnvConfig
from ringspar.core.actions import ActionCodec
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import Spaces
from ringspar.envs.allow import check_scenario_allowed
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.factory import EnvFactory
from ringspar.envs.vector import VectorBatchedEnv
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from tests.support.policies import make_random_policy
from tests.support.toy_envs import WithSpaces, get_toy_id

MODES = ("NextStep", "SameStep", "Disabled")
NATIVE = [f"Counter{mode}" for mode in MODES]
SERIAL = [
    "Counter",
    *(f"Counter{kind}{mode}" for kind in ("NoMask", "VectorOnly") for mode in MODES),
]
SERIAL += ["CounterBrokenVector"]
UNIT_BOX = Box(-1, 1, (2,))


def make_gymnasium_env(env_id, config, size):
    return GymnasiumScenario(Config(scenario=env_id, env=config)).make_env(size)


def build_option_space(config):
    return GymnasiumScenario(Config(scenario="Any-v0", env=config)).spec.initial_conditions


def make_conditions(seeds, levels=None):
    parameters = np.empty((len(seeds), 0)) if levels is None else np.array(levels)[:, None]
    return InitialConditions(np.array(seeds), parameters, np.zeros(len(seeds), np.int64))


@pytest.fixture
def make_env_with_spaces():
    def make_env(observation_space=UNIT_BOX, action_space=UNIT_BOX, size=1):
        actions = []
        gymnasium.register("Given-v0", lambda: WithSpaces(observation_space, action_space, actions))
        return make_gymnasium_env("Given-v0", EnvConfig(), size), actions

    yield make_env
    del gymnasium.registry["Given-v0"]


@pytest.mark.parametrize("name", NATIVE + SERIAL)
def test_episodes_use_assigned_conditions_and_no_transition_crosses_a_reset(name):
    config = EnvConfig(options={"level": (0, 100)})
    with closing(make_gymnasium_env(get_toy_id(name), config, 3)) as env:
        assert isinstance(env, VectorBatchedEnv) == (name in NATIVE)
        runner, transitions = EpisodeRunner(env), []
        # Initial conditions arrive singly, then in a burst, so slots are out of phase or idle.
        arrivals = {0: [10], 1: [11], 9: [12, 13, 14, 15, 16]}
        for step_index in range(20):
            if seeds := arrivals.get(step_index):
                runner.enqueue_conditions(make_conditions(seeds, [2.0 * seed for seed in seeds]))
            runner.start_episodes()
            before = env.observations.copy()
            step = runner.step(np.zeros((3, 1), np.float32))
            assert not step.faults and not step.truncated.any()
            assert step.rewards.tolist() == step.acted.tolist()
            for slot in step.acted.nonzero()[0]:
                transitions.append((*before[slot], *env.observations[slot], step.terminated[slot]))
    assert sorted(transitions) == [
        (count, seed, 2 * seed, count + 1, seed, 2 * seed, count == 2)
        for count in range(3)
        for seed in range(10, 17)
    ]
    episodes = runner.take_episodes()
    assert episodes.success[:2].tolist() == [1, 0] and episodes.success.sum() == 4
    assert episodes.returns.tolist() == [3] * 7


@pytest.mark.parametrize("name", ["Counter", *NATIVE, "CounterVectorOnlySameStep"])
def test_time_limit_truncates(name):
    config = EnvConfig(kwargs={"length": None}, max_episode_steps=2)
    with closing(make_gymnasium_env(get_toy_id(name), config, 2)) as env:
        env.reset(np.array([1]), make_conditions([7]))
        assert not env.step(np.zeros((2, 1), np.float32)).truncated.any()
        step = env.step(np.zeros((2, 1), np.float32))
        assert step.truncated.tolist() == [False, True] and not step.terminated.any()
        assert env.observations[1].tolist() == [2, 7, -1]


def test_default_time_limit_truncates_endless_episode():
    with closing(
        make_gymnasium_env(get_toy_id("Counter"), EnvConfig(kwargs={"length": 0}), 1)
    ) as env:
        episodes = EvaluationJob(make_random_policy(env.spaces), env, make_conditions([0])).run()
    assert episodes.lengths.tolist() == [10_000]


def test_pendulum_return_matches_gymnasium():
    with closing(make_gymnasium_env("Pendulum-v1", EnvConfig(), 1)) as env:
        policy = make_random_policy(env.spaces)
        episodes = EvaluationJob(policy, env, make_conditions([5])).run()
    reference, total = gymnasium.make("Pendulum-v1"), 0
    observation, _ = reference.reset(seed=5)
    for _ in range(200):
        observation, reward, *_ = reference.step(policy.act([observation])[0])
        total += reward
    assert episodes.returns == pytest.approx([total]) and np.isnan(episodes.success).all()


def test_observation_is_independent_of_dict_key_order():
    rows = []
    for reverse in (False, True):
        config = EnvConfig(kwargs={"reverse": reverse})
        with closing(make_gymnasium_env(get_toy_id("Nested"), config, 1)) as env:
            env.reset(np.array([0]), make_conditions([3]))
            rows.append((env.spaces, env.observations.tolist()))
    assert rows[0] == rows[1]
    assert env.spaces.observation_size == 2 + (2 + 3) + 2 + 4 + 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_unit_actions_scale_to_low_middle_and_high(make_env_with_spaces, dtype):
    space = Box(np.array([[0], [-10]], dtype), np.array([[1], [30]], dtype), dtype=dtype)
    env, actions = make_env_with_spaces(action_space=space, size=3)
    with closing(env):
        env.reset(np.arange(3), make_conditions([0, 1, 2]))
        env.step(np.float32([[-1, -1], [0, 0], [1, 1]]))
    assert np.array(actions).tolist() == [[[0], [-10]], [[0.5], [10]], [[1], [30]]]
    assert all(action.dtype == dtype for action in actions)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e17, 1e17), min_size=2, max_size=2), st.floats(width=32))
def test_scaled_action_is_within_bounds(bounds, unit_action):
    low, high = sorted(bounds)
    update = {"action_low": (low,), "action_high": (high,), "action_dtype": "float64"}
    scale = ActionCodec(Spaces.create_flat(1, 1).model_copy(update=update)).decode_actions
    assert scale(np.float32([[-1], [1]])).tolist() == [[low], [high]]
    with np.errstate(invalid="ignore"):
        assert low <= scale(np.float32([unit_action]))[0] <= high


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"action_space": Box(-np.inf, np.inf, (1,))}, "unbounded: give the Box"),
        ({"action_space": Box(0, np.inf, (1,))}, "unbounded"),
        ({"action_space": Box(-3.4e38, 3.4e38, (1,))}, "unbounded"),
        ({"action_space": Discrete(2049)}, "up to 2049 choices.* at most 2048"),
        ({"action_space": Box(0, 2**62, (1,), np.int64)}, "at most 2048"),
        ({"action_space": Dict({"name": Text(3)})}, r"\['name'\] Text.* is unsupported"),
        ({"action_space": Dict({})}, "is unsupported"),
        ({"action_space": Box(0, 1, (1025,))}, "1 to 1024"),
        ({"observation_space": Box(0, 255, (96, 96, 3), np.uint8)}, "27648 elements"),
        ({"observation_space": Dict({"items": Sequence(UNIT_BOX)})}, r"\['items'\] is Sequence"),
        ({"observation_space": Dict({"a.b": UNIT_BOX, "a": Dict({"b": UNIT_BOX})})}, "both named"),
    ],
)
def test_unsupported_spaces_are_rejected(make_env_with_spaces, spaces, message):
    with pytest.raises(RingsparError, match=message):
        make_env_with_spaces(**spaces)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("Pendulm-v1", {}, r"did you mean Pendulum-v1\?"),
        ("Pendulum-v7", {}, r"did you mean Pendulum-v1\?"),
        ("Xyzzy-v0", {}, "write my_module:Xyzzy-v0"),
        ("json:Xyzzy-v0", {}, "importing json should call gymnasium.register"),
        ("no_such_module:Env-v0", {}, "cannot import no_such_module: No module named"),
        ("Pendulum-v1", {"gravity": 3}, "unexpected keyword argument 'gravity'"),
        ("Pendulum-v1", {"max_episode_steps": -1}, "set env.max_episode_steps"),
        (get_toy_id("TextAction"), {}, "use Box, Discrete, MultiDiscrete or MultiBinary"),
    ],
)
def test_construction_error_is_one_line(monkeypatch, env_id, kwargs, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(RingsparError, match=message) as raised:
        make_gymnasium_env(env_id, EnvConfig(kwargs=kwargs), 2)
    assert "\n" not in str(raised.value)


def test_missing_dependency_of_a_pettingzoo_game_names_the_extra(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    factory = EnvFactory("classic/chess_v6", EnvConfig())
    with pytest.raises(RingsparError, match=r'absent\'; run pip install "pettingzoo\[classic\]"$'):
        factory.construct_env(lambda: __import__("absent"))
    with pytest.raises(RingsparError, match=r"pettingzoo\.absent'$"):
        factory.import_module("pettingzoo.absent")


def test_only_listed_modules_are_allowed():
    check_scenario_allowed("Pendulum-v1", [])
    check_scenario_allowed("boats.docking:Docking-v0", ["boats.docking"])
    check_scenario_allowed("gymnasium:Hopper-v5", ["gymnasium"], ["xml_file"])
    for scenario in ("os:X-v0", "boats.__main__:X-v0", "boats2:X-v0", "os:boats:X-v0", ":X-v0"):
        with pytest.raises(RingsparError, match="allow-list"):
            check_scenario_allowed(scenario, ["boats"])
    with pytest.raises(RingsparError, match="write gymnasium:Hopper-v5"):
        check_scenario_allowed("Hopper-v5", ["boats"], ["xml_file"])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.text(max_size=4), st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=2).map(sorted)
    )
)
def test_regions_are_named_slices_of_the_option_box(options):
    space = build_option_space(EnvConfig(options=options))
    assert space == build_option_space(EnvConfig(options=dict(reversed(options.items()))))
    full_region, *slices = space.regions
    assert [list(pair) for pair in zip(full_region.low, full_region.high, strict=True)] == [
        options[name] for name in space.names
    ]
    assert len({region.name for region in space.regions}) == len(space.regions) <= 129
    assert bool(slices) == any(low < high for low, high in options.values())
    for region in slices:
        for corners in zip(full_region.low, region.low, region.high, full_region.high, strict=True):
            assert list(corners) == sorted(corners)


def test_option_space_does_not_import_gymnasium():
    code = "import sys, ringspar.scenarios.registry; sys.exit('gymnasium' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
