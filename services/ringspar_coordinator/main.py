"""The ringspar-coordinator command: connects the state machine to a store and a gRPC server."""

import gc
import json
import logging
import os
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated

import typer
from prometheus_client import CollectorRegistry, ProcessCollector

from ringspar.cli.errors import run_app
from ringspar.cli.listening import ANY_LOCAL_PORT, Listen, MetricsListen, TlsCert, TlsKey
from ringspar.core.limits import MAX_WORKERS
from ringspar.errors import RingsparError
from ringspar.rpc.auth import TokenScope
from ringspar.rpc.server import HEALTH, REFLECTION, Server, create_stop_event
from ringspar.rpc.telemetry import configure_logging, serve_metrics
from ringspar.v1.coordinator_pb2_grpc import add_CoordinatorServicer_to_server
from ringspar.v1.worker_pb2_grpc import add_MembershipServicer_to_server
from ringspar_coordinator.grpc.client_service import CLIENT_SERVICE, ClientService
from ringspar_coordinator.grpc.messages import ERROR_CODES
from ringspar_coordinator.grpc.worker_service import WORKER_SERVICE, WorkerService
from ringspar_coordinator.metrics import CoordinatorMetrics
from ringspar_coordinator.state.scheduler import Scheduler
from ringspar_coordinator.storage.checkpoint_transfers import CheckpointTransfers
from ringspar_coordinator.storage.locked_state import LockedState
from ringspar_coordinator.storage.replay_samples import ReplaySamples
from ringspar_coordinator.storage.run_repository import RunRepository
from ringspar_coordinator.storage.store import Store, open_store
from ringspar_coordinator.storage.store_writer import StoreWriter

log = logging.getLogger(__name__)
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

_TICK_SECONDS = 0.04
_STORE_HELP = "A directory, or a redis:// or rediss:// URL."


@app.command()
def run_coordinator(
    store: Annotated[str, typer.Option(envvar="RINGSPAR_STORE", help=_STORE_HELP)],
    listen: Listen = "127.0.0.1:50051",
    store_prefix: Annotated[
        str, typer.Option(envvar="RINGSPAR_STORE_PREFIX", help="The prefix of Redis keys.")
    ] = "ringspar",
    metrics_listen: MetricsListen = ANY_LOCAL_PORT,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    parent_pipe: Annotated[
        bool, typer.Option("--parent-pipe", help="Exit when standard input closes.")
    ] = False,
) -> None:
    """Queue runs, order the ring of workers and store checkpoints.

    Secrets are read only from the environment: RINGSPAR_TOKEN for clients, RINGSPAR_WORKER_TOKEN
    for workers, and RINGSPAR_REDIS_PASSWORD, which overrides a password in the URL.
    """
    configure_logging()
    stop_event, registry = create_stop_event(parent_pipe=parent_pipe), CollectorRegistry()
    ProcessCollector(registry=registry)
    server = Server(
        listen,
        scopes=_read_token_scopes(),
        registry=registry,
        tls_cert=tls_cert,
        tls_key=tls_key,
        threads={f"{WORKER_SERVICE}/WatchNotifications": MAX_WORKERS},
        error_codes=ERROR_CODES,
    )
    password = os.environ.get("RINGSPAR_REDIS_PASSWORD")
    with closing(open_store(store, prefix=store_prefix, password=password)) as opened_store:
        metrics_url = serve_metrics(metrics_listen, registry)
        writer = _register_services(server, registry, opened_store)
        _serve_until_stopped(server, writer, metrics_url, stop_event)


def _read_token_scopes() -> list[TokenScope]:
    token, worker_token = os.getenv("RINGSPAR_TOKEN"), os.getenv("RINGSPAR_WORKER_TOKEN")
    if not token or not worker_token or token == worker_token:
        raise RingsparError("set RINGSPAR_TOKEN and RINGSPAR_WORKER_TOKEN to two different secrets")
    return [
        TokenScope(token, (CLIENT_SERVICE, HEALTH, REFLECTION)),
        TokenScope(worker_token, (WORKER_SERVICE, f"{CLIENT_SERVICE}/GetCheckpoint", HEALTH)),
    ]


def _register_services(server: Server, registry: CollectorRegistry, store: Store) -> StoreWriter:
    for warning in store.warnings:
        log.warning("%s", warning)
    # The clock is Unix time, so that a deadline survives a restart, but it never jumps.
    offset = time.time() - time.monotonic()
    state = LockedState(Scheduler(lambda: offset + time.monotonic(), lambda: secrets.token_hex(8)))
    repository = RunRepository(state, store)
    repository.recover_runs()
    writer, transfers = StoreWriter(repository), CheckpointTransfers(repository)
    writer.flush()  # the counters that a recovery advances are stored before any is used
    registry.register(CoordinatorMetrics(repository, writer))
    worker_service = WorkerService(state, transfers, writer, ReplaySamples(repository))
    add_MembershipServicer_to_server(worker_service, server.grpc_server)
    client_service = ClientService(repository, transfers, writer)
    add_CoordinatorServicer_to_server(client_service, server.grpc_server)
    return writer


def _serve_until_stopped(
    server: Server, writer: StoreWriter, metrics_url: str, stop_event: threading.Event
) -> None:
    gc.freeze()  # otherwise each full collection traverses every library and delays heartbeats
    server.start([CLIENT_SERVICE, WORKER_SERVICE])
    with ThreadPoolExecutor(1) as executor:
        writer_future = executor.submit(writer.run, stop_event)
        try:
            endpoints = {"address": server.address, "metrics_url": metrics_url, "pid": os.getpid()}
            print(json.dumps(endpoints), flush=True)
            while not writer_future.done() and not stop_event.wait(_TICK_SECONDS):
                with writer.state.lock() as scheduler:
                    scheduler.tick()
        finally:
            stop_event.set()
            writer.state.close()
            server.stop()
        writer_future.result()
    if not writer.flush(is_final=True):
        log.warning("the store failed, so the progress since its last write is lost")


def main() -> None:
    run_app(app)
