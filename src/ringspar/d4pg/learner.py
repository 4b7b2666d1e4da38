"""The D4PG update: from a batch to a flat gradient, and from a gradient to new weights."""

import hashlib
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ringspar.config.model import AgentConfig
from ringspar.core.arrays import Bools, Floats
from ringspar.core.jit import compile_cached
from ringspar.core.network_spec import NetworkSpec, get_widths
from ringspar.core.normalization import NormalizationState
from ringspar.d4pg import losses, warm_start
from ringspar.d4pg.action_head import ActionHead, ActionSample
from ringspar.d4pg.cuda_graphs import GraphRunner
from ringspar.d4pg.damping import DEFAULT_DAMPING, Damping
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.network import Network
from ringspar.d4pg.renormalization import renormalize_checkpoint, set_initial_value
from ringspar.d4pg.replay import Batch
from ringspar.d4pg.scalars import Scalar
from ringspar.d4pg.shampoo import Shampoo
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import VECTORS, Checkpoint

# Steps have a fixed norm even before the preconditioners are estimated, which could destroy
# trained weights. The learning rate therefore ramps up over this many updates.
_RAMP_UPDATES, _UNTRAINED_RAMP_UPDATES = 100, 25
# In standard deviations. One outlier from a diverging simulator would dominate the momentum.
_MAX_OBSERVATION = 50.0
# The actor trains on next observations. An episode's first N are never among them, so first
# observations extend its batch by this factor.
_ACTOR_BATCH_FACTOR = 9 / 8
# Without agent.temperature, the choices' temperature is this fraction of their values' spread.
_RELATIVE_TEMPERATURE = 0.1
# PyTorch takes about 10 microseconds to set up a bfloat16 product, more than a narrow one saves.
_MIN_BFLOAT16_WIDTH = 160


class Losses(NamedTuple):
    critic: float  # cross-entropy, in nats
    actor: float  # minus the value of the actor's actions, in the environment's units


class _Anchor(NamedTuple):
    sample: ActionSample  # of the policy that the learner last restored
    weight: Scalar


def compute_digest(weights: Tensor) -> str:
    return hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest()


def select_device(device_type: str, slot: int) -> str:
    """Workers on one host have different slots, so they spread over its GPUs."""
    if device_type != "cuda":
        return device_type
    if not torch.cuda.is_available():
        raise RingsparError(
            f"device is cuda, but PyTorch {torch.__version__} finds no GPU; it needs a CUDA build"
            " and an NVIDIA driver of version 580 or later"
        )
    return f"cuda:{slot % torch.cuda.device_count()}"


def select_dtype(config: AgentConfig, spec: NetworkSpec, device: str) -> torch.dtype:
    """The type of matrix products. Weights are always float32."""
    is_reduced = config.bfloat16
    if is_reduced is None:
        is_native = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        is_reduced = is_native and min(get_widths(spec.hidden)) >= _MIN_BFLOAT16_WIDTH
    return torch.bfloat16 if is_reduced else torch.float32


class Learner:
    """Owns one replica's weights, target weights and optimizer state. Others only read them.

    On a GPU, `_compute_gradients` and `_update_weights` run as graphs. Whatever varies must be
    their argument, or a tensor that is modified in place.
    """

    updates: int
    _optimizer_steps: int
    _ramp: float
    _ramp_increment: float

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: AgentConfig,
        hyperparameters: Hyperparameters,
        device: str = "cpu",
    ) -> None:
        self._config, self._runner = config, GraphRunner(device)
        self._hyperparameters = hyperparameters
        self.inherited_updates = checkpoint.inherited_updates
        self.architecture = spec = checkpoint.architecture
        self._sides = checkpoint.sides
        self.sizing = config.resolve_sizing(spec.spaces)
        self.dtype = select_dtype(config, spec, device)
        self.weights = torch.zeros(spec.size, device=device)
        self.targets, self._momentum = self.weights.clone(), self.weights.clone()
        vectors = self.weights, self.targets, self._momentum
        self._vectors = dict(zip(VECTORS, vectors, strict=True))
        self._actor_weights, self._critic_weights = spec.split_vector(self.weights)
        self._actor_targets, self._critic_targets = spec.split_vector(self.targets)
        # A long average would delay the data, on which self-play's stability depends.
        self._acting_weights = self._actor_weights if config.average_share else self._actor_targets
        size = self._actor_batch_size = math.ceil(config.batch_size * _ACTOR_BATCH_FACTOR)
        # A batch's columns cycle through the sides.
        sides = [column % max(spec.side_count, 1) for column in range(config.batch_size)]
        actor_sides = (2 * sides)[:size]
        self._actor = Network(spec.actor, self._actor_weights, actor_sides, self.dtype)
        if self.inherited_updates:
            self._anchor_weights = self._actor_weights.clone()
            self._anchor_actor = Network(spec.actor, self._anchor_weights, actor_sides, self.dtype)
        self._target_critics, self._critics = (
            [Network(spec.critic, part, columns, self.dtype) for part in spec.split_critics(flat)]
            for flat, columns in ((self.targets, actor_sides), (self.weights, sides))
        )
        self._head = ActionHead(spec, device, checkpoint.updates)
        self._support = losses.Support.create(0, 1, spec.atoms, device)
        self._input_mean, self._input_scale = torch.ones(2, spec.input_size, 1, device=device)
        actor_momentum, critic_momentum = spec.split_vector(self._momentum)
        self._actor_optimizer = Shampoo(
            self._actor_weights,
            actor_momentum,
            spec.actor.parameter_shapes,
            learning_rate=self.sizing.actor_rate * config.actor_every,
            dtype=self.dtype,
            nesterov=True,
        )
        self._critic_optimizer = Shampoo(
            self._critic_weights,
            critic_momentum,
            spec.critic.parameter_shapes * spec.critic_count,
            learning_rate=self.sizing.critic_rate,
            dtype=self.dtype,
        )
        self.restore_checkpoint(checkpoint)

    def compute_gradients(self, batch: Batch, damping: Damping = DEFAULT_DAMPING) -> Tensor:
        """Return the gradient of the summed actor and critic losses, as a new flat vector.

        If the next step skips the actor, its part is that of the last batch that did not.
        """
        config, state = self._config, self.normalization
        scale = damping.compute_temperature_scale(self._age)
        gradients, self._logits, self._target, self._next_probabilities = self._runner.run(
            self._compute_gradients,
            self._is_actor_step,
            config.temperature and config.temperature / (state.value_max - state.value_min),
            scale * config.relative_temperature if config.relative_temperature else None,
            damping.quadratic_weight,
            warm_start.compute_anchor_weight(self.updates, self.inherited_updates),
            *self._head.sample_noise(self._actor_batch_size),
            *batch,
        )
        return torch.cat(gradients)

    def _compute_gradients(
        self,
        is_actor_step: bool,
        unit_temperature: Scalar | None,
        relative_temperature: Scalar | None,
        quadratic_weight: Scalar,
        anchor_weight: Scalar | None,
        normal_noise: Floats | Tensor | None,
        gumbel_noise: Floats | Tensor | None,
        *fields: Any,
    ) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """Return each network's gradient, and what `compute_losses` needs."""
        head, batch = self._head, Batch(*fields)
        observations, next_observations = self._normalize_observations(batch)
        actions, rewards, discounts = map(
            _to_tensor, (batch.actions, batch.rewards, batch.discounts)
        )

        # Z'(s_N, pi(s_N)). One pass of the actor and the target critic serves both losses.
        masks = None
        if head.has_choices:
            masks = _join_columns(batch.masks, batch.next_masks, discounts)
            masks = masks[:, : self._actor_batch_size]
        actor_outputs = self._actor.forward(next_observations)
        sample = head.sample_actions(actor_outputs, masks, normal_noise, gumbel_noise)
        next_outputs = self._target_critics[0].forward(next_observations, sample.continuous)
        next_logits = head.select_logits(next_outputs, sample.choices)
        actor_probabilities = next_probabilities = next_logits.softmax(0)

        # The critics: Eq. 7, and the first line of Eq. 8.
        for twin in self._target_critics[1:]:
            twin_outputs = twin.forward(next_observations, sample.continuous)
            next_probabilities = losses.select_lower_distribution(
                next_probabilities,
                head.select_logits(twin_outputs, sample.choices).softmax(0),
                self._support.unit_atoms,
            )
        target = losses.compute_n_step_target(
            rewards, discounts, next_probabilities[:, : len(batch.rewards)], self._support
        )
        gradients = []
        continuous, choices = head.split_actions(actions)
        for critic in self._critics:
            logits = head.select_logits(critic.forward(observations, continuous), choices)
            probabilities = logits.softmax(0)
            logit_gradient = losses.compute_critic_loss_gradient(probabilities, target)
            if batch.importance_weights is not None:
                logit_gradient *= _to_tensor(batch.importance_weights)
            output_gradient = head.expand_logit_gradient(logit_gradient, choices)
            gradients.append(critic.compute_weight_gradient(output_gradient))

        # The actor: Eq. 4, and the second line of Eq. 8.
        if is_actor_step:
            if unit_temperature is None and relative_temperature is not None:
                errors = losses.compute_td_errors(probabilities, target, self._support.unit_atoms)
                unit_temperature = relative_temperature * losses.compute_error_scale(errors)
            anchor = None
            if anchor_weight is not None:
                outputs = self._anchor_actor.forward(next_observations)
                anchor_sample = head.sample_actions(outputs, masks, normal_noise, gumbel_noise)
                anchor = _Anchor(anchor_sample, anchor_weight)
            gradient = self._compute_continuous_gradient(
                sample, actor_probabilities, unit_temperature, anchor
            )
            if head.has_choices:
                choice_gradient = self._compute_choice_gradient(
                    sample, next_outputs, next_logits, unit_temperature, quadratic_weight, anchor
                )
                gradient = torch.cat([gradient, choice_gradient])
            self._actor.compute_weight_gradient(gradient)

        return [self._actor.weight_gradient, *gradients], logits, target, actor_probabilities

    def _compute_continuous_gradient(
        self,
        sample: ActionSample,
        probabilities: Tensor,
        temperature: Scalar | None,
        anchor: _Anchor | None,
    ) -> Tensor:
        if not len(sample.continuous):
            return sample.continuous
        # Unit atoms make the gradient independent of the reward scale.
        logit_gradient = losses.compute_actor_loss_gradient(probabilities, self._support.unit_atoms)
        output_gradient = self._head.expand_logit_gradient(logit_gradient, sample.choices)
        gradient = self._target_critics[0].compute_input_gradient(output_gradient)
        kl_weight = temperature
        if kl_weight is None:
            # Not in the paper. Where tanh is flat, the critic could never move an action back.
            kl_weight = losses.scale_by_rms(gradient, self._hyperparameters.saturation_cost)
        if anchor:
            deviations = sample.continuous - anchor.sample.continuous
            gradient = warm_start.add_anchor_gradient(gradient, deviations, anchor.weight)
        return self._head.compute_continuous_gradient(sample, gradient, kl_weight)

    def _compute_choice_gradient(
        self,
        sample: ActionSample,
        critic_outputs: Tensor,
        logits: Tensor,
        temperature: Scalar | None,
        quadratic_weight: Scalar,
        anchor: _Anchor | None,
    ) -> Tensor:
        assert sample.choices is not None and sample.logits is not None
        atoms = self._support.unit_atoms
        values = self._head.compute_choice_values(critic_outputs, logits, sample.choices, atoms)
        if temperature is None:
            spread = losses.compute_value_spread(values, sample.logits > -torch.inf)
            temperature = _RELATIVE_TEMPERATURE * spread
        gradient = losses.compute_choice_loss_gradient(
            sample.logits, values, temperature, quadratic_weight
        )
        if anchor and anchor.sample.logits is not None:
            deviations = sample.logits.softmax(1) - anchor.sample.logits.softmax(1)
            gradient = warm_start.add_anchor_gradient(gradient, deviations, anchor.weight)
        return gradient.flatten(0, 1)

    def apply_gradients(self, gradients: Tensor, learning_rate_scale: float = 1.0) -> None:
        """Take one optimizer step, and update the target weights."""
        self.updates += 1
        self._ramp = min(self._ramp + self._ramp_increment, 1)
        decay = math.sqrt(1 + 3 * self._age / self.sizing.rate_halving_updates)
        scale = learning_rate_scale * self._ramp / decay
        actor_gradient, critic_gradient = self.architecture.split_vector(gradients)
        if is_actor_step := self._is_actor_step:
            self._actor_optimizer.update_preconditioners(actor_gradient)
        self._critic_optimizer.update_preconditioners(critic_gradient)
        self._runner.run(
            self._update_weights,
            actor_gradient if is_actor_step else None,
            critic_gradient,
            scale * warm_start.compute_actor_scale(self.updates, self.inherited_updates),
            scale,
            self._policy_rate,
        )
        self._optimizer_steps += 1
        self._is_policy_stale = True

    def _update_weights(
        self,
        actor_gradient: Tensor | None,
        critic_gradient: Tensor,
        actor_scale: Scalar,
        critic_scale: Scalar,
        policy_rate: Scalar,
    ) -> None:
        momentum = self._hyperparameters.momentum
        if actor_gradient is not None:
            actor_momentum = momentum**self._config.actor_every
            self._actor_optimizer.update_weights(actor_gradient, actor_scale, actor_momentum)
        self._critic_optimizer.update_weights(critic_gradient, critic_scale, momentum)
        self._update_targets(policy_rate, self._hyperparameters.target_rate)

    def compute_losses(self) -> Losses:
        """Of the last batch. The gradient does not need them."""
        critic_loss = losses.compute_critic_loss(self._logits, self._target)
        actor_loss = losses.compute_actor_loss(self._next_probabilities, self._support.atoms)
        return Losses(float(critic_loss.mean()), float(actor_loss.mean()))

    def compute_td_errors(self) -> Floats:
        """The absolute value errors of the last batch, as fractions of the support's width."""
        probabilities = self._logits.softmax(0)
        errors = losses.compute_td_errors(probabilities, self._target, self._support.unit_atoms)
        return errors.abs().nan_to_num().cpu().numpy()

    def act(
        self,
        inputs: Floats,
        masks: Bools | None = None,
        rng: np.random.Generator | None = None,
        side_index: int = 0,
    ) -> Floats:
        """Return unit actions for collection. `side_index` refers to Checkpoint.sides."""
        if self._is_policy_stale:
            weights, self._is_policy_stale = self._acting_weights.cpu().numpy(), False
            for index, policy in enumerate(self._policies):
                policy.weights[:] = self.architecture.actor.select_side(weights, index)
        return self._policies[side_index].compute_unit_actions(inputs, masks, rng)

    def get_weights(self) -> Tensor:
        return self.weights.clone()

    def mix_weights(self, weights: Tensor, fraction: float, skipped_updates: int) -> None:
        """Interpolate towards `weights`. The targets move as they would in `skipped_updates`."""
        self.weights.lerp_(weights, fraction)
        if skipped_updates:
            rates = self._policy_rate, self._hyperparameters.target_rate
            self._update_targets(
                *(skipped_updates / (skipped_updates + 1 / rate) for rate in rates)
            )
        self._is_policy_stale = True

    def overwrite_weights(self, weights: Tensor) -> None:
        """The optimizer keeps its preconditioners and loses its momentum."""
        self.weights.copy_(weights)
        # An average over a part of the run is as valid as before.
        self._update_targets(self._policy_rate if self._config.average_share else 1, 1)
        self._momentum.zero_()
        self._is_policy_stale = True

    def advance_updates(self, updates: int) -> None:
        self.updates = max(self.updates, updates)

    def set_normalization(self, normalization: NormalizationState) -> None:
        if self.inherited_updates and self.normalization.version == 0:
            self._load_state(warm_start.adopt_normalization(self.get_checkpoint(), normalization))
            return
        checkpoint = renormalize_checkpoint(self.get_checkpoint(), normalization)
        if self._config.first_value is not None and self.normalization.version == 0:
            checkpoint = set_initial_value(checkpoint, self._config.first_value)
        self._load_state(checkpoint)

    def get_checkpoint(self) -> Checkpoint:
        weights, targets, momentum = (item.cpu().numpy().copy() for item in self._vectors.values())
        state = self.architecture, self.normalization, self.updates, self._optimizer_steps
        checkpoint = Checkpoint(*state, weights, targets, momentum, sides=self._sides)
        return replace(checkpoint, inherited_updates=self.inherited_updates)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._anchor_checkpoint = checkpoint
        self._load_state(checkpoint)
        self._actor.weight_gradient.zero_()
        self._ramp = 0.0
        self._ramp_increment = 1 / (_RAMP_UPDATES if self._age else _UNTRAINED_RAMP_UPDATES)
        self._actor_optimizer.reset_preconditioners()
        self._critic_optimizer.reset_preconditioners()

    def _load_state(self, checkpoint: Checkpoint) -> None:
        for name, vector in self._vectors.items():
            vector.copy_(torch.tensor(getattr(checkpoint, name)))
        self.updates, self._optimizer_steps = checkpoint.updates, checkpoint.optimizer_steps
        self.normalization = state = checkpoint.normalization
        policies = checkpoint.get_policies().values() or [checkpoint.policy()]
        self._policies = [replace(item, weights=item.weights.copy()) for item in policies]
        self._is_policy_stale = True  # until `act` has copied the acting weights
        support = losses.Support.create(
            state.value_min, state.value_max, self.architecture.atoms, self.weights.device
        )
        for tensor, values in zip(self._support, support, strict=True):
            tensor.copy_(values)
        mean, scale = self._policies[0].input_normalization
        self._input_mean.copy_(torch.tensor(mean[:, None]))
        self._input_scale.copy_(torch.tensor(scale[:, None]))
        if self.inherited_updates:
            weights = warm_start.renormalize_policy(self._anchor_checkpoint, state)
            self._anchor_weights.copy_(torch.from_numpy(weights))

    @property
    def _age(self) -> int:
        """The position in the schedules, in updates."""
        return self.updates + min(self.inherited_updates, warm_start.MAX_SCHEDULE_OFFSET)

    @property
    def _policy_rate(self) -> float:
        average_updates = (self._config.average_share or 0) * self._age
        return min(self._config.policy_rate, 1 / max(average_updates, 1))

    @property
    def _is_actor_step(self) -> bool:
        return self._optimizer_steps % self._config.actor_every == 0

    def _normalize_observations(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the first observations, and the next ones followed by some first ones."""
        limit = _MAX_OBSERVATION if self._config.normalize else math.inf
        fields: tuple[Any, Any, Any] = batch.observations, batch.next_observations, batch.discounts
        if isinstance(batch.observations, Tensor):
            joined = _join_columns(*fields).sub_(self._input_mean).div_(self._input_scale)
            joined.clamp_(-limit, limit)
        else:
            mean, scale = self._policies[0].input_normalization
            joined = torch.from_numpy(_join_and_normalize(*fields, mean, scale, limit))
        return joined[:, len(batch.rewards) :], joined[:, : self._actor_batch_size]

    def _update_targets(self, actor_rate: Scalar, critic_rate: Scalar) -> None:
        self._actor_targets.lerp_(self._actor_weights, actor_rate)
        self._critic_targets.lerp_(self._critic_weights, critic_rate)


def _to_tensor(values: Floats | Tensor) -> Tensor:
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values


def _join_columns(first: Floats | Tensor, following: Floats | Tensor, discounts: Tensor) -> Tensor:
    """A terminal observation has no value, so the actor trains on the first one instead."""
    first = _to_tensor(first)
    return torch.cat([_to_tensor(following).where(discounts.bool(), first), first], 1)


@compile_cached
def _join_and_normalize(
    first: Floats, following: Floats, discounts: Floats, mean: Floats, scale: Floats, limit: float
) -> Floats:
    """`_join_columns` and the normalization in one pass, for the CPU."""
    size = len(discounts)
    joined = np.empty((len(mean), 2 * size), np.float32)
    for feature, row in enumerate(joined):
        for i in range(size):
            row[i] = following[feature, i] if discounts[i] else first[feature, i]
            row[size + i] = first[feature, i]
        offset, divisor, bound = mean[feature], scale[feature], np.float32(limit)
        for i in range(2 * size):
            row[i] = np.minimum(np.maximum((row[i] - offset) / divisor, -bound), bound)
    return joined
