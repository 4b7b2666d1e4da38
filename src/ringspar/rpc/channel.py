"""Opens a channel that carries the token on every call."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import grpc

from ringspar.core.limits import MAX_MESSAGE_BYTES
from ringspar.rpc.addresses import is_loopback, split_address
from ringspar.rpc.credentials import AUTHORIZATION, format_bearer_token, read_pem

# Otherwise a bandwidth probe follows each call, and wakes both peers again.
FIXED_WINDOW_OPTIONS = (
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", MAX_MESSAGE_BYTES),
)
_OPTIONS = (
    *FIXED_WINDOW_OPTIONS,
    # Otherwise an open stream keeps two threads polling, and each poll takes the GIL from training.
    ("SingleThreadedUnaryStream", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 800),  # gRPC adds up to a fifth as jitter
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    # A new channel should not inherit an older one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
)


def open_channel(address: str, *, token: str, ca: Path | None = None) -> grpc.Channel:
    """Use TLS if `ca` is given, or with the system's CAs if the host is not loopback."""
    host, _ = split_address(address)
    interceptor = _TokenInterceptor(format_bearer_token(token))
    target = f"dns:///{address}"
    if ca is None and is_loopback(host):
        channel = grpc.insecure_channel(target, _OPTIONS)
    else:
        # Given no roots, gRPC uses its bundled ones and ignores the system's.
        roots = ca or ssl.get_default_verify_paths().cafile
        credentials = grpc.ssl_channel_credentials(read_pem(Path(roots)) if roots else None)
        channel = grpc.secure_channel(target, credentials, _OPTIONS)
    return grpc.intercept_channel(cast(grpc.Channel, _UnregisteredChannel(channel)), interceptor)


class _UnregisteredChannel:
    """Omits the fourth argument of `unary_unary` and the like, `_registered_method`.

    An intercepted channel registers the method on every call. On a closed channel, grpcio 1.86
    then crashes the process, whereas an unregistered call raises ValueError.
    """

    def __init__(self, channel: grpc.Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(self._channel, name)(*args[:3], **kwargs)


class _TokenInterceptor(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """gRPC's own call credentials reject a plaintext channel, even on loopback."""

    def __init__(self, authorization: str) -> None:
        self._header = (AUTHORIZATION, authorization)

    def _intercept(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        metadata = (*(details.metadata or ()), self._header)
        return continuation(details._replace(metadata=metadata), request)

    intercept_unary_unary: Any = _intercept
    intercept_unary_stream: Any = _intercept
    intercept_stream_unary: Any = _intercept
    intercept_stream_stream: Any = _intercept
