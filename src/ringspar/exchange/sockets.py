"""A worker's two ZeroMQ sockets. Both always use CURVE, and neither ever blocks."""

import logging
import time
from collections import Counter

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils.monitor import recv_monitor_message

from ringspar.errors import RingsparError
from ringspar.exchange.messages import MAX_MESSAGE_BYTES, DropReason
from ringspar.rpc.addresses import join_address, split_address
from ringspar.v1.worker_pb2 import Neighbour

# Long enough for the new neighbour to receive its assignment, so that it accepts this key.
_CONNECT_DELAY_SECONDS = 0.03
# ZeroMQ does not retry a refused handshake, and TCP takes minutes to detect a broken connection.
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 1.0
_HANDSHAKE_FAILURES = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


class RingSockets:
    """Not thread-safe. The secret key never leaves this process."""

    def __init__(self, listen: str) -> None:
        self.dropped: Counter[DropReason] = Counter()
        self.upstream: Neighbour | None = None
        self._downstream: Neighbour | None = None
        self._context = zmq.Context()
        self._context.linger = 0
        self._public_key, self._secret_key = zmq.curve_keypair()
        self.public_key = self._public_key.decode()
        # Rejections are only counted, or an unauthenticated peer could fill the log.
        logger = logging.Logger("ringspar.exchange.zap", logging.ERROR)
        self._authenticator = ThreadAuthenticator(self._context, log=logger)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=self)
        self._push: zmq.Socket[bytes] | None = None
        self._connect_time = 0.0
        self._reconnect_backoff = _MIN_BACKOFF_SECONDS
        self._pull = self._create_socket(zmq.PULL)
        self._pull.curve_server = True
        self._pull.conflate = True  # only the newest message matters
        self._pull.maxmsgsize = MAX_MESSAGE_BYTES + 64  # including CURVE's overhead
        self._monitor = self._pull.get_monitor_socket(_HANDSHAKE_FAILURES)
        host, port = split_address(listen)
        self._pull.ipv6 = ":" in host
        try:
            self._pull.bind("tcp://" + join_address(host.replace("localhost", "127.0.0.1"), port))
        except zmq.ZMQError as error:
            self.close()
            raise RingsparError(f"cannot listen for ring messages on {listen}: {error}") from error
        self.port = int(self._pull.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def callback(self, domain: str, key: bytes) -> bool:
        """Called by the authenticator's thread: only the upstream neighbour may connect."""
        upstream = self.upstream
        return upstream is not None and key.decode() == upstream.public_key

    @property
    def has_downstream(self) -> bool:
        return self._downstream is not None

    def set_neighbours(self, upstream: Neighbour | None, downstream: Neighbour | None) -> None:
        """Set the neighbours. Call it often: it also counts rejected connections."""
        self.upstream = upstream
        if downstream != self._downstream:
            self._downstream = downstream
            self._disconnect()
            self._connect_time = time.monotonic() + _CONNECT_DELAY_SECONDS
            self._reconnect_backoff = _MIN_BACKOFF_SECONDS
        while self._monitor.poll(0):
            recv_monitor_message(self._monitor)
            self.dropped[DropReason.WRONG_KEY] += 1

    def send(self, data: bytes) -> bool:
        now = time.monotonic()
        if self._push is None:
            if self._downstream is None or now < self._connect_time:
                return False
            self._push = self._connect(self._downstream)
            self._connect_time = now + self._reconnect_backoff
        try:
            self._push.send(data, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            self.dropped[DropReason.FULL] += 1
            if now >= self._connect_time:
                self._disconnect()
                self._reconnect_backoff = min(2 * self._reconnect_backoff, _MAX_BACKOFF_SECONDS)
            return False
        self._connect_time = now + self._reconnect_backoff
        return True

    def receive(self) -> memoryview | None:
        try:
            message = self._pull.recv(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return None
        # A former neighbour's connection stays open. The handshake's key identifies the sender.
        if self.upstream is None or message.get("User-Id") != self.upstream.public_key:
            self.dropped[DropReason.OTHER_SENDER] += 1
            return None
        return message.buffer

    def close(self) -> None:
        self._authenticator.stop()
        self._context.destroy()

    def _create_socket(self, socket_type: int) -> zmq.Socket[bytes]:
        socket = self._context.socket(socket_type)
        socket.curve_publickey, socket.curve_secretkey = self._public_key, self._secret_key
        # Frees the connection of a peer whose host failed without closing it.
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 10
        return socket

    def _connect(self, downstream: Neighbour) -> zmq.Socket[bytes]:
        push = self._create_socket(zmq.PUSH)
        push.curve_serverkey = downstream.public_key.encode()
        push.sndhwm = 2
        push.ipv6 = downstream.ring_address.startswith("[")
        push.connect(f"tcp://{downstream.ring_address}")
        return push

    def _disconnect(self) -> None:
        if self._push is not None:
            self._push.close()
            self._push = None
