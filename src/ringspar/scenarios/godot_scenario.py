"""A game in an engine as a scenario. docs/engines.md describes it."""

import hashlib
import math
import re
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from ringspar.config.coercion import Settings
from ringspar.config.model import Config
from ringspar.core.initial_conditions import InitialConditionSpace, Region
from ringspar.core.limits import MAX_ENGINE_AGENTS, MAX_ENGINE_COPIES
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.godot.names import parse_editor_address
from ringspar.errors import RingsparError
from ringspar.scenarios.base import Scenario, SweepSpace
from ringspar.scenarios.spec import ScenarioSpec

if TYPE_CHECKING:
    from ringspar.envs.godot.engine import Engine
    from ringspar.envs.godot.protocol import Game

_DEFAULT_SLOT_COUNT, _MAX_DEFAULT_COPIES = 8, 4


class GodotScenario(Scenario[Config]):
    """An instance, in `agent.envs` and `make_env`, is a copy of the game with all of its agents."""

    has_seeded_episodes = False

    @classmethod
    def get_defaults(cls, name: str) -> Settings:
        # An early truncation would have to wait for the episodes of the copy's other agents.
        settings: Settings = {"agent": {"restart_after": 0}}
        return settings | {"workers": 1} if parse_editor_address(name) else settings

    def get_spec(self) -> ScenarioSpec:
        return ScenarioSpec(initial_conditions=InitialConditionSpace((), (Region("all", (), ()),)))

    @property
    def is_editor(self) -> bool:
        return bool(parse_editor_address(self.config.scenario))

    @property
    def env_count(self) -> int:
        if self.is_editor or self.config.agent.envs:
            return self.config.agent.envs or 1
        count = math.ceil(_DEFAULT_SLOT_COUNT / self._game.slot_count)
        return min(count, _MAX_DEFAULT_COPIES, self._max_copy_count)

    @property
    def max_batch_size(self) -> int:
        """With 1, evaluation shares the engine that trains. A copy starts only if it is needed."""
        return 1 if self.is_editor else max(self.env_count, min(2, self._max_copy_count))

    def make_env(self, size: int) -> BatchedEnv:
        from ringspar.envs.godot.batch import GodotBatchedEnv
        from ringspar.envs.godot.engine import Engine

        config = self.config
        engines = [
            Engine(config.scenario, config.env) for _ in range(1 if self.is_editor else size)
        ]
        game = self._connect_engine(engines[0]) if self.is_editor else self._game
        count = max(len(engines), config.agent.envs or 1)
        if count * game.agent_count > MAX_ENGINE_AGENTS:
            raise RingsparError(
                f"{count} copies of {game.agent_count} agents exceed {MAX_ENGINE_AGENTS:,} agents:"
                " lower agent.envs"
            )
        return GodotBatchedEnv(config, game, engines)

    def compute_source_digest(self, earlier_modules: Collection[str]) -> str:
        """Of the executable, and of the package that Godot exports beside it."""
        from ringspar.envs.godot.engine import get_executable_path

        digest, path = hashlib.sha256(), get_executable_path(self.config.scenario)
        for file_path in () if self.is_editor else (path, path.with_suffix(".pck")):
            if file_path.is_file():
                with file_path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def get_sweep_space(self) -> SweepSpace:
        names = [f"env.kwargs.{name}" for name in self.config.env.kwargs]
        limit = "env.max_episode_steps"
        return SweepSpace([*names, limit], {limit}, open_prefixes=("env.kwargs.",))

    @property
    def _max_copy_count(self) -> int:
        return MAX_ENGINE_AGENTS // self._game.agent_count

    @cached_property
    def _game(self) -> Game:
        """From a process of its own, because an engine's seed cannot change after its launch."""
        from ringspar.envs.godot.engine import Engine

        game = self._connect_engine(engine := Engine(self.config.scenario, self.config.env))
        engine.stop()
        return game

    def _connect_engine(self, engine: Engine) -> Game:
        from ringspar.envs.godot.protocol import parse_env_info

        self.before_construction()
        try:
            engine.start(0)
            game = parse_env_info(engine.wait_for_reply(), self.config.league.main_side)
            if len(game.sides) == 1:
                self.reject_league_settings()
        except BaseException as error:
            engine.stop()
            if isinstance(error, RingsparError):
                raise RingsparError(f"cannot start {self.config.scenario}: {error}") from None
            raise
        return game


def check_engine_settings(config: Config) -> None:
    """Reject the settings that the protocol cannot apply."""
    env, is_editor = config.env, bool(parse_editor_address(config.scenario))
    for is_set, problem in (
        (config.sides, "[sides] does not apply to an engine: set each agent's policy_name"),
        (env.options, "env.options does not apply to an engine, whose reset takes no options"),
        (env.wrappers, "env.wrappers does not apply to an engine"),
        (
            env.action_repeat > 1,
            "an engine repeats actions itself: set env.kwargs.action_repeat, not env.action_repeat",
        ),
        (
            is_editor and max(config.workers or 1, config.agent.envs or 1) > 1,
            "the editor runs one copy of the game, so workers and agent.envs must be 1",
        ),
        (is_editor and env.kwargs, "env.kwargs are an executable's flags; the editor takes none"),
        (
            (config.agent.envs or 1) > MAX_ENGINE_COPIES,
            f"agent.envs counts an engine's processes, and must be at most {MAX_ENGINE_COPIES}",
        ),
    ):
        if is_set:
            raise RingsparError(problem)
    for name in env.kwargs:
        if name in ("port", "env_seed") or not re.fullmatch(r"\w+", name, re.ASCII):
            raise RingsparError(
                "an engine's env.kwargs must have names of letters, digits and underscores, other"
                f" than port and env_seed, got {name!r:.60}"
            )
