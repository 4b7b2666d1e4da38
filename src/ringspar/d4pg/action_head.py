"""The actor's action head and the critic's choice head in PyTorch. Tensors are [..., batch].

The critic's logits are a base block plus, for each branch, the block of the chosen category. So one
pass gives the value of every choice, with the other branches and the continuous action held fixed.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ringspar.core.arrays import Floats
from ringspar.core.network_spec import NetworkSpec
from ringspar.d4pg import losses
from ringspar.d4pg.scalars import Scalar, add_scaled


class ActionSample(NamedTuple):
    continuous: Tensor
    choices: Tensor | None  # one-hot, [branches, categories, batch]
    means: Tensor
    deviations: Tensor | None = None  # of a stochastic actor, with its standard normal `noise`
    noise: Tensor | None = None
    logits: Tensor | None = None  # shaped like `choices`, and -inf where masked


class ActionHead:
    def __init__(self, spec: NetworkSpec, device: str, seed: int) -> None:
        codec = spec.action_codec
        self._atoms, self._size = spec.atoms, codec.continuous_size
        self._is_stochastic, self._rng = spec.is_stochastic, np.random.default_rng(seed)
        self.has_choices = codec.branch_count > 0
        self._mask_indices = torch.tensor(codec.mask_indices, device=device)
        self._is_choice = torch.tensor(codec.is_choice, device=device)[:, :, None]

    def sample_noise(self, batch_size: int) -> tuple[Floats | None, Floats | None]:
        """For `sample_actions`. It is drawn on the host, so that it is the same on any device."""
        if not self._is_stochastic:
            return None, None
        normal = self._rng.standard_normal((self._size, batch_size))
        gumbel = self._rng.gumbel(size=(*self._mask_indices.shape, batch_size))
        return normal.astype(np.float32), gumbel.astype(np.float32)

    def sample_actions(
        self,
        outputs: Tensor,
        masks: Tensor | None,
        normal_noise: Floats | Tensor | None = None,
        gumbel_noise: Floats | Tensor | None = None,
    ) -> ActionSample:
        """What Policy does with the actor's `outputs`."""
        if masks is None and not self._is_stochastic:
            return ActionSample(outputs.tanh(), None, outputs)
        preactivations = means = outputs[: self._size]
        deviations = noise = logits = choices = None
        if self._is_stochastic:
            deviations = 1 + outputs[self._size : 2 * self._size].tanh()
            noise = torch.as_tensor(normal_noise)
            preactivations = means.addcmul(deviations, noise)
        if masks is not None:
            is_allowed = self._pad_branches(masks) > 0
            logits = outputs[-self._mask_indices.numel() :].view(is_allowed.shape)
            scores = logits = logits.where(is_allowed, -torch.inf)
            if self._is_stochastic:
                scores = logits + torch.as_tensor(gumbel_noise)
            # max is several times as fast as argmax along this axis.
            indices = scores.max(1, keepdim=True).indices
            choices = torch.zeros_like(logits).scatter_(1, indices, 1)
        return ActionSample(preactivations.tanh(), choices, means, deviations, noise, logits)

    def split_actions(self, one_hot_actions: Tensor) -> tuple[Tensor, Tensor | None]:
        """Stored actions as `continuous` and `choices`."""
        if not self.has_choices:
            return one_hot_actions, None
        return one_hot_actions[: self._size], self._pad_branches(one_hot_actions[self._size :])

    def select_logits(self, critic_outputs: Tensor, choices: Tensor | None) -> Tensor:
        if choices is None:
            return critic_outputs
        blocks = critic_outputs.view(-1, self._atoms, critic_outputs.shape[1])
        return blocks[0] + (blocks[1:] * choices.flatten(0, 1)[:, None]).sum(0)

    def expand_logit_gradient(self, gradient: Tensor, choices: Tensor | None) -> Tensor:
        """The backward pass of `select_logits`."""
        if choices is None:
            return gradient
        return torch.cat([gradient, (choices.flatten(0, 1)[:, None] * gradient).flatten(0, 1)])

    def compute_choice_values(
        self, critic_outputs: Tensor, logits: Tensor, choices: Tensor, atoms: Tensor
    ) -> Tensor:
        """The value of each choice in place of its branch's entry in `choices`."""
        blocks = critic_outputs[self._atoms :].view(*choices.shape[:2], self._atoms, -1)
        other_terms = logits - (blocks * choices[:, :, None]).sum(1, keepdim=True)
        return ((other_terms + blocks).softmax(2) * atoms).sum(2)

    def compute_continuous_gradient(
        self, sample: ActionSample, action_gradient: Tensor, kl_weight: Scalar
    ) -> Tensor:
        """Backpropagate the actor loss from the action to the actor's outputs."""
        actions = sample.continuous
        gradient = action_gradient.addcmul(action_gradient, actions * actions, value=-1)
        if sample.deviations is None or sample.noise is None:
            return add_scaled(gradient, sample.means, kl_weight)
        deviation_gradient = losses.compute_deviation_gradient(
            sample.deviations, gradient * sample.noise, kl_weight
        )
        return torch.cat([add_scaled(gradient, sample.means, kl_weight), deviation_gradient])

    def _pad_branches(self, flat: Tensor) -> Tensor:
        return flat[self._mask_indices] * self._is_choice
