"""The earlier observations and actions that a policy receives with the current observation."""

import numpy as np

from ringspar.core.arrays import Floats

# A history is [..., *NetworkSpec.history_shape], and all zeros at the start of an episode.


def stack_history(history: Floats, observations: Floats) -> Floats:
    """The networks' raw input. Earlier observations become differences from the current one."""
    if not history.shape[-2]:
        return observations
    size = observations.shape[-1]
    # Whole rows are faster than slices of them.
    padded = np.zeros((*history.shape[:-2], 1, history.shape[-1]), np.float32)
    padded[..., 0, :size] = observations
    relative = history - history[..., -1:] @ padded
    flat_shape = *history.shape[:-2], history.shape[-2] * history.shape[-1]
    return np.concatenate([observations, relative.reshape(flat_shape)], -1)


def push_history(history: Floats, observations: Floats, one_hot_actions: Floats) -> Floats:
    """Return a new history, which has this step first and lacks the oldest."""
    pushed, size = np.empty(history.shape, np.float32), observations.shape[-1]
    pushed[..., 1:, :] = history[..., :-1, :]
    if history.shape[-2]:
        newest = pushed[..., 0, :]
        newest[..., :size], newest[..., size:-1], newest[..., -1] = observations, one_hot_actions, 1
    return pushed
