"""A gRPC server with authentication, TLS, health, reflection, metrics and a stop signal."""

import os
import signal
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry

from ringspar.core.limits import MAX_MESSAGE_BYTES
from ringspar.errors import RingsparError
from ringspar.rpc.addresses import is_loopback, join_address, split_address
from ringspar.rpc.auth import AuthInterceptor, TokenScope
from ringspar.rpc.channel import FIXED_WINDOW_OPTIONS
from ringspar.rpc.credentials import read_pem

HEALTH: str = health.SERVICE_NAME
REFLECTION: str = reflection.SERVICE_NAME

_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    *FIXED_WINDOW_OPTIONS,
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 2000),
    ("grpc.keepalive_permit_without_calls", 1),
)


class Server:
    """Binds on construction. Add servicers to `grpc_server`, then call `start`."""

    def __init__(
        self,
        listen: str,
        *,
        scopes: Sequence[TokenScope],
        registry: CollectorRegistry,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        threads: Mapping[str, int] | None = None,
        error_codes: Mapping[type[RingsparError], grpc.StatusCode] | None = None,
    ) -> None:
        """`threads` gives pool sizes by `SERVICE` (unary calls) or `SERVICE/Method` (streams).

        A RingsparError gets its first match in `error_codes`, or else INVALID_ARGUMENT.
        """
        host, _ = split_address(listen)
        if (tls_cert is None) != (tls_key is None):
            raise RingsparError("--tls-cert and --tls-key go together")
        if tls_cert is None and not is_loopback(host):
            raise RingsparError(f"{listen} is not loopback, so it needs --tls-cert and --tls-key")
        interceptor = AuthInterceptor(scopes, registry, threads or {}, error_codes or {})
        pool = ThreadPoolExecutor(2)  # for rejected calls: the interceptor assigns the other pools
        self.grpc_server = grpc.server(pool, interceptors=[interceptor], options=_OPTIONS)
        self._health = health.HealthServicer(experimental_non_blocking=False)
        try:
            if tls_cert and tls_key:
                credentials = grpc.ssl_server_credentials([(read_pem(tls_key), read_pem(tls_cert))])
                port = self.grpc_server.add_secure_port(listen, credentials)
            else:
                port = self.grpc_server.add_insecure_port(listen)
        except RuntimeError as error:
            tls_cause = ", or the key does not fit the certificate" if tls_cert else ""
            raise RingsparError(
                f"cannot listen on {listen}: the port is taken, the host is not local{tls_cause}"
            ) from error
        self.address = join_address(host, port)

    def start(self, service_names: Sequence[str], *, is_serving: bool = True) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc_server)
        reflection.enable_server_reflection([*service_names, HEALTH, REFLECTION], self.grpc_server)
        self.set_health(service_names, is_serving=is_serving)
        self.grpc_server.start()

    def set_health(self, service_names: Sequence[str], *, is_serving: bool) -> None:
        """Applies to these services and to the server as a whole."""
        status = health_pb2.HealthCheckResponse
        for name in ("", *service_names):
            self._health.set(name, status.SERVING if is_serving else status.NOT_SERVING)

    def stop(self, grace_seconds: float = 0.2) -> None:
        self._health.enter_graceful_shutdown()
        self.grpc_server.stop(grace_seconds).wait()


def create_stop_event(*, parent_pipe: bool) -> threading.Event:
    """Set on SIGTERM or SIGINT and, with `parent_pipe`, once standard input has closed."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Setting it from the handler itself could deadlock on a lock that this thread holds.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())

    def wait_for_close() -> None:
        while os.read(0, 4096):
            pass
        stop.set()

    if parent_pipe:
        threading.Thread(target=wait_for_close, name="parent-pipe", daemon=True).start()
    return stop
