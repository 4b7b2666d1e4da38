"""Behaviour cloning: fits a stochastic policy to a recording's actions, by maximum likelihood.

It runs in the client, which imports no PyTorch.
"""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Bools, Floats
from ringspar.core.network_spec import NetworkSpec, split_matrices
from ringspar.core.provenance import Provenance
from ringspar.policy.history import push_history, stack_history
from ringspar.policy.inference import Policy
from ringspar.recordings.recording import Recording, Trajectory

_HIDDEN = (64, 64)
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 128, 2e-3, 0.1
_MAX_UPDATES, _VALIDATION_INTERVAL, _MAX_STALE_VALIDATIONS = 4000, 10, 40
_VALIDATION_STRIDE, _MAX_VALIDATION_ROWS = 5, 1024  # every fifth trajectory is held out
_MAX_UNIT_ACTION = 0.995  # the inverse of tanh is infinite at 1
_MIN_DEVIATION = 1e-3


class _Examples(NamedTuple):
    inputs: Floats  # normalized
    masks: Bools
    actions: Floats

    def select_rows(self, rows: slice | np.ndarray) -> _Examples:
        return _Examples(self.inputs[rows], self.masks[rows], self.actions[rows])


def fit_imitation(recording: Recording, history_length: int = 0) -> Policy:
    """Held-out games select the update count, and the result is then fitted to all games."""
    spec = NetworkSpec(recording.spaces, _HIDDEN, 1, history_length, is_stochastic=True)
    trajectories = recording.trajectories
    observations = np.concatenate([item.observations[:-1] for item in trajectories], dtype=float)
    mean, deviation = observations.mean(0), observations.std(0)
    # A rare value would otherwise dominate the inputs.
    scale = np.maximum(deviation, np.ptp(observations, axis=0) / 2)
    normalization = mean.astype(np.float32), np.where(scale > 1e-6, scale, 1).astype(np.float32)
    examples = _build_examples(spec, trajectories, *spec.expand_normalization(*normalization))
    lengths = [len(item.actions) for item in trajectories]
    groups = np.arange(len(lengths)).repeat(lengths)
    if len(lengths) < _VALIDATION_STRIDE:  # too few to hold out whole ones
        groups = np.arange(len(groups))
    update_count = _select_update_count(spec, examples, groups % _VALIDATION_STRIDE == 1)
    weights = next(islice(_iterate_updates(spec, examples), update_count - 1, None))
    provenance = Provenance(updates=update_count, trained=True, side=recording.side)
    return Policy(spec.spaces, _HIDDEN, *normalization, weights, provenance, history_length, True)


def _build_examples(
    spec: NetworkSpec, trajectories: Sequence[Trajectory], mean: Floats, scale: Floats
) -> _Examples:
    inputs = []
    for observations, _, actions, _, _ in trajectories:
        history = np.zeros(spec.history_shape, np.float32)
        one_hot_actions = spec.action_codec.encode_one_hot(actions)
        for observation, action in zip(observations[:-1], one_hot_actions, strict=True):
            inputs.append(stack_history(history, observation))
            history = push_history(history, observation, action)
    masks = np.concatenate([item.masks[:-1] for item in trajectories])
    actions = np.concatenate([item.actions for item in trajectories])
    return _Examples((np.array(inputs) - mean) / scale, masks, actions)


def _select_update_count(spec: NetworkSpec, examples: _Examples, is_held_out: Bools) -> int:
    if not is_held_out.any():
        return _VALIDATION_INTERVAL
    stride = -(-np.count_nonzero(is_held_out) // _MAX_VALIDATION_ROWS)
    held_out = examples.select_rows(is_held_out.nonzero()[0][::stride])
    updates, losses = _iterate_updates(spec, examples.select_rows(~is_held_out)), []
    for weights in islice(updates, _VALIDATION_INTERVAL - 1, _MAX_UPDATES, _VALIDATION_INTERVAL):
        losses.append(compute_loss(spec, weights, *held_out)[0])
        if len(losses) - np.argmin(losses) > _MAX_STALE_VALIDATIONS:
            break
    return _VALIDATION_INTERVAL * (int(np.argmin(losses)) + 1)


def _iterate_updates(spec: NetworkSpec, examples: _Examples) -> Iterator[Floats]:
    """AdamW. It yields the same array after each update."""
    rng, weights = np.random.default_rng(0), spec.split_vector(spec.create_initial_weights(0))[0]
    first_moment, second_moment = np.zeros((2, len(weights)), np.float32)
    for update in count(1):
        batch = examples.select_rows(rng.integers(len(examples.inputs), size=_BATCH_SIZE))
        _, gradient = compute_loss(spec, weights, *batch)
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        root = np.sqrt(second_moment / (1 - 0.99**update)) + 1e-8
        step = first_moment / (1 - 0.9**update) / root + _WEIGHT_DECAY * weights
        weights -= _LEARNING_RATE * step
        yield weights


def compute_loss(
    spec: NetworkSpec, weights: Floats, inputs: Floats, masks: Bools, actions: Floats
) -> tuple[float, Floats]:
    """The mean negative log-likelihood, and its gradient. The hidden layers must be widths."""
    matrices, activations = split_matrices(weights, spec.actor.parameter_shapes), [inputs]
    for matrix in matrices[:-1]:
        activations.append(np.maximum(activations[-1] @ matrix[:-1] + matrix[-1], 0))
    outputs = activations[-1] @ matrices[-1][:-1] + matrices[-1][-1]
    loss, gradient = _compute_output_loss(spec, outputs, masks, actions)
    gradient /= len(inputs)
    parts = []
    for matrix, values in zip(matrices[::-1], activations[::-1], strict=True):
        parts += [gradient.sum(0), values.T @ gradient]
        gradient = gradient @ matrix[:-1].T
        gradient *= values > 0
    return loss / len(inputs), np.concatenate(parts[::-1], axis=None)


def _compute_output_loss(
    spec: NetworkSpec, outputs: Floats, masks: Bools, actions: Floats
) -> tuple[float, Floats]:
    """Summed over the rows, for the distribution from which `Policy` samples."""
    codec, size = spec.action_codec, spec.spaces.continuous_size
    means, spreads, logits = np.split(outputs, [size, 2 * size], axis=1)
    targets = np.arctanh(actions[:, :size].clip(-_MAX_UNIT_ACTION, _MAX_UNIT_ACTION))
    squashed = np.tanh(spreads)
    deviations = 1 + squashed + _MIN_DEVIATION
    errors = (means - targets) / deviations
    loss = (errors**2 / 2 + np.log(deviations)).sum()
    gradients = [errors / deviations, (1 - errors**2) * (1 - squashed**2) / deviations]
    if codec.branch_count:
        is_allowed = codec.is_choice & masks[:, codec.mask_indices]
        logits = np.where(is_allowed, logits.reshape(is_allowed.shape), -np.inf)
        logits -= logits.max(-1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
        is_chosen = actions[:, size:, None] == np.arange(logits.shape[-1])
        loss -= logits[is_chosen].sum()
        gradients.append((np.exp(logits) - is_chosen).reshape(len(outputs), -1))
    return float(loss), np.concatenate(gradients, axis=1)
