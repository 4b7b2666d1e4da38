"""Converts a failed call to a one-line error."""

import grpc

from ringspar.errors import RingsparError


class UnreachableError(RingsparError):
    """The server did not respond. A retry may succeed, and the call may have taken effect."""


class StoreUnavailableError(UnreachableError):
    """The coordinator responded, but its store failed."""


class NotFoundError(RingsparError):
    """The run or checkpoint does not exist."""


def convert_rpc_error(error: grpc.RpcError, address: str) -> RingsparError:
    code, details = error.code(), error.details() or ""
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return RingsparError(f"{address} refused the token")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return UnreachableError(f"{address} did not respond before the timeout")
    if code == grpc.StatusCode.UNAVAILABLE and details.startswith("the store"):
        return StoreUnavailableError(details)
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        causes = (cause for pattern, cause in _CAUSES if pattern in details.lower())
        return UnreachableError(f"cannot reach {address}: {next(causes, details)}")
    if code == grpc.StatusCode.NOT_FOUND:
        return NotFoundError(details)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return RingsparError(f"{address} does not implement this service; check the port")
    return RingsparError(details)


# Substrings of gRPC's error details, and their explanations. The first match applies.
_CAUSES = (
    ("connection refused", "nothing is listening there"),
    ("wrong_version_number", "it does not speak TLS; unset RINGSPAR_CA"),
    ("certificate_verify_failed", "its TLS certificate is not trusted; check RINGSPAR_CA"),
    ("hostname verification", "its TLS certificate is for another host name"),
    ("handshake", "the TLS handshake failed; check RINGSPAR_CA"),
    ("resol", "the host name does not resolve"),
    ("closed", "it closed the connection; if it uses TLS, set RINGSPAR_CA"),
    ("reset by peer", "it closed the connection; if it uses TLS, set RINGSPAR_CA"),
    ("end of tcp stream", "it closed the connection; if it uses TLS, set RINGSPAR_CA"),
)
