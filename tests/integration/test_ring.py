"""Ring exchanges and learners on real CURVE sockets."""

import contextlib

import numpy as np
import pytest
import torch
import zmq

from ringspar.config.model import RingConfig
from ringspar.d4pg.learner import compute_digest
from ringspar.exchange.messages import MAX_MESSAGE_BYTES, DropReason, MessageCodec, RingMessage
from ringspar.exchange.ring import RingExchange
from ringspar.exchange.sockets import RingSockets
from ringspar.v1.worker_pb2 import Neighbour
from tests.support import agents
from tests.support.waiting import wait_until


class Member:
    def __init__(self, **settings):
        self.sockets = RingSockets("127.0.0.1:0")
        self.learner = agents.make_learner(target_rate=0.25, policy_rate=0.25)
        self.exchange = RingExchange(self.learner, RingConfig(**settings), self.sockets, "attempt")
        self.neighbour = Neighbour(
            ring_address=f"127.0.0.1:{self.sockets.port}", public_key=self.sockets.public_key
        )

    def make_vector(self, value):
        return torch.full_like(self.learner.weights, value)

    def encode_message(self, *, gradient=0.0, weights=0.0, updates=0, epoch=1, attempt="attempt"):
        vectors = self.make_vector(gradient).numpy(), self.make_vector(weights).numpy()
        return MessageCodec(attempt, len(vectors[0])).encode(
            RingMessage(epoch, updates, 0, *vectors)
        )

    def send(self, data):
        wait_until(lambda: self.sockets.send(data), "the message to be queued")

    def send_until(self, condition):
        def send_and_check():
            self.sockets.send(self.encode_message())
            return condition()

        wait_until(send_and_check, "the condition, while sending messages")

    def has_accepted(self):
        self.exchange.receive_message()
        return self.exchange.received_count

    def has_rejected_a_key(self):
        self.sockets.set_neighbours(self.sockets.upstream, None)
        return self.sockets.dropped[DropReason.WRONG_KEY]

    def wait_for_message(self):
        """Wait for one message to be accepted or rejected."""

        def count_messages():
            return (
                self.exchange.received_count
                + self.sockets.dropped.total()
                + self.exchange.dropped.total()
            )

        before = count_messages()
        wait_until(
            lambda: self.exchange.receive_message() or count_messages() > before, "a message"
        )


@pytest.fixture
def make_ring():
    with contextlib.ExitStack() as cleanup:

        def make(size, **settings):
            members = [Member(**settings) for _ in range(size)]
            for index, member in enumerate(members):
                cleanup.callback(member.sockets.close)
                member.sockets.set_neighbours(
                    members[index - 1].neighbour, members[(index + 1) % size].neighbour
                )
            return members

        yield make


def send_gradient(member, gradient):
    """Mix `gradient` in until a message has been sent."""
    sent = member.exchange.sent_count

    def try_send():
        member.exchange.mix_gradients(member.make_vector(gradient))
        member.exchange.send_if_due()
        return member.exchange.sent_count > sent

    wait_until(try_send, "a message to be sent")


def test_gradient_propagates_to_second_and_third_member(make_ring):
    first, second, third = make_ring(3, mix_weights=False, send_every=1)
    send_gradient(second, 0)
    third.wait_for_message()
    send_gradient(first, 8)
    second.wait_for_message()
    # Alone, with a gradient of zero, neither would move at all.
    for member, expected in ((second, 4), (third, 2)):
        before = member.learner.weights.clone()
        applied = member.exchange.mix_gradients(member.make_vector(0))
        assert (applied == expected).all()
        member.learner.apply_gradients(applied)
        member.exchange.send_if_due()
        assert (member.learner.weights < before).all()
        if member is second:
            third.wait_for_message()


@pytest.mark.parametrize(("mix_weights", "sent"), [(True, 5), (False, 2)])
def test_upstream_gradient_is_weighted_and_expires_after_send_every(make_ring, mix_weights, sent):
    first, second = make_ring(2, send_every=3, mix_weights=mix_weights)
    first.send(first.encode_message(gradient=sent))
    second.wait_for_message()
    assert [second.exchange.mix_gradients(second.make_vector(0))[0] for _ in range(5)] == [
        1,
        1,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("upstream_updates", "fraction", "overwritten"),
    [(1000, 0.5, False), (992, 0.25, False), (1008, 0.75, False), (5000, 1, True), (10, 0, False)],
)
def test_weight_mixing_depends_on_lag(make_ring, upstream_updates, fraction, overwritten):
    first, second = make_ring(2, send_every=8)
    second.learner.advance_updates(1000)
    second.learner.weights.fill_(1)
    first.send(first.encode_message(weights=3, updates=upstream_updates))
    second.wait_for_message()
    assert (second.learner.weights == 1 + 2 * fraction).all()
    assert bool((second.learner.targets == 3).all()) == overwritten
    assert second.learner.updates == max(1000, upstream_updates)
    assert second.exchange.dropped[DropReason.STALE] == (fraction == 0)
    assert second.exchange.drift == pytest.approx(2 if fraction else 0)


@pytest.mark.parametrize(("ahead", "fraction"), [(-4, 0), (0, 0), (4, 0.5), (36, 0.9)])
def test_targets_advance_with_a_message_that_is_ahead(make_ring, ahead, fraction):
    first, second = make_ring(2)
    learner = second.learner
    learner.advance_updates(100)
    learner.targets.zero_()
    first.send(first.encode_message(weights=3, updates=100 + ahead))
    second.wait_for_message()
    torch.testing.assert_close(learner.targets, fraction * learner.weights)


def test_message_includes_the_last_update_of_its_burst(make_ring):
    first, second = make_ring(2, send_every=3)

    def run_burst():
        for _ in range(3):
            first.learner.apply_gradients(first.exchange.mix_gradients(first.make_vector(1)))
            first.exchange.send_if_due()
        return first.exchange.sent_count

    wait_until(run_burst, "a message to be sent")
    second.wait_for_message()
    assert second.learner.updates == first.learner.updates


def test_invalid_messages_are_counted_and_ignored(make_ring):
    first, second = make_ring(2)
    before = compute_digest(second.learner.weights)
    for data, reason in [
        (first.encode_message()[:-1], DropReason.MALFORMED),
        (first.encode_message() * 2, DropReason.OVERSIZED),
        (first.encode_message(gradient=np.inf), DropReason.NON_FINITE),
        (first.encode_message(weights=np.nan), DropReason.NON_FINITE),
        (first.encode_message(attempt="earlier"), DropReason.OTHER_RUN),
        (first.encode_message(epoch=2), DropReason.OTHER_NORMALIZATION),
    ]:
        second.exchange.dropped.clear()
        first.send(data)
        second.wait_for_message()
        assert +second.exchange.dropped == {reason: 1}
    assert compute_digest(second.learner.weights) == before
    first.send(first.encode_message())
    second.wait_for_message()
    assert second.exchange.received_count == 1


def test_connection_recovers_from_a_message_over_the_size_limit(make_ring):
    first, second = make_ring(2)
    first.send(bytes(MAX_MESSAGE_BYTES + 1000))
    first.send_until(condition=second.has_accepted)
    assert second.exchange.dropped[DropReason.OVERSIZED] == 0


@pytest.mark.parametrize("knows_server_key", [True, False])
def test_unauthorized_client_cannot_connect(make_ring, knows_server_key):
    first, second = make_ring(2)
    with zmq.Context() as context, context.socket(zmq.PUSH) as client:
        client.linger = 0
        if knows_server_key:
            client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
            client.curve_serverkey = second.neighbour.public_key.encode()

        def connect_and_check():
            # If the client rejects the handshake first, the server sees only a disconnection.
            client.connect(f"tcp://{second.neighbour.ring_address}")
            with contextlib.suppress(zmq.Again):
                client.send(first.encode_message(weights=9), zmq.NOBLOCK)
            return second.has_rejected_a_key()

        wait_until(connect_and_check, "the rejection")
        assert second.sockets.receive() is None
    first.send(first.encode_message())
    second.wait_for_message()
    assert second.exchange.received_count == 1


def test_former_upstream_is_ignored(make_ring):
    first, second, third = make_ring(3)
    first.send(first.encode_message())
    second.wait_for_message()
    second.sockets.set_neighbours(third.neighbour, third.neighbour)
    first.send(first.encode_message())
    second.wait_for_message()
    assert (second.exchange.received_count, second.sockets.dropped[DropReason.OTHER_SENDER]) == (
        1,
        1,
    )


def test_rejected_connection_is_retried(make_ring):
    first, second = make_ring(2)
    second.sockets.set_neighbours(None, None)
    first.send_until(condition=second.has_rejected_a_key)
    second.sockets.set_neighbours(first.neighbour, first.neighbour)
    first.send_until(condition=second.has_accepted)


def test_sending_to_a_closed_neighbour_drops_without_blocking(make_ring):
    first, second = make_ring(2)
    second.sockets.close()
    first.send_until(condition=lambda: first.sockets.dropped[DropReason.FULL] > 5)
