"""A loopback TCP proxy that simulates a network partition."""

import contextlib
import socket
import threading

from ringspar.rpc.addresses import join_address, split_address


class Proxy:
    def __init__(self, listen_address, target):
        self._target = split_address(target)
        self._listener = socket.create_server(split_address(listen_address))
        self.address = join_address(*self._listener.getsockname())
        self._lock = threading.Lock()
        self._sockets = set()
        self._is_blocked = False
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @property
    def has_connections(self):
        return bool(self._sockets)

    def block(self):
        """Drop open and new connections until `unblock`. Returns whether any was open."""
        with self._lock:
            self._is_blocked = True
            for connection in self._sockets:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            return self.has_connections

    def set_target(self, target):
        """Affects only new connections, like a DNS change."""
        self._target = split_address(target)

    def unblock(self):
        self._is_blocked = False

    def close(self):
        self.block()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with contextlib.suppress(OSError):  # the listener was closed
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve_connection, args=(client,), daemon=True).start()

    def _serve_connection(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            with self._lock:
                if self._is_blocked:
                    return
                self._sockets |= {client, server}
            response_thread = threading.Thread(
                target=_forward_bytes, args=(server, client), daemon=True
            )
            response_thread.start()
            _forward_bytes(client, server)
            response_thread.join()
            with self._lock:
                self._sockets -= {client, server}


def _forward_bytes(source, destination):
    with contextlib.suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            destination.sendall(data)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)
