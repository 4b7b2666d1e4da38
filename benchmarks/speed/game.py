"""Measures ticks per second on one core, through GameEnv.step, with random actions."""

import time

import numpy as np

from ringspar.core.initial_conditions import SeedStream
from ringspar.game.config import GameConfig
from ringspar.game.env import GameEnv
from ringspar.game.initial_conditions import build_initial_condition_space

STEP_COUNT = 2000


def measure_tick_rate(config: GameConfig, size: int) -> float:
    """Sample all regions, and reset ended episodes as a worker does. Only `step` is timed."""
    env, space = GameEnv(config, size), build_initial_condition_space(config)
    probabilities = np.full(len(space.regions), 1 / len(space.regions))
    rng = np.random.default_rng(0)
    idle_slots = np.arange(size)
    tick_count, seconds = 0, 0.0
    for step_index in range(STEP_COUNT):
        conditions = space.sample(
            len(idle_slots),
            seed=step_index,
            stream=SeedStream.TRAINING,
            region_probabilities=probabilities,
        )
        env.reset(idle_slots, conditions)
        actions = rng.uniform(-1, 1, (size, env.spaces.action_size)).astype(np.float32)
        previous_ticks = env.games["tick"].sum()
        start_time = time.process_time()
        step = env.step(actions)
        if step_index:  # the first step compiles
            seconds += time.process_time() - start_time
            tick_count += int(env.games["tick"].sum() - previous_ticks)
        (idle_slots,) = step.ended.nonzero()
    return tick_count / seconds


if __name__ == "__main__":
    pair = GameConfig(aircraft=2, decoys=0, release_range=45_000)
    for name, config in {"solo": GameConfig(), "pair": pair}.items():
        for size in (64, 1024):
            tick_rate = measure_tick_rate(config, size)
            print(f"{name}, {size:4} games: {tick_rate / 1e6:.1f} million ticks per second")
