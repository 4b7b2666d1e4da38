"""The PPO baseline's recipes. ppo_recipes.toml has the values."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel

_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


class Recipe(BaseModel, extra="allow"):
    """Fields that are not listed here are passed to the algorithm."""

    games: int  # stepped by each side's process
    learning_rate: float  # decays linearly to 0 over the time limit
    hidden: tuple[int, ...]
    gamma: float
    normalize_rewards: bool = False
    pool_share: float = 0  # of the games that are against a past snapshot, not the latest one
    share_games: bool = False  # both sides learn from every step of a parallel game; no pool
    share_weights: bool = False  # the two processes average their weights after each update
    temperature: float = 1  # of the final policy; lower is closer to greedy


def list_recipes(game_name: str) -> list[str]:
    return [name for name in _TABLES[game_name] if name != "kept"]


def load_recipe(game_name: str, name: str) -> Recipe:
    return Recipe(**_resolve_settings(game_name, name))


def _resolve_settings(game_name: str, name: str) -> dict[str, Any]:
    settings = dict(_TABLES[game_name][name])
    base = _resolve_settings(game_name, settings.pop("like")) if "like" in settings else {}
    return base | settings
