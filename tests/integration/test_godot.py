"""The commands on a game in another process, and the example project in a real Godot."""

import shlex
import socket
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.engine_game import write_executable
from tests.support.local_run import run_ringspar_json
from tests.support.tools import require_tool

EXAMPLE = Path(__file__).parents[2] / "examples/godot/run.sh"


def test_game_trains_and_exports(tmp_path):
    scenario, out = f"godot:{write_executable(tmp_path, 'My Game.x86_64')}", tmp_path / "run"
    settings = "--set", "agent.envs=2", "--set", "env.kwargs.length=4"
    flags = "--workers", 1, "--max-steps", 3000, "--out", out
    summary = run_ringspar_json("train", scenario, *flags, *settings)
    assert summary["trained"] and not summary["warnings"]
    assert summary["score"]["success_rate"] is not None
    assert summary["score"]["faulted_episodes"] == 0
    exported = run_ringspar_json("export", out, "--onnx", tmp_path / "a.onnx", "--for", "godot")
    assert exported["output"] == {"name": "output", "dtype": "float32", "shape": ["batch", 5]}


def test_scripted_controller_solves_the_example_in_godot(tmp_path, monkeypatch):
    require_tool("godot3-server")
    monkeypatch.setenv("HOME", str(tmp_path))  # Godot creates a directory for the game's data
    scenario = load_scenario(resolve_config(f"godot:{EXAMPLE}", {}))
    conditions = scenario.spec.initial_conditions.sample(40, seed=0, stream=SeedStream.EVALUATION)
    with closing(scenario.make_env(2)) as env:
        runner = EpisodeRunner(env)
        runner.enqueue_conditions(conditions)
        while not runner.is_done:
            runner.start_episodes()
            thrust = -4 * env.observations[:, :2] - 2.5 * env.observations[:, 2:]
            runner.step(np.pad(thrust, ((0, 0), (0, 1))))
    episodes = runner.take_episodes()
    assert env.size == 16 and (episodes.success == 1).all()
    # Arrival gives 1, and the approach from 150 to 300 pixels to within 30 gives 0.4 to 1.
    assert ((episodes.returns > 1.4) & (episodes.returns < 2)).all()


@pytest.mark.parametrize("game", ["python", "godot"])
def test_godot_rl_accepts_the_same_games(game, tmp_path, monkeypatch):
    """Its dependencies conflict with ringspar's: `pip install --no-deps godot-rl` enables this."""
    godot_env = pytest.importorskip("godot_rl.core.godot_env")
    monkeypatch.setenv("HOME", str(tmp_path))
    if game == "godot":
        require_tool("godot3-server")
    executable = EXAMPLE if game == "godot" else write_executable(tmp_path)
    # It listens only after the launch, and the plugin waits for a second.
    launcher = tmp_path / "delayed.x86_64"
    launcher.write_text(f'#!/bin/sh\nsleep 1\nexec {shlex.quote(str(executable))} "$@"\n')
    launcher.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as reservation:
        port = reservation.getsockname()[1]
    with closing(godot_env.GodotEnv(str(launcher), port=port)) as env:
        env.reset()
        done_count = 0
        for _ in range(50):
            actions = [env.action_space.sample() for _ in range(env.num_envs)]
            observations, rewards, done, _, infos = env.step(actions, order_ij=True)
            done_count += sum(done)
        assert len(observations) == len(rewards) == len(infos) == env.num_envs <= done_count
        assert np.shape(observations[0]["obs"]) == env.observation_space["obs"].shape
    assert env.proc.wait(10) == 0
