"""Groups a game's agents into sides."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ringspar.core.limits import MAX_SIDE_NAME_LENGTH, MAX_SIDES
from ringspar.core.side_names import is_side_name, order_sides
from ringspar.core.spaces import Spaces
from ringspar.envs.faults import translate_errors
from ringspar.envs.read_spaces import PrecisionLoss, find_precision_loss, read_spaces
from ringspar.errors import RingsparError


class SideLayout(NamedTuple):
    name: str
    agents: list[Any]
    spaces: Spaces
    precision_loss: PrecisionLoss | None


def read_sides(
    game: Any, table: Mapping[str, Sequence[str]], main_side: str | None
) -> list[SideLayout]:
    """`table` is the `sides` setting. The main side is first."""
    agents = list(getattr(game, "possible_agents", None) or ())
    if not agents:
        raise RingsparError("the game's constructor must list every agent in possible_agents")
    groups = order_sides(group_agents(agents, table), main_side)
    return [_read_side(game, name, members) for name, members in groups.items()]


def group_agents(agents: Sequence[Any], table: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
    by_name = {str(agent): agent for agent in agents}
    if len(by_name) < len(agents):
        raise RingsparError(f"possible_agents must have distinct names, got {agents!r:.200}")
    groups: dict[str, list[Any]] = {}
    if table:
        _check_table(table, list(by_name))
        groups = {side: [by_name[name] for name in names] for side, names in table.items()}
    else:
        for name, agent in by_name.items():
            groups.setdefault(re.sub(r"(?<=.)_[0-9]+\Z", "", name), []).append(agent)
        if len(groups) == 1:
            groups = {name: [agent] for name, agent in by_name.items()}
    if len(groups) > MAX_SIDES:
        raise RingsparError(
            f"a game must have at most {MAX_SIDES} sides, got {len(groups)}:"
            " group its agents in a [sides] table"
        )
    for side in groups:
        if not is_side_name(side):
            raise RingsparError(
                f"a side's name must be 1 to {MAX_SIDE_NAME_LENGTH} printable characters, got"
                f" {side!r:.80}: name it in a [sides] table"
            )
    return groups


def _check_table(table: Mapping[str, Sequence[str]], known: list[str]) -> None:
    for side, names in table.items():
        if not names:
            raise RingsparError(f"sides.{side} must list at least one agent")
        for name in (name for name in names if name not in known):
            expected = ", ".join(known)
            raise RingsparError(f"sides.{side}: unknown agent {name!r}; expected {expected:.300}")
    counts = Counter(name for names in table.values() for name in names)
    for name in (name for name in known if counts[name] != 1):
        raise RingsparError(
            f"[sides] must list each agent once, but lists {name!r} {counts[name]} times"
        )


def _read_side(game: Any, name: str, agents: list[Any]) -> SideLayout:
    layouts = []
    for agent in agents:
        with translate_errors(f"in the spaces of {agent}"):
            observation_space = game.observation_space(agent)
            env = SimpleNamespace(
                observation_space=observation_space, action_space=game.action_space(agent)
            )
            loss = find_precision_loss(observation_space)
            layouts.append(SideLayout(name, agents, read_spaces(env), loss))
        if layouts[-1].spaces != layouts[0].spaces:
            raise RingsparError(
                f"the agents of side {name} share a policy and need equal spaces, but those of"
                f" {agents[0]} and {agent} differ: separate them in a [sides] table"
            )
    return layouts[0]
