"""Converts Gymnasium's spaces to plain data, and rejects spaces and wrappers that cannot work."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import Space, Wrapper, wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import VectorWrapper
from pydantic import ValidationError

from ringspar.core.limits import MAX_ACTION_SIZE, MAX_OBSERVATION_SIZE
from ringspar.core.spaces import MASK_KEY, ActionField, ObservationField, Spaces
from ringspar.errors import RingsparError

# Environments represent "unbounded" as the largest float32, or another huge number.
_MAX_BOUND = 1e18
_MIN_FLOAT32_VALUES = 16
_FLOAT_TYPES = ("float16", "float32", "float64")


def read_spaces(env: object, prefix: str = "") -> Spaces:
    """From an environment's attributes. A vector environment's have the prefix `single_`."""
    observation_space = getattr(env, f"{prefix}observation_space", None)
    fields = [field for field, _ in iterate_fields(observation_space)]
    try:
        entries = _read_action_space(getattr(env, f"{prefix}action_space", None))
        spaces = Spaces(fields=_order_mask_fields(fields, entries["action_fields"]), **entries)
    except ValidationError as error:
        raise RingsparError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    if not 0 < spaces.observation_size <= MAX_OBSERVATION_SIZE:
        raise RingsparError(
            f"the observation has {spaces.observation_size} elements, expected 1 to "
            f"{MAX_OBSERVATION_SIZE}: observe the simulator's state, not images"
        )
    for kind, named in (("observation", spaces.fields), ("action", spaces.action_fields)):
        for name, count in Counter(field.name for field in named).items():
            if count > 1:
                raise RingsparError(f"two {kind} fields are both named {name!r}: rename a key")
    return spaces


def reject_running_normalization(env: Any) -> None:
    observation = wrappers.NormalizeObservation | wrappers.vector.NormalizeObservation
    reward = wrappers.NormalizeReward | wrappers.vector.NormalizeReward
    while isinstance(env, Wrapper | VectorWrapper):
        if isinstance(env, observation | reward) and env.update_running_mean:
            raise RingsparError(
                f"the wrapper {type(env).__name__} keeps running statistics in each instance, so"
                " the policy and its score would not hold in another: remove it, since ringspar"
                " normalizes observations and values itself"
            )
        env = env.env


class PrecisionLoss(NamedTuple):
    message: str
    is_total: bool  # no element of the observation is left to learn from


def find_precision_loss(observation_space: object) -> PrecisionLoss | None:
    """Finds bounded elements that the cast to float32 would make nearly constant."""
    messages, has_usable_element = [], False
    for field, space in iterate_fields(observation_space):
        if not isinstance(space, Box) or np.can_cast(space.low.dtype, np.float32):
            has_usable_element = True
            continue
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        with np.errstate(all="ignore"):  # infinite bounds give NaN, which compares false
            resolution = np.spacing(np.maximum(abs(low), abs(high)).astype(np.float32))
            is_coarse = (low < high) & (high - low < _MIN_FLOAT32_VALUES * resolution)
        has_usable_element |= not is_coarse.all()
        messages += [
            f"element {index} of {field.label} spans {low[index]:.15g} to {high[index]:.15g},"
            f" which float32 resolves only to {resolution[index]:g}: subtract its offset"
            for index in np.flatnonzero(is_coarse)[:1]
        ]
    return PrecisionLoss(messages[0], not has_usable_element) if messages else None


def iterate_fields(
    space: object, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[ObservationField, Space[Any]]]:
    """Each field with its space. A Dict's keys are sorted, so that their order cannot matter."""
    match space:
        case Dict() if all(isinstance(key, str | int) for key in space.spaces):
            for key in sorted(space.spaces, key=str):
                yield from iterate_fields(space[key], (*path, key))
        case Tuple():
            for index, subspace in enumerate(space.spaces):
                yield from iterate_fields(subspace, (*path, index))
        case Box() | MultiBinary():
            if 0 not in space.shape:
                yield ObservationField(path=path, shape=space.shape), space
        case Discrete() | MultiDiscrete():
            counts = np.asarray(space.n if isinstance(space, Discrete) else space.nvec)
            field = ObservationField(
                path=path,
                shape=counts.shape,
                categories=tuple(counts.ravel().tolist()),
                first_categories=tuple(np.ravel(space.start).tolist()),
            )
            yield field, space
        case _:
            label = ObservationField(path=path).label
            raise RingsparError(
                f"{label} is {_format_repr(space)}, which is unsupported: "
                "use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
            )


def _read_action_space(space: object) -> dict[str, Any]:
    """The arguments of Spaces that describe it."""
    leaves = list(_iterate_action_fields(space))
    boxes = [cast(Box, leaf) for field, leaf in leaves if not field.categories]
    low, high = (
        [bound for box in boxes for bound in getattr(box, end).flat] for end in ("low", "high")
    )
    if (size := len(low) + sum(len(field.categories) for field, _ in leaves)) > MAX_ACTION_SIZE:
        raise RingsparError(f"the action has {size} elements, expected 1 to {MAX_ACTION_SIZE}")
    is_box = bool(boxes) and boxes[0] is space
    return {
        "action_low": tuple(map(float, low)),
        "action_high": tuple(map(float, high)),
        "action_shape": boxes[0].shape if is_box else (len(low),),
        "action_dtype": boxes[0].low.dtype.name if is_box else "float32",
        "action_fields": [] if is_box else [field for field, _ in leaves],
    }


def _order_mask_fields(
    fields: list[ObservationField], action_fields: list[ActionField]
) -> tuple[ObservationField, ...]:
    """Where the observation's mask is a Dict, give its fields the order of the action's."""
    paths = [(MASK_KEY, *field.path) for field in action_fields if field.categories]
    masks = [field for field in fields if field.path[:1] == (MASK_KEY,)]
    # A Tuple may have a mask for each branch, however the action is nested.
    if not paths or not any(isinstance(key, str) for mask in masks for key in mask.path[1:]):
        return tuple(fields)

    def find_action_index(mask: ObservationField) -> int:
        for index, path in enumerate(paths):
            if path[: len(mask.path)] == mask.path[: len(path)]:
                return index
        raise RingsparError(f"{mask.label} must have the key of a discrete field of the action")

    start = fields.index(masks[0])
    return *fields[:start], *sorted(masks, key=find_action_index), *fields[start + len(masks) :]


def _iterate_action_fields(
    space: object, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[ActionField, Space[Any]]]:
    """In the space's own order, which a flat mask follows."""
    label = f"the action space{''.join(f'[{key!r}]' for key in path)} {_format_repr(space)}"
    match space:
        case Dict() if space.spaces and all(isinstance(key, str) for key in space.spaces):
            for key in space.spaces:
                yield from _iterate_action_fields(space[key], (*path, key))
            return
        case Tuple() if space.spaces:
            for index, subspace in enumerate(space.spaces):
                yield from _iterate_action_fields(subspace, (*path, index))
            return
        case Box() if space.low.size and space.low.dtype.name in _FLOAT_TYPES:
            if not (np.abs(np.array([space.low, space.high], np.float64)) < _MAX_BOUND).all():
                raise RingsparError(f"{label} is unbounded: give the Box finite bounds")
            first = counts = np.empty(0)
        case Box() if space.low.size and space.low.dtype.kind in "iub":  # each value is a choice
            first, counts = space.low, np.array(space.high.astype(object) - space.low + 1)
        case MultiBinary():
            first, counts = np.zeros(space.shape), np.full(space.shape, 2)
        case Discrete():
            first, counts = np.array(space.start), np.array(space.n)
        case MultiDiscrete() if space.nvec.size:
            first, counts = space.start, space.nvec
        case _:
            raise RingsparError(
                f"{label} is unsupported: use Box, Discrete, MultiDiscrete or MultiBinary,"
                " alone or in a Tuple or a Dict with text keys"
            )
    field = ActionField(
        path=path,
        shape=space.shape or (),
        categories=tuple(map(int, counts.flat)),
        first_categories=tuple(map(int, first.flat)),
        dtype=str(space.dtype),
    )
    yield field, space


def _format_repr(space: object) -> str:
    return " ".join(str(space).split())[:120]
