"""Writes the files in 27cf0b2/. It ran once, with that commit installed; do not regenerate them.

Usage: python record_fixtures.py CHECKOUT OUTPUT_DIRECTORY
"""

import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import redis

import ringspar

REDIS_PORT = 26379
COMMON_FLAGS = ["--workers=2", "--set=checkpoint.keep=2"]
SOLO_ARGUMENTS = ["solo", "--set=agent.hidden=[32,24]", "--set=agent.atoms=24"]
FLEET_ARGUMENTS = [
    "fleet",
    "--set=agent.hidden=[16,16]",
    "--set=league={every_updates=400, generations=1, candidates=4, episodes=4}",
]
PENDULUM_ARGUMENTS = ["Pendulum-v1", "--set=agent.hidden=[24,24]"]
REDIS_FLAGS = [f"--store=redis://127.0.0.1:{REDIS_PORT}/0"]
# For each run: the arguments that a resume repeats, then those that ended it.
RUNS = {
    "solo-directory": (SOLO_ARGUMENTS, ["--max-seconds=60"]),
    "solo-redis": (SOLO_ARGUMENTS, [*REDIS_FLAGS, "--max-steps=60000"]),
    "fleet-directory": (FLEET_ARGUMENTS, ["--max-steps=300000"]),
    "fleet-redis": (FLEET_ARGUMENTS, [*REDIS_FLAGS, "--max-steps=200000"]),
    "pendulum-directory": (PENDULUM_ARGUMENTS, ["--target-return=-200", "--max-seconds=60"]),
    "pendulum-redis": (PENDULUM_ARGUMENTS, [*REDIS_FLAGS, "--max-steps=20000"]),
    "pendulum-killed": (PENDULUM_ARGUMENTS, []),
}
SWEEPS = {
    "solo-directory": ["game.release_range=60000,90000", "game.interceptor_speed=800,1200"],
    "pendulum-directory": ["env.kwargs.g=8,10,12"],
}


def run_command(*arguments):
    command = [sys.executable, "-m", "ringspar", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command))


def train_until_killed(arguments, directory):
    command = [sys.executable, "-m", "ringspar", "train", *arguments, "--out", directory]
    with subprocess.Popen(command) as process:
        time.sleep(12)
        process.send_signal(signal.SIGKILL)
    time.sleep(3)


def dump_redis(client, directory):
    """A file for each string, and an index of the keys."""
    directory.mkdir()
    index = {"strings": {}, "hashes": {}}
    for key in sorted(key.decode() for key in client.scan_iter()):
        if client.type(key) == b"hash":
            fields = client.hgetall(key).items()
            index["hashes"][key] = {name.decode(): value.decode() for name, value in fields}
        else:
            index["strings"][key] = filename = key.rpartition("/")[2]
            (directory / filename).write_bytes(client.get(key))
    (directory / "keys.json").write_text(json.dumps(index, indent=1) + "\n")
    client.flushall()


def record_run(name, output_directory, client):
    arguments, limits = RUNS[name]
    directory = output_directory / name / "run"
    if limits:
        run_command("train", *arguments, *COMMON_FLAGS, *limits, "--out", directory)
    else:
        train_until_killed([*arguments, *COMMON_FLAGS], directory)
    if name.endswith("redis"):
        dump_redis(client, directory.parent / "redis")
    shutil.rmtree(directory / "logs")
    for filename in ("token", "worker-token"):
        (directory / filename).unlink()
    policy = ringspar.load_policy(directory)
    noise = np.random.default_rng(0).uniform(-1, 1, (4, len(policy.observation_mean)))
    observations = (policy.observation_mean + policy.observation_scale * noise).round(3)
    expected = {
        "train_arguments": [*arguments, *COMMON_FLAGS],
        "status": run_command("status", directory),
        "observations": observations.tolist(),
        "actions": policy.act(observations).tolist(),
        "evaluation": run_command("evaluate", directory, "--episodes=40", "--seed=3"),
    }
    if name in SWEEPS:
        expected["sweep_arguments"] = [*SWEEPS[name], "--episodes=10"]
        run_command("sweep", directory, *expected["sweep_arguments"])
    if name == "solo-directory":
        replay_path = directory.parent / "replay.jsonl"
        run_command("evaluate", directory, "--episodes=1", "--replays", replay_path)
    (directory.parent / "expected.json").write_text(json.dumps(expected) + "\n")


def record_manual_examples(checkout, output_directory):
    examples = {
        page.name: blocks
        for page in sorted((checkout / "docs").glob("*.md"))
        if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    }
    (output_directory / "manual_examples.json").write_text(json.dumps(examples, indent=1) + "\n")


def main():
    checkout, output_directory = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as redis_directory:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(REDIS_PORT)]
        command += ["--appendonly", "yes", "--dir", redis_directory]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                for name in RUNS:
                    record_run(name, output_directory, redis.Redis(port=REDIS_PORT))
            finally:
                server.terminate()
    record_manual_examples(checkout, output_directory)


if __name__ == "__main__":
    main()
