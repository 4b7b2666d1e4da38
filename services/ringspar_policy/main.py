"""The policy service's command, which `ringspar serve` starts."""

import json
import os
import threading
from contextlib import ExitStack, suppress
from tempfile import NamedTemporaryFile
from typing import Annotated

import typer
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from ringspar.cli import options
from ringspar.cli.errors import run_app
from ringspar.cli.listening import ANY_LOCAL_PORT, Listen, MetricsListen, TlsCert, TlsKey
from ringspar.errors import RingsparError
from ringspar.rpc.auth import TokenScope
from ringspar.rpc.credentials import derive_policy_token
from ringspar.rpc.errors import NotFoundError, UnreachableError
from ringspar.rpc.server import HEALTH, REFLECTION, Server, create_stop_event
from ringspar.rpc.telemetry import configure_logging, serve_metrics
from ringspar.runs import PolicySource, open_policy_source
from ringspar.runs.directory import TOKEN, RunDirectory
from ringspar.status import LEVEL_NAMES
from ringspar.v1.policy_pb2_grpc import add_PolicyServicer_to_server
from ringspar_policy.reloader import PolicyReloader
from ringspar_policy.servicer import SERVICE, PolicyServicer

_RELOAD_SECONDS = 1.0
_GRACE_SECONDS = 2.0

app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.command("serve")
def serve_policy(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN",
            envvar="RINGSPAR_RUN",
            help="A run directory, a policy file or, with --coordinator, a run id.",
        ),
    ],
    side: Annotated[
        str | None,
        typer.Option(metavar="NAME", envvar="RINGSPAR_SIDE", help="Default: the run's main side."),
    ] = None,
    coordinator: options.Coordinator = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", envvar="RINGSPAR_FOLLOW", help="Track the run's best checkpoint."),
    ] = False,
    listen: Listen = "127.0.0.1:50052",
    metrics_listen: MetricsListen = ANY_LOCAL_PORT,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Serve a run's policy over gRPC.

    Callers send RINGSPAR_POLICY_TOKEN. If that is unset, they send a token for inference only,
    which is in the file that the first line of output names.
    """
    stop = create_stop_event(parent_pipe=False)
    configure_logging()
    source = open_policy_source(run, coordinator)
    if follow and source.selector in LEVEL_NAMES:
        raise RingsparError(
            f"--follow cannot track @{source.selector}, since each new checkpoint would need a"
            " new measurement"
        )
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    configured_token = os.environ.get("RINGSPAR_POLICY_TOKEN")
    token = configured_token or derive_policy_token(_get_client_token(source))
    scopes = [TokenScope(token, (SERVICE, HEALTH, REFLECTION))]
    server = Server(listen, scopes=scopes, registry=registry, tls_cert=tls_cert, tls_key=tls_key)
    metrics_url = serve_metrics(metrics_listen, registry)

    servicer = PolicyServicer(registry)
    reloader = PolicyReloader(source, servicer, side)
    source_up = Gauge(
        "ringspar_policy_source_up", "0 while a followed run cannot be read", registry=registry
    )
    source_up.set_function(lambda: reloader.last_error is None)
    if follow:
        # These two are transient. A rejected token is not, so it ends the command.
        with suppress(UnreachableError, NotFoundError):
            reloader.reload_policy()
    else:
        servicer.load_policy(source.load_policy(side))

    def reload_until_stopped() -> None:
        while not stop.is_set():
            was_ready = servicer.is_ready
            reloader.try_reload_policy()
            if servicer.is_ready and not was_ready:
                server.set_health([SERVICE], is_serving=True)
            stop.wait(_RELOAD_SECONDS)

    add_PolicyServicer_to_server(servicer, server.grpc_server)
    server.start([SERVICE], is_serving=servicer.is_ready)
    if follow:
        threading.Thread(target=reload_until_stopped, name="reloader", daemon=True).start()
    announcement = {"address": server.address, "metrics_url": metrics_url, "pid": os.getpid()}
    with ExitStack() as cleanup:
        if not configured_token:
            # The run directory may be read-only or remote. The file is readable by its owner alone.
            token_file = cleanup.enter_context(NamedTemporaryFile("w", prefix="ringspar-policy-"))
            print(token, end="", file=token_file, flush=True)
            announcement["token_file"] = token_file.name
        print(json.dumps(announcement), flush=True)
        stop.wait()
    server.stop(_GRACE_SECONDS)


def _get_client_token(source: PolicySource) -> str:
    token = os.environ.get("RINGSPAR_TOKEN")
    if not token and isinstance(source, RunDirectory):
        with suppress(FileNotFoundError):  # a token that the user set is not stored
            token = (source.path / TOKEN).read_text().strip()
    if not token:
        raise RingsparError("callers need a token: set RINGSPAR_POLICY_TOKEN to a secret")
    return token


def main() -> None:
    run_app(app)
