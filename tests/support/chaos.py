"""Injects a seeded sequence of overlapping faults into live runs, and checks their invariants."""

import contextlib
import itertools
import random
import signal
import time
from collections import Counter

import psutil

from ringspar.rpc.errors import UnreachableError
from tests.support import local_run
from tests.support.coordinator import TIMEOUT_SECONDS
from tests.support.local_cluster import RUN_ID, LocalCluster
from tests.support.paced_env import SOLVED_RETURN
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer, find_free_port
from tests.support.waiting import wait_until

# Cycled and then shuffled, so that even a short sequence has every kind.
FAULT_KINDS = (
    *("kill_worker", "suspend_worker", "add_worker", "kill_coordinator", "kill_redis"),
    *("partition_ring", "partition_coordinator", "suspend_worker"),
)
MAX_FAULT_SECONDS = 5  # exceeds the heartbeat timeout and the store's lease, both 3 s
CHECKPOINT_SETTINGS = {"every_seconds": 2, "keep": 100}


def run_chaos(
    directory, *, faults, seed, run_count=1, worker_count=3, log_progress=lambda line: None
):
    """Returns the count of injected faults by kind, and the count of verified checkpoints."""
    rng = random.Random(seed)
    schedule = list(itertools.islice(itertools.cycle(FAULT_KINDS), faults))
    rng.shuffle(schedule)
    existing_processes = set(psutil.Process().children(recursive=True))
    with contextlib.ExitStack() as cleanup:
        redis = RedisServer(directory / "redis")
        redis.start()
        cleanup.callback(redis.kill)
        cluster = cleanup.enter_context(LocalCluster(directory, redis))
        injector = _FaultInjector(cluster, redis, cleanup, run_count, worker_count)
        for number, kind in enumerate(schedule, start=1):
            seconds = rng.uniform(0.2, MAX_FAULT_SECONDS)
            injector.inject_fault(kind, seconds, worker_quantile=rng.random())
            log_progress(f"{number}/{faults} {kind}")
            # The runs end and preempt each other at even intervals among the faults.
            while injector.target_count < min(number * run_count // faults, run_count - 1):
                log_progress(injector.advance_queue())
            time.sleep(rng.uniform(0, 0.6))
        injector.train_to_target()
        checkpoint_count = injector.verify_checkpoints()
        injector.shut_down()
    new_processes = set(psutil.Process().children(recursive=True)) - existing_processes
    assert not any(map(local_run.is_running, new_processes)), new_processes
    return injector.fault_counts, checkpoint_count


class _FaultInjector:
    def __init__(self, cluster, redis, cleanup, run_count, worker_count):
        self.fault_counts, self.target_count = Counter(), 0
        self._cluster, self._redis, self._cleanup = cluster, redis, cleanup
        self._workers, self._worker_count = [], worker_count
        self._ring_proxies, self._coordinator_proxies = {}, {}
        self._recoveries = {}  # faulted worker or Redis: (due time, callback)
        self._env_steps = 0
        # The last run has no worker count, so no worker is ever idle.
        self._settings = {f"queued-{index}": {"workers": 2} for index in range(run_count - 1)}
        self._settings[RUN_ID] = {}
        self._acknowledged_digests = {run_id: {} for run_id in self._settings}  # by checkpoint id
        for _ in range(worker_count):
            self._start_worker()
        # Targets are set later, since a run would reach its target within ten faults.
        for run_id in self._settings:
            self._update_run(run_id)
        self._wait_for(lambda runs: len(_get_training_ids(runs)) == worker_count, "every worker")
        # Otherwise a short sequence could end before any checkpoint is acknowledged.
        self._wait_for(
            lambda runs: self._record_checkpoints(runs) or any(self._acknowledged_digests.values()),
            "a checkpoint",
        )

    def inject_fault(self, kind, seconds, *, worker_quantile):
        """First waits for progress and a healthy worker. Earlier faults may still be active."""
        candidates = []

        def is_ready(runs):
            for run in runs:
                assert not run.ended or "target" in self._settings[run.run_id], run
            training_ids = _get_training_ids(runs)
            candidates[:] = [
                worker
                for worker in self._workers
                if worker.id in training_ids
                and worker not in self._recoveries
                and (kind != "partition_ring" or self._ring_proxies[worker].has_connections)
            ]
            is_already_down = kind == "kill_redis" and self._redis in self._recoveries
            has_progressed = sum(run.env_steps for run in runs) > self._env_steps
            return has_progressed and candidates and not is_already_down

        runs = self._wait_for(is_ready, f"the preconditions of {kind}")
        self._env_steps = sum(run.env_steps for run in runs)
        self._record_checkpoints(runs)
        worker = candidates[int(worker_quantile * len(candidates))]
        has_taken_effect = getattr(self, f"_{kind}")(worker, seconds)
        assert has_taken_effect, f"{kind} had no effect"
        self.fault_counts[kind] += 1

    def advance_queue(self):
        """Give one run its target. Every other time, raise the priority of a queued run too."""
        runs = self._wait_for(bool, "the runs")
        endless_runs = [
            run
            for run in runs
            if run.run_id != RUN_ID and "target" not in self._settings[run.run_id]
        ]
        run_id = min(endless_runs, key=lambda run: run.queue_position or 0).run_id
        self._update_run(run_id, target={"mean_return": SOLVED_RETURN})
        self.target_count += 1
        queued_ids = [run.run_id for run in endless_runs if run.queue_position]
        if self.target_count % 2 and queued_ids and queued_ids[-1] != run_id:
            self._update_run(queued_ids[-1], priority=self.target_count)
            return f"{run_id} has its target, and {queued_ids[-1]} preempts"
        return f"{run_id} has its target"

    def train_to_target(self):
        self._wait_for(lambda _: not self._recoveries, "the last recovery")
        for index in range(len(self._settings) - 1):
            self._wait_for(
                lambda runs, count=index: sum(run.ended for run in runs) > count, "a queued run"
            )
        self._cluster.wait_for_ring(*self._workers)
        self._update_run(RUN_ID, target={"mean_return": SOLVED_RETURN})
        for run in self._wait_for(lambda runs: all(run.ended for run in runs), "the target"):
            assert run.end_reason == "target" and run.best.score.mean_return >= SOLVED_RETURN, run
            assert all("cannot be reached" in warning for warning in run.warnings), run.warnings

    def verify_checkpoints(self):
        """Restarts Redis and the coordinator first, so that nothing is served from memory."""
        self._cluster.coordinator.stop()
        self._redis.kill()
        self._redis.start()
        self._cluster.coordinator.start()
        runs = self._wait_for(bool, "the coordinator")
        assert [run.end_reason for run in runs] == ["target"] * len(self._settings)
        return sum(map(self._verify_run_checkpoints, self._settings))

    def shut_down(self):
        for worker in self._workers:
            self._terminate_worker(worker)
        assert self._cluster.coordinator.stop() == 0

    def _verify_run_checkpoints(self, run_id):
        client = self._cluster.client
        entries = {entry.checkpoint_id: entry for entry in client.list_checkpoints(run_id)}
        kept_ids = sorted(entries)[-CHECKPOINT_SETTINGS["keep"] :]
        min_kept_id = kept_ids[0] if len(kept_ids) == CHECKPOINT_SETTINGS["keep"] else 0
        for checkpoint_id, sha256 in self._acknowledged_digests[run_id].items():
            assert checkpoint_id < min_kept_id or entries[checkpoint_id].sha256 == sha256
        for checkpoint_id, entry in entries.items():
            assert client.checkpoint(run_id, checkpoint_id).updates == entry.updates
        return len(entries)

    def _update_run(self, run_id, **changes):
        self._settings[run_id] |= changes
        settings = self._settings[run_id] | {"checkpoint": CHECKPOINT_SETTINGS}
        self._wait_for(
            lambda _: (
                self._redis not in self._recoveries and self._cluster.submit_run(run_id, **settings)
            ),
            f"the submission of {run_id}",
        )

    def _kill_worker(self, worker, seconds):
        worker.kill()
        self._workers.remove(worker)
        if len(self._workers) < self._worker_count:
            self._start_worker()
        return worker.wait(TIMEOUT_SECONDS) == -signal.SIGKILL

    def _suspend_worker(self, worker, seconds):
        worker.suspend()
        self._schedule_recovery(worker, seconds, worker.resume)
        return wait_until(lambda: worker.status() == psutil.STATUS_STOPPED, "the worker to stop")

    def _add_worker(self, worker, seconds):
        if len(self._workers) > self._worker_count:
            self._workers.remove(worker)
            self._terminate_worker(worker)
        new_id = self._start_worker().id
        return self._wait_for(
            lambda runs: any(member.id == new_id for run in runs for member in run.workers),
            f"{new_id} to join",
        )

    def _kill_coordinator(self, worker, seconds):
        coordinator = self._cluster.coordinator
        coordinator.kill()
        was_killed = coordinator.process.returncode == -signal.SIGKILL
        wait_until(lambda: self._poll() or self._redis not in self._recoveries, "Redis to restart")
        coordinator.start()
        return was_killed

    def _kill_redis(self, worker, seconds):
        self._redis.kill()
        self._schedule_recovery(self._redis, seconds, self._redis.start)
        return self._redis.process.returncode == -signal.SIGKILL

    def _partition_ring(self, worker, seconds):
        return self._block_proxy(self._ring_proxies[worker], worker, seconds)

    def _partition_coordinator(self, worker, seconds):
        return self._block_proxy(self._coordinator_proxies[worker], worker, seconds)

    def _block_proxy(self, proxy, worker, seconds):
        def try_block(_):
            if proxy.block():
                return True
            proxy.unblock()  # blocking an idle proxy does not count as a fault
            return False

        self._wait_for(try_block, "an open connection")
        self._schedule_recovery(worker, seconds, proxy.unblock)
        return True

    def _start_worker(self):
        # The worker listens on 127.0.0.1 and advertises 127.0.0.2, where its proxy listens.
        port = find_free_port()
        ring_proxy = Proxy(f"127.0.0.2:{port}", f"127.0.0.1:{port}")
        coordinator_proxy = Proxy("127.0.0.1:0", self._cluster.coordinator.address)
        self._cleanup.callback(ring_proxy.close)
        self._cleanup.callback(coordinator_proxy.close)
        worker = self._cluster.add_worker(
            f"--ring-listen=127.0.0.1:{port}",
            "--advertise-host=127.0.0.2",
            "--metrics-listen=127.0.0.2:0",
            coordinator_address=coordinator_proxy.address,
        )
        self._workers.append(worker)
        self._ring_proxies[worker] = ring_proxy
        self._coordinator_proxies[worker] = coordinator_proxy
        return worker

    def _terminate_worker(self, worker):
        worker.terminate()
        assert worker.wait(TIMEOUT_SECONDS) == 0, worker.log.read_text()

    def _record_checkpoints(self, runs):
        # The newest may not be stored yet, and scored ones may be pruned at any time.
        for run_id in (run.run_id for run in runs if run.workers):
            for entry in self._cluster.client.list_checkpoints(run_id)[1:]:
                if entry.score is None:
                    self._acknowledged_digests[run_id][entry.checkpoint_id] = entry.sha256

    def _schedule_recovery(self, component, seconds, recover):
        self._recoveries[component] = time.monotonic() + seconds, recover

    def _poll(self):
        """Run the recoveries that are due, and check that no worker has crashed."""
        for component, (due_time, recover) in list(self._recoveries.items()):
            if time.monotonic() >= due_time:
                del self._recoveries[component]
                recover()
        for worker in self._workers:
            assert worker.poll() is None, f"{worker.id} crashed:\n{worker.log.read_text()}"

    def _wait_for(self, condition, description):
        """The first statuses of all runs, oldest first, that meet `condition`."""
        runs = []

        def is_met():
            self._poll()
            with contextlib.suppress(UnreachableError):
                runs[:] = self._cluster.client.list_runs()[::-1]
                # While Redis is down, a run that ends is reported as failed.
                errors = [run.error for run in runs if run.error]
                assert all("end was not stored" in error for error in errors), errors
                return not errors and condition(runs)

        wait_until(is_met, description, timeout=local_run.TIMEOUT_SECONDS, interval=0.05)
        return runs


def _get_training_ids(runs):
    return {worker.id for run in runs for worker in run.workers if worker.updates}
