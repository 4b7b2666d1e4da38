"""A Gymnasium or PettingZoo environment as a scenario. Initial conditions are `reset` options."""

import inspect
import logging
import re
import site
import sys
import sysconfig
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ringspar.config.model import Config
from ringspar.errors import RingsparError
from ringspar.scenarios.base import Scenario, SweepSpace, hash_files
from ringspar.scenarios.option_regions import build_option_space
from ringspar.scenarios.spec import ScenarioSpec

if TYPE_CHECKING:
    from ringspar.envs.gymnasium_base import AdaptedEnv
    from ringspar.envs.gymnasium_factory import GymnasiumFactory
    from ringspar.envs.pettingzoo.factory import PettingZooFactory

log = logging.getLogger(__name__)

KWARGS_PREFIX, OPTIONS_PREFIX = "env.kwargs.", "env.options."
DEFAULT_AXIS_LENGTH = 7
_TIME_LIMIT_SETTING = "env.max_episode_steps"
_OWN_PACKAGES = ("ringspar", "ringspar_worker")


class GymnasiumScenario(Scenario[Config]):
    def get_spec(self) -> ScenarioSpec:
        return ScenarioSpec(initial_conditions=build_option_space(self.config.env.options))

    @cached_property
    def factory(self) -> GymnasiumFactory | PettingZooFactory:
        """It imports the environment's module."""
        from ringspar.envs.lookup import create_factory

        env_id, config = self.config.scenario, self.config.env
        return create_factory(env_id, config, self.before_construction, self.allow_list)

    @property
    def env_count(self) -> int:
        """A step of a batch has a fixed cost for each side, which more instances spread."""
        from ringspar.envs.pettingzoo.factory import PettingZooFactory

        is_game = isinstance(self.factory, PettingZooFactory)
        return 32 if is_game and not self.config.agent.envs else super().env_count

    @property
    def may_use_vector_env(self) -> bool:
        config = self.config.env
        return config.native_vector and config.action_repeat == 1 and self.factory.has_vector_env

    def make_env(self, size: int) -> AdaptedEnv:
        from ringspar.envs.gymnasium_factory import GymnasiumFactory

        if isinstance(factory := self.factory, GymnasiumFactory):
            if self.config.sides:
                name = self.config.scenario
                raise RingsparError(f"[sides] applies to a PettingZoo game, not to {name}")
            self.reject_league_settings()
            return self._make_gymnasium_env(factory, size)
        from ringspar.envs.pettingzoo.batch import PettingZooBatchedEnv

        env = PettingZooBatchedEnv(factory, size, self.config.sides, self.config.league.main_side)
        try:
            if not env.other_sides:
                self.reject_league_settings()
        except RingsparError:
            env.close()
            raise
        return env

    def _make_gymnasium_env(self, factory: GymnasiumFactory, size: int) -> AdaptedEnv:
        from ringspar.envs.serial import SerialBatchedEnv
        from ringspar.envs.vector import VectorBatchedEnv

        env_id, cause = self.config.scenario, None
        if self.may_use_vector_env and size > 1:
            try:
                return VectorBatchedEnv(factory, size)
            except RingsparError as error:
                cause = error
        env = SerialBatchedEnv(factory, size)
        if cause:  # logged last, because a single instance may fail for the same reason
            log.info("%s is stepped serially, not as a vector environment: %s", env_id, cause)
        return env

    def compute_source_digest(self, earlier_modules: Collection[str]) -> str:
        """Call it once the environment is constructed. `earlier_modules` were loaded before that.

        It covers the modules that loaded since and are not installed libraries, the loaded modules
        of the packages that the id, the entry point and the wrappers name, and the entry point's
        own module.
        """
        return hash_files(self._find_source_files(earlier_modules))

    def list_libraries(self, earlier_modules: Collection[str]) -> list[str]:
        """The modules that loaded since `earlier_modules`, and that the digest does not cover."""
        sources = self._find_source_files(earlier_modules)
        return [name for name in sys.modules if name not in earlier_modules and name not in sources]

    def _find_source_files(self, earlier_modules: Collection[str]) -> dict[str, Path]:
        env_id, creator = self.config.scenario, self.factory.entry_point
        if isinstance(creator, str):
            entry_module = creator.partition(":")[0]
        else:
            entry_module = getattr(creator, "func", creator).__module__  # a partial has `func`
        packages = {name.partition(".")[0] for name in (env_id.rpartition(":")[0], entry_module)}
        wrapper_names = (wrapper.name for wrapper in self.config.env.wrappers if wrapper.has_module)
        packages |= {re.split("[.:]", name)[0] for name in wrapper_names}
        packages -= {"gymnasium", "pettingzoo"}  # which modules load depends on what is installed
        site_packages = *site.getsitepackages(), site.getusersitepackages()
        libraries, paths = [sysconfig.get_path("stdlib"), *site_packages], {}
        for name, module in list(sys.modules.items()):
            # Reading an attribute of a lazy module would import it.
            filename = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(filename, str) or not Path(filename).is_absolute():
                continue
            path, package = Path(filename), name.partition(".")[0]
            is_new = name not in earlier_modules and package not in _OWN_PACKAGES
            is_user_code = is_new and not any(map(path.is_relative_to, libraries))
            if (is_user_code or package in packages or name == entry_module) and path.is_file():
                paths[name] = path
        return paths

    def get_sweep_space(self) -> SweepSpace:
        env = self.config.env
        arguments, has_var_kwargs = self._inspect_constructor()
        kwargs = [KWARGS_PREFIX + name for name in (*env.kwargs, *arguments)]
        names = [*kwargs, *(OPTIONS_PREFIX + name for name in env.options), _TIME_LIMIT_SETTING]
        box = self.spec.initial_conditions
        region = box.regions[0]
        default_axes = {
            OPTIONS_PREFIX + name: (low, high, DEFAULT_AXIS_LENGTH)
            for name, low, high in zip(box.names, region.low, region.high, strict=True)
            if low < high
        }
        # No environment declares the options of its reset, so any name may be one.
        prefixes = [KWARGS_PREFIX] if has_var_kwargs else [f"{name}." for name in kwargs]
        integers = {_TIME_LIMIT_SETTING, *(OPTIONS_PREFIX + name for name in box.integer_names)}
        return SweepSpace(names, integers, default_axes, (OPTIONS_PREFIX, *prefixes))

    def _inspect_constructor(self) -> tuple[list[str], bool]:
        """The names of its arguments, and whether it accepts others."""
        from gymnasium.envs.registration import load_env_creator

        creator = self.factory.entry_point
        try:
            function = load_env_creator(creator) if isinstance(creator, str) else creator
            arguments = inspect.getfullargspec(inspect.unwrap(function))  # type: ignore[arg-type]
        except Exception:
            return [], True  # constructing the environment reports the cause, if there is one
        names = [name for name in (*arguments.args, *arguments.kwonlyargs) if name != "self"]
        return names, arguments.varkw is not None
