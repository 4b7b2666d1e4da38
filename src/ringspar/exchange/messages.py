"""The ring message and its wire format."""

import hashlib
import struct
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Floats
from ringspar.core.limits import MAX_PARAMETERS

_MAGIC = b"ringspr2"
# Magic, attempt hash, normalization version, update counter, sequence, both vectors' sizes, and
# the bytes of the blocks that follow the vectors.
_HEADER = struct.Struct("<8s16sQQQIII")
_BLOCK_HEADER = struct.Struct("<QQII")  # origin, sequence, hop count and value count
_FLOAT = np.dtype("<f4")
_MAX_COUNTER = 2**53
MAX_BLOCK_BYTES = 2**21  # of all blocks in a message
MAX_MESSAGE_BYTES = _HEADER.size + 2 * MAX_PARAMETERS * _FLOAT.itemsize + MAX_BLOCK_BYTES


class DropReason(StrEnum):
    """Why a message was not sent or not used."""

    FULL = "full"
    WRONG_KEY = "wrong_key"
    OVERSIZED = "oversized"
    MALFORMED = "malformed"
    NON_FINITE = "non_finite"
    OTHER_RUN = "other_run"
    OTHER_SENDER = "other_sender"
    OTHER_NORMALIZATION = "other_epoch"
    SUPERSEDED = "superseded"
    STALE = "stale"


class RejectedMessageError(Exception):
    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


class TransitionBlock(NamedTuple):
    origin: int  # identifies the process that collected the transitions
    sequence: int  # counts that process's blocks from 1
    hop_count: int  # the workers that it has yet to reach, including the receiver
    values: Floats  # rows of a replay buffer, flattened

    @property
    def size_bytes(self) -> int:
        return _BLOCK_HEADER.size + len(self.values) * _FLOAT.itemsize


class RingMessage(NamedTuple):
    """Either vector may be empty."""

    normalization_version: int
    updates: int
    sequence: int
    gradient: Floats
    weights: Floats
    blocks: Sequence[TransitionBlock] = ()


class MessageCodec:
    """Encodes and decodes the messages of one attempt, whose networks have `size` parameters."""

    def __init__(self, attempt_id: str, size: int) -> None:
        self._attempt_hash = hashlib.sha256(attempt_id.encode()).digest()[:16]
        self._size = size

    def encode(self, message: RingMessage) -> bytes:
        vectors = [np.asarray(vector, _FLOAT) for vector in (message.gradient, message.weights)]
        counters = message.normalization_version, message.updates, message.sequence
        sizes = *map(len, vectors), sum(block.size_bytes for block in message.blocks)
        parts: list[bytes | memoryview] = [
            _HEADER.pack(_MAGIC, self._attempt_hash, *counters, *sizes)
        ]
        parts += [vector.data for vector in vectors]
        for block in message.blocks:
            parts.append(_BLOCK_HEADER.pack(*block[:3], len(block.values)))
            parts.append(np.asarray(block.values, _FLOAT).data)
        return b"".join(parts)

    def decode(self, data: bytes | memoryview) -> RingMessage:
        """The vectors are views of `data`."""
        if len(data) < _HEADER.size:
            raise RejectedMessageError(DropReason.MALFORMED)
        magic, attempt_hash, version, updates, sequence, *sizes = _HEADER.unpack_from(data)
        block_bytes = sizes.pop()
        if magic != _MAGIC or max(updates, sequence) > _MAX_COUNTER:
            raise RejectedMessageError(DropReason.MALFORMED)
        if attempt_hash != self._attempt_hash:
            raise RejectedMessageError(DropReason.OTHER_RUN)
        payload_bytes = len(data) - _HEADER.size - block_bytes
        if payload_bytes > 2 * self._size * _FLOAT.itemsize or block_bytes > MAX_BLOCK_BYTES:
            raise RejectedMessageError(DropReason.OVERSIZED)
        if not set(sizes) <= {0, self._size} or payload_bytes != sum(sizes) * _FLOAT.itemsize:
            raise RejectedMessageError(DropReason.MALFORMED)
        values = np.frombuffer(data, _FLOAT, sum(sizes), _HEADER.size)
        # Norms square these, so a value whose square overflows counts as non-finite.
        with np.errstate(all="ignore"):
            if not np.isfinite(values @ values):
                raise RejectedMessageError(DropReason.NON_FINITE)
        blocks = _decode_blocks(memoryview(data)[_HEADER.size + payload_bytes :])
        gradient, weights = values[: sizes[0]], values[sizes[0] :]
        return RingMessage(version, updates, sequence, gradient, weights, blocks)


def _decode_blocks(data: memoryview) -> list[TransitionBlock]:
    blocks = []
    while data:
        try:
            origin, sequence, hop_count, size = _BLOCK_HEADER.unpack_from(data)
            values = np.frombuffer(data, _FLOAT, size, _BLOCK_HEADER.size)
        except struct.error, ValueError:
            raise RejectedMessageError(DropReason.MALFORMED) from None
        blocks.append(TransitionBlock(origin, sequence, hop_count, values))
        data = data[blocks[-1].size_bytes :]
    return blocks
