"""Reads recipes.toml: the settings tried for each task, and the selected ones (`kept`)."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

_TABLES = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text())


class Recipe(BaseModel):
    """Any further field goes to the library's algorithm under its own name."""

    model_config = ConfigDict(extra="allow", frozen=True)

    library: Literal["sb3", "sb3_contrib", "sbx"]
    algorithm: Literal["PPO", "MaskablePPO", "TD3", "SAC", "DQN", "QRDQN"]
    envs: int
    learning_rate: float
    rate_halving_steps: float = float("inf")
    gamma: float = 0.99
    actor: tuple[int, ...] = (64, 64)  # also DQN's only network
    critic: tuple[int, ...] = (64, 64)
    activation: Literal["relu", "tanh"] = "relu"
    policy: dict[str, Any] = {}  # further policy_kwargs
    normalize: tuple[Literal["observations", "rewards"], ...] = ()
    noise: tuple[float, float] | None = None  # the range of scales over the environments
    noise_memory: float = 0  # steps over which it stays correlated
    exploration_steps: int | None = None  # over which DQN's epsilon falls
    subprocesses: bool = False  # whether the environments are in a SubprocVecEnv
    evaluation_envs: int = 0  # if positive, the size of each evaluator's simulator pool
    second_core: tuple[Literal["threads", "stepping", "evaluation", "race"], ...] = ()

    @property
    def label(self) -> str:
        return f"{self.library[:3].upper()} {self.algorithm}"

    @property
    def is_ppo(self) -> bool:
        return self.algorithm.endswith("PPO")

    @property
    def is_dqn(self) -> bool:
        return self.algorithm.endswith("DQN")


def list_recipes(task: str) -> list[str]:
    return list(_TABLES[task])


def load_recipe(task: str, name: str = "kept") -> Recipe:
    return Recipe(**_resolve_settings(task, name))


def _resolve_settings(task: str, name: str) -> dict[str, Any]:
    """`like` names a recipe to start from: one of the same task, or of the table `common`."""
    settings = dict(_TABLES[task][name] if name in _TABLES[task] else _TABLES["common"][name])
    return (_resolve_settings(task, settings.pop("like")) if "like" in settings else {}) | settings
