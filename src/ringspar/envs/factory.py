"""Imports a user's module and calls an environment's constructor, both with a timeout."""

import copy
import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from ringspar.config.model import EnvConfig
from ringspar.envs.faults import locate_error, translate_errors
from ringspar.envs.instance_index import construct_with_index
from ringspar.envs.watchdog import EnvTimeout, Watchdog
from ringspar.envs.wrappers import find_wrapper
from ringspar.errors import RingsparError

# For an environment registered with no time limit: without one, an evaluation might never end.
DEFAULT_TIME_LIMIT = 10_000
# Their messages name the missing module, or the Gymnasium extra to install.
PLAIN_ERRORS = ModuleNotFoundError, gymnasium.error.Error
# PettingZoo has an extra for each family of games, which its errors do not name.
_PETTINGZOO_FAMILY = re.compile(r"(?:pettingzoo\.)?(atari|butterfly|classic|sisl)[/.]")


class EnvFactory:
    env_types: tuple[type, ...] = (gymnasium.Env,)
    has_vector_env = False

    def __init__(
        self, env_id: str, config: EnvConfig, before_construction: Callable[[], None] = lambda: None
    ) -> None:
        """`before_construction` precedes each import and each constructor call."""
        self.env_id = env_id
        self.config, self._before_construction = config, before_construction
        self.time_limit = config.max_episode_steps
        self.allow_list: Sequence[str] | None = None  # of a worker, which restricts the wrappers

    @property
    def max_episode_steps(self) -> int:
        return self.time_limit or DEFAULT_TIME_LIMIT

    def import_module(self, name: str) -> ModuleType:
        call = partial(_import_module, name)
        return self._call_with_timeout(f"cannot import {name}", "the import", call)

    def construct_env[T](self, constructor: Callable[..., T]) -> T:
        kwargs = copy.deepcopy(self.config.kwargs)  # the constructor may change nested values
        call = partial(construct_with_index, partial(constructor, **kwargs))
        return self._call_with_timeout(f"cannot make {self.env_id}", "the constructor", call)

    def wrap_env[T](self, env: T) -> T:
        """Apply `env.wrappers`, and close `env` if one fails."""
        try:
            for config in self.config.wrappers:
                wrapper = find_wrapper(config, self.import_module, self.allow_list)
                call = partial(self._apply_wrapper, wrapper, env, copy.deepcopy(config.kwargs))
                env = self._call_with_timeout(f"cannot apply {config.name}", "the wrapper", call)
        except RingsparError:
            with suppress(Exception):
                env.close()  # type: ignore[attr-defined]
            raise
        return env

    def _apply_wrapper(self, wrapper: Callable[..., Any], env: Any, kwargs: dict[str, Any]) -> Any:
        # Before the call too, because an allowed module may define classes for other purposes.
        is_other_class = isinstance(wrapper, type) and not issubclass(wrapper, self.env_types)
        if is_other_class or not isinstance(env := wrapper(env, **kwargs), self.env_types):
            expected = " or ".join(env_type.__name__ for env_type in self.env_types)
            raise RingsparError(f"a wrapper of {self.env_id} must make an instance of {expected}")
        return env

    def _call_with_timeout[T](self, prefix: str, subject: str, call: Callable[[], T]) -> T:
        self._before_construction()
        timeout = self.config.constructor_timeout_seconds
        try:
            with translate_errors(prefix, *PLAIN_ERRORS), closing(Watchdog(timeout)) as watchdog:
                return watchdog.call_with_hard_timeout(call)
        except EnvTimeout as error:
            raise RingsparError(
                f"{prefix}: {subject} did not return within {timeout:g} s{locate_error(error)};"
                " if it needs longer, raise env.step_timeout_seconds"
            ) from error
        except RingsparError as error:
            family = _PETTINGZOO_FAMILY.match(self.env_id)
            if not (family and _is_missing_dependency(error.__cause__)):
                raise
            raise RingsparError(f'{error}; run pip install "pettingzoo[{family[1]}]"') from error


def _is_missing_dependency(error: BaseException | None) -> bool:
    return isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("pettingzoo")


def _import_module(name: str) -> ModuleType:
    """An installed module, or else one in the working directory, which is not in sys.path."""
    importlib.invalidate_caches()  # the module may be newer than this process
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)
