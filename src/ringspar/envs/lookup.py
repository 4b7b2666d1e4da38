"""Finds what a name refers to: a Gymnasium id, a PettingZoo id, or MODULE:NAME."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from ringspar.config.model import EnvConfig
from ringspar.core.codec import describe_value
from ringspar.envs.allow import check_attribute_allowed
from ringspar.envs.factory import PLAIN_ERRORS, EnvFactory
from ringspar.envs.faults import translate_errors
from ringspar.envs.gymnasium_factory import GymnasiumFactory
from ringspar.envs.instance_index import release_index
from ringspar.errors import RingsparError

# PettingZoo is imported only for a name that Gymnasium does not know.
if TYPE_CHECKING:
    import pettingzoo

    from ringspar.envs.pettingzoo.factory import PettingZooFactory


def create_factory(
    env_id: str,
    config: EnvConfig,
    before_construction: Callable[[], None] = lambda: None,
    allow_list: Sequence[str] | None = None,
) -> GymnasiumFactory | PettingZooFactory:
    """Without an `allow_list`, it calls any class or function."""
    factory = _select_factory(env_id, config, before_construction, allow_list)
    factory.allow_list = allow_list
    return factory


def _select_factory(
    env_id: str,
    config: EnvConfig,
    before_construction: Callable[[], None],
    allow_list: Sequence[str] | None,
) -> GymnasiumFactory | PettingZooFactory:
    arguments = env_id, config, before_construction
    source = _find_env_source(loader := EnvFactory(*arguments))
    if isinstance(source, EnvSpec):
        return GymnasiumFactory(*arguments, source)
    from ringspar.envs.pettingzoo.factory import GAME_TYPES, PettingZooFactory

    if not callable(source):
        return PettingZooFactory(*arguments, source)
    if allow_list is not None:
        check_attribute_allowed(env_id, source, allow_list)
    env_type = source if isinstance(source, type) else _find_returned_type(loader, source)
    if issubclass(env_type, GAME_TYPES):
        import pettingzoo

        return PettingZooFactory(*arguments, pettingzoo.EnvSpec("game", source))
    if issubclass(env_type, gymnasium.Env):
        return GymnasiumFactory(*arguments, EnvSpec(env_id.rpartition(":")[2], source))
    raise RingsparError(
        f"{env_id} must make a gymnasium.Env, a pettingzoo.ParallelEnv or a pettingzoo.AECEnv,"
        f" got {env_type.__name__}"
    )


def _find_env_source(loader: EnvFactory) -> EnvSpec | pettingzoo.EnvSpec | Callable[..., Any]:
    """A registry's entry, or else the module's attribute. It imports the module."""
    module_name, _, name = loader.env_id.rpartition(":")
    module = loader.import_module(module_name) if module_name else None
    with translate_errors(f"{loader.env_id!r} is not a Gymnasium id", *PLAIN_ERRORS):
        namespace, bare_name, version = parse_env_id(name)
    if version is None:
        version = find_highest_version(namespace, bare_name)
    if spec := gymnasium.registry.get(get_env_id(namespace, bare_name, version)):
        return spec
    from ringspar.envs.pettingzoo.factory import find_game_spec, list_game_ids

    if game_spec := find_game_spec(name):
        return game_spec
    attributes = vars(module) if module else {}
    if name in attributes:
        if not callable(source := attributes[name]):
            actual = describe_value(source)
            raise RingsparError(f"{loader.env_id} must be a class or a function, got {actual}")
        return source
    names = [*gymnasium.registry, *list_game_ids(), *attributes]
    if matches := get_close_matches(name, names, n=1):
        hint = f"did you mean {matches[0]}?"
    elif module:
        hint = f"importing {module_name} should call gymnasium.register for it, or define it"
    else:
        hint = f"for a custom one, write my_module:{name}"
    raise RingsparError(f"no Gymnasium or PettingZoo environment is registered as {name}: {hint}")


def _find_returned_type(loader: EnvFactory, function: Callable[..., Any]) -> type:
    env = loader.construct_env(function)
    with suppress(Exception):  # it may not be an environment
        env.close()
    release_index(env)
    return type(env)
