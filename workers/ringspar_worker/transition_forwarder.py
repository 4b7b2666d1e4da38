"""Shares a replica's transitions with the ring, where simulators are slower than the learner."""

import logging

import numpy as np

from ringspar.errors import RingsparError
from ringspar.exchange.messages import DropReason
from ringspar.exchange.ring import RingExchange
from ringspar_worker.trainer import Trainer

log = logging.getLogger(__name__)

# A learner cannot use the transitions of many more workers than this, and each costs bandwidth.
_MAX_HOP_COUNT = 31
# A block repeats the rows that its transitions link to, so a smaller one would waste memory.
_MIN_BLOCK_TRANSITIONS = 16


class TransitionForwarder:
    def __init__(self, trainer: Trainer, exchange: RingExchange) -> None:
        self._trainer, self._exchange, self._replay = trainer, exchange, trainer.replay
        self._seen_count = trainer.replay.insert_count
        self._own_indices: list[int] = []  # of the transitions that are in no block yet
        history_steps = trainer.config.agent.history_length * trainer.collector.env.size
        self._block_size = max(_MIN_BLOCK_TRANSITIONS, history_steps)

    def exchange_transitions(self, now: float) -> None:
        """Send this replica's new transitions, and add upstream's to the replay buffer."""
        trainer, relay, replay = self._trainer, self._exchange.transitions, self._replay
        if trainer.shares_transitions:
            self._own_indices += range(self._seen_count, replay.insert_count)
        if len(self._own_indices) >= self._block_size:
            rows = replay.copy_transitions(np.array(self._own_indices) % replay.capacity)
            relay.add_own_block(rows.ravel(), min(trainer.ring_size - 1, _MAX_HOP_COUNT))
            self._own_indices = []
        for values in relay.take_received():
            try:
                trainer.add_upstream_rows(values)
            except RingsparError as error:
                log.debug("dropped a block of transitions: %s", error)
                self._exchange.dropped[DropReason.MALFORMED] += 1
        self._seen_count = replay.insert_count
        self._exchange.send_transitions(now)
