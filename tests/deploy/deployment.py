"""Drives a deployment on a real cluster from outside it, as a user does."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from k8s.tools.deploy import get_secrets_directory
from k8s.tools.kubectl import APP_SELECTOR, COMPONENT_LABEL
from k8s.tools.settings import REPOSITORY_ROOT
from ringspar.client import Client
from ringspar.rpc.errors import UnreachableError
from tests.support.local_run import build_environment
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 300


class PortForward:
    """`kubectl port-forward`, restarted on the same local port whenever its pod terminates."""

    def __init__(self, kubectl, service, port):
        self._command = ["kubectl", *kubectl.flags, "port-forward", f"service/{service}"]
        self._remote_port = port
        self._closed = threading.Event()
        self._process = self._start_process("")
        self._local_port = re.search(r":(\d+) ->", self._process.stdout.readline())[1]
        self.address = f"localhost:{self._local_port}"
        self._restart_thread = threading.Thread(target=self._restart_on_exit, daemon=True)
        self._restart_thread.start()

    def _start_process(self, local_port):
        return subprocess.Popen(
            [*self._command, f"{local_port}:{self._remote_port}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def _restart_on_exit(self):
        while True:
            self._process.communicate()
            if self._closed.wait(0.5):
                return
            self._process = self._start_process(self._local_port)

    def close(self):
        self._closed.set()
        while self._restart_thread.is_alive():
            self._process.terminate()
            self._restart_thread.join(0.2)


class Deployment:
    def __init__(self, kubectl, cleanup, *, is_new):
        self.kubectl = kubectl
        self.is_new = is_new
        self._cleanup = cleanup
        self.secrets_directory = get_secrets_directory(kubectl)

    def deploy(self, **variables):
        """Run the command of `make deploy`, and return its stdout and stderr."""
        components = {*os.environ.get("COMPONENTS", "").split(), "policy-service"}
        overrides = {"CONTEXT": self.kubectl.context, "COMPONENTS": " ".join(sorted(components))}
        completed = subprocess.run(
            [sys.executable, "-m", "k8s.tools.deploy"],
            cwd=REPOSITORY_ROOT,
            env=os.environ | overrides | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(completed.stdout)
        assert completed.returncode == 0, completed.stdout
        return completed.stdout

    def connect(self):
        self.token = (self.secrets_directory / "token").read_text()
        self.ca = self.secrets_directory / "ca.crt"
        self.address = self.forward_port("ringspar-coordinator", 50051)
        self.client = self._cleanup.enter_context(
            Client(self.address, token=self.token, ca=self.ca)
        )
        self.working_directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))

    def forward_port(self, service, port):
        forward = PortForward(self.kubectl, service, port)
        self._cleanup.callback(forward.close)
        return forward.address

    def run_command(self, *command):
        """Run a command in a temporary directory, after sourcing the deployment's `env` file."""
        return subprocess.run(
            ["sh", "-c", '. "$0" && exec "$@"', self.secrets_directory / "env", *command],
            cwd=self.working_directory,
            env=build_environment(),
            capture_output=True,
            text=True,
            timeout=3 * TIMEOUT_SECONDS,
        )

    def run_ringspar(self, *arguments):
        return self.run_command("ringspar", *arguments, "--coordinator", self.address)

    def run_ringspar_json(self, *arguments):
        completed = self.run_ringspar(*arguments, "--json")
        assert completed.returncode == 0, completed.stderr
        return json.loads(completed.stdout)

    def get_pods(self, component):
        pods = self.kubectl.list_resources("pods", f"{APP_SELECTOR},{COMPONENT_LABEL}={component}")
        return {
            pod["metadata"]["name"]: pod
            for pod in pods
            if "deletionTimestamp" not in pod["metadata"]
        }

    def get_container_ids(self, component):
        """Ids that change whenever a container is restarted or replaced."""
        pods = self.get_pods(component).values()
        return {pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}

    def wait_for_run(self, run_id, condition, description, *, timeout=TIMEOUT_SECONDS):
        """The run's status once it meets `condition`. Tolerates an unreachable coordinator."""

        def get_matching_status():
            try:
                run = self.client.get_run(run_id)
            except UnreachableError:
                return None
            assert run.state != "failed", run.error
            return condition(run) and run

        return wait_until(get_matching_status, description, timeout=timeout, interval=0.5)

    def wait_for_ring(self, run_id, size):
        """Wait until the ring's members are the worker pods, and each makes 50 more updates."""
        initial_status = self.wait_for_run(
            run_id,
            lambda run: (
                len(run.workers) == size
                and {worker.id for worker in run.workers} == self.get_pods("worker").keys()
            ),
            f"a ring of {size}",
        )
        updates = {worker.id: worker.updates for worker in initial_status.workers}
        return self.wait_for_run(
            run_id,
            lambda run: (
                sum(worker.updates > updates.get(worker.id, 0) + 50 for worker in run.workers)
                == size
            ),
            f"updates from {size} workers",
        )
