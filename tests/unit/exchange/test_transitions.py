import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.exchange.messages import (
    MAX_BLOCK_BYTES,
    MessageCodec,
    RejectedMessageError,
    RingMessage,
)
from ringspar.exchange.transitions import TransitionRelay

CODEC, EMPTY = MessageCodec("attempt", 4), np.empty(0, np.float32)


def encode_blocks(relay):
    data = CODEC.encode(RingMessage(1, 0, 0, EMPTY, EMPTY, relay.list_outgoing_blocks()))
    relay.mark_sent()
    return data


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 6), st.integers(1, 8), st.integers(1, 3))
def test_block_arrives_once_within_its_hops_despite_lost_messages(size, hop_count, delivery_period):
    relays = [TransitionRelay() for _ in range(size)]
    for step in range(40):
        if step < 5:
            relays[0].add_own_block(np.float32([step]), hop_count)
        for index, relay in enumerate(relays):
            data = encode_blocks(relay)
            if (step + index) % delivery_period == 0:
                relays[(index + 1) % size].accept_blocks(CODEC.decode(data).blocks)
    for index, relay in enumerate(relays):
        expected = [*range(5)] if 0 < index <= hop_count else []
        assert [values.item() for values in relay.take_received()] == expected
        assert not relay.list_outgoing_blocks()


def test_unsent_blocks_are_bounded_and_the_newest_are_kept():
    relay = TransitionRelay()
    for value in range(10):
        relay.add_own_block(np.full(MAX_BLOCK_BYTES // 16, value, np.float32), 1)
    relay.add_own_block(np.zeros(MAX_BLOCK_BYTES, np.float32), 1)
    blocks = CODEC.decode(encode_blocks(relay)).blocks
    assert [block.values[0] for block in blocks] == [7, 8, 9]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, 130), st.binary(min_size=1, max_size=8))
def test_corrupted_blocks_are_rejected_or_decoded(offset, patch):
    relay = TransitionRelay()
    for _ in range(2):
        relay.add_own_block(np.float32([1, 2, 3]), 2)
    data = encode_blocks(relay)
    try:
        message = CODEC.decode(data[:offset] + patch + data[offset + len(patch) :])
    except RejectedMessageError:
        return
    assert sum(block.size_bytes for block in message.blocks) < len(data)
