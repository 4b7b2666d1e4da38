"""Recordings for tests."""

import numpy as np

from ringspar.core.actions import ActionCodec
from ringspar.recordings.recorder import Recorder
from ringspar.recordings.recording import Recording, Trajectory


def create_recording(spaces, lengths, side=None):
    """Random steps. Every second trajectory is terminated."""
    rng, codec, trajectories = np.random.default_rng(0), ActionCodec(spaces), []
    for index, length in enumerate(lengths):
        observations = rng.standard_normal((length + 1, spaces.observation_size), np.float32)
        masks = np.ones((length + 1, codec.choice_count), np.bool_)
        actions, rewards = codec.sample_actions(rng, masks[1:]), rng.random(length, np.float32)
        trajectories.append(Trajectory(observations, masks, actions, rewards, index % 2 == 0))
    return Recording(side, spaces, tuple(trajectories))


def record_episode(directory, env, seed=0, max_steps=20):
    """Random, allowed actions in a Gymnasium environment. Returns what `step` returned."""
    recorder, (observation, info), results = Recorder(directory, env), env.reset(seed=seed), []
    recorder.record_observation(observation, info=info)
    env.action_space.seed(seed)
    while len(results) < max_steps and not (results and any(results[-1][2:4])):
        recorder.record_action(action := env.action_space.sample(info.get("action_mask")))
        results.append(env.step(action))
        recorder.record_observation(*results[-1])
        info = results[-1][-1]
    recorder.save_game()
    return results
