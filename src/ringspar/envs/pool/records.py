"""The binary layout of a simulator process's responses: the bytes of these arrays, in order."""

from typing import Any

from numpy.typing import NDArray

from ringspar.envs.contract import BatchedEnv, Step

type Columns = list[NDArray[Any]]


def list_state_columns(env: BatchedEnv) -> Columns:
    """Each side's `needs_action`, and then its other arrays."""
    sides = env.sides
    masks = [side.action_masks for side in sides if side.action_masks.size]
    return [*(side.needs_action for side in sides), *(side.observations for side in sides), *masks]


def list_step_columns(step: Step) -> Columns:
    parts = [part for side in (step, *step.other_sides) for part in (side, side.by_slot) if part]
    return [column for part in parts for column in part[:4]]
