"""Converts the policy service's messages, for the service and for its client."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Floats
from ringspar.core.codec import ObservationCodec
from ringspar.core.limits import MAX_MESSAGE_BYTES, MAX_OBSERVATIONS_PER_CALL
from ringspar.core.spaces import ActionField, ObservationField, Spaces
from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy
from ringspar.rpc.fields import copy_fields
from ringspar.v1 import policy_pb2

_FRAMING_BYTES = 16  # more than protobuf spends on the tags and lengths around one array


def get_max_batch_size(spaces: Spaces, state_size: int = 0) -> int:
    """The observations whose response fits in a message, as does their request if it has states."""
    row_bytes = 8 * spaces.action_size + _count_framing_bytes(spaces.action_fields)
    if state_size:
        value_count = sum(math.prod(field.shape) for field in spaces.fields)
        request_bytes = 8 * value_count + _count_framing_bytes(spaces.fields)
        request_bytes += 4 * sum(spaces.branch_sizes)
        row_bytes = max(row_bytes, request_bytes) + 4 * state_size + 2 * _FRAMING_BYTES
    return min(MAX_MESSAGE_BYTES // row_bytes, MAX_OBSERVATIONS_PER_CALL)


def build_description(policy: Policy, policy_version: str) -> policy_pb2.Description:
    spaces = policy.spaces
    if not (max_batch_size := get_max_batch_size(spaces, policy.state_size)):
        raise RingsparError(
            f"a state of {policy.state_size} numbers does not fit in a message of"
            f" {MAX_MESSAGE_BYTES} bytes: train with a lower agent.history_length"
        )
    names = [field.name for field in spaces.action_fields]
    if len(set(names)) < len(names):
        name = max(names, key=names.count)
        raise RingsparError(f"two action fields are both named {name!r}: rename a key")
    return copy_fields(
        policy_pb2.Description,
        spaces,
        fields=[_encode_field(policy_pb2.ObservationField, field) for field in spaces.fields],
        action_fields=[
            _encode_field(policy_pb2.ActionField, field) for field in spaces.action_fields
        ],
        action_repeat=spaces.action_repeat if spaces.action_repeat > 1 else 0,
        state_size=policy.state_size,
        is_stochastic=policy.is_stochastic,
        max_batch_size=max_batch_size,
        policy_version=policy_version,
    )


def parse_spaces(description: policy_pb2.Description) -> Spaces:
    return copy_fields(
        Spaces,
        description,
        fields=[_decode_field(ObservationField, field) for field in description.fields],
        action_fields=[_decode_field(ActionField, field) for field in description.action_fields],
        action_repeat=description.action_repeat or 1,
    )


def build_request(codec: ObservationCodec, rows: Floats) -> policy_pb2.ActRequest:
    request = policy_pb2.ActRequest()
    observations = [request.observations.add() for _ in rows]
    for leaf in codec.field_codecs:
        name = leaf.field.name
        for observation, values in zip(observations, leaf.read_values(rows).tolist(), strict=True):
            observation.fields[name].values.extend(values)
    return request


def parse_observations(codec: ObservationCodec, request: policy_pb2.ActRequest) -> Floats:
    """The request's observations, flat and finite."""
    names = [leaf.field.name for leaf in codec.field_codecs]
    batch = [_get_field_values(observation, names) for observation in request.observations]
    rows = np.empty((len(batch), codec.size), np.float32)
    for name, leaf in zip(names, codec.field_codecs, strict=True):
        expected = math.prod(leaf.field.shape)
        for index, fields in enumerate(batch):
            if len(fields[name]) != expected:
                raise RingsparError(
                    f"expected {expected} numbers for {name!r}, "
                    f"got {len(fields[name])} in observations[{index}]"
                )
        values = np.array([fields[name] for fields in batch])
        with np.errstate(over="ignore"):  # an overflow is rejected below
            leaf.write_values(values.reshape(len(batch), *leaf.field.shape), rows)
    codec.check_finite(rows)
    return rows


def parse_masks(spaces: Spaces, request: policy_pb2.ActRequest) -> Floats | None:
    """An omitted optional mask allows every choice. `Policy.step` validates the values."""
    masks = [observation.action_mask for observation in request.observations]
    if not (spaces.has_separate_mask or any(masks)):
        return None
    size = sum(spaces.branch_sizes)
    default = [] if spaces.has_separate_mask else [1.0] * size
    advice = "send 1 or 0 for each choice of each discrete element"
    return _stack_arrays([mask[:] or default for mask in masks], size, "action_mask", advice)


def parse_states(state_size: int, request: policy_pb2.ActRequest) -> Floats:
    states = [observation.state for observation in request.observations]
    if not (state_size or any(states)):
        return np.empty((len(states), 0), np.float32)
    advice = "send zeros at an episode's start, and then the last next state"
    return _stack_arrays([state[:] for state in states], state_size, "state", advice)


def build_response(
    codec: ActionCodec, unit_actions: Floats, next_states: Floats, policy_version: str
) -> policy_pb2.ActResponse:
    response, count = policy_pb2.ActResponse(policy_version=policy_version), len(unit_actions)
    if codec.fields:
        actions = [response.actions_by_field.add() for _ in range(count)]
        for field, array in zip(codec.fields, codec.decode_fields(unit_actions), strict=True):
            name, rows = field.name, array.astype(np.float64).reshape(count, -1).tolist()
            for action, values in zip(actions, rows, strict=True):
                action.fields[name].values.extend(values)
    else:
        for values in codec.decode_actions(unit_actions).reshape(count, -1).tolist():
            response.actions.add(values=values)
    if next_states.size:
        for values in next_states.tolist():
            response.next_states.add(values=values)
    return response


def parse_actions(
    spaces: Spaces,
    codec: ActionCodec,
    response: policy_pb2.ActResponse,
    batch_shape: tuple[int, ...],
) -> Any:
    """Return what `ActionCodec.decode_actions` returned in the service."""
    if not codec.fields:
        rows = [action.values[:] for action in response.actions]
        return np.array(rows, spaces.action_dtype).reshape(batch_shape + spaces.action_shape)
    arrays = []
    for field in codec.fields:
        name = field.name
        rows = [action.fields[name].values[:] for action in response.actions_by_field]
        arrays.append(np.array(rows, field.dtype).reshape(batch_shape + field.shape))
    return codec.nest_fields(arrays)


def _count_framing_bytes(fields: Sequence[ObservationField]) -> int:
    """For one observation or action, whose fields are map entries."""
    return _FRAMING_BYTES + sum(len(field.name.encode()) + 2 * _FRAMING_BYTES for field in fields)


def _encode_field[T](message_type: Callable[..., T], field: ObservationField) -> T:
    path = [{"key" if isinstance(step, str) else "index": step} for step in field.path]
    return copy_fields(message_type, field, path=path)


def _decode_field[T](
    field_type: Callable[..., T], field: policy_pb2.ObservationField | policy_pb2.ActionField
) -> T:
    path = [step.key if step.HasField("key") else step.index for step in field.path]
    return copy_fields(field_type, field, path=path)


def _stack_arrays(arrays: list[list[float]], size: int, name: str, advice: str) -> Floats:
    for index, array in enumerate(arrays):
        if len(array) != size:
            raise RingsparError(
                f"expected {size} numbers for {name}, got {len(array)} in observations[{index}]:"
                f" {advice if size else 'this policy takes none'}"
            )
    return np.array(arrays, np.float32)


def _get_field_values(
    observation: policy_pb2.Observation, names: list[str]
) -> dict[str, list[float]]:
    if len(names) == 1 and not observation.fields:
        return {names[0]: observation.values[:]}
    if observation.values or set(observation.fields) != set(names):
        field_names = sorted(observation.fields)
        actual = "a flat list of values" if observation.values else f"{field_names!r:.200}"
        raise RingsparError(f"expected the fields {names!r:.400}, got {actual}")
    return {name: observation.fields[name].values[:] for name in names}
