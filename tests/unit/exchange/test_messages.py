import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.exchange.messages import DropReason, MessageCodec, RejectedMessageError, RingMessage
from ringspar.exchange.ring import compute_mixing_fraction

CODEC = MessageCodec("attempt", 4)
VECTOR = np.float32([1, 2, 3, 4])
ENCODED = CODEC.encode(RingMessage(1, 20, 3, VECTOR, -VECTOR))


def test_message_round_trip():
    message = CODEC.decode(ENCODED)
    assert message[:3] == (1, 20, 3)
    assert (message.gradient.tolist(), message.weights.tolist()) == ([1, 2, 3, 4], [-1, -2, -3, -4])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", DropReason.MALFORMED),
        (ENCODED[:-4], DropReason.MALFORMED),
        (ENCODED + b"more", DropReason.OVERSIZED),
        (CODEC.encode(RingMessage(1, 1, 1, VECTOR[:3], VECTOR)), DropReason.MALFORMED),
        (CODEC.encode(RingMessage(1, 2**63, 1, VECTOR, VECTOR)), DropReason.MALFORMED),
        (CODEC.encode(RingMessage(1, 1, 1, VECTOR * np.nan, VECTOR)), DropReason.NON_FINITE),
        (CODEC.encode(RingMessage(1, 1, 1, VECTOR, VECTOR * 1e30)), DropReason.NON_FINITE),
        (
            MessageCodec("other", 4).encode(RingMessage(1, 1, 1, VECTOR, VECTOR)),
            DropReason.OTHER_RUN,
        ),
    ],
)
def test_invalid_message_is_rejected_with_its_reason(data, reason):
    with pytest.raises(RejectedMessageError) as error:
        CODEC.decode(data)
    assert error.value.reason == reason


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.integers(0, len(ENCODED)), st.integers(0, 8), st.binary(max_size=12))
def test_corrupted_message_is_rejected_or_valid(offset, removed, inserted):
    try:
        message = CODEC.decode(ENCODED[:offset] + inserted + ENCODED[offset + removed :])
    except RejectedMessageError:
        return
    for vector in (message.gradient, message.weights):
        assert len(vector) in (0, 4)
        assert np.isfinite(vector).all()


@settings(derandomize=True)
@given(st.integers(1, 10**6), st.integers(1, 64))
def test_mixing_fraction_decreases_with_lag(lag, send_every):
    assert compute_mixing_fraction(0, send_every) == 0.5
    assert (
        0
        < compute_mixing_fraction(lag + 1, send_every)
        < compute_mixing_fraction(lag, send_every)
        < 0.5
    )
    assert compute_mixing_fraction(lag, send_every) + compute_mixing_fraction(
        -lag, send_every
    ) == pytest.approx(1)
