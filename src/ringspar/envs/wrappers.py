"""Finds the classes and functions that `env.wrappers` names."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import gymnasium

from ringspar.config.coercion import find_closest_name
from ringspar.config.wrappers import WrapperConfig
from ringspar.envs.allow import check_attribute_allowed, check_scenario_allowed
from ringspar.errors import RingsparError

# Every worker allows these. Gymnasium's other wrappers write files, open windows or import others.
_ALLOWED_MODULES = (
    "atari_preprocessing",
    "common",
    "stateful_action",
    "stateful_observation",
    "stateful_reward",
    "transform_action",
    "transform_observation",
    "transform_reward",
)


def find_wrapper(
    config: WrapperConfig,
    import_module: Callable[[str], ModuleType],
    allow_list: Sequence[str] | None,
) -> Callable[..., Any]:
    """Without an `allow_list`, MODULE:NAME may be any class or function."""
    if not config.has_module:
        return _find_gymnasium_wrapper(config.name)
    if allow_list is not None:
        check_scenario_allowed(config.name, allow_list)
    module_name, _, name = config.name.partition(":")
    wrapper: object = vars(import_module(module_name)).get(name)
    if not callable(wrapper):
        raise RingsparError(f"env.wrappers: {module_name} has no class or function {name}")
    if allow_list is not None:
        check_attribute_allowed(config.name, wrapper, allow_list)
    return wrapper


def _find_gymnasium_wrapper(name: str) -> Callable[..., Any]:
    wrappers = {
        key: value for key, value in vars(gymnasium.wrappers).items() if isinstance(value, type)
    }
    if name not in wrappers:
        match = find_closest_name(name, wrappers)
        hint = f"did you mean {match}?" if match else f"for your own, write my_module:{name}"
        raise RingsparError(f"env.wrappers: gymnasium.wrappers has no {name}; {hint}")
    if wrappers[name].__module__.rpartition(".")[2] not in _ALLOWED_MODULES:
        raise RingsparError(
            f"env.wrappers: {name} can write files or open windows, so it needs a module that is on"
            f" the allow-list: write gymnasium.wrappers:{name}"
        )

    def apply_wrapper(env: Any, **kwargs: Any) -> Any:
        if not isinstance(env, gymnasium.Env):
            raise RingsparError("it applies to a Gymnasium environment, not to a PettingZoo game")
        # TOML has no tuples, and Gymnasium requires one for a shape.
        tuples = {key: tuple(value) for key, value in kwargs.items() if isinstance(value, list)}
        return wrappers[name](env, **kwargs | tuples)

    return apply_wrapper
