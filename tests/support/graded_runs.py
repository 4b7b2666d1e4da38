"""A two-sided game, and runs of it whose snapshots have a chosen strength."""

import hashlib
import json
from contextlib import closing
from dataclasses import replace

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ringspar.policy.checkpoint import join_checkpoints
from ringspar.policy.files import list_policies
from ringspar.runs.directory import CONFIG, LOCATION, RunDirectory
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sides import create_untrained_checkpoint, describe_sides
from ringspar.scenarios.sources import format_scenario_file

CARD_COUNT = 10


class HighCard(ParallelEnv):
    """The higher action wins. A tie goes to `red` with the probability `tie_probability`."""

    def __init__(self, tie_probability=0.9):
        self.possible_agents, self.tie_probability = ["red", "blue"], tie_probability
        print("output of the simulator")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(CARD_COUNT)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.tie_break = self.tie_probability - np.random.default_rng(seed).random()
        return dict.fromkeys(self.agents, np.float32([0])), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.agents = self.agents, []
        reward = float(np.sign(int(actions["red"]) - int(actions["blue"]) + self.tie_break))
        return (
            dict.fromkeys(agents, np.float32([0])),
            {"red": reward, "blue": -reward},
            dict.fromkeys(agents, True),
            dict.fromkeys(agents, False),
            {agent: {} for agent in agents},
        )


def write_graded_run(path, probabilities, **settings):
    """Checkpoint N plays the highest card with `probabilities[N - 1]`, a value for each side."""
    settings = {"league": {"symmetric": False}, "agent": {"hidden": [8]}} | settings
    config = resolve_config(f"{__name__}:HighCard", settings)
    with closing(load_scenario(config).make_env(1)) as env:
        untrained = create_untrained_checkpoint(config, describe_sides(env))
    (store := path / "store/runs/graded").mkdir(parents=True, exist_ok=True)
    entries = []
    for checkpoint_id, by_side in enumerate(probabilities, start=1):
        updates = 100 * checkpoint_id
        parts = zip(untrained.parts, by_side, strict=True)
        checkpoint = join_checkpoints([_set_strength(part, p, updates) for part, p in parts])
        data = checkpoint.to_bytes()
        (store / f"checkpoint-{checkpoint_id}.safetensors").write_bytes(data)
        entries.append(
            {"checkpoint_id": checkpoint_id, "create_time": 0, "size_bytes": len(data)}
            | {"sha256": hashlib.sha256(data).hexdigest(), "updates": updates, "env_steps": 0}
            | {"live": True, "evidence": None}
        )
    index = {"entries": entries, "best_id": None}
    (store / "run.json").write_text(json.dumps({"checkpoints": index}))
    directory = RunDirectory(path)
    directory.write_file(CONFIG, format_scenario_file(config).encode())
    directory.write_record(LOCATION, {"kind": "folder", "run_id": "graded"})
    directory.write_policy(*list_policies(checkpoint))
    return directory


def _set_strength(part, probability, updates):
    weights = np.zeros_like(part.weights)
    odds = probability / (1 - probability)
    weights[part.architecture.actor.size - 1] = np.log(odds * (CARD_COUNT - 1))  # the last bias
    return replace(part, weights=weights, targets=weights, updates=updates)
