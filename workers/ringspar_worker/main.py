"""The ringspar-worker command."""

import functools
import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from ringspar.cli.errors import run_app
from ringspar.cli.listening import ANY_LOCAL_PORT, MetricsListen
from ringspar.envs.watchdog import Watchdog
from ringspar.errors import RingsparError
from ringspar.launch.fork_server import serve_fork_requests
from ringspar_worker.supervisor import Supervisor

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def start_worker(
    coordinator: Annotated[
        str, typer.Option(envvar="RINGSPAR_COORDINATOR", help="The coordinator's HOST:PORT.")
    ] = "127.0.0.1:50051",
    worker_id: Annotated[
        str | None,
        typer.Option("--id", envvar="RINGSPAR_WORKER_ID", help="A name; by default HOST-PID."),
    ] = None,
    ca: Annotated[
        Path | None, typer.Option(envvar="RINGSPAR_CA", help="The certificate to trust.")
    ] = None,
    ring_listen: Annotated[
        str, typer.Option(envvar="RINGSPAR_RING_LISTEN", help="HOST:PORT for ring messages.")
    ] = ANY_LOCAL_PORT,
    advertise_host: Annotated[
        str | None,
        typer.Option(envvar="RINGSPAR_ADVERTISE_HOST", help="This host's name for other workers."),
    ] = None,
    metrics_listen: MetricsListen = ANY_LOCAL_PORT,
    allow_module: Annotated[
        list[str] | None,
        typer.Option(
            envvar="RINGSPAR_ALLOW_MODULES",
            help="Comma-separated modules that a run may import, and MODULE:FUNCTIONs it may call.",
        ),
    ] = None,
    trusted_network: Annotated[
        bool,
        typer.Option(envvar="RINGSPAR_TRUSTED_NETWORK", help="Allow allreduce off loopback."),
    ] = False,
    threads: Annotated[
        int, typer.Option(envvar="RINGSPAR_THREADS", min=1, help="Threads for the update.")
    ] = 1,
    parent_pipe: Annotated[bool, typer.Option(help="Exit when standard input closes.")] = False,
    local: Annotated[bool, typer.Option(hidden=True, help="`train` supervises it.")] = False,
    fork_server: Annotated[
        bool, typer.Option(hidden=True, help="Fork a worker for each request from `train`.")
    ] = False,
    compile_only: Annotated[bool, typer.Option(help="Fill Numba's cache and exit.")] = False,
) -> None:
    """Train whatever the coordinator assigns. RINGSPAR_WORKER_TOKEN holds the worker token."""
    # The libraries read these on import. The default is one thread per core of the host.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if compile_only:
        from ringspar_worker.precompile import precompile
        from ringspar_worker.wiring import initialize_numba

        initialize_numba()
        precompile()
        return
    # Removed, so that a simulator that prints its environment cannot log the token.
    if not (token := os.environ.pop("RINGSPAR_WORKER_TOKEN", "")):
        raise RingsparError("set RINGSPAR_WORKER_TOKEN to the coordinator's worker token")
    Watchdog.should_exit_if_stuck = True
    supervisor = Supervisor(parent_pipe=parent_pipe, is_local=local)
    from ringspar_worker.wiring import initialize_numba, run_worker

    initialize_numba()
    if fork_server:
        worker_id = serve_fork_requests()
    supervisor.run(
        functools.partial(
            run_worker,
            coordinator=coordinator,
            token=token,
            ca=ca,
            worker_id=worker_id or f"{socket.gethostname()}-{os.getpid()}",
            ring_listen=ring_listen,
            advertise_host=advertise_host,
            metrics_listen=metrics_listen,
            allowed_modules=" ".join(allow_module or []).replace(",", " ").split(),
            trusted_network=trusted_network,
        )
    )


def main() -> None:
    run_app(app)
