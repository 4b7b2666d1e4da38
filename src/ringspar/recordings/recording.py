"""What a side observed and did in one or more games, and the file format that holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from ringspar.core import limits, tensorfile
from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Floats
from ringspar.core.section import Section
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError

FORMAT = 1
SUFFIX = ".recording"
_KIND = "recording"
_TENSOR_NAMES = "observations", "masks", "actions", "rewards"


class Trajectory(NamedTuple):
    """One agent's decisions in one game. Observations are flat, and actions are unit actions."""

    observations: Floats  # one more than there are actions; the last is unused if `terminated`
    masks: Bools  # one for each observation
    actions: Floats
    rewards: Floats  # from each action until the agent's next
    terminated: bool  # false if the game was truncated or abandoned


@dataclass(frozen=True)
class Recording:
    side: str | None  # None is the only side of an environment
    spaces: Spaces
    trajectories: tuple[Trajectory, ...]
    game_count: int = 1

    @property
    def step_count(self) -> int:
        return sum(len(trajectory.actions) for trajectory in self.trajectories)


class _SideHeader(Section):
    side: str | None = Field(None, min_length=1, max_length=limits.MAX_SIDE_NAME_LENGTH)
    spaces: Spaces
    game_count: PositiveInt
    lengths: tuple[PositiveInt, ...] = Field(min_length=1)  # each trajectory's action count
    terminated: tuple[bool, ...]


class _Header(Section):
    sides: tuple[_SideHeader, ...] = Field(min_length=1, max_length=limits.MAX_SIDES)


def encode_recordings(recordings: Sequence[Recording]) -> bytes:
    """The tensor `INDEX.NAME` concatenates that field of the trajectories of a side."""
    headers, tensors = [], {}
    for index, recording in enumerate(recordings):
        *columns, terminated = zip(*recording.trajectories, strict=True)
        header = _SideHeader(
            side=recording.side,
            spaces=recording.spaces,
            game_count=recording.game_count,
            lengths=tuple(len(trajectory.actions) for trajectory in recording.trajectories),
            terminated=terminated,
        )
        headers.append(header)
        for name, column in zip(_TENSOR_NAMES, columns, strict=True):
            tensors[f"{index}.{name}"] = np.concatenate(column)
    data = tensorfile.encode_tensors(_KIND, FORMAT, _Header(sides=tuple(headers)), tensors)
    check_size(len(data), sum(recording.step_count for recording in recordings))
    return data


def decode_recordings(data: bytes) -> list[Recording]:
    check_size(len(data))
    header, tensors = tensorfile.decode_tensors(_KIND, FORMAT, _Header, data)
    check_size(len(data), sum(sum(side.lengths) for side in header.sides))
    shapes = {
        f"{index}.{name}": shape
        for index, side in enumerate(header.sides)
        for name, shape in zip(_TENSOR_NAMES, _list_shapes(side), strict=True)
    }
    tensorfile.check_shapes(_KIND, tensors, shapes)
    return [
        _decode_side(side, *(tensors[f"{index}.{name}"] for name in _TENSOR_NAMES))
        for index, side in enumerate(header.sides)
    ]


def check_size(byte_count: int, step_count: int = 0) -> None:
    for count, limit, unit in (
        (byte_count, limits.MAX_RECORDING_BYTES, "bytes"),
        (step_count, limits.MAX_RECORDING_STEPS, "steps"),
    ):
        if count > limit:
            raise RingsparError(f"a recording must have at most {limit:,} {unit}, got {count:,}")


def _list_shapes(header: _SideHeader) -> list[tuple[int, ...]]:
    spaces, step_count = header.spaces, sum(header.lengths)
    row_count = step_count + len(header.lengths)
    return [
        (row_count, spaces.observation_size),
        (row_count, sum(spaces.branch_sizes)),
        (step_count, spaces.action_size),
        (step_count,),
    ]


def _decode_side(
    header: _SideHeader, observations: Floats, mask_values: Floats, actions: Floats, rewards: Floats
) -> Recording:
    spaces, count, masks = header.spaces, len(header.lengths), mask_values != 0
    if len(header.terminated) != count or header.game_count > count:
        raise RingsparError(f"the recording's terminated and game_count must fit {count} lengths")
    continuous, choices = np.split(actions, [spaces.continuous_size], axis=1)
    is_choice = (choices >= 0) & (choices < spaces.branch_sizes) & (choices % 1 == 0)
    if (abs(continuous) > 1).any() or not is_choice.all():
        raise RingsparError("the recording has an action that is outside its action space")
    action_ends = np.cumsum(header.lengths)
    final_rows = action_ends + np.arange(count)
    if not ActionCodec(spaces).is_allowed(actions, np.delete(masks, final_rows, axis=0)).all():
        raise RingsparError("the recording has an action that its action mask forbids")
    trajectories = map(
        Trajectory,
        np.split(observations, final_rows[:-1] + 1),
        np.split(masks, final_rows[:-1] + 1),
        np.split(actions, action_ends[:-1]),
        np.split(rewards, action_ends[:-1]),
        header.terminated,
        strict=True,
    )
    return Recording(header.side, spaces, tuple(trajectories), header.game_count)
