"""One replica's side of the asynchronous ring (section 1.2.2 of the paper). It never blocks."""

import time
from collections import Counter
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ringspar.config.model import RingConfig
from ringspar.core.arrays import Floats
from ringspar.core.normalization import NormalizationState
from ringspar.exchange.messages import DropReason, MessageCodec, RejectedMessageError, RingMessage
from ringspar.exchange.transitions import TransitionRelay

_EMPTY = np.empty(0, dtype=np.float32)
_MAX_GRADIENT_LAG = 64  # in updates; an older gradient is stale
# Mixed weights already contain upstream's steps. At 0.5, its older gradient slows learning.
_UPSTREAM_GRADIENT_FRACTION = 0.2
# Between a message and a next one with only transitions, which could otherwise supersede it.
_BLOCK_INTERVAL_SECONDS = 0.03


class Replica(Protocol):
    """What the ring needs of a learner. Weights are one flat vector."""

    @property
    def updates(self) -> int: ...

    @property
    def normalization(self) -> NormalizationState: ...

    def get_weights(self) -> Tensor: ...

    def mix_weights(self, weights: Tensor, fraction: float, skipped_updates: int) -> None: ...

    def overwrite_weights(self, weights: Tensor) -> None: ...

    def advance_updates(self, updates: int) -> None: ...


class Transport(Protocol):
    @property
    def has_downstream(self) -> bool: ...

    def send(self, data: bytes) -> bool: ...

    def receive(self) -> memoryview | None: ...


def compute_mixing_fraction(lag: int, send_every: int) -> float:
    """The fraction of upstream's weights, which are `lag` updates behind. It is 0.5 at no lag."""
    older_fraction = 0.5 * send_every / (send_every + abs(lag))
    return older_fraction if lag >= 0 else 1 - older_fraction


class RingExchange:
    def __init__(
        self, replica: Replica, config: RingConfig, transport: Transport, attempt_id: str
    ) -> None:
        self.sent_count = self.received_count = self.overwrite_count = 0
        self.dropped: Counter[DropReason] = Counter()
        self.transitions, self._block_time = TransitionRelay(), 0.0
        self._has_sent_update = False  # since the last call of send_transitions
        self._replica, self._config, self._transport = replica, config, transport
        self._gradient_sum = torch.zeros_like(replica.get_weights())
        self._upstream_gradient = self._gradient_sum.clone()
        self._codec = MessageCodec(attempt_id, len(self._gradient_sum))
        self._remaining_uses = self._gradient_count = self._update_count = 0
        self._normalization_version = replica.normalization.version
        self.reset_upstream()

    def reset_upstream(self) -> None:
        self._last_sequence: int | None = None
        self.drift, self.lag = 0.0, 0
        self.received_at = time.monotonic()

    def receive_message(self) -> bool:
        """Apply the newest message from upstream. Returns whether it updated the replica."""
        if self._normalization_version != (version := self._replica.normalization.version):
            self._normalization_version, self._remaining_uses = version, 0
            self._clear_gradient_sum()
        if (data := self._transport.receive()) is None:
            return False
        try:
            return self._apply_message(self._codec.decode(data))
        except RejectedMessageError as error:
            self.dropped[error.reason] += 1
            return False

    def mix_gradients(self, gradient: Tensor) -> Tensor:
        """Return the weighted mean of `gradient` and upstream's, and record it for sending."""
        if self._remaining_uses:
            self._remaining_uses -= 1
            fraction = _UPSTREAM_GRADIENT_FRACTION if self._config.mix_weights else 0.5
            gradient = gradient.lerp(self._upstream_gradient, fraction)
        if self._transport.has_downstream:
            self._gradient_sum += gradient
            self._gradient_count += 1
        return gradient

    def send_if_due(self) -> None:
        """Call it after each update. Every `send_every`, it sends the weights and mean gradient."""
        replica, config = self._replica, self._config
        self._update_count += 1
        if self._update_count % config.send_every or not self._gradient_count:
            return
        mean_gradient = self._gradient_sum / self._gradient_count
        self._send_message(
            mean_gradient.cpu().numpy() if config.forward_gradients else _EMPTY,
            replica.get_weights().cpu().numpy() if config.mix_weights else _EMPTY,
            replica.updates,
        )
        self._clear_gradient_sum()

    def send_transitions(self, now: float) -> None:
        """Send new blocks of transitions without waiting for an update, as in the warm-up."""
        if self._has_sent_update:
            self._has_sent_update, self._block_time = False, now + _BLOCK_INTERVAL_SECONDS
        if self.transitions.has_unsent_blocks and now >= self._block_time:
            self._block_time = now + _BLOCK_INTERVAL_SECONDS
            self._send_message(_EMPTY, _EMPTY, 0)

    def _send_message(self, gradient: Floats, weights: Floats, updates: int) -> None:
        version, blocks = (
            self._replica.normalization.version,
            self.transitions.list_outgoing_blocks(),
        )
        message = RingMessage(version, updates, self.sent_count, gradient, weights, blocks)
        if self._transport.send(self._codec.encode(message)):
            self.sent_count += 1
            self._has_sent_update = bool(updates)
            self.transitions.mark_sent()

    def _apply_message(self, message: RingMessage) -> bool:
        replica, config = self._replica, self._config
        if self._last_sequence is not None:
            skipped_count = message.sequence - self._last_sequence - 1
            self.dropped[DropReason.SUPERSEDED] += max(skipped_count, 0)
        self._last_sequence = message.sequence
        self.transitions.accept_blocks(message.blocks)  # raw, so they fit any normalization
        if message.blocks and not message.updates:
            self.received_count += 1
            self.received_at = time.monotonic()
            return False
        if message.normalization_version != replica.normalization.version:
            raise RejectedMessageError(DropReason.OTHER_NORMALIZATION)
        self.lag = lag = replica.updates - message.updates
        if lag > config.overwrite_lag:
            raise RejectedMessageError(DropReason.STALE)
        self.received_count += 1
        self.received_at = time.monotonic()
        if len(message.weights):
            self._mix_weights(self._gradient_sum.new_tensor(message.weights), lag)
        replica.advance_updates(message.updates)
        # A message that is ahead has moved this replica to where its gradient was computed.
        if len(message.gradient) and lag <= max(_MAX_GRADIENT_LAG, 2 * config.send_every):
            self._upstream_gradient = self._gradient_sum.new_tensor(message.gradient)
            self._remaining_uses = config.send_every
        return True

    def _mix_weights(self, upstream_weights: Tensor, lag: int) -> None:
        weights = self._replica.get_weights()
        self.drift = float(torch.dist(weights, upstream_weights) / weights.norm())
        if lag < -self._config.overwrite_lag:
            self._replica.overwrite_weights(upstream_weights)
            self.overwrite_count += 1
            self._clear_gradient_sum()
        else:
            fraction = compute_mixing_fraction(lag, self._config.send_every)
            self._replica.mix_weights(upstream_weights, fraction, skipped_updates=max(-lag, 0))

    def _clear_gradient_sum(self) -> None:
        self._gradient_sum.zero_()
        self._gradient_count = 0
