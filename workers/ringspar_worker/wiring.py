"""Opens a worker's sockets and constructs its components."""

import os
from contextlib import closing
from pathlib import Path

import torch
from prometheus_client import CollectorRegistry, ProcessCollector

from ringspar import __version__
from ringspar.core.jit import compile_cached
from ringspar.errors import RingsparError
from ringspar.exchange.sockets import RingSockets
from ringspar.rpc.addresses import join_address, split_address
from ringspar.rpc.channel import open_channel
from ringspar.rpc.telemetry import configure_logging, serve_metrics
from ringspar.v1 import worker_pb2
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient
from ringspar_worker.metrics import WorkerMetrics
from ringspar_worker.supervisor import SupervisorChannel
from ringspar_worker.worker import Worker


def initialize_numba() -> None:
    """Numba imports most of itself for its first kernel. Before the fork, that happens once."""
    compile_cached(_do_nothing)()


def _do_nothing() -> None:
    pass


def run_worker(
    supervisor: SupervisorChannel,
    *,
    coordinator: str,
    token: str,
    ca: Path | None,
    worker_id: str,
    ring_listen: str,
    advertise_host: str | None,
    metrics_listen: str,
    allowed_modules: list[str],
    trusted_network: bool,
) -> None:
    configure_logging()
    torch.set_flush_denormal(True)  # low-probability atoms produce denormals, which are slow
    listen_host, _ = split_address(ring_listen)
    if listen_host in ("0.0.0.0", "::") and not advertise_host:
        raise RingsparError(f"--ring-listen on {listen_host} requires --advertise-host")
    host = advertise_host or listen_host
    channel = open_channel(coordinator, token=token, ca=ca)
    with closing(RingSockets(ring_listen)) as sockets:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        join_request = worker_pb2.JoinRequest(
            worker_id=worker_id,
            pid=os.getppid(),  # signals must go to the supervisor
            version=__version__,
            crash_cause=supervisor.crash_cause,
            metrics_url=serve_metrics(metrics_listen, registry, advertise_host=advertise_host),
            ring_address=join_address(host, sockets.port),
            public_key=sockets.public_key,
        )
        heartbeat = HeartbeatClient(channel, join_request, supervisor)
        metrics = WorkerMetrics(worker_id, heartbeat, sockets)
        registry.register(metrics)
        heartbeat.start()
        Worker(
            heartbeat=heartbeat,
            sockets=sockets,
            metrics=metrics,
            supervisor=supervisor,
            listen_host=listen_host,
            advertise_host=host,
            allowed_modules=allowed_modules,
            trusted_network=trusted_network,
        ).serve()
        heartbeat.leave_if_stopped()
    if heartbeat.refusal:
        raise RingsparError(heartbeat.refusal)
