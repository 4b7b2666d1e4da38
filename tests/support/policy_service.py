"""A real `ringspar serve` process, and other commands as a user would run them."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from ringspar.policy_client import PolicyClient
from ringspar.rpc.auth import TokenScope
from ringspar.rpc.channel import open_channel
from ringspar.rpc.server import Server
from ringspar.v1.policy_pb2_grpc import add_PolicyServicer_to_server
from ringspar_policy.servicer import SERVICE, PolicyServicer
from tests.support.preload import get_python

ROOT = Path(__file__).parents[2]
# -P leaves the working directory out of sys.path, as the installed command does.
RINGSPAR = (sys.executable, "-P", "-m", "ringspar")
POLICY_TOKEN = "policy-test-token"
TIMEOUT_SECONDS = 180


def build_variables(**variables):
    return {name: value for name, value in os.environ.items() if "RINGSPAR" not in name} | variables


def run_command(program, *arguments, cwd=ROOT, use_preload=True, **variables):
    return subprocess.run(
        [get_python(use_preload) if program == sys.executable else program, *map(str, arguments)],
        cwd=cwd,
        env=build_variables(**variables),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


class Service:
    def __init__(self, process):
        self.process = process
        announcement = json.loads(process.stdout.readline())
        self.address, self.metrics_url = announcement["address"], announcement["metrics_url"]
        self.token_file = Path(announcement.get("token_file", ""))
        assert announcement["pid"] == process.pid

    def create_client(self, token=POLICY_TOKEN, **options):
        return PolicyClient(self.address, token=token, timeout=TIMEOUT_SECONDS, **options)

    def open_channel(self, token=POLICY_TOKEN):
        return open_channel(self.address, token=token)

    def get_health(self, service=""):
        with self.open_channel() as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            response = health_pb2_grpc.HealthStub(channel).Check(request, timeout=TIMEOUT_SECONDS)
        return response.ServingStatus.Name(response.status)

    def get_metric(self, name):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url, timeout=TIMEOUT_SECONDS) as page:
            families = text_string_to_metric_families(page.read().decode())
        return next(
            sample.value for family in families for sample in family.samples if sample.name == name
        )


@contextmanager
def serve_policy(*arguments, token=POLICY_TOKEN, **variables):
    """Afterwards it must exit cleanly on SIGTERM, having printed nothing more."""
    command = [*RINGSPAR, "serve", *map(str, arguments), "--listen", "127.0.0.1:0"]
    variables = build_variables(RINGSPAR_POLICY_TOKEN=token, **variables)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        try:
            yield Service(process)
            process.terminate()
            assert process.communicate(timeout=TIMEOUT_SECONDS)[0] == b""
            assert process.returncode == 0
        finally:
            process.kill()


@contextmanager
def serve_in_process(policy):
    """Yield a client of the real servicer and gRPC server, without a process's start-up time."""
    registry = CollectorRegistry()
    servicer = PolicyServicer(registry)
    servicer.load_policy(policy)
    scopes = [TokenScope(POLICY_TOKEN, (SERVICE,))]
    server = Server("127.0.0.1:0", scopes=scopes, registry=registry)
    add_PolicyServicer_to_server(servicer, server.grpc_server)
    server.start([SERVICE], is_serving=True)
    try:
        options = {"token": POLICY_TOKEN, "ca": "", "timeout": TIMEOUT_SECONDS}
        with PolicyClient(server.address, **options) as client:
            yield client
    finally:
        server.stop(0)
