"""A transient simulator fault aborts one episode, and a persistent one ends the run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from ringspar.config.model import Config, EnvConfig
from ringspar.core.episodes import Ending
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.vector import VectorBatchedEnv
from ringspar.errors import RingsparError
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from tests.support.toy_envs import Faulty, get_toy_id

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")


def make_gymnasium_env(env_id, config, size):
    return GymnasiumScenario(Config(scenario=env_id, env=config)).make_env(size)


def run_seeds(name, seeds, *, size=3, timeout=30, **kwargs):
    """The episodes that ended, and the causes of those that faulted."""
    config = EnvConfig(kwargs=kwargs, step_timeout_seconds=timeout)
    with closing(make_gymnasium_env(get_toy_id(name), config, size)) as env:
        assert isinstance(env, VectorBatchedEnv) == (name == "FaultyVector")
        runner, causes = EpisodeRunner(env), []
        runner.enqueue_conditions(
            InitialConditions(np.array(seeds), np.empty((len(seeds), 0)), np.zeros_like(seeds))
        )
        while not runner.is_done:
            runner.start_episodes()
            assert np.isfinite(env.observations).all()
            step = runner.step(np.zeros((size, 1), np.float32))
            assert np.isfinite(env.observations).all() and np.isfinite(step.rewards).all()
            for slot in step.faults:
                assert not any(column[slot] for column in step[:4])
            causes += step.faults.values()
    episodes = runner.take_episodes()
    is_faulted = episodes.endings == Ending.FAULTED
    assert (episodes.size, is_faulted.sum()) == (len(seeds), len(causes))
    episodes = episodes.select_rows(~is_faulted)
    assert (episodes.returns == 5).all()
    return episodes, causes


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nan", "in step, expected observation['speed'] to be finite as float32, got nan"),
        ("huge", "observation['speed'] to be finite as float32, got inf at index 0"),
        ("shape", "observation['speed'] to have shape (2,), got (1,)"),
        ("gear", "observation['gear'] to be an integer from 0 to 1, got 2"),
        ("missing", "expected observation['gear'], got a dict with the keys ['speed']"),
        ("reward", "the reward to be finite"),
        ("no_reward", "the reward to be one number, got None"),
        ("old_api", "expected 5, got 4"),
        ("raise", "in step, ValueError: the solver diverged (toy_envs.py:"),
        ("exit", "SystemExit: 3"),
        ("reset_nan", "in reset, expected observation['speed'] to be finite"),
        ("reset_raise", "in reset, ValueError"),
    ],
)
def test_transient_fault_aborts_one_episode(fault, cause):
    episodes, causes = run_seeds("Faulty", range(10), fault=fault, seed_digits=[4])
    assert episodes.size == 9
    assert len(causes) == 1 and cause in causes[0]


@pytest.mark.parametrize(
    ("fault", "fault_count"),
    [("nan", 1), ("reward", 1), ("reset_nan", 1), ("reset_raise", 1), ("raise", 3), ("sleep", 3)],
)
def test_vector_fault_aborts_only_affected_slots(fault, fault_count):
    episodes, causes = run_seeds("FaultyVector", range(10), fault=fault, seed_digits=[4], timeout=1)
    assert (episodes.size, len(causes)) == (10 - fault_count, fault_count)


@pytest.mark.parametrize("fault", ["sleep", "spin", "reset_sleep"])
@pytest.mark.parametrize("thread", ["main", "other"])
def test_timeout_interrupts_call_and_replaces_instance(fault, thread):
    def run_episodes():
        return run_seeds("Faulty", range(10), fault=fault, seed_digits=[4], timeout=0.5)

    instance_count = Faulty.instance_count
    with ThreadPoolExecutor(1) as pool:
        episodes, causes = (
            run_episodes() if thread == "main" else pool.submit(run_episodes).result()
        )
    assert episodes.size == 9 and Faulty.instance_count == instance_count + 4
    assert len(causes) == 1 and "hung for longer than env.step_timeout_seconds" in causes[0]


@pytest.mark.parametrize("name", ["Faulty", "FaultyVector"])
@pytest.mark.parametrize(
    "seed_digits", [list(range(10)), [2, 3, 4, 5, 6, 7, 8]], ids=["all", "most"]
)
@pytest.mark.parametrize(("fault", "cause"), [("nan", "speed"), ("raise", "diverged")])
def test_persistent_fault_raises(name, seed_digits, fault, cause):
    with pytest.raises(RingsparError, match=f"{name}-v0 keeps failing: .*{cause}"):
        run_seeds(name, range(200), fault=fault, seed_digits=seed_digits)


def test_three_consecutive_timeouts_raise():
    with pytest.raises(RingsparError, match=r"keeps failing: in step, it hung.*toy_envs.py"):
        run_seeds("Faulty", range(3), fault="sleep", timeout=0.2)


def test_minority_of_faulted_episodes_never_raises():
    episodes, causes = run_seeds("Faulty", range(500), fault="nan", seed_digits=[1, 2, 7])
    assert (episodes.size, len(causes)) == (350, 150)
