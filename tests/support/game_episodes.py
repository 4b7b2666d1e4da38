"""Constructs a PettingZoo game as a run does, and plays episodes of it."""

from contextlib import closing

import numpy as np

from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.sources import load_config

TOYS = "tests.support.toy_games"


def create_config(name, **settings):
    """A double underscore in a keyword is a dot in the setting's name."""
    return load_config(name, [(key.replace("__", "."), value) for key, value in settings.items()])


def make_game_env(name, size=2, **settings):
    return closing(load_scenario(create_config(name, **settings)).make_env(size))


def create_conditions(seeds):
    count = len(seeds)
    return InitialConditions(np.array(seeds), np.zeros((count, 0)), np.zeros(count, np.int64))


def play_episodes(env, seeds, opponents=None):
    """With random actions. Returns the episodes and the causes of the faults."""
    runner = EpisodeRunner(env, opponents=opponents or {})
    rng, faults = np.random.default_rng(0), []
    runner.enqueue_conditions(create_conditions(seeds))
    while not runner.is_done:
        runner.start_episodes()
        step = runner.step(env.action_codec.sample_actions(rng, env.action_masks))
        faults += step.faults.values()
    return runner.take_episodes(), faults
