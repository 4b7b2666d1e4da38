"""Rewrites weights for a new normalization state, so that the networks' outputs are preserved."""

from dataclasses import replace

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.core.layers import Dense
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.normalization import NormalizationState
from ringspar.policy.checkpoint import Checkpoint

# The logit of an atom outside the old support drops by this for each atom of distance, up to a
# limit from which learning can still raise it.
_LOGIT_DROP_PER_ATOM, _MAX_LOGIT_DROP = 4.0, 12.0
_MAX_INITIAL_LOGIT_DROP = 8.0


def renormalize_checkpoint(checkpoint: Checkpoint, new: NormalizationState) -> Checkpoint:
    old = checkpoint.normalization
    if old.version == 0:  # untrained weights have no outputs worth preserving
        return replace(checkpoint, normalization=new)
    spec = checkpoint.architecture
    weights, targets = checkpoint.weights.copy(), checkpoint.targets.copy()
    for flat in (weights, targets):
        _, *critics = networks = spec.create_layers(flat)
        for layers in networks:
            _rescale_inputs(layers[0], spec, old, new)
        if (old.value_min, old.value_max) != (new.value_min, new.value_max):
            for layers in critics:
                _resample_logits(layers[-1], spec.atoms, old, new)
    momentum = np.zeros_like(weights)  # the old one is in the old coordinates
    return replace(
        checkpoint, normalization=new, weights=weights, targets=targets, first_moment=momentum
    )


def set_initial_value(untrained: Checkpoint, value: float) -> Checkpoint:
    """Return a checkpoint whose critic predicts `value`, within about an atom, for any input."""
    low, high = untrained.normalization.value_min, untrained.normalization.value_max
    weights = untrained.weights.copy()
    atoms, spacing = np.linspace(low, high, untrained.architecture.atoms, retstep=True)
    distances = (atoms - np.clip(value, low, high)) / spacing
    for layers in untrained.architecture.create_layers(weights)[1:]:
        layers[-1].bias[: len(atoms)] = -np.minimum(distances**2 / 2, _MAX_INITIAL_LOGIT_DROP)
    return replace(untrained, weights=weights, targets=weights)


def build_interpolation(old_atoms: Doubles, new_atoms: Doubles) -> Doubles:
    """The matrix that maps a row of logits at `old_atoms` to one at `new_atoms`."""
    return np.array([np.interp(new_atoms, old_atoms, row) for row in np.eye(len(old_atoms))])


def _rescale_inputs(
    layer: Dense, spec: NetworkSpec, old: NormalizationState, new: NormalizationState
) -> None:
    old_mean, old_scale = spec.expand_normalization(old.observation_mean, old.observation_scale)
    new_mean, new_scale = spec.expand_normalization(new.observation_mean, new.observation_scale)
    input_weight = layer.weight[: spec.input_size]
    layer.bias += ((new_mean - old_mean) / old_scale) @ input_weight
    input_weight *= (new_scale / old_scale)[:, None]


def _resample_logits(
    layer: Dense, atom_count: int, old: NormalizationState, new: NormalizationState
) -> None:
    """Logits are linear in the parameters, so this interpolates log densities."""
    old_atoms = np.linspace(old.value_min, old.value_max, atom_count)
    new_atoms, spacing = np.linspace(new.value_min, new.value_max, atom_count, retstep=True)
    interpolation = build_interpolation(old_atoms, new_atoms)
    blocks = layer.parameters[0].reshape(-1, atom_count)
    blocks[:] = blocks @ interpolation
    distances = np.abs(new_atoms - new_atoms.clip(old.value_min, old.value_max)) / spacing
    layer.bias[:atom_count] -= np.minimum(_LOGIT_DROP_PER_ATOM * distances, _MAX_LOGIT_DROP)
