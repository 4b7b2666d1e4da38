"""HOST:PORT addresses."""

import contextlib
import ipaddress
import re
from urllib.parse import urlsplit

from ringspar.errors import RingsparError


def split_address(address: str) -> tuple[str, int]:
    """The host, without an IPv6 address's brackets, and the port."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise RingsparError(f"expected an address such as 127.0.0.1:50051, got {address!r}")
    return host.removeprefix("[").removesuffix("]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """`host` has no port. It is not resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def strip_credentials(url: str) -> str | None:
    """A Redis URL without its password and query, or None if it is malformed."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        _ = parts.port  # raises if it is not a number
        is_redis = parts.scheme in ("redis", "rediss") and re.fullmatch(r"/?\d*", parts.path)
        if is_redis and parts.hostname and "@" not in parts.fragment + parts.query:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return None
