"""Resolves a reference to a fixed opponent: `random`, MODULE:FUNCTION, a run or a policy file."""

from collections.abc import Sequence

from ringspar.envs.allow import is_script_reference
from ringspar.envs.players import Opponent, RandomPlayer
from ringspar.errors import RingsparError
from ringspar.evaluation.scoring import require_matching_spaces
from ringspar.policy.inference import Policy
from ringspar.scenarios.spec import Side
from ringspar.status import RANDOM_LABEL


def load_opponent(
    reference: str, sides: Sequence[Side], policies: Sequence[Policy] | None = None
) -> Opponent:
    """`sides` are all of the game's, and the opponent plays those after the first.

    If `reference` is a run or a policy file, `policies` are those that it holds.
    """
    if len(sides) < 2:
        raise RingsparError(f"the opponent {reference} has no side to play: the game has only one")
    names = [side.name for side in sides[1:]]
    if reference == RANDOM_LABEL:
        return dict.fromkeys(names, RandomPlayer)
    if is_script_reference(reference):
        from ringspar.envs.scripted import load_script

        return dict.fromkeys(names, load_script(reference))
    assert policies
    if not (opponent := assign_policies(policies, sides[1:], f"the opponent {reference}")):
        trained = " and ".join(str(policy.side) for policy in policies)
        raise RingsparError(
            f"the opponent {reference} has no policy for side {' or '.join(names)}, only for"
            f" {trained}"
        )
    return opponent


def assign_policies(
    policies: Sequence[Policy], sides: Sequence[Side], label: str
) -> dict[str, Policy]:
    """Give each side its own policy, or else one that can play any side. `label` is for errors."""
    by_side = {policy.side: policy for policy in policies}
    fallback = policies[0] if policies[0].can_play_any_side else None
    assigned = {}
    for side in sides:
        if policy := by_side.get(side.name, fallback):
            require_matching_spaces(policy.spaces, side.spaces, f"side {side.name}", label)
            assigned[side.name] = policy
    return assigned
