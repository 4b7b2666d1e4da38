"""The options for a service's listen addresses and TLS."""

from pathlib import Path
from typing import Annotated

import typer

ANY_LOCAL_PORT = "127.0.0.1:0"

Listen = Annotated[
    str, typer.Option(envvar="RINGSPAR_LISTEN", help="HOST:PORT for gRPC; port 0 picks one.")
]
MetricsListen = Annotated[
    str, typer.Option(envvar="RINGSPAR_METRICS_LISTEN", help="HOST:PORT for Prometheus.")
]
TlsCert = Annotated[
    Path | None,
    typer.Option(envvar="RINGSPAR_TLS_CERT", help="PEM certificate; required off loopback."),
]
TlsKey = Annotated[
    Path | None, typer.Option(envvar="RINGSPAR_TLS_KEY", help="The certificate's PEM key.")
]
