"""Tracks the blocks of transitions that travel along the ring."""

import secrets
from collections import deque
from collections.abc import Iterable

from ringspar.core.arrays import Floats
from ringspar.core.limits import MAX_WORKERS
from ringspar.exchange.messages import MAX_BLOCK_BYTES, TransitionBlock

# A receiver keeps only the newest message, so each block is repeated in this many.
_SEND_COUNT = 3


class TransitionRelay:
    def __init__(self) -> None:
        self._origin, self._sequence = secrets.randbits(64), 0
        self._last_sequences: dict[int, int] = {}  # by origin, in LRU order
        self._received: deque[Floats] = deque(maxlen=MAX_WORKERS)
        # The blocks that were first sent in each recent message, and then the unsent ones.
        self._generations: deque[list[TransitionBlock]] = deque([[]], maxlen=_SEND_COUNT)

    @property
    def has_unsent_blocks(self) -> bool:
        return bool(self._generations[-1])

    def add_own_block(self, values: Floats, hop_count: int) -> None:
        """The next `hop_count` workers downstream receive `values`."""
        self._sequence += 1
        self._enqueue_block(TransitionBlock(self._origin, self._sequence, hop_count, values))

    def accept_blocks(self, blocks: Iterable[TransitionBlock]) -> None:
        for block in blocks:
            last_sequence = self._last_sequences.pop(block.origin, 0)
            self._last_sequences[block.origin] = max(block.sequence, last_sequence)
            if len(self._last_sequences) > MAX_WORKERS:
                del self._last_sequences[next(iter(self._last_sequences))]
            if block.origin != self._origin and block.sequence > last_sequence:
                self._received.append(values := block.values.copy())
                if block.hop_count > 1:
                    self._enqueue_block(
                        block._replace(hop_count=block.hop_count - 1, values=values)
                    )

    def take_received(self) -> list[Floats]:
        received = list(self._received)
        self._received.clear()
        return received

    def list_outgoing_blocks(self) -> list[TransitionBlock]:
        """Oldest first. Repeats are omitted where they would exceed MAX_BLOCK_BYTES."""
        return _keep_newest([block for blocks in self._generations for block in blocks])

    def mark_sent(self) -> None:
        self._generations.append([])

    def _enqueue_block(self, block: TransitionBlock) -> None:
        if block.size_bytes <= MAX_BLOCK_BYTES:
            self._generations[-1] = _keep_newest([*self._generations[-1], block])


def _keep_newest(blocks: list[TransitionBlock]) -> list[TransitionBlock]:
    excess_bytes, start = sum(block.size_bytes for block in blocks) - MAX_BLOCK_BYTES, 0
    while excess_bytes > 0:
        excess_bytes, start = excess_bytes - blocks[start].size_bytes, start + 1
    return blocks[start:]
