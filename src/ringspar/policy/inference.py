"""A trained actor and its file. Inference needs neither PyTorch nor the environment."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt

from ringspar.core import tensorfile
from ringspar.core.arrays import Bools, Floats
from ringspar.core.codec import ObservationCodec
from ringspar.core.layers import Layer
from ringspar.core.network_spec import HiddenLayers, NetworkSpec
from ringspar.core.provenance import Provenance
from ringspar.core.section import Section
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError
from ringspar.policy.history import push_history, stack_history

FORMAT = 2  # format 1 has no provenance, discrete actions, history or sampling
OBSERVATION_VECTORS = ("observation_mean", "observation_scale")
_SAMPLING_STREAM = 2**31


class _Header(Section):
    spaces: Spaces
    hidden: HiddenLayers
    provenance: Provenance | None = None
    history_length: NonNegativeInt = 0
    is_stochastic: bool = False

    def build_spec(self) -> NetworkSpec:
        return NetworkSpec(self.spaces, self.hidden, 1, self.history_length, self.is_stochastic)


@dataclass(frozen=True)
class Policy:
    spaces: Spaces
    hidden: HiddenLayers
    observation_mean: Floats
    observation_scale: Floats
    weights: Floats  # the actor's part of the flat vector
    provenance: Provenance | None = None
    history_length: int = 0
    is_stochastic: bool = False

    @property
    def is_untrained(self) -> bool:
        """False for a file of format 1, which does not record it."""
        return self.provenance is not None and not self.provenance.trained

    @property
    def side(self) -> str | None:
        """The side that it was trained for, or None in a game with one."""
        return self.provenance.side if self.provenance else None

    @property
    def can_play_any_side(self) -> bool:
        """Equal spaces are not enough: a policy for one side has never seen another's states."""
        league = self.provenance.settings.get("league") if self.provenance else None
        return self.side is None or (isinstance(league, dict) and bool(league.get("symmetric")))

    @cached_property
    def spec(self) -> NetworkSpec:
        """Its critic is meaningless."""
        return self._build_header().build_spec()

    @cached_property
    def layers(self) -> list[Layer]:
        """From normalized inputs to the actor's outputs. Their parameters view `weights`."""
        return self.spec.actor.create_layers(self.weights)

    @cached_property
    def codec(self) -> ObservationCodec:
        return ObservationCodec(self.spaces)

    @cached_property
    def input_normalization(self) -> tuple[Floats, Floats]:
        return self.spec.expand_normalization(self.observation_mean, self.observation_scale)

    @cached_property
    def state_size(self) -> int:
        """A state is the history and, with action repeat, the held action and its steps left."""
        repeat_size = self.spaces.action_size + 1 if self.spaces.action_repeat > 1 else 0
        return math.prod(self.spec.history_shape) + repeat_size

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng()

    def act(self, observations: Any, action_mask: Any = None) -> Any:
        """Return the action, in the environment's units, for a raw observation or a batch.

        A batch is a list of observations, or one observation whose arrays have a leading axis.
        """
        if self.state_size:
            raise RingsparError(
                "this policy keeps a history or repeats actions: call episode ="
                " policy.start_episode() for each episode, and then episode.act(observation)"
            )
        rows = self.codec.flatten_observations(observations)
        state = np.zeros((*rows.shape[:-1], 0), np.float32)
        unit_actions, _ = self.step(rows, action_mask, state)
        return self.spec.action_codec.decode_actions(unit_actions)

    def start_episode(self, seed: int | None = None) -> PolicyEpisode:
        """`seed` determines the samples of a stochastic policy."""
        return PolicyEpisode(self, seed)

    def step(
        self, rows: Floats, action_mask: Any, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        """Unit actions and the next state, for one environment step's flat observations."""
        codec, masks = self.spec.action_codec, self._resolve_masks(rows, action_mask)
        batch_shape, history_size = rows.shape[:-1], math.prod(self.spec.history_shape)
        history = state[..., :history_size].reshape(*batch_shape, *self.spec.history_shape)
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = self._compute_outputs(stack_history(history, rows))
            if np.isnan(outputs).any():
                raise RingsparError("the observation is so large that the network overflows")
            actions = self._select_actions(outputs, masks, rng)
        if not self.state_size:
            return actions, state
        history = push_history(history, rows, codec.encode_one_hot(actions))
        next_state = history.reshape(*batch_shape, history_size)
        if self.spaces.action_repeat == 1:
            return actions, next_state
        held, steps_left = state[..., history_size:-1], state[..., -1:]
        is_held = steps_left > 0
        if masks is not None:
            is_held &= codec.is_allowed(held, masks)[..., None]
        repeats = np.full_like(steps_left, self.spaces.action_repeat)
        next_state = np.where(is_held, state, np.concatenate([next_state, actions, repeats], -1))
        next_state[..., -1] -= 1
        return np.where(is_held, held, actions), next_state

    def compute_unit_actions(
        self, inputs: Floats, masks: Bools | None = None, rng: np.random.Generator | None = None
    ) -> Floats:
        """`inputs` are raw, flat observations, after `stack_history` if there is a history."""
        return self._select_actions(self._compute_outputs(inputs), masks, rng)

    def to_bytes(self) -> bytes:
        tensors = {name: getattr(self, name) for name in ("weights", *OBSERVATION_VECTORS)}
        return tensorfile.encode_tensors("policy", FORMAT, self._build_header(), tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, tensors = tensorfile.decode_tensors("policy", FORMAT, _Header, data)
        check_vectors("policy", tensors, header.spaces, {"weights": header.build_spec().actor.size})
        fields: dict[str, Any] = dict(header) | tensors
        return cls(**fields)

    def _build_header(self) -> _Header:
        return _Header(**{name: getattr(self, name) for name in _Header.model_fields})

    def _compute_outputs(self, inputs: Floats) -> Floats:
        mean, scale = self.input_normalization
        values = (inputs - mean) / scale
        for layer in self.layers:
            values = layer.forward_numpy(values)
        return values

    def _select_actions(
        self, outputs: Floats, masks: Bools | None, rng: np.random.Generator | None
    ) -> Floats:
        """The action head. d4pg/action_head.py has its gradient."""
        codec = self.spec.action_codec
        if not (codec.branch_count or self.is_stochastic):
            return np.tanh(outputs)
        size = codec.continuous_size
        means, logits = outputs[..., :size], outputs[..., size * (1 + self.is_stochastic) :]
        if self.is_stochastic:
            rng = rng or self._rng
            deviations = 1 + np.tanh(outputs[..., size : 2 * size])
            means = means + deviations * rng.standard_normal(means.shape, np.float32)
            logits = logits + rng.gumbel(size=logits.shape).astype(np.float32)
        choices = [codec.select_choices(logits, masks)] if codec.branch_count else []
        return np.concatenate([np.tanh(means), *choices], -1, dtype=np.float32)

    def _resolve_masks(self, rows: Floats, action_mask: Any) -> Bools | None:
        """Combine the caller's mask with the observation's."""
        codec, masks = self.spec.action_codec, None
        if action_mask is not None:
            if not codec.branch_count:
                raise RingsparError("action_mask needs discrete actions, and this policy has none")
            masks = codec.read_masks(action_mask, rows.shape[:-1])
        elif self.spaces.has_separate_mask:
            raise RingsparError(
                "this policy was trained with an action mask: pass action_mask, with all ones if"
                " every choice is allowed"
            )
        if codec.branch_count and (columns := self.spaces.mask_columns):
            masks = (rows[..., columns] != 0) & (True if masks is None else masks)
        if masks is not None:
            codec.check_masks(masks)
        return masks


class PolicyEpisode:
    """A policy with its state in one episode. Call `act` once for every step of the game."""

    def __init__(self, policy: Policy, seed: int | None) -> None:
        self._policy, self._rng = policy, create_sampling_rng(seed)
        self._state = np.zeros(policy.state_size, np.float32)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return a member of the action space."""
        policy = self._policy
        row = policy.codec.flatten_observations(observation)
        if row.ndim != 1:
            raise RingsparError(f"an episode takes one observation, got a batch of {len(row)}")
        action, self._state = policy.step(row, action_mask, self._state, self._rng)
        return policy.spec.action_codec.decode_actions(action)


def create_sampling_rng(seed: int | None) -> np.random.Generator:
    """Independent of an environment's generator with the same seed."""
    if not (seed is None or (isinstance(seed, int | np.integer) and seed >= 0)):
        raise RingsparError(f"seed must be a non-negative integer or None, got {seed!r:.60}")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_SAMPLING_STREAM]))


def check_vectors(
    kind: str, tensors: dict[str, Floats], spaces: Spaces, sizes: dict[str, int]
) -> None:
    """A file must hold exactly the vectors in `sizes`, and valid OBSERVATION_VECTORS."""
    sizes = sizes | dict.fromkeys(OBSERVATION_VECTORS, spaces.observation_size)
    tensorfile.check_shapes(kind, tensors, {name: (size,) for name, size in sizes.items()})
    if ((scale := tensors["observation_scale"]) <= 0).any():
        raise RingsparError(f"the {kind}'s observation_scale must be positive, got {scale.min()}")
