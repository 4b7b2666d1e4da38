"""Slime Volleyball as a PettingZoo game, from slimevb's ball and players.

slimevb's own game has one life, lower gravity and faster players. The published scores, and the
built-in expert, are for slimevolleygym's rules, which the constants below restore.
"""

import contextlib
import io
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

with contextlib.redirect_stdout(io.StringIO()):  # without pyglet, the import prints a notice
    from slime_volleyball.core import constants
    from slime_volleyball.core.agent import Agent
    from slime_volleyball.core.objects import Particle

LIVES, MAX_STEPS = 5, 3000
GRAVITY, RUN_SPEED, JUMP_SPEED = -29.4, 17.5, 13.5
OBSERVATION_SCALE = 0.1
SIDES = ("right", "left")
_GRAVITY_CORRECTION = (GRAVITY - constants.GRAVITY) * constants.TIMESTEP


class SlimeVolleyball(ParallelEnv):
    """An action is (forward, backward, jump), and each point is a reward of 1 or -1.

    An observation is the position and velocity of the agent, the ball and the opponent, mirrored
    so that both sides see the same game.
    """

    metadata: ClassVar = {"name": "slime_volleyball"}
    render_mode = None

    def __init__(self) -> None:
        self.possible_agents = list(SIDES)
        self._rng = np.random.default_rng()
        self._observation_space = spaces.Box(-np.inf, np.inf, (12,))
        self._action_space = spaces.MultiBinary(3)
        radius = constants.REF_WALL_WIDTH / 2
        self._net_top = Particle(0, constants.REF_WALL_HEIGHT, 0, 0, radius, None)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents, self._step_count = list(SIDES), 0
        self._lives = dict.fromkeys(SIDES, LIVES)
        self._right, self._left = (
            Agent(sign, sign * constants.REF_W / 4, constants.REF_U, None) for sign in (1, -1)
        )
        self._serve_ball()
        return self._build_observations(), {"right": {}, "left": {}}

    def step(self, actions: dict[str, Any]) -> tuple[dict, ...]:
        move_player(self._right, actions["right"])
        move_player(self._left, actions["left"])
        reward = float(self._move_ball())
        is_terminated = False
        if reward:
            self._lives["left" if reward > 0 else "right"] -= 1
            is_terminated = 0 in self._lives.values()
            self._serve_ball()
        self._step_count += 1
        is_truncated = self._step_count >= MAX_STEPS and not is_terminated
        if is_terminated or is_truncated:
            self.agents = []
        return (
            self._build_observations(),
            {"right": reward, "left": -reward},
            {"right": is_terminated, "left": is_terminated},
            {"right": is_truncated, "left": is_truncated},
            {"right": {}, "left": {}},
        )

    def _serve_ball(self) -> None:
        velocity = self._rng.uniform(-20, 20), self._rng.uniform(10, 25)
        self._ball = Particle(0, constants.REF_W / 4, *velocity, 0.5, None)
        self._delay_steps = constants.INIT_DELAY_FRAMES

    def _move_ball(self) -> int:
        """1 if the ball lands on the left, -1 if it lands on the right, and otherwise 0."""
        ball = self._ball
        if self._delay_steps:
            self._delay_steps -= 1
        else:
            ball.apply_acceleration(0, GRAVITY)
            ball.limit_speed(0, constants.MAX_BALL_SPEED)
            ball.move()
        for obstacle in (self._left, self._right, self._net_top):
            if ball.is_colliding(obstacle):
                ball.bounce(obstacle)
        return -ball.check_edges()

    def _build_observations(self) -> dict[str, np.ndarray]:
        ball = self._ball
        right = self._right.x, self._right.y, self._right.vx, self._right.vy
        left = -self._left.x, self._left.y, -self._left.vx, self._left.vy
        rows = np.array(
            [
                (*right, ball.x, ball.y, ball.vx, ball.vy, *left),
                (*left, -ball.x, ball.y, -ball.vx, ball.vy, *right),
            ],
            np.float32,
        )
        rows *= OBSERVATION_SCALE
        return {"right": rows[0], "left": rows[1]}


def move_player(player: Agent, action: Any) -> None:
    forward, backward, jump = np.asarray(action).tolist()
    player.desired_vx, player.desired_vy = RUN_SPEED * (backward - forward), JUMP_SPEED * jump
    player.vy += _GRAVITY_CORRECTION  # `update` adds slimevb's gravity
    player.update()
