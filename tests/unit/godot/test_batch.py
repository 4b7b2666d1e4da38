"""The engine link against a game in another process."""

import contextlib
import socket
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest

from ringspar.core.episodes import Ending
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.allow import build_allow_list, can_load_code, check_scenario_allowed
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.godot.names import parse_editor_address
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.evaluation.scoring import evaluate_policy
from ringspar.scenarios.check import check_scenario
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sources import load_config
from tests.support.engine_game import Game, write_executable
from tests.support.game_episodes import create_conditions
from tests.support.local_run import is_running
from tests.support.policies import make_random_policy
from tests.support.waiting import wait_until


@pytest.fixture
def create_config(tmp_path):
    name = f"godot:{write_executable(tmp_path, 'My Game, 2.x86_64')}"
    return lambda settings={}, **flags: resolve_config(name, {"env.kwargs": flags} | settings)


@pytest.fixture
def open_env():
    with contextlib.ExitStack() as cleanup:
        yield lambda config, size=1: cleanup.enter_context(
            contextlib.closing(load_scenario(config).make_env(size))
        )


def start_runner(env, count):
    runner = EpisodeRunner(env, dict.fromkeys(range(len(env.sides))))
    space = load_scenario(resolve_config("godot:editor", {})).spec.initial_conditions
    runner.enqueue_conditions(space.sample(count, seed=0, stream=SeedStream.EVALUATION))
    return runner


def step_optimally(runner):
    """The reward is then 1 in each step."""
    runner.start_episodes()
    sides = runner.env.sides
    return runner.step(*(side.observations[:, [2, 2]] * np.float32([1, 0]) for side in sides))


def run_episodes(env, count):
    runner = start_runner(env, count)
    while not runner.is_done:
        step_optimally(runner)
    return runner.take_episodes()


def assert_episodes_are_whole(episodes, length, length_step, limit=np.inf):
    agents = episodes.get_metric("agent")  # which only an episode that reached `done` reports
    assert (episodes.lengths == np.fmin(length + agents * length_step, limit)).all()
    np.testing.assert_allclose(episodes.returns, episodes.lengths, atol=1e-4)


def list_engine_processes(tmp_path):
    children = psutil.Process().children()
    scripts = [
        child for child in children if is_running(child) and tmp_path.name in str(child.cmdline())
    ]
    return [process for script in scripts for process in (script, *script.children())]


def test_each_agent_of_each_copy_has_its_own_episodes(create_config, open_env):
    env = open_env(create_config(policies=["p"] * 3, length_step=2), 2)
    episodes = run_episodes(env, 20)
    assert (env.size, episodes.size, set(episodes.lengths)) == (6, 20, {3, 5, 7})
    assert_episodes_are_whole(episodes, 3, 2)
    assert (episodes.success == 1).all()


def test_episode_after_a_truncation_or_cancellation_starts_at_its_beginning(
    create_config, open_env
):
    config = create_config({"env.max_episode_steps": 6}, policies=["p"] * 4, length_step=2)
    env = open_env(config)
    runner = start_runner(env, 4)
    while runner.lengths.max() < 2:
        step_optimally(runner)
    runner, step_numbers = start_runner(env, 30), []
    while not runner.is_done:
        runner.start_episodes()
        earlier = env.observations[:, 1].copy()
        step = step_optimally(runner)
        step_numbers += (earlier - (runner.lengths - 1))[step.acted].tolist()
        assert (env.observations[step.truncated, 1] == 6).all()  # the learner bootstraps from it
        assert not (step.truncated & step.terminated).any()
    assert set(step_numbers) == {0}
    episodes = runner.take_episodes()
    assert set(episodes.lengths) == {3, 5, 6}
    assert_episodes_are_whole(episodes, 3, 2, limit=6)


def test_agents_outside_the_score_still_follow_the_policy(create_config, open_env):
    episodes = run_episodes(open_env(create_config(is_coupled=True)), 1)
    assert_episodes_are_whole(episodes, 3, 0)


@pytest.mark.parametrize(
    ("flags", "length"),
    [({"is_reset_done": True}, 3), ({"length": 1}, 1), ({"is_legacy": True}, 3)],
)
def test_plugin_variants_give_whole_episodes(create_config, open_env, flags, length):
    episodes = run_episodes(open_env(create_config(**flags)), 5)
    assert episodes.lengths.tolist() == [length] * 5
    np.testing.assert_allclose(episodes.returns, length, atol=1e-4)


def test_sides_share_an_episode_in_which_each_agent_counts_once(create_config, open_env):
    config = create_config({"league.main_side": "b"}, policies=["a", "b", "a"], length_step=1)
    env = open_env(config, 2)
    assert [(side.name, side.agent_count, side.size) for side in env.sides] == [
        ("b", 1, 2),
        ("a", 2, 2),
    ]
    episodes = run_episodes(env, 5)
    assert episodes.lengths.tolist() == [5] * 5
    np.testing.assert_allclose(episodes.returns, 4, atol=1e-4)
    np.testing.assert_allclose(episodes.metrics["return/a"], (3 + 5) / 2, atol=1e-4)


def test_score_depends_only_on_the_seed(create_config, open_env):
    config = create_config(length_step=1)
    policy = make_random_policy(open_env(config).spaces)
    first, repeat, other = (evaluate_policy(policy, config, 9, seed) for seed in (0, 0, 1))
    assert first == repeat
    assert first.mean_return != other.mean_return


def test_score_weights_agents_equally_whatever_their_episode_length(create_config, open_env):
    env = open_env(create_config(length_step=9), 2)
    episodes = EvaluationJob(None, env, create_conditions(range(48))).run()
    assert sorted(episodes.lengths) == [3] * 24 + [12] * 24


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("crash", "signal 9"), ("hang", "hung"), ("nan", "finite"), ("garbage", "[nan]")],
)
def test_fault_costs_one_process_and_its_episodes(
    create_config, open_env, tmp_path, fault, expected
):
    settings = {"env.step_timeout_seconds": 1.5} if fault == "hang" else {}
    env = open_env(create_config(settings, fault=fault, fault_file=str(tmp_path / "fault")), 2)
    runner, causes = start_runner(env, 4), []
    while not runner.lengths.any():
        step_optimally(runner)
    processes = list_engine_processes(tmp_path)
    while not runner.is_done:
        causes += step_optimally(runner).faults.values()
    assert sorted(runner.take_episodes().endings) == [Ending.COMPLETE] * 2 + [Ending.FAULTED] * 2
    assert len(causes) == 2 and expected in causes[0]
    wait_until(lambda: sum(map(is_running, processes)) == 2, "the end of the script and the game")
    assert_episodes_are_whole(run_episodes(env, 8), 3, 0)
    assert len(list_engine_processes(tmp_path)) == 4
    env.close()
    assert not list_engine_processes(tmp_path)


def test_persistent_fault_is_an_error(create_config, open_env):
    with pytest.raises(RingsparError, match=r"keeps failing: .* signal 9"):
        run_episodes(open_env(create_config(fault="crash", policies=["p"] * 8)), 1000)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no F_SETSIG")
def test_hung_engine_dies_with_a_killed_parent(create_config):
    code = """if True:
        import sys
        from ringspar.config.model import EnvConfig
        from ringspar.envs.godot.engine import Engine

        engine = Engine(sys.argv[1], EnvConfig(kwargs={"fault": "hang", "fault_step": 1}))
        engine.start(0)
        engine.wait_for_reply()
        engine.send_request({"type": "action", "action": [{"move": [0], "jump": 0}] * 2}, "step")
        print(flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", code, create_config().scenario], **pipes) as parent:
        parent.stdout.readline()
        processes = parent.children(recursive=True)
        parent.kill()
    assert len(processes) == 2
    wait_until(lambda: not any(map(is_running, processes)), "the engine's end")


def test_editor_connects_once_and_again_after_a_disconnection(open_env):
    with socket.create_server(("127.0.0.1", 0)) as reservation:
        port = reservation.getsockname()[1]

    def connect_to_trainer():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    def play_twice():
        for _ in range(2):
            with wait_until(connect_to_trainer, "the listener") as connection:
                connections.append(connection)
                with contextlib.suppress(OSError):
                    Game().serve_connection(connection)

    connections, thread = [], threading.Thread(target=play_twice, daemon=True)
    thread.start()
    env = open_env(resolve_config(f"godot:editor@127.0.0.1:{port}", {}))
    assert_episodes_are_whole(run_episodes(env, 4), 3, 0)
    assert_episodes_are_whole(run_episodes(env, 3), 3, 0)
    assert len(connections) == 1
    connections[0].shutdown(socket.SHUT_RDWR)
    assert (run_episodes(env, 2).endings == Ending.FAULTED).all()
    assert_episodes_are_whole(run_episodes(env, 4), 3, 0)
    env.close()
    thread.join()


def test_editor_defaults_to_loopback_and_one_shared_instance():
    scenario = load_scenario(resolve_config("godot:editor", {}))
    assert parse_editor_address("godot:editor") == ("127.0.0.1", 11008)
    assert (scenario.config.workers, scenario.env_count, scenario.max_batch_size) == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("godot:editor", {"workers": 2}, "must be 1"),
        ("godot:editor", {"env.kwargs.speedup": 2}, "the editor takes none"),
        ("godot:editor@99999", {}, "expected a name such as"),
        ("godot:game", {"env.options.x": [0, 1]}, "takes no options"),
        ("godot:game", {"env.action_repeat": 2}, "set env.kwargs.action_repeat"),
        ("godot:game", {"env.kwargs.env_seed": 1}, "other than port and env_seed"),
        ("godot:game", {"env.kwargs": {"script x": 1}}, "letters, digits"),
        ("godot:game", {"agent.envs": 65}, "at most 64"),
    ],
)
def test_inapplicable_setting_is_rejected(name, settings, expected):
    with pytest.raises(RingsparError, match=expected):
        resolve_config(name, settings)


@pytest.mark.parametrize("name", ["godot:/opt/My Game, 2.x86_64", "godot:game", "godot:editor"])
def test_worker_must_allow_the_exact_engine(name):
    (entry,) = build_allow_list(name)
    check_scenario_allowed(name, entry.replace(",", " ").split())
    assert can_load_code(name, resolve_config(name, {}).env)
    for other, allowed in (name, []), (name, ["godot"]), (f"{name}@127.0.0.1:1", [entry]):
        with pytest.raises(RingsparError, match="is not on this worker's allow-list"):
            check_scenario_allowed(other, allowed)


def test_check_describes_the_game_and_finds_its_faults(create_config, tmp_path):
    def check(config):
        return "\n".join(f"{level}: {message}" for level, message in check_scenario(config))

    findings = check(create_config(policies=["a", "b"], is_zero_sum=True))
    assert "the policy b has 1 of 2 agents" in findings
    assert not any(text in findings for text in ("fault", "warning", "no episode reported"))
    assert "fault: after 1 steps, expected each reward" in check(create_config(fault="nan"))
    (path := tmp_path / "game").write_text("#!/bin/sh\nexit 3\n")
    assert "cannot launch" in check(config := resolve_config(f"godot:{path}", {}))
    path.chmod(0o755)
    assert "exited with status 3 before it connected" in check(config)


def test_executable_without_the_prefix_gets_a_hint(tmp_path):
    with pytest.raises(RingsparError, match=r"write godot:/.*game\.x86_64"):
        load_config(write_executable(tmp_path))


@pytest.mark.parametrize(("agent_count", "copy_count"), [(1500, 2), (2050, 1)])
def test_default_copy_count_respects_the_agent_limit(create_config, agent_count, copy_count):
    scenario = load_scenario(create_config(policies=["a", "b"] * (agent_count // 2)))
    assert scenario.env_count == scenario.max_batch_size == copy_count
    with pytest.raises(RingsparError, match=f"{copy_count + 1} copies of {agent_count} agents"):
        scenario.make_env(copy_count + 1)
