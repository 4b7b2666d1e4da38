"""Copies another run's weights into a new run's networks, so that the policy is preserved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ringspar.core.arrays import Doubles, Floats, Ints
from ringspar.core.layers import Dense, Layer, RMSNorm
from ringspar.core.network_spec import NetworkSpec, get_widths
from ringspar.core.normalization import NormalizationState
from ringspar.core.space_matching import ABSENT, check_actions, match_observations
from ringspar.d4pg.renormalization import build_interpolation
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint, join_checkpoints

_NEW_UNIT_SCALE = 1e-3  # before rms_norm, where a new unit changes the other units' outputs
_NEW_DEVIATION_BIAS = -1.5  # a deviation of 0.1, for a source that did not sample its actions


def transfer_checkpoint(source: Checkpoint, untrained: Checkpoint) -> tuple[Checkpoint, list[str]]:
    """Return the new run's initial state, and a warning for each way that its policy differs."""
    parts, warnings = [], []
    for index, part in enumerate(untrained.parts):
        if not (match := _find_source_part(source, part, is_main=index == 0)):
            warnings += [
                f"the source has no side {side}; it starts untrained" for side in part.sides
            ]
            parts.append(replace(part, provenance=source.provenance))
            continue
        source_part, matched_side = match
        label = f"side {matched_side} of the source" if matched_side else "the source"
        if len(part.sides) > 1 and not source_part.policy().can_play_any_side:
            warnings += [
                f"side {side} shares its weights with {matched_side}, and starts from that policy"
                for side in part.sides
                if side not in source_part.sides
            ]
        if matched_side and not part.architecture.side_count:
            source_part = source_part.select_side(matched_side)
        try:
            part, changes = _transfer_part(source_part, part, matched_side)
        except RingsparError as error:
            raise RingsparError(f"cannot start from {label}: {error}") from None
        warnings += [f"compared with {label}, {change}" for change in changes]
        parts.append(replace(part, provenance=source.provenance))
    if not any(part.inherited_updates for part in parts):
        expected = " or ".join(untrained.trained_sides)
        actual = " and ".join(source.trained_sides)
        raise RingsparError(f"the source must have a policy for side {expected}, got {actual}")
    return join_checkpoints(parts), warnings


def _find_source_part(
    source: Checkpoint, part: Checkpoint, *, is_main: bool
) -> tuple[Checkpoint, str | None] | None:
    """With the side that matched, by name. Where either game has only one, the main sides match."""
    for side in part.sides:
        for source_part in source.parts:
            if side in source_part.sides:
                return source_part, side
    has_sides = source.sides and part.sides
    is_match = source.policy().can_play_any_side if has_sides else is_main
    return (source.parts[0], next(iter(source.sides), None)) if is_match else None


def _transfer_part(
    source: Checkpoint, untrained: Checkpoint, default_side: str | None
) -> tuple[Checkpoint, list[str]]:
    old, new = source.architecture, untrained.architecture
    _check_hidden_layers(old, new)
    columns, warnings = match_observations(old.spaces, new.spaces)
    warnings += check_actions(old.spaces, new.spaces)
    if new.history_length < old.history_length:
        warnings.append(f"the history lacks {old.history_length - new.history_length} steps")
    inputs = _match_inputs(old, new, columns)
    actions = old.input_size + np.arange(new.spaces.continuous_size)
    side_rows = np.full(new.side_count, ABSENT)
    if old.side_count:
        names = (side if side in source.sides else str(default_side) for side in untrained.sides)
        side_rows = old.input_size + np.array([source.sides.index(name) for name in names])
    actor_rows = np.append(inputs, side_rows)
    side_rows = np.where(side_rows == ABSENT, ABSENT, side_rows + len(actions))
    critic_rows = np.concatenate([inputs, actions, side_rows])

    weights = untrained.weights.copy()
    actor, *critics = new.create_layers(weights)
    # The source's policy is its target actor. Its newest actor scores lower.
    source_actor, *source_critics = old.create_layers(source.targets)
    _copy_network(source_actor, actor, actor_rows, _map_actor_outputs(old, new))
    if new.is_stochastic and not old.is_stochastic:
        size = new.spaces.continuous_size
        actor[-1].bias[size : 2 * size] = _NEW_DEVIATION_BIAS
    for index, critic in enumerate(critics):
        if source.has_critic:
            source_critic = source_critics[index % len(source_critics)]
            _copy_network(source_critic, critic, critic_rows, _map_critic_outputs(old, new))
        critic[0].weight[critic_rows == ABSENT] = 0  # the scale of these inputs is not known yet

    state = source.normalization
    mean = _select_columns(state.observation_mean, columns, 0)
    scale = _select_columns(state.observation_scale, columns, 1)
    checkpoint = replace(
        untrained,
        normalization=NormalizationState(0, mean, scale, state.value_min, state.value_max),
        weights=weights,
        targets=weights.copy(),
        inherited_updates=source.inherited_updates + source.updates,
    )
    return checkpoint, warnings


def _check_hidden_layers(old: NetworkSpec, new: NetworkSpec) -> None:
    old_types, new_types = (
        [entry if isinstance(entry, str) else None for entry in spec.hidden] for spec in (old, new)
    )
    widths = zip(get_widths(old.hidden), get_widths(new.hidden), strict=False)
    if old_types != new_types or any(before > after for before, after in widths):
        raise RingsparError(
            f"agent.hidden must be {list(old.hidden)} or have wider layers, got {list(new.hidden)}"
        )


def _match_inputs(old: NetworkSpec, new: NetworkSpec, columns: Ints) -> Ints:
    """For each input of `new`, its index among those of `old`."""
    old_size, old_step_size = old.spaces.observation_size, old.history_shape[1]
    step = np.append(columns, np.arange(old_size, old_step_size))
    steps = [
        np.where((step == ABSENT) | (age >= old.history_length), ABSENT, offset + step)
        for age in range(new.history_length)
        for offset in [old_size + age * old_step_size]
    ]
    return np.concatenate([columns, *steps])


def _map_actor_outputs(old: NetworkSpec, new: NetworkSpec) -> Doubles:
    """A matrix from the old outputs to the new. Only the deviations can be added or removed."""
    size, identity = new.spaces.continuous_size, np.eye(old.actor.output_sizes[-1])
    if old.is_stochastic == new.is_stochastic:
        return identity
    if new.is_stochastic:
        return np.insert(identity, [size] * size, 0, axis=1)
    return np.delete(identity, slice(size, 2 * size), axis=1)


def _map_critic_outputs(old: NetworkSpec, new: NetworkSpec) -> Doubles | None:
    """For another atom count, a matrix that interpolates each block of logits."""
    if old.atoms == new.atoms:
        return None
    return build_interpolation(np.linspace(0, 1, old.atoms), np.linspace(0, 1, new.atoms))


def _copy_network(
    old_layers: Sequence[Layer], new_layers: Sequence[Layer], rows: Ints, output_map: Doubles | None
) -> None:
    """`rows` has each new input's old index. New inputs and units have no effect on the outputs."""
    gain, previous = 1.0, None
    for old, new in zip(old_layers, new_layers, strict=True):
        if isinstance(old, Dense) and isinstance(new, Dense):
            matrix = np.vstack([gain * _select_columns(old.weight.T, rows, 0).T, old.bias])
            if new is new_layers[-1] and output_map is not None:
                blocks = matrix.reshape(len(matrix), -1, len(output_map))
                matrix = (blocks @ output_map).reshape(len(matrix), -1)
            if new is new_layers[0]:
                new.weight[rows == ABSENT] = 0
            width, new_width = matrix.shape[1], len(new.bias)
            new.parameters[0][:, :width] = matrix
            rows = np.append(np.arange(width), np.full(new_width - width, ABSENT))
            gain, previous = 1.0, new
        elif isinstance(new, RMSNorm) and previous:
            # The mean square is over more units. Larger inputs restore it, and `gain` undoes that.
            gain = float(np.mean(rows != ABSENT) ** 0.5)
            previous.parameters[0][:] *= np.where(rows == ABSENT, _NEW_UNIT_SCALE, 1 / gain)
            previous = None
        for before, after in zip(old.parameters, new.parameters, strict=True):
            if not isinstance(new, Dense):
                if before.shape != after.shape:
                    raise RingsparError(f"a {type(new).__name__} layer cannot change its width")
                after[:] = before


def _select_columns(values: Floats, indices: Ints, default: float) -> Floats:
    return np.where(indices == ABSENT, np.float32(default), values[..., indices])
