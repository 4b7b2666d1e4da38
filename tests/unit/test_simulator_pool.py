"""A pool gives an in-process batch's results, and a failure in it costs one episode."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, floating_dtypes, integer_dtypes

from ringspar.core.episodes import Ending
from ringspar.core.initial_conditions import DEFAULT_OPPONENT
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.pool.channel import decode_value, encode_value
from ringspar.envs.scripted import ScriptedPlayer
from ringspar.errors import RingsparError
from ringspar.scenarios.env_provider import EnvProvider
from ringspar.scenarios.registry import load_scenario
from ringspar_worker.collector import Collector
from tests.support import pooled_envs
from tests.support.game_episodes import TOYS, create_conditions, create_config, play_episodes
from tests.support.local_run import is_running
from tests.support.pooled_envs import EPISODE_LENGTH
from tests.support.waiting import wait_until

SCRIPTED = f"{pooled_envs.MODULE}:Scripted"


@contextmanager
def open_provider(name, **settings):
    config = create_config(name, simulators__execution="subprocess", **settings)
    with closing(EnvProvider(load_scenario(config))) as provider:
        yield provider


@pytest.fixture(scope="module")
def release_path(tmp_path_factory):
    return tmp_path_factory.mktemp("pool") / "release"


@pytest.fixture(scope="module")
def provider(release_path):
    with open_provider(SCRIPTED, env__kwargs={"release_path": str(release_path)}) as provider:
        yield provider


@pytest.fixture(scope="module")
def env(provider):
    with closing(provider.make_env(3)) as env:
        yield env


def get_metric_set(episodes, name):
    return set(episodes.get_metric(name)[episodes.endings != Ending.FAULTED].astype(int).tolist())


def has_exited(pid):
    try:
        return not is_running(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return True


def test_each_instance_has_its_own_process_index_and_random_state(provider, env):
    with closing(provider.make_env(2)) as other_env:
        first, second = play_episodes(env, range(3))[0], play_episodes(other_env, range(2))[0]
    for name in ("pid", "index", "global_random"):
        assert len({*first.metrics[name], *second.metrics[name]}) == 5
    assert get_metric_set(first, "has_torch") == {0}
    assert all(map(has_exited, get_metric_set(second, "pid")))


@pytest.mark.parametrize(
    ("seed", "cause", "lost_process_count"),
    [
        (pooled_envs.SEGFAULT, "Segmentation fault in string_at (__init__.py:", 1),
        (pooled_envs.EXIT, "in step, its process exited with code 3", 1),
        (pooled_envs.EXCEPTION, "ValueError: the solver diverged (pooled_envs.py:", 0),
    ],
)
def test_crash_costs_one_episode_and_one_process(env, caplog, seed, cause, lost_process_count):
    pids = get_metric_set(play_episodes(env, range(3))[0], "pid")
    episodes, [actual] = play_episodes(env, [1, seed, 2, 3, 4, 5])
    assert cause in actual
    assert episodes.returns.tolist() == [3, 1, 3, 3, 3, 3]
    assert len(pids - get_metric_set(play_episodes(env, range(3))[0], "pid")) == lost_process_count
    assert ("in fail_by_seed" in caplog.text) == (seed == pooled_envs.SEGFAULT)


def test_hang_costs_one_episode_even_if_it_holds_the_gil():
    with (
        open_provider(SCRIPTED, env__step_timeout_seconds=0.4) as provider,
        closing(provider.make_env(3)) as env,
    ):
        episodes, causes = play_episodes(env, [pooled_envs.SLEEP, pooled_envs.GIL_HANG, 1, 2])
        assert episodes.returns.tolist() == [1, 1, 3, 3] and len(causes) == 2
        assert all("it hung" in cause and "(pooled_envs.py:" in cause for cause in causes)
        assert not play_episodes(env, range(3))[1]


def test_persistent_crash_raises(provider):
    with closing(provider.make_env(1)) as env, pytest.raises(RingsparError, match="keeps failing"):
        play_episodes(env, [pooled_envs.EXIT] * 20)


@pytest.mark.parametrize("is_asynchronous", [True, False])
def test_crash_costs_one_episode_if_no_replacement_can_be_constructed(tmp_path, is_asynchronous):
    kwargs = {"directory": str(tmp_path), "seat_count": 2}  # a crash does not free its seat
    with (
        open_provider(f"{pooled_envs.MODULE}:Licensed", env__kwargs=kwargs) as provider,
        closing(provider.make_env(2)) as env,
    ):
        env.is_asynchronous = is_asynchronous
        episodes, causes = play_episodes(env, [pooled_envs.EXIT, *range(40)])
        assert episodes.returns.tolist() == [1] + [3] * 40 and len(causes) == 1
        with pytest.raises(RingsparError, match=r"keeps failing: .*no licence is free"):
            play_episodes(env, [pooled_envs.EXIT] * 40)


def test_killed_process_is_replaced_and_its_children_are_killed(env):
    episodes, _ = play_episodes(env, [pooled_envs.SUBPROCESS])
    [pid], [child_pid] = (get_metric_set(episodes, name) for name in ("pid", "child_pid"))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: has_exited(child_pid), "the simulator's child to exit")
    assert len(play_episodes(env, range(6))[1]) <= 1


@pytest.mark.parametrize("seed", [pooled_envs.BLOCKED_STEP, pooled_envs.BLOCKED_RESET])
def test_blocked_instance_does_not_block_others_or_leak_into_later_episodes(
    env, release_path, seed
):
    release_path.unlink(missing_ok=True)
    runner = EpisodeRunner(env)
    runner.enqueue_conditions(create_conditions([seed, *range(10)]))
    while runner.ended_count < 10:
        runner.start_episodes()
        runner.step(np.zeros((3, 1), np.float32))
    assert runner.running_count == 1 and not runner.is_ready

    runner = EpisodeRunner(env)  # cancels the blocked episode
    runner.enqueue_conditions(create_conditions([7, 8, 9]))
    runner.start_episodes()
    release_path.touch()
    while not runner.is_done:
        step = runner.step(np.zeros((3, 1), np.float32))
        assert not step.acted[0] or env.observations[0].tolist() == [7, runner.lengths[0]]
    assert runner.take_episodes().lengths.tolist() == [EPISODE_LENGTH] * 3


def test_processes_die_with_their_parent():
    code = f"""
from tests.support.game_episodes import *
from ringspar.scenarios.env_provider import EnvProvider
env = EnvProvider(load_scenario(create_config("{SCRIPTED}", simulators__execution="subprocess")))
env = env.make_env(2)
env.reset(np.arange(2), create_conditions([{pooled_envs.GIL_HANG}, {pooled_envs.SUBPROCESS}]))
while env.observations[1, 1] < 3:
    env.step(np.zeros((2, 1)))
print(flush=True)
input()
"""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **streams) as parent:
        parent.stdout.readline()
        pids = [child.pid for child in psutil.Process(parent.pid).children(recursive=True)]
        parent.kill()
    assert len(pids) == 4  # the fork server, two simulators, and the child of one
    wait_until(lambda: all(map(has_exited, pids)), "the pool's processes to exit")


def test_subprocess_applies_the_allow_list():
    config = create_config(f"{TOYS}:make_payoffs", simulators__execution="subprocess")
    scenario = load_scenario(config)
    scenario.allow_list = [TOYS]
    with pytest.raises(RingsparError, match="not on this worker's allow-list"):
        EnvProvider(scenario)


def collect_transitions(env):
    specs = dict.fromkeys(range(len(env.sides)))
    collector = Collector(env, specs, Hyperparameters(), np.random.default_rng(0))
    collector.runner.enqueue_conditions(create_conditions(range(1000)))
    transitions = [
        [field[batch.acted] for field in batch]
        for _ in range(60)
        for batch in collector.step({}, 0).values()
    ]
    return transitions, collector.runner.take_episodes()


def play_first_choices(env):
    """Against a script that reads raw observations, so that no action depends on timing."""

    def select_action(observation, action_mask, agent):
        assert agent.startswith("blue_") and observation["state"].dtype == np.float32
        return np.flatnonzero(action_mask)[-int(observation["state"][0] > 0)]

    def create_player(agents):
        return ScriptedPlayer("script", select_action, ["action_mask", "agent"], agents)

    runner = EpisodeRunner(env, opponents={DEFAULT_OPPONENT: {"blue": create_player}})
    runner.enqueue_conditions(create_conditions(range(30)))
    while not runner.is_done:
        runner.start_episodes()
        runner.step(env.action_masks.argmax(axis=1, keepdims=True).astype(np.float32))
    return runner.take_episodes()


@pytest.mark.parametrize(
    ("name", "instances_per_process"),
    [(f"{TOYS}:Brawl", 1), (f"{TOYS}:TurnBrawl", 2), ("Taxi-v4", 2)],
)
def test_pool_equals_in_process_batch(name, instances_per_process):
    with (
        open_provider(name, simulators__instances_per_process=instances_per_process) as provider,
        closing(provider.make_env(3)) as pool,
        closing(provider.scenario.make_env(3)) as reference,
    ):
        assert [side.spaces for side in pool.sides] == [side.spaces for side in reference.sides]
        if pool.other_sides:
            np.testing.assert_equal(play_first_choices(pool), play_first_choices(reference))
        pool.is_asynchronous = False
        np.testing.assert_equal(collect_transitions(pool), collect_transitions(reference))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.recursive(
        st.none()
        | st.integers()
        | st.text()
        | arrays(floating_dtypes() | integer_dtypes(), (2, 1)),
        lambda values: (
            st.lists(values)
            | st.tuples(values)
            | st.dictionaries(st.text() | st.integers(), values)
        ),
        max_leaves=5,
    )
)
def test_raw_observation_keeps_its_containers_and_dtypes(value):
    assert repr(decode_value(encode_value(value))) == repr(value)
