"""A game that speaks the Godot RL Agents protocol as the plugin does. It needs no library.

Agent `i` has episodes of `length + i * length_step` steps. It observes its index, the step number
and a random target, and gets `1 - |move - target|` for each step. It restarts itself after `done`.
"""

import json
import os
import random
import shlex
import signal
import socket
import sys
import time
from pathlib import Path

DEFAULTS = {
    "port": 11008,
    "env_seed": 0,
    "policies": ["shared_policy"] * 2,
    "length": 3,
    "length_step": 0,
    "is_legacy": False,  # one space for all agents, no policy names and no info
    "is_reset_done": False,  # a reset leaves `done` set
    "is_coupled": False,  # each agent gets the next agent's reward
    "is_zero_sum": False,
    "fault": "",  # crash, hang, nan or garbage
    "fault_step": 2,
    "fault_file": "",  # only the process that creates it has the fault
}
OBSERVATION_SPACE = {"obs": {"space": "box", "size": [3]}}
ACTION_SPACE = {
    "move": {"action_type": "continuous", "size": 1},
    "jump": {"action_type": "discrete", "size": 3},
}


def write_executable(directory, name="game.x86_64"):
    """A launch script that stays the game's parent process."""
    path = Path(directory, name)
    path.write_text(f'#!/bin/sh\n{shlex.join([sys.executable, "-I", "-S", __file__])} "$@"\n')
    path.chmod(0o755)
    return path


class Game:
    def __init__(self, **flags):
        vars(self).update(DEFAULTS | flags)
        self.rng, self.agents = random.Random(self.env_seed), range(len(self.policies))
        self.steps, self.targets = [0] * len(self.agents), [0.0] * len(self.agents)
        self.step_count, self.is_done_stale = 0, False

    def serve(self):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            self.serve_connection(connection)

    def serve_connection(self, connection):
        with connection.makefile("rb") as stream:
            while header := stream.read(4):
                message = json.loads(stream.read(int.from_bytes(header, "little")))
                if message["type"] == "close":
                    return
                if reply := getattr(self, f"handle_{message['type']}")(message):
                    body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                    connection.sendall(len(body).to_bytes(4, "little") + body)

    def handle_handshake(self, message):
        assert (message["major_version"], message["minor_version"]) == ("0", "7")

    def handle_env_info(self, _):
        count, spaces = len(self.agents), {"observation": OBSERVATION_SPACE, "action": ACTION_SPACE}
        reply = {"type": "env_info", "n_agents": count}
        if self.is_legacy:
            return reply | {f"{kind}_space": space for kind, space in spaces.items()}
        reply |= {f"{kind}_space": [space] * count for kind, space in spaces.items()}
        return reply | {"agent_policy_names": self.policies}

    def handle_reset(self, _):
        for agent in self.agents:
            self.restart_agent(agent)
        self.is_done_stale = self.is_reset_done
        return {"type": "reset", "obs": self.get_observations()}

    def handle_action(self, message):
        self.step_count += 1
        actions = message["action"]
        assert all(type(action["jump"]) is int and 0 <= action["jump"] < 3 for action in actions)
        rewards = [1 - abs(actions[i]["move"][0] - self.targets[i]) for i in self.agents]
        if self.is_coupled:
            rewards = rewards[1:] + rewards[:1]
        if self.is_zero_sum:
            rewards = [rewards[0] - rewards[1], rewards[1] - rewards[0]]
        done, infos = [], []
        for agent in self.agents:
            self.steps[agent] += 1
            is_over = self.steps[agent] >= self.length + agent * self.length_step
            done.append(is_over or self.is_done_stale)
            infos.append({"is_success": rewards[agent] > 0.9, "metrics": {"agent": agent}})
            if done[-1]:
                self.restart_agent(agent)
        self.is_done_stale = False
        reply = {"type": "step", "obs": self.get_observations(), "reward": rewards, "done": done}
        if self.fault and self.step_count == self.fault_step and self.claim_fault():
            return self.cause_fault(reply)
        return reply if self.is_legacy or self.is_zero_sum else reply | {"info": infos}

    def restart_agent(self, agent):
        self.steps[agent], self.targets[agent] = 0, self.rng.uniform(-1, 1)

    def get_observations(self):
        return [{"obs": [agent, self.steps[agent], self.targets[agent]]} for agent in self.agents]

    def claim_fault(self):
        try:
            return not self.fault_file or not Path(self.fault_file).touch(exist_ok=False)
        except FileExistsError:
            return False

    def cause_fault(self, reply):
        if self.fault == "crash":
            os.killpg(0, signal.SIGKILL)
        if self.fault == "hang":
            time.sleep(600)
        return b'{"reward": [nan]}' if self.fault == "garbage" else reply | {"reward": [1e99] * 2}


if __name__ == "__main__":
    pairs = (text[2:].partition("=") for text in sys.argv[1:])
    flags = {
        key: value if isinstance(DEFAULTS[key], str) else json.loads(value)
        for key, _, value in pairs
        if key in DEFAULTS
    }
    Game(**flags).serve()
