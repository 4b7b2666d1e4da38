"""The opponents that a player can select, and the adaptive mode that selects among them."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ringspar.envs.players import Opponent
from ringspar.errors import RingsparError
from ringspar.league.opponents import assign_policies
from ringspar.play.game import Outcome
from ringspar.policy.inference import Policy
from ringspar.runs import PolicySource
from ringspar.runs.evaluation import strip_level
from ringspar.runs.levels import load_levels
from ringspar.runs.selectors import BEST
from ringspar.scenarios.spec import Side
from ringspar.status import LEVEL_NAMES

log = logging.getLogger(__name__)

ADAPTIVE = "adaptive"
# The index may exceed either end of the levels by this much. A larger value keeps a player who
# matches that level on it for longer, and is slower to follow a change of skill.
_MAX_INDEX_OVERSHOOT = 3


class LevelMenu(NamedTuple):
    policies: Mapping[str, Opponent]  # by level, and then by side
    ranked_names: Sequence[str]  # the levels of the adaptive mode, weakest first
    initial: str  # a level, or ADAPTIVE
    warnings: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [ADAPTIVE, *self.policies] if self.ranked_names else list(self.policies)


class AdaptiveLevel:
    """A staircase: each win moves one level up, and each loss one down."""

    def __init__(self, levels: Sequence[str]) -> None:
        """`levels` begins with the weakest."""
        self._levels, self._index = levels, (len(levels) - 1) // 2

    @property
    def level(self) -> str:
        return self._levels[min(max(self._index, 0), len(self._levels) - 1)]

    def record_outcome(self, outcome: Outcome) -> None:
        index = self._index + (outcome == "win") - (outcome == "loss")
        self._index = min(
            max(index, -_MAX_INDEX_OVERSHOOT), len(self._levels) - 1 + _MAX_INDEX_OVERSHOOT
        )


def load_level_menu(source: PolicySource, sides: Sequence[Side], *, is_adaptive: bool) -> LevelMenu:
    """The first of `sides` is the player's. It measures the levels, unless they are cached."""
    selector, is_level = str(source.selector), source.selector in LEVEL_NAMES
    if is_adaptive and len(sides) == 1:
        raise RingsparError("--adaptive needs an opponent, and the game has only one side")
    if len(sides) > 1:  # a level applies to the opponents, and not to the player's allies
        source = strip_level(source)
    policies = _select_policies(sides, source.load_policies())
    single = LevelMenu({str(source.selector): policies}, (), str(source.selector))
    if len(sides) == 1 or not (is_adaptive or is_level or selector == BEST):
        return single
    names = [side.name for side in sides[1:] if side.name in policies]
    try:
        tables = {name: load_levels(source, policies[name].side) for name in names}
    except RingsparError as error:
        if is_adaptive or is_level:
            raise
        log.warning("the page offers only this policy: %s", error)
        return single
    levels = {
        level: policies | {name: table.get_policy(level) for name, table in tables.items()}
        for level in LEVEL_NAMES
    }
    warnings = [table.report.warning for table in tables.values() if table.report.warning]
    initial = ADAPTIVE if is_adaptive else selector
    return LevelMenu(levels | dict(single.policies), LEVEL_NAMES, initial, warnings)


def _select_policies(sides: Sequence[Side], policies: Sequence[Policy]) -> dict[str, Policy]:
    """By side: those of the other sides, and that of the player's allies if there is one."""
    own, *others = sides
    assigned = assign_policies(policies, others, "the run's policy")
    if others and not assigned:
        names = " or ".join(side.name for side in others)
        raise RingsparError(f"the run has no policy for side {names} to play against {own.name}")
    for policy in policies:
        if policy.spaces == own.spaces and (policy.side == own.name or policy.can_play_any_side):
            assigned[own.name] = policy
    return assigned
