"""The layers of the actor and the critic, and their layout in one flat vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, PositiveInt

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Floats
from ringspar.core.layers import LAYER_TYPES, Dense, Layer, OutputDense, ReLU, Shape
from ringspar.core.spaces import Spaces


def check_layer_names(hidden: tuple[int | str, ...]) -> tuple[int | str, ...]:
    for index, entry in enumerate(hidden):
        # Renormalization rewrites the first layer, which must therefore be dense.
        names = sorted(LAYER_TYPES) if index else []
        if isinstance(entry, str) and entry not in names:
            expected = " or ".join(["a width", *names])
            raise ValueError(f"hidden[{index}] must be {expected}, got {entry!r:.60}")
    return hidden


# A width is a dense layer followed by ReLU. A name is a key of LAYER_TYPES.
HiddenLayers = Annotated[tuple[PositiveInt | str, ...], AfterValidator(check_layer_names)]


def get_widths(hidden: HiddenLayers) -> list[int]:
    return [entry for entry in hidden if isinstance(entry, int)]


def split_matrices[Vector: Any](flat: Vector, shapes: Sequence[Shape]) -> list[Vector]:
    """Return views of consecutive matrices in a NumPy array or PyTorch tensor."""
    matrices, start = [], 0
    for rows, columns in shapes:
        matrices.append(flat[start : start + rows * columns].reshape(rows, columns))
        start += rows * columns
    return matrices


class SequentialSpec:
    """One network's layers. The first and last are dense.

    Its inputs are concatenated, and followed by a one-hot vector of `side_count` elements.
    """

    def __init__(
        self, input_sizes: list[int], hidden: HiddenLayers, output_size: int, side_count: int = 0
    ) -> None:
        layers: list[tuple[type[Layer], int, int]] = []
        width, self.side_count = sum(input_sizes) + side_count, side_count
        for entry in check_layer_names(hidden):
            if isinstance(entry, str):
                layers.append((LAYER_TYPES[entry], width, width))
            else:
                layers += [(Dense, width, entry), (ReLU, entry, entry)]
                width = entry
        layers.append((OutputDense, width, output_size))
        self._layers = [(cls, cls.get_parameter_shapes(*sizes)) for cls, *sizes in layers]
        self.input_sizes, self.output_sizes = input_sizes, [size for _, _, size in layers]
        self.parameter_shapes = [shape for _, shapes in self._layers for shape in shapes]
        self.size = sum(rows * columns for rows, columns in self.parameter_shapes)

    def create_layers(self, flat: Any) -> list[Any]:
        """Return the layers, whose parameters are views of `flat`."""
        matrices = iter(split_matrices(flat, self.parameter_shapes))
        return [cls(*islice(matrices, len(shapes))) for cls, shapes in self._layers]

    def select_side(self, flat: Floats, side_index: int) -> Floats:
        """The parameters of the network without side inputs that acts as this side."""
        if not self.side_count:
            return flat
        (matrix,) = split_matrices(flat, self.parameter_shapes[:1])
        input_count = sum(self.input_sizes)
        bias = matrix[-1] + matrix[input_count + side_index]
        return np.concatenate([matrix[:input_count], bias, flat[matrix.size :]], axis=None)


@dataclass(frozen=True)
class NetworkSpec:
    """The flat vector holds the actor's parameters, then each critic's."""

    spaces: Spaces
    hidden: HiddenLayers
    atoms: int
    history_length: int = 0
    is_stochastic: bool = False
    critic_count: int = 1
    side_count: int = 0  # of the sides that share the weights, if an input distinguishes them

    @cached_property
    def action_codec(self) -> ActionCodec:
        return ActionCodec(self.spaces)

    @cached_property
    def history_shape(self) -> Shape:
        """For each earlier step, newest first: the observation, the one-hot action and a 1."""
        action_size = self.spaces.continuous_size + self.action_codec.choice_count
        return self.history_length, self.spaces.observation_size + action_size + 1

    @cached_property
    def input_size(self) -> int:
        return self.spaces.observation_size + math.prod(self.history_shape)

    @cached_property
    def actor(self) -> SequentialSpec:
        """It outputs continuous means, their deviations if it is stochastic, and padded logits."""
        continuous_size = self.spaces.continuous_size * (1 + self.is_stochastic)
        output_size = continuous_size + self.action_codec.is_choice.size
        return SequentialSpec([self.input_size], self.hidden, output_size, self.side_count)

    @cached_property
    def critic(self) -> SequentialSpec:
        """It outputs blocks of `atoms` logits: a base, and a term for each padded choice."""
        output_size = self.atoms * (1 + self.action_codec.is_choice.size)
        input_sizes = [self.input_size, self.spaces.continuous_size]
        return SequentialSpec(input_sizes, self.hidden, output_size, self.side_count)

    def expand_normalization(self, mean: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """From an observation's to an input's, in which earlier observations are differences."""
        history_scale = np.ones(self.history_shape, np.float32)
        history_scale[:, : len(scale)] = scale
        return np.pad(mean, (0, history_scale.size)), np.append(scale, history_scale)

    @property
    def size(self) -> int:
        return self.actor.size + self.critic_count * self.critic.size

    def split_vector[Vector: Any](self, flat: Vector) -> tuple[Vector, Vector]:
        """Return views of the actor's part and the critics'."""
        return flat[: self.actor.size], flat[self.actor.size :]

    def split_critics[Vector: Any](self, flat: Vector) -> list[Vector]:
        return list(self.split_vector(flat)[1].reshape(self.critic_count, -1))

    def create_layers(self, flat: Any) -> list[list[Any]]:
        """The actor's layers, and then each critic's."""
        critics = map(self.critic.create_layers, self.split_critics(flat))
        return [self.actor.create_layers(self.split_vector(flat)[0]), *critics]

    def create_initial_weights(self, seed: int) -> Floats:
        rng, weights = np.random.default_rng(seed), np.zeros(self.size, dtype=np.float32)
        for layer in chain(*self.create_layers(weights)):
            layer.initialize(rng)
        return weights
