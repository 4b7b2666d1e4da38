"""A peer's deterministic policy in NumPy, with the same inference cost as ringspar's."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import safetensors.numpy

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Floats
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.spaces import Spaces

Layers = list[tuple[Floats, Floats]]  # each matrix, inputs by outputs, with its bias


@dataclass(frozen=True)
class Actor:
    """Implements the part of ringspar's Policy that evaluation uses.

    The last layer outputs the continuous elements, and then a logit or value for each choice.
    """

    spaces: Spaces
    layers: Layers
    activation: str
    is_squashed: bool  # PPO clips its actions; TD3 and SAC end in tanh
    observation_mean: Floats
    observation_scale: Floats
    observation_limit: float
    provenance = side = None
    is_stochastic = False

    @cached_property
    def spec(self) -> NetworkSpec:
        """For its action codec and its empty history."""
        return NetworkSpec(self.spaces, hidden=(), atoms=1)

    def compute_unit_actions(
        self, flat_observations: Floats, masks: Bools | None = None, rng: object = None
    ) -> Floats:
        activations = (flat_observations - self.observation_mean) / self.observation_scale
        activations = _clip_values(activations, self.observation_limit)
        *hidden, (head, head_bias) = self.layers
        for matrix, bias in hidden:
            activations = activations @ matrix + bias
            activations = (
                np.tanh(activations) if self.activation == "tanh" else np.maximum(activations, 0)
            )
        actions = select_choices(self.spec.action_codec, activations @ head + head_bias, masks)
        continuous = actions[:, : self.spaces.continuous_size]
        continuous[:] = np.tanh(continuous) if self.is_squashed else _clip_values(continuous, 1)
        return actions

    def to_bytes(self) -> bytes:
        header = {
            "spaces": self.spaces.model_dump(),
            "activation": self.activation,
            "is_squashed": self.is_squashed,
            "observation_limit": self.observation_limit,
        }
        tensors = {
            "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
            "observation_mean": self.observation_mean,
            "observation_scale": self.observation_scale,
        }
        for index, (matrix, bias) in enumerate(self.layers):
            tensors[f"layer{index}"] = np.ascontiguousarray(np.vstack([matrix, bias]))
        return safetensors.numpy.save(tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.numpy.load(data)
        header = json.loads(tensors.pop("header").tobytes())
        header["spaces"] = Spaces(**header["spaces"])
        layer_count = sum(name.startswith("layer") for name in tensors)
        layers = [tensors.pop(f"layer{index}") for index in range(layer_count)]
        return cls(layers=[(layer[:-1], layer[-1]) for layer in layers], **header, **tensors)


def select_choices(codec: ActionCodec, outputs: Floats, masks: Bools | None = None) -> Floats:
    """Replace the scores that follow the continuous elements with each branch's argmax."""
    if not codec.branch_count:
        return outputs
    choices = codec.select_choices(outputs[:, codec.continuous_size :], masks)
    return np.concatenate([outputs[:, : codec.continuous_size], choices], 1, dtype=np.float32)


def _clip_values(values: Floats, limit: float) -> Floats:
    return np.minimum(np.maximum(values, -limit), limit)  # np.clip costs twice as much
