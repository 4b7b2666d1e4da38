"""Tilt a tray so that a marble ends up in its center. `pip install .`, `ringspar train marble`."""

import numpy as np
from pydantic import Field

from ringspar.config.model import Config
from ringspar.core.initial_conditions import InitialConditionSpace, Region
from ringspar.core.section import Section
from ringspar.core.spaces import Spaces
from ringspar.envs.contract import BatchedEnv, EpisodeResults, Step
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.report_sections import ReportSection
from ringspar.scenarios.spec import ScenarioSpec, Side

SPACES = Spaces.create_flat(observation_size=4, action_size=2)  # position and velocity; tilt
STEP_SECONDS = 0.2
GOAL_RADIUS = 0.1


class MarbleSettings(Section):
    friction: float = Field(0.5, ge=0, le=5, description="velocity lost per second, as a fraction")
    steps: int = Field(30, ge=1, le=1000, description="length of an episode")


class MarbleConfig(Config):
    marble: MarbleSettings = MarbleSettings()


class MarbleEnv(BatchedEnv):
    def __init__(self, settings, size):
        super().__init__(SPACES, size, max_episode_steps=settings.steps)
        self.friction = settings.friction
        self.positions, self.velocities = self.observations[:, :2], self.observations[:, 2:]
        self.steps_left = np.zeros(size, np.int64)  # 0 in an idle slot
        self.efforts = np.zeros(size)

    def reset(self, slots, initial_conditions):
        distances, angles = initial_conditions.parameters.T
        self.positions[slots] = (distances * [np.cos(angles), np.sin(angles)]).T
        self.velocities[slots] = self.efforts[slots] = 0
        self.steps_left[slots] = self.max_episode_steps

    def send(self, actions):
        self.actions = actions

    def receive(self):
        acted = self.steps_left > 0  # an idle slot keeps its state, and has no reward or flags
        tilts = self.actions[acted]
        self.velocities[acted] += STEP_SECONDS * (tilts - self.friction * self.velocities[acted])
        self.positions[acted] += STEP_SECONDS * self.velocities[acted]
        self.efforts[acted] += STEP_SECONDS * np.square(tilts).sum(axis=1)
        self.steps_left[acted] -= 1
        rewards = -STEP_SECONDS * np.linalg.norm(self.positions, axis=1) * acted
        truncated = acted & (self.steps_left == 0)
        return Step(rewards, np.zeros_like(acted), truncated, acted, faults={})

    def get_results(self, slots):
        errors = np.linalg.norm(self.positions[slots], axis=1).astype(np.float64)
        success = errors < GOAL_RADIUS
        winning_efforts = np.where(success, self.efforts[slots], np.nan)  # NaN is a missing value
        metrics = {"final_error": errors, "winning_effort": winning_efforts}
        return EpisodeResults(success.astype(np.float64), metrics)

    def cancel_episodes(self):
        self.steps_left[:] = 0


class MarbleScenario(Scenario[MarbleConfig]):
    config_type = MarbleConfig

    @classmethod
    def get_defaults(cls, name):
        return {
            "metrics": {"final_error": {"aggregate": "median", "direction": "minimize"}},
            "target": {"final_error": 0.03},
            "agent": {"envs": 32},
            "evaluation": {"episodes": 32},
        }

    def get_spec(self):
        scored = Region("scored", low=(0.5, 0), high=(2, 2 * np.pi))
        space = InitialConditionSpace(("distance", "angle"), (scored,))
        return ScenarioSpec(sides=(Side(spaces=SPACES),), initial_conditions=space)

    def make_env(self, size):
        return MarbleEnv(self.config.marble, size)

    def get_report_sections(self):
        return {"accuracy": build_accuracy_section}


def build_accuracy_section(data):
    distances, errors = (
        data.initial_conditions.parameters[:, 0],
        data.episodes.get_metric("final_error"),
    )
    figure = {
        "data": [{"x": distances, "y": errors, "mode": "markers"}],
        "layout": {"xaxis": {"title": {"text": "initial distance"}}},
    }
    worst = np.argsort(-errors)[:3]
    return ReportSection(
        title="Accuracy",
        text=f"An episode is won if the marble ends within {GOAL_RADIUS} of the center.",
        figures={"Final error by initial distance": figure},
        table={
            "Worst episodes": worst + 1,
            "Initial distance": distances[worst],
            "Final error": errors[worst],
        },
    )
