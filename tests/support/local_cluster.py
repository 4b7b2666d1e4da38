"""A coordinator, real workers and one run, without a launcher that restarts them."""

import contextlib
import itertools

from ringspar.rpc.errors import UnreachableError
from tests.support.coordinator import CoordinatorProcess
from tests.support.local_run import TIMEOUT_SECONDS
from tests.support.paced_env import PACED_ENV_ID, SMALL_SETTINGS
from tests.support.waiting import wait_until
from tests.support.worker import WorkerProcess, scrape_metrics

RUN_ID = "test-run"


class LocalCluster:
    def __init__(self, directory, redis=None):
        self.directory = directory
        store = redis.url if redis else directory / "store"
        self.coordinator = CoordinatorProcess(store, directory / "coordinator.log")
        self.workers = []  # including those that have exited
        self._worker_indices = itertools.count()
        self._metrics_urls = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        self.coordinator.start()
        self._cleanup.callback(self.coordinator.kill)
        self.client = self._cleanup.enter_context(self.coordinator.create_client())
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def submit_run(self, run_id=RUN_ID, **sections):
        return self.client.create_run(PACED_ENV_ID, SMALL_SETTINGS | sections, run_id=run_id)

    def add_worker(self, *flags, coordinator_address=None, **options):
        name = f"w{next(self._worker_indices)}"
        address = coordinator_address or self.coordinator.address
        worker = WorkerProcess(name, address, self.directory / f"{name}.log", *flags, **options)
        self._cleanup.callback(worker.kill_and_wait)
        self.workers.append(worker)
        return worker

    def start_training(self, worker_count, **sections):
        workers = [self.add_worker() for _ in range(worker_count)]
        self.submit_run(**sections)
        self.wait_for_members(*workers)
        return workers

    def wait_for(self, condition, description):
        """The first status of the run that meets `condition`."""

        def get_matching_status():
            with contextlib.suppress(UnreachableError):
                run = self.client.get_run(RUN_ID)
                assert run.state != "failed", run.error
                self._metrics_urls |= {worker.id: worker.metrics_url for worker in run.workers}
                return condition(run) and run

        return wait_until(get_matching_status, description, timeout=TIMEOUT_SECONDS, interval=0.05)

    def wait_for_worker_count(self, size):
        wait_until(
            lambda: self.coordinator.get_metric("ringspar_workers") == size,
            f"{size} workers",
            timeout=TIMEOUT_SECONDS,
            interval=0.1,
        )

    def wait_for_members(self, *workers):
        """Wait until the coordinator lists exactly these workers, and each has made an update."""
        worker_ids = {worker.id for worker in workers}
        return self.wait_for(
            lambda run: (
                {worker.id for worker in run.workers} == worker_ids
                and all(worker.updates for worker in run.workers)
            ),
            f"a ring of {sorted(worker_ids)}",
        )

    def wait_for_ring(self, *workers):
        """Wait until these workers are the members, and each receives ring messages."""
        self.wait_for_members(*workers)
        self.wait_for_increase("frames_received_total", 3, *workers)

    def scrape_worker_metrics(self, worker):
        return scrape_metrics(self._metrics_urls[worker.id])

    def wait_for_increase(self, metric, increase, *workers):
        """Scrapes the workers directly, so it works while the coordinator is down."""
        thresholds = {
            worker: self.scrape_worker_metrics(worker)[metric] + increase for worker in workers
        }
        wait_until(
            lambda: all(
                self.scrape_worker_metrics(worker)[metric] >= threshold
                for worker, threshold in thresholds.items()
            ),
            f"{increase} more {metric}",
            timeout=TIMEOUT_SECONDS,
            interval=0.05,
        )

    def stop_run(self):
        self.client.stop_run(RUN_ID)
        return self.wait_for(lambda run: run.ended, "the run to end")
