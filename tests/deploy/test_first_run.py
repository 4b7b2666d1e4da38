import subprocess
import sys

from k8s.tools.settings import REPOSITORY_ROOT
from tests.support.coordinator import TIMEOUT_SECONDS, TOKEN
from tests.support.local_run import build_environment


def test_job_submits_once_and_does_not_resume_stopped_run(make_coordinator):
    coordinator = make_coordinator().start()
    script = REPOSITORY_ROOT / "k8s/base/first-run/submit.py"

    def run_job():
        command = [sys.executable, script, coordinator.address, "solo"]
        variables = build_environment({"RINGSPAR_TOKEN": TOKEN})
        subprocess.run(command, env=variables, check=True, timeout=TIMEOUT_SECONDS)

    with coordinator.create_client() as client:
        run_job()
        assert not client.get_run("first").ended
        client.stop_run("first")
        assert list(client.watch_run("first"))[-1].end_reason == "stopped"
        run_job()
        assert [(run.run_id, run.end_reason) for run in client.list_runs()] == [
            ("first", "stopped")
        ]
