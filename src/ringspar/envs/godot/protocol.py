"""Encodes and validates the protocol's messages. It does no I/O, and trusts no input."""

import json
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ringspar.core import limits
from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.codec import ObservationCodec, describe_value
from ringspar.core.metrics import read_metrics
from ringspar.core.side_names import is_side_name, order_sides
from ringspar.core.spaces import ActionField, ObservationField, Spaces
from ringspar.envs.outcomes import SUCCESS_KEYS
from ringspar.errors import RingsparError

type Message = dict[str, Any]

HANDSHAKE = {"type": "handshake", "major_version": "0", "minor_version": "7"}
_HEADER_BYTES = 4
_DEFAULT_POLICY_NAME = "shared_policy"

_Key = Annotated[str, Field(min_length=1, max_length=256)]
_Size = Annotated[int, Field(ge=1, le=limits.MAX_OBSERVATION_SIZE)]


class _ObservationEntry(BaseModel):
    space: Literal["box", "discrete"]
    size: _Size | Annotated[list[_Size], Field(min_length=1, max_length=8)]


class _ActionEntry(BaseModel):
    action_type: Literal["continuous", "discrete"]
    size: Annotated[int, Field(ge=1, le=limits.MAX_CHOICES)]


_OBSERVATION_SPACE: TypeAdapter[dict[str, _ObservationEntry]] = TypeAdapter(
    Annotated[dict[_Key, _ObservationEntry], Field(max_length=limits.MAX_OBSERVATION_SIZE)]
)
_ACTION_SPACE: TypeAdapter[dict[str, _ActionEntry]] = TypeAdapter(
    Annotated[dict[_Key, _ActionEntry], Field(min_length=1, max_length=limits.MAX_ACTION_SIZE)]
)
_AGENT_COUNT: TypeAdapter[int] = TypeAdapter(
    Annotated[int, Field(ge=1, le=limits.MAX_ENGINE_AGENTS)]
)


class GameSide(NamedTuple):
    name: str
    agents: tuple[int, ...]  # their indices in a message
    spaces: Spaces


class Game(NamedTuple):
    """The content of `env_info`."""

    sides: tuple[GameSide, ...]  # the main side is first

    @property
    def agent_count(self) -> int:
        return sum(len(side.agents) for side in self.sides)

    @property
    def slot_count(self) -> int:
        """With one side, each agent has its own episodes. Otherwise all agents share one."""
        return 1 if self.sides[1:] else self.agent_count


def encode_message(message: Message) -> bytes:
    body = json.dumps(message).encode()
    return len(body).to_bytes(_HEADER_BYTES, "little") + body


def decode_message(data: bytes | bytearray, expected_type: str) -> Message | None:
    """`data` is everything received since the request. Returns None while it is incomplete."""
    if len(data) < _HEADER_BYTES:
        return None
    size, limit = int.from_bytes(data[:_HEADER_BYTES], "little"), limits.MAX_ENGINE_MESSAGE_BYTES
    if size > limit:
        raise RingsparError(f"a message must be at most {limit:,} bytes, got the length {size:,}")
    if len(data) < _HEADER_BYTES + size:
        return None
    if len(data) > _HEADER_BYTES + size:
        raise RingsparError(f"expected one {expected_type} message, got further bytes after it")
    try:
        message = json.loads(data[_HEADER_BYTES:].decode())
    except json.JSONDecodeError as error:
        # Godot writes a non-finite number as nan or inf, which the excerpt shows.
        excerpt = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        raise RingsparError(f"a message is not valid JSON, near {excerpt!r}") from None
    except (ValueError, RecursionError) as error:
        raise RingsparError(f"a message is not valid JSON: {error!s:.100}") from None
    actual = message.get("type") if isinstance(message, dict) else message
    if not isinstance(message, dict) or actual != expected_type:
        raise RingsparError(
            f"expected a message of type {expected_type!r}, got {describe_value(actual)}"
        )
    return message


def parse_env_info(message: Message, main_side: str | None = None) -> Game:
    count = _validate_value(_AGENT_COUNT, message.get("n_agents"), "n_agents")
    message = {"agent_policy_names": [_DEFAULT_POLICY_NAME] * count} | message
    observation_spaces, action_spaces = (
        # Older plugins send one space for all agents.
        [space] * count
        if isinstance(space := message.get(key), dict)
        else _get_list(message, key, count)
        for key in ("observation_space", "action_space")
    )
    spaces = list(zip(observation_spaces, action_spaces, strict=True))
    groups: dict[str, list[int]] = {}
    for agent, name in enumerate(_get_list(message, "agent_policy_names", count)):
        if not is_side_name(name):
            raise RingsparError(
                f"a policy name must be 1 to {limits.MAX_SIDE_NAME_LENGTH} printable characters,"
                f" got {describe_value(name)}"
            )
        groups.setdefault(name, []).append(agent)
        if spaces[agent] != spaces[first := groups[name][0]]:
            raise RingsparError(
                f"agents {first} and {agent} share the policy {name} and need equal spaces:"
                " give them different policy names"
            )
    if len(groups) > limits.MAX_SIDES:
        raise RingsparError(f"expected at most {limits.MAX_SIDES} policy names, got {len(groups)}")
    return Game(
        tuple(
            GameSide(name, tuple(agents), _parse_spaces(*spaces[agents[0]]))
            for name, agents in order_sides(groups, main_side).items()
        )
    )


class Reply(NamedTuple):
    """A `step` or a `reset` message."""

    observations: list[Floats]  # by side
    rewards: Floats  # by agent, like the following
    done: Bools
    infos: dict[int, dict[str, Any]]  # of the agents that are done


class GameCodec:
    def __init__(self, game: Game) -> None:
        self._sides, self._agent_count = game.sides, game.agent_count
        self._codecs = [ObservationCodec(side.spaces) for side in game.sides]

    def parse_reply(self, message: Message) -> Reply:
        count = self._agent_count
        entries, observations = _get_list(message, "obs", count), []
        for side, codec in zip(self._sides, self._codecs, strict=True):
            observations.append(rows := np.empty((len(side.agents), codec.size), np.float32))
            for leaf in codec.field_codecs:
                leaf.write_values(_read_field(entries, side.agents, leaf.field), rows)
            codec.check_finite(rows)
        if message["type"] == "reset":
            return Reply(observations, np.zeros(count, np.float32), np.zeros(count, np.bool_), {})
        rewards = _convert_to_floats(_get_list(message, "reward", count))
        if rewards is None or rewards.shape != (count,) or not np.isfinite(rewards).all():
            raise RingsparError("expected each reward to be a number that is finite as float32")
        done = _get_list(message, "done", count)
        if not all(flag in (False, True) for flag in done):
            raise RingsparError("expected each entry of done to be true or false")
        infos = _get_list(message, "info", count) if message.get("info") else [None] * count
        final_infos = {agent: _read_info(infos[agent]) for agent in range(count) if done[agent]}
        return Reply(observations, rewards, np.array(done, np.bool_), final_infos)

    def build_action_message(self, side_fields: Sequence[Sequence[Floats | Ints]]) -> Message:
        """For each side, the result of `ActionCodec.decode_fields`."""
        actions: list[dict[str | int, Any]] = [{} for _ in range(self._agent_count)]
        for side, arrays in zip(self._sides, side_fields, strict=True):
            for field, array in zip(side.spaces.action_fields, arrays, strict=True):
                for agent, value in zip(side.agents, array.tolist(), strict=True):
                    actions[agent][field.path[0]] = value
        return {"type": "action", "action": actions}


def _validate_value[T](adapter: TypeAdapter[T], value: Any, name: str) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        location = "".join(f"[{key!r:.60}]" for key in details["loc"][:2])
        actual = describe_value(details["input"])
        raise RingsparError(f"{name}{location}: {details['msg']}, got {actual}") from None


def _get_list(message: Message, key: str, count: int) -> list[Any]:
    if not isinstance(values := message.get(key), list) or len(values) != count:
        raise RingsparError(
            f"expected {key} to have an entry for each of {count} agents,"
            f" got {describe_value(values)}"
        )
    return values


def _parse_spaces(observation_space: Any, action_space: Any) -> Spaces:
    observations = _validate_value(_OBSERVATION_SPACE, observation_space, "observation_space")
    actions = _validate_value(_ACTION_SPACE, action_space, "action_space")
    fields = []
    for key, entry in sorted(observations.items()):
        shape = tuple(entry.size) if isinstance(entry.size, list) else (entry.size,)
        if entry.space == "box":
            fields.append(ObservationField(path=(key,), shape=shape))
        else:
            counts = (math.prod(shape),)
            fields.append(ObservationField(path=(key,), categories=counts, first_categories=(0,)))
    # They keep the game's order, in which the plugin reads an ONNX model's output.
    action_fields = [
        ActionField(path=(key,), shape=(entry.size,), dtype="float32")
        if entry.action_type == "continuous"
        else ActionField(path=(key,), categories=(entry.size,), first_categories=(0,))
        for key, entry in actions.items()
    ]
    action_size = sum(math.prod(field.shape) for field in action_fields)
    for kind, size, limit in (
        ("observation", sum(field.size for field in fields), limits.MAX_OBSERVATION_SIZE),
        ("action", action_size, limits.MAX_ACTION_SIZE),
    ):
        if not 0 < size <= limit:
            raise RingsparError(f"the {kind} has {size:,} elements, expected 1 to {limit:,}")
    size = sum(field.size for field in action_fields if not field.categories)
    try:
        return Spaces(
            fields=tuple(fields),
            action_shape=(size,),
            action_low=(-1.0,) * size,
            action_high=(1.0,) * size,
            action_fields=tuple(action_fields),
        )
    except ValidationError as error:
        raise RingsparError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def _read_field(entries: list[Any], agents: Sequence[int], field: ObservationField) -> Floats:
    """One field of these agents' observations. Its numbers may be flat or nested."""
    key = field.path[0]
    try:
        values = [entries[agent][key] for agent in agents]
        if "2d" in str(key) and isinstance(values[0], str):  # an image
            values = [np.frombuffer(bytes.fromhex(text), np.uint8) for text in values]
    except LookupError, TypeError, ValueError:
        raise RingsparError(f"expected each entry of obs to have a valid {key!r}") from None
    array, size = _convert_to_floats(values), math.prod(field.shape)
    if array is None or array.size != len(agents) * size:
        # A sensor that reports a varying number of values is the usual cause.
        unlike = (item for item in values if isinstance(item, list) and len(item) != size)
        actual = describe_value(next(unlike, values[0]))
        raise RingsparError(f"expected {field.label} to be {size} numbers, got {actual}")
    return array.reshape(len(agents), *field.shape)


def _convert_to_floats(values: list[Any]) -> Floats | None:
    try:
        with np.errstate(over="ignore"):  # the caller rejects infinity
            return np.array(values, np.float32)
    except TypeError, ValueError, OverflowError:
        return None


def _read_info(info: Any) -> dict[str, Any]:
    """Only the entries that a score uses."""
    if not isinstance(info, dict):
        return {}
    flags = {key: info[key] for key in SUCCESS_KEYS if info.get(key) in (False, True)}
    if (value := info.get(key := SUCCESS_KEYS[0])) is not None and key not in flags:
        actual = describe_value(value)
        raise RingsparError(f"expected info[{key!r}] to be true or false, got {actual}")
    return flags | {"metrics": read_metrics(info.get("metrics"))}
