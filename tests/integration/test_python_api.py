import subprocess
import sys

import pytest

import ringspar
from tests.support.local_run import build_environment

MODULE = """
import gymnasium
gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=20)
print("output from the user's module")
"""

# No __main__ guard; and the call is made off the main thread, inside a running event loop.
SCRIPT = """
import asyncio, threading
import ringspar

async def cell():
    states = set()
    result = ringspar.train(
        "mine:Mine-v0", out="run", workers=1, max_steps=600,
        settings={"agent.warmup_steps": 100, "agent": {"batch_size": 16, "steps_per_update": 8}},
        on_status=lambda status: states.add(status["state"]),
    )
    action = ringspar.load_policy(result).act([1.0, 0.0, 0.0])
    assert ringspar.load_policy("run/policy.safetensors").act([1.0, 0.0, 0.0]) == action
    print(result.end_reason, result.updates > 0, "running" in states, action.shape)

threading.Thread(target=asyncio.run, args=[cell()]).start()
"""


def test_unguarded_script_trains_a_module_in_its_directory(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/mine.py").write_text(MODULE)
    (tmp_path / "project/script.py").write_text(SCRIPT)
    (tmp_path / "torch.py").write_text("raise SystemExit('shadowed')")
    command = [sys.executable, "project/script.py"]
    completed = subprocess.run(
        command, cwd=tmp_path, env=build_environment(), capture_output=True, text=True, timeout=180
    )
    assert completed.stdout == "max_steps True True (1,)\n", completed.stderr


def test_store_authentication_failure_is_reported_without_the_password(tmp_path, redis_server):
    url = redis_server.url.replace(redis_server.password, "hunter2")
    with pytest.raises(
        ringspar.RingsparError, match=r"coordinator cannot start.*password"
    ) as error:
        ringspar.train("solo", out=tmp_path / "run", workers=1, store=url)
    assert "hunter2" not in str(error.value)


def test_only_public_names_are_exported():
    assert [getattr(ringspar, name).__name__ for name in ringspar.__all__] == ringspar.__all__
    assert not hasattr(ringspar, "trian")
