"""Finds a scenario by name: an entry point of an installed package, an engine or a Gymnasium id."""

import functools
import re
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ringspar.config.coercion import find_closest_name, format_value
from ringspar.config.model import Config
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.faults import translate_errors
from ringspar.envs.godot.names import is_engine_name
from ringspar.errors import RingsparError
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.godot_scenario import GodotScenario
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario

# [module:][namespace/]name-vN, or PettingZoo's name_vN. Without a module, the version marks an id.
_GYMNASIUM_ID = re.compile(r"[\w.]+:([\w-]+/)?[\w.-]+|([\w-]+/)?[\w.-]+[-_]v\d+")
_MAX_NAME_LENGTH = 256


def list_scenario_names() -> list[str]:
    return sorted(_find_entry_points())


def normalize_scenario_name(text: str) -> str:
    name, names = text.strip(), list_scenario_names()
    if name.lower() in names:
        return name.lower()
    if len(name) <= _MAX_NAME_LENGTH and (is_engine_name(name) or _GYMNASIUM_ID.fullmatch(name)):
        return name
    choices = (
        f"expected {', '.join(names)}, a scenario file, MODULE:NAME, or an id with its version,"
        " such as Pendulum-v1 or classic/tictactoe_v3"
    )
    match = find_closest_name(name, names)
    hint = f"did you mean {match}?" if match else choices
    raise RingsparError(f"unknown scenario {format_value(text)}; {hint}")


@functools.lru_cache
def get_scenario_type(name: str) -> type[Scenario[Any]]:
    """Only the named entry point is imported, so a broken one affects no other scenario."""
    if not (entry_point := _find_entry_points().get(normalize_scenario_name(name))):
        return GodotScenario if is_engine_name(name) else GymnasiumScenario
    with translate_errors(f"cannot load the scenario {entry_point.name} from {entry_point.value}"):
        loaded = entry_point.load()
        if not (isinstance(loaded, type) and issubclass(loaded, Scenario)):
            raise RingsparError(f"expected a subclass of Scenario, got {loaded!r}")
    return loaded


def load_scenario(
    config: Config, before_construction: Callable[[], None] = lambda: None
) -> Scenario[Any]:
    return get_scenario_type(config.scenario)(config, before_construction)


def make_env(config: Config, size: int) -> BatchedEnv:
    return load_scenario(config).make_env(size)


@functools.cache
def _find_entry_points() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group="ringspar.scenarios")}
