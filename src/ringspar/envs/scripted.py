"""Scripted opponents: a user's function from an observation to an action."""

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ringspar.config.model import EnvConfig
from ringspar.core.arrays import Bools, Floats
from ringspar.envs.allow import is_script_reference
from ringspar.envs.contract import AgentGroup
from ringspar.envs.factory import EnvFactory
from ringspar.envs.faults import ENV_EXCEPTIONS, describe_error, translate_errors
from ringspar.envs.players import Player, Strategy
from ringspar.envs.watchdog import Watchdog
from ringspar.errors import RingsparError

_OPTIONAL_ARGUMENTS = ("action_mask", "agent", "rng")


class ScriptedPlayer(Player):
    def __init__(
        self, reference: str, function: Callable[..., Any], keywords: list[str], agents: AgentGroup
    ) -> None:
        super().__init__(agents)
        self._reference, self._function, self._keywords = reference, function, keywords
        self._watchdog = Watchdog(agents.step_timeout_seconds)
        weakref.finalize(self, self._watchdog.close)

    def write_actions(self, is_acting: Bools, actions: Floats, rng: np.random.Generator) -> None:
        agents, codec = self.agents, self.agents.action_codec
        for row in is_acting.nonzero()[0].tolist():
            mask, agent_id = agents.action_masks[row], agents.get_agent_id(row)
            # Gymnasium's `Discrete.sample` requires an int8 mask.
            values = mask.astype(np.int8) if mask.size else None, agent_id, rng
            arguments = dict(zip(_OPTIONAL_ARGUMENTS, values, strict=True))
            keywords = {name: arguments[name] for name in self._keywords}
            try:
                call = partial(self._function, agents.get_raw_observation(row), **keywords)
                actions[row] = codec.encode_action(action := self._watchdog.call(call))
                if mask.size and not codec.is_allowed(actions[row], mask):
                    raise RingsparError(f"it returned {action!s:.60}, which action_mask forbids")
            except ENV_EXCEPTIONS as error:
                raise RingsparError(
                    f"the opponent {self._reference} failed as {agent_id}: {describe_error(error)}"
                ) from error


def load_script(reference: str, config: EnvConfig | None = None) -> Strategy:
    """Import MODULE:FUNCTION. A worker must first check it against its allow-list."""
    if not is_script_reference(reference):
        raise RingsparError(f"expected an opponent as MODULE:FUNCTION, got {reference!r:.100}")
    module_name, _, name = reference.partition(":")
    module = EnvFactory(reference, config or EnvConfig()).import_module(module_name)
    if not callable(function := vars(module).get(name)):
        raise RingsparError(f"the module {module_name} has no function {name}")
    prefix = f"{reference} must take an observation, and require no other argument than"
    with translate_errors(f"{prefix} {', '.join(_OPTIONAL_ARGUMENTS)}", TypeError, ValueError):
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())[1:]
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        names = {parameter.name for parameter in parameters}
        keywords = [name for name in _OPTIONAL_ARGUMENTS if takes_any or name in names]
        signature.bind(None, **dict.fromkeys(keywords))
    return partial(ScriptedPlayer, reference, function, keywords)
