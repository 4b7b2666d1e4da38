"""A real worker process, and its metrics."""

import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from tests.support.coordinator import WORKER_TOKEN, fetch_metrics_text
from tests.support.local_run import build_environment
from tests.support.paced_env import MODULE
from tests.support.preload import PythonProcess

ROOT = Path(__file__).parents[2]


def scrape_metrics(url):
    """Values by name without `ringspar_`. Dropped ring messages are keyed by reason."""
    families = text_string_to_metric_families(fetch_metrics_text(url))
    return {
        sample.labels.get("reason", sample.name.removeprefix("ringspar_")): sample.value
        for family in families
        for sample in family.samples
    }


class WorkerProcess(PythonProcess):
    def __init__(self, name, coordinator, log, *flags, token=WORKER_TOKEN, cwd=ROOT):
        command = ["-m", "ringspar_worker", "--parent-pipe", "--id", name]
        command += ["--coordinator", coordinator, "--allow-module", MODULE, *flags]
        with log.open("a") as output:
            super().__init__(
                command,
                env=build_environment({"RINGSPAR_WORKER_TOKEN": token}),
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        self.id, self.log = name, log

    def kill_and_wait(self):
        if self.poll() is None:
            self.kill()
        self.communicate()


def make_fake_supervisor():
    """The part of SupervisorChannel that HeartbeatClient uses."""
    return SimpleNamespace(stop=threading.Event(), read_log=bytes)
