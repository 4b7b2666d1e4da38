"""Authenticates every call, selects its thread pool and status code, and records its metrics."""

import hmac
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc
from grpc import StatusCode
from prometheus_client import CollectorRegistry, Counter, Histogram

from ringspar.errors import RingsparError
from ringspar.rpc.credentials import AUTHORIZATION, format_bearer_token

_UNARY_THREADS, _STREAM_THREADS = 16, 64
_MAX_DETAILS_LENGTH = 1000  # details are sent in a header, and gRPC limits the size of headers
_BUCKETS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_HANDLER_KINDS: dict[str, Callable[..., Any]] = {
    "unary_unary": grpc.unary_unary_rpc_method_handler,
    "unary_stream": grpc.unary_stream_rpc_method_handler,
    "stream_unary": grpc.stream_unary_rpc_method_handler,
    "stream_stream": grpc.stream_stream_rpc_method_handler,
}


@dataclass(frozen=True)
class TokenScope:
    """A token, and what it may call: full names of services, or `SERVICE/Method`."""

    token: str = field(repr=False)
    names: tuple[str, ...]


class AuthInterceptor(grpc.ServerInterceptor):
    def __init__(
        self,
        scopes: Sequence[TokenScope],
        registry: CollectorRegistry,
        thread_counts: Mapping[str, int],
        error_codes: Mapping[type[RingsparError], StatusCode],
    ) -> None:
        self._thread_counts, self._error_codes = thread_counts, error_codes
        self._scopes = {format_bearer_token(scope.token).encode(): scope.names for scope in scopes}
        self._handlers: dict[str, Any] = {}
        # Each service's unary calls share a pool, and each streaming method has its own, so
        # slow calls of one kind never delay a heartbeat.
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._request_count = Counter(
            "ringspar_grpc_requests", "gRPC calls handled", ["method", "code"], registry=registry
        )
        self._request_seconds = Histogram(
            "ringspar_grpc_request_seconds",
            "Time spent serving a gRPC call",
            ["method"],
            buckets=_BUCKETS,
            registry=registry,
        )

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        name = handler_call_details.method.removeprefix("/")
        service, _, method = name.rpartition("/")
        handler = continuation(handler_call_details)
        label = method if handler else "unknown"  # bounds the label's cardinality
        allowed_names = self._get_allowed_names(handler_call_details.invocation_metadata)
        if allowed_names is None:
            reason = "the token is missing or wrong"
            return self._reject_call(label, StatusCode.UNAUTHENTICATED, reason)
        if handler is None:
            return self._reject_call(label, StatusCode.UNIMPLEMENTED, "no such method")
        if service not in allowed_names and name not in allowed_names:
            reason = f"this token may not call {name}"
            return self._reject_call(label, StatusCode.PERMISSION_DENIED, reason)
        if name not in self._handlers:
            self._handlers[name] = self._wrap_handler(handler, service, method)
        return self._handlers[name]

    def _get_allowed_names(self, metadata: Sequence[tuple[str, str]]) -> tuple[str, ...] | None:
        authorization = dict(metadata).get(AUTHORIZATION, "").encode(errors="replace")
        matches = [header for header in self._scopes if hmac.compare_digest(header, authorization)]
        return self._scopes[matches[0]] if matches else None

    def _reject_call(self, label: str, code: StatusCode, reason: str) -> Any:
        self._request_count.labels(label, code.name).inc()
        # A streaming handler can abort any kind of call without reading the request.
        return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(code, reason))

    def _wrap_handler(self, handler: Any, service: str, method: str) -> Any:
        kind = next(kind for kind in _HANDLER_KINDS if getattr(handler, kind))
        behavior = getattr(handler, kind)

        def handle_unary(request: Any, context: Any) -> Any:
            with self._track_call(method, context):
                return behavior(request, context)

        def handle_stream(request: Any, context: Any) -> Iterator[Any]:
            with self._track_call(method, context):
                yield from behavior(request, context)

        wrapper: Any = handle_stream if handler.response_streaming else handle_unary
        wrapper.experimental_thread_pool = (
            self._get_pool(service, _UNARY_THREADS)
            if kind == "unary_unary"
            else self._get_pool(f"{service}/{method}", _STREAM_THREADS)
        )
        serializers = handler.request_deserializer, handler.response_serializer
        return _HANDLER_KINDS[kind](wrapper, *serializers)

    def _get_pool(self, name: str, default_thread_count: int) -> ThreadPoolExecutor:
        if name not in self._pools:
            thread_count = self._thread_counts.get(name, default_thread_count)
            self._pools[name] = ThreadPoolExecutor(thread_count)
        return self._pools[name]

    @contextmanager
    def _track_call(self, method: str, context: Any) -> Iterator[None]:
        start_time, code = time.perf_counter(), StatusCode.UNKNOWN
        try:
            yield
            code = StatusCode.OK
        except RingsparError as error:
            codes = (code for kind, code in self._error_codes.items() if isinstance(error, kind))
            details = str(error)[:_MAX_DETAILS_LENGTH]
            context.abort(next(codes, StatusCode.INVALID_ARGUMENT), details)
        except GeneratorExit, grpc.RpcError:
            code = StatusCode.CANCELLED
            raise
        finally:
            self._request_count.labels(method, (context.code() or code).name).inc()
            self._request_seconds.labels(method).observe(time.perf_counter() - start_time)
