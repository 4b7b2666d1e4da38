"""Finds a PettingZoo id, and constructs its games without the slow checking wrappers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError
from pettingzoo.utils import conversions, wrappers

from ringspar.config.model import EnvConfig
from ringspar.envs.factory import EnvFactory
from ringspar.envs.pettingzoo.drivers import CycleDriver, Driver, ParallelDriver, TurnDriver

GAME_TYPES = pettingzoo.ParallelEnv, pettingzoo.AECEnv
# They have no effect on valid calls whose actions are within the bounds and the mask.
_CHECKING_WRAPPERS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.ClipOutOfBoundsWrapper,
    wrappers.TerminateIllegalWrapper,
)


class PettingZooFactory(EnvFactory):
    env_types = GAME_TYPES

    def __init__(
        self,
        env_id: str,
        config: EnvConfig,
        before_construction: Callable[[], None],
        spec: pettingzoo.EnvSpec,
    ) -> None:
        super().__init__(env_id, config, before_construction)
        self.spec, self.entry_point = spec, spec.entry_point

    def make_driver(self) -> Driver:
        game = _remove_checking_wrappers(self.wrap_env(self.construct_env(self.spec.make)))
        if type(game) is conversions.parallel_to_aec_wrapper:
            game = game.env
        if type(game) is conversions.aec_to_parallel_wrapper:
            return CycleDriver(_remove_checking_wrappers(game.aec_env))
        if type(game) is conversions.turn_based_aec_to_parallel_wrapper:
            game = _remove_checking_wrappers(game.aec_env)
        return TurnDriver(game) if isinstance(game, pettingzoo.AECEnv) else ParallelDriver(game)


def find_game_spec(name: str) -> pettingzoo.EnvSpec | None:
    """The parallel form, if there is one, because it needs fewer steps."""
    for kind in ("parallel", "aec"):
        with suppress(PettingZooRegistryError):
            return pettingzoo.spec(kind, name)
    return None


def list_game_ids() -> list[str]:
    return [*pettingzoo.aec_registry, *pettingzoo.parallel_registry]


def _remove_checking_wrappers(game: Any) -> Any:
    """Only the outermost: another wrapper may change the actions or hide the mask."""
    while type(game) in _CHECKING_WRAPPERS:
        game = game.env
    return game
