"""Metrics and logs, set up the same way in every service."""

import logging
import socket

from prometheus_client import CollectorRegistry, disable_created_metrics, start_http_server

from ringspar.errors import RingsparError
from ringspar.rpc.addresses import join_address, split_address


def serve_metrics(
    listen: str, registry: CollectorRegistry, *, advertise_host: str | None = None
) -> str:
    """Serve `registry` from a daemon thread, and return the URL to scrape. Port 0 picks one."""
    host, port = split_address(listen)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise RingsparError(f"cannot serve metrics on {listen}: {error.strerror}") from error
    url_host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return f"http://{join_address(advertise_host or url_host, server.server_port)}/metrics"


def configure_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
