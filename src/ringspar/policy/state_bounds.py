"""The values that `Policy.step` can leave in a state, to validate a state that a caller sends."""

import numpy as np

from ringspar.core.arrays import Floats
from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy


class StateBounds:
    """`low`, `high` and `is_integer` have one entry for each element of a state."""

    def __init__(self, policy: Policy) -> None:
        spaces, largest = policy.spaces, np.finfo(np.float32).max
        observation = [(-largest, largest, False)] * spaces.observation_size
        continuous = [(-1, 1, False)] * spaces.continuous_size
        flags = [(0, 1, True)] * (sum(spaces.branch_sizes) + 1)
        elements = [*observation, *continuous, *flags] * policy.history_length
        if spaces.action_repeat > 1:
            counts = *spaces.branch_sizes, spaces.action_repeat
            elements += [*continuous, *((0, count - 1, True) for count in counts)]
        self.low, self.high, is_integer = np.array(elements, np.float32).reshape(-1, 3).T.copy()
        self.is_integer = is_integer != 0

    def check_states(self, states: Floats) -> None:
        """`states` is [batch, state_size]."""
        is_valid = (self.low <= states) & (states <= self.high)
        is_valid &= ~self.is_integer | (states == np.floor(states))
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            raise RingsparError(
                "expected state to be zeros or a next state of this policy, got"
                f" {states[row, column]:g} at index {column} in observations[{row}]"
            )
