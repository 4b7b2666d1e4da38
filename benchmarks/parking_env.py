"""A task with parameterized actions, in the manner of gym-hybrid's Moving."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

ACCELERATE, TURN, BRAKE = range(3)
# Distances are in half-widths of the field, and times in steps.
MAX_ACCELERATION, DECELERATION, MAX_SPEED, MAX_TURN = 0.1, 0.1, 0.2, math.pi / 2
GOAL_RADIUS, MIN_START_DISTANCE, STEP_COST = 0.03, 0.3, 0.01


class ParkingEnv(gymnasium.Env):
    """Stop a vehicle inside a goal circle, without leaving the field.

    An action is a command and two parameters: the throttle of ACCELERATE and the angle of TURN.
    The reward is the decrease in distance less STEP_COST, plus 1 for success or -1 for leaving.
    """

    def __init__(self):
        parameters = Box(np.array([0, -1], np.float32), np.array([1, 1], np.float32))
        self.action_space = Tuple([Discrete(3), parameters])
        # Position, offset and distance to the goal, the heading's cosine and sine, and speed.
        self.observation_space = Box(-4, 4, (8,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # Points in the plane are complex numbers.
        self._position = self._goal = 0j
        while self._distance < MIN_START_DISTANCE:
            x, y, goal_x, goal_y = self.np_random.uniform(-0.8, 0.8, 4).tolist()
            self._position, self._goal = complex(x, y), complex(goal_x, goal_y)
        self._heading, self._speed = self.np_random.uniform(-math.pi, math.pi), 0.0
        return self._get_observation(), {}

    def step(self, action):
        command, (throttle, angle) = action[0], action[1].tolist()
        if command == ACCELERATE:
            self._speed = min(self._speed + throttle * MAX_ACCELERATION, MAX_SPEED)
        elif command == TURN:
            self._heading += angle * MAX_TURN
        else:
            self._speed = max(self._speed - DECELERATION, 0)
        previous_distance = self._distance
        self._position += self._speed * complex(math.cos(self._heading), math.sin(self._heading))
        is_success = self._speed == 0 and self._distance < GOAL_RADIUS
        is_outside = max(abs(self._position.real), abs(self._position.imag)) > 1
        reward = previous_distance - self._distance - STEP_COST + is_success - is_outside
        info = {"is_success": is_success}
        return self._get_observation(), reward, is_success or is_outside, False, info

    @property
    def _distance(self):
        return abs(self._goal - self._position)

    def _get_observation(self):
        position, offset = self._position, self._goal - self._position
        location = position.real, position.imag, offset.real, offset.imag, abs(offset)
        motion = math.cos(self._heading), math.sin(self._heading), self._speed / MAX_SPEED
        return np.array(location + motion, np.float32)


gymnasium.register("Parking-v0", ParkingEnv, max_episode_steps=30)
