"""The command lines and environment variables of a local run's coordinator and workers."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ringspar.envs.allow import build_allow_list
from ringspar.envs.instance_index import INSTANCE_INDEX_VARIABLE

# A shell may have set these for a cluster's services. They must not affect a local run.
_CLUSTER_VARIABLES = (
    "RINGSPAR_ADVERTISE_HOST",
    "RINGSPAR_CA",
    "RINGSPAR_METRICS_LISTEN",
    "RINGSPAR_RING_LISTEN",
    "RINGSPAR_TLS_CERT",
    "RINGSPAR_TLS_KEY",
    "RINGSPAR_TRUSTED_NETWORK",
)
# Workers run user code, and do not need these.
_COORDINATOR_SECRETS = ("RINGSPAR_TOKEN", "RINGSPAR_STORE", "RINGSPAR_REDIS_PASSWORD")
# Like `-m`, with directories appended to sys.path, where they cannot shadow a library.
_RUN_MODULE_WITH_PATH = (
    "import os, runpy, sys; sys.path += sys.argv.pop(1).split(os.pathsep); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


@dataclass(frozen=True)
class Service:
    name: str
    command: list[str]
    environment: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class LocalServices:
    address: str
    metrics_address: str
    token: str
    worker_token: str

    def describe_coordinator(self, store: str, store_prefix: str) -> Service:
        # -P keeps the working directory out of sys.path.
        command = [sys.executable, "-P", "-m", "ringspar_coordinator", "--parent-pipe"]
        command += ["--listen", self.address, "--metrics-listen", self.metrics_address]
        command += ["--store-prefix", store_prefix]
        # The store's URL may contain a password, and any user can read a process's arguments.
        secrets = {"RINGSPAR_TOKEN": self.token, "RINGSPAR_STORE": store}
        return Service("coordinator", command, self._build_environment() | secrets)

    def describe_worker(self, index: int, scenario: str, references: Sequence[str] = ()) -> Service:
        name = f"worker-{index}"
        return self._describe_worker_command(
            name, build_allow_list(scenario, references), "--id", name
        )

    def describe_fork_server(self, scenario: str, references: Sequence[str] = ()) -> Service:
        allow_list = build_allow_list(scenario, references)
        return self._describe_worker_command("fork-server", allow_list, "--fork-server")

    def _describe_worker_command(self, name: str, allow_list: list[str], *flags: str) -> Service:
        python_flags = ["-m"]
        environment = self._build_environment(*_COORDINATOR_SECRETS)
        if allow_list:
            environment["RINGSPAR_ALLOW_MODULES"] = ",".join(allow_list)
            # The module may be anywhere that the calling script or notebook can import from.
            directories = [str(Path(entry).absolute()) for entry in (".", *sys.path)]
            python_flags = ["-c", _RUN_MODULE_WITH_PATH, os.pathsep.join(directories)]
        command = [sys.executable, "-P", *python_flags, "ringspar_worker", "--parent-pipe"]
        command += ["--local", "--coordinator", self.address, *flags]
        return Service(name, command, environment)

    def _build_environment(self, *excluded_names: str) -> dict[str, str]:
        excluded_names += (*_CLUSTER_VARIABLES, INSTANCE_INDEX_VARIABLE)
        thread_count = os.environ.get("RINGSPAR_THREADS") or "1"
        return {name: value for name, value in os.environ.items() if name not in excluded_names} | {
            "OMP_NUM_THREADS": thread_count,
            "MKL_NUM_THREADS": thread_count,
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
            "RINGSPAR_WORKER_TOKEN": self.worker_token,
        }
