"""The game as a scenario: what the entry points `solo`, `pair` and `fleet` name."""

import math
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from ringspar.config.coercion import Settings
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.players import Opponent
from ringspar.errors import RingsparError
from ringspar.game.config import AIRCRAFT_SIDE, DEFENCE_SIDE, GameRunConfig
from ringspar.game.doctrine import DOCTRINE_PARAMETERS, MAX_DOCTRINE, MIN_DOCTRINE, NEAREST_FIRST
from ringspar.game.initial_conditions import (
    SHARED_PARAMETERS,
    build_initial_condition_space,
    get_parameter_limits,
)
from ringspar.game.spaces import get_defence_spaces, get_game_spaces
from ringspar.policy.inference import Policy
from ringspar.scenarios.base import Scenario, SweepSpace
from ringspar.scenarios.report_sections import SectionBuilder
from ringspar.scenarios.spec import OpponentSpace, ScenarioSpec, Side

if TYPE_CHECKING:
    from ringspar.play.view import PlayView

_METRICS = {"exposure_ratio": {"aggregate": "median", "direction": "minimize"}}


class GameScenario(Scenario[GameRunConfig]):
    config_type = GameRunConfig
    keeps_milestones = True
    max_batch_size = 256

    @classmethod
    def get_defaults(cls, name: str) -> Settings:
        preset = resources.files("ringspar.game") / "presets" / f"{name}.toml"
        return {"metrics": _METRICS} | tomllib.loads(preset.read_text(encoding="utf-8"))

    def get_spec(self) -> ScenarioSpec:
        game, names = self.config.game, self.config.side_names
        agent_count = game.aircraft if game.fleet else 1
        sides = {
            AIRCRAFT_SIDE: (get_game_spaces(game), agent_count),
            DEFENCE_SIDE: (get_defence_spaces(game), game.max_ships),
        }
        space = build_initial_condition_space(game)
        if not self.config.is_trained(AIRCRAFT_SIDE):  # the other regions are their curriculum
            space = replace(space, regions=space.regions[:1])
        doctrines = OpponentSpace(
            setting="game.doctrine",
            names=DOCTRINE_PARAMETERS,
            low=MIN_DOCTRINE,
            high=MAX_DOCTRINE,
            default=NEAREST_FIRST.to_row(),
            default_name="nearest first",
            fixed=game.doctrine and game.doctrine.to_row(),
        )
        return ScenarioSpec(
            sides=tuple(
                Side(name=name, spaces=sides[name][0], agent_count=sides[name][1]) for name in names
            ),
            initial_conditions=space,
            opponents=doctrines if names[0] == AIRCRAFT_SIDE else None,
        )

    def make_env(self, size: int) -> BatchedEnv:
        from ringspar.game.env import GameEnv
        from ringspar.game.two_sided_env import TwoSidedEnv

        env, (main_side, *other_sides) = GameEnv(self.config.game, size), self.config.side_names
        return TwoSidedEnv(env, main_side) if other_sides else env

    def get_sweep_space(self) -> SweepSpace:
        game, space = self.config.game, super().get_sweep_space()
        # Rewards do not affect a score. Release conditions are validated together, as settings.
        excluded = ("game.reward.", *SHARED_PARAMETERS, *(() if game.fleet else ["game.fleet."]))
        if not self.config.is_scored_against_doctrines:
            excluded += ("game.doctrine.",)
        speed = game.interceptor_speed
        return SweepSpace(
            [name for name in space.names if not name.startswith(excluded)],
            space.integer_names | {"aircraft", "ships"},
            # How close the aircraft must come, against how soon the ship's answer arrives.
            default_axes={
                "game.release_range": (game.release_range * 0.5, game.release_range * 1.3, 9),
                "game.interceptor_speed": (speed / 2, speed * 2, 7),
            },
            measure="success_rate",
        )

    def pin_parameters(self, conditions: InitialConditions, values: Mapping[str, float]) -> None:
        """Whichever of `aircraft` and `ships` is not pinned is adjusted to the other."""
        limits = get_parameter_limits(self.config.game)
        for name, value in values.items():
            if name not in limits:
                raise RingsparError(f"no parameter {name!r}; there are {', '.join(limits)}")
            low, high = limits[name]
            if not (low <= value <= high and math.isfinite(value)):
                raise RingsparError(f"{name} should be from {low:g} to {high:g}, got {value:g}")
        if values.get("ships", 1) > values.get("aircraft", math.inf):
            raise RingsparError("each aircraft has one weapon, so ships should be at most aircraft")
        super().pin_parameters(conditions, values)
        if self.config.game.fleet:
            columns = dict(zip(limits, conditions.parameters.T, strict=False))
            aircraft, ships = columns["aircraft"], columns["ships"]
            if "ships" in values:
                np.maximum(aircraft, ships, out=aircraft)
            np.minimum(aircraft, ships, out=ships)

    def record_replays(
        self,
        policy: Policy,
        conditions: InitialConditions,
        write: Callable[[Any], object],
        opponents: Mapping[int, Opponent] = {},
    ) -> Episodes:
        from ringspar.game.replays import record_replays

        config = self.config
        if config.is_scored_against_doctrines:
            return record_replays(policy, config.game, conditions, write)
        if not opponents:
            raise RingsparError(f"--replays needs an opponent that plays {config.side_names[1]}")
        main_side = config.side_names[0]
        return record_replays(policy, config.game, conditions, write, opponents, main_side)

    def get_report_sections(self) -> Mapping[str, SectionBuilder]:
        from ringspar.game.report.sections import OMITTED_SECTIONS, SECTION_BUILDERS

        return SECTION_BUILDERS if self.config.is_scored_against_doctrines else OMITTED_SECTIONS

    def create_play_view(self, side: str | None) -> PlayView:
        from ringspar.game.play.view import DefenceView

        if side not in (None, DEFENCE_SIDE):
            raise RingsparError(f"--side must be {DEFENCE_SIDE} in this game, got {side!r:.60}")
        return DefenceView(self.config)
