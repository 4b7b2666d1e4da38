"""Measures what each fault costs a ring of three workers: `python -m benchmarks.faults.recovery`.

The workers' simulator sleeps, so the figures are those of the protocol and not of a busy machine.
It exits 1 if the ring takes over 5 s to re-form.
"""

import contextlib
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.local_cluster import LocalCluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until
from tests.support.worker import WorkerProcess

MAX_RECOVERY_SECONDS = 5
SAMPLE_SECONDS = 0.02
SETTINGS = {"evaluation": {"episodes": 2, "time_share": 0.001}}  # an evaluation is a pause too


@contextlib.contextmanager
def time_recovery(
    cluster: LocalCluster, observer: WorkerProcess, fault: str, condition: str
) -> Iterator[list[float]]:
    """Print a table row. On exit, the yielded list holds the elapsed seconds."""
    stop_event, pauses, elapsed = threading.Event(), [0.0], []

    def sample_updates() -> None:
        updates, last_update_time = 0.0, time.monotonic()
        while not stop_event.wait(SAMPLE_SECONDS):
            current_updates = cluster.scrape_worker_metrics(observer)["updates_total"]
            pauses.append(time.monotonic() - last_update_time)
            if current_updates > updates:
                updates, last_update_time = current_updates, time.monotonic()

    sampler = threading.Thread(target=sample_updates, daemon=True)
    sampler.start()
    start_time = time.monotonic()
    yield elapsed
    elapsed.append(time.monotonic() - start_time)
    stop_event.set()
    sampler.join()
    print(f"| {fault} | {condition} | {elapsed[0]:.1f} s | {max(pauses):.2f} s |", flush=True)


def measure_ring(cluster: LocalCluster, redis: RedisServer) -> float:
    """Returns the longest time that the ring took to re-form."""
    observer, other, faulty = cluster.start_training(3, **SETTINGS)

    def wait_for_ring(*workers: WorkerProcess) -> None:
        cluster.wait_for_members(*workers)
        cluster.wait_for_increase("frames_received_total", 1, *workers)

    def is_store_up() -> bool:
        return bool(cluster.coordinator.get_metric("ringspar_store_up"))

    wait_for_ring(observer, other, faulty)
    condition = "ring messages are delivered"
    with time_recovery(cluster, observer, "None, for 3 s", "3 s have elapsed"):
        time.sleep(3)
    with time_recovery(cluster, observer, "A worker freezes", condition) as freeze_seconds:
        faulty.suspend()
        wait_for_ring(observer, other)
    with time_recovery(cluster, observer, "It resumes", condition):
        faulty.resume()
        wait_for_ring(observer, other, faulty)
    with time_recovery(cluster, observer, "A worker is killed", condition) as kill_seconds:
        faulty.kill()
        wait_for_ring(observer, other)
    with time_recovery(cluster, observer, "A new worker is started", condition):
        faulty = cluster.add_worker()
        wait_for_ring(observer, other, faulty)
    with time_recovery(cluster, observer, "A worker gets SIGTERM", condition) as leave_seconds:
        faulty.terminate()
        wait_for_ring(observer, other)
    with time_recovery(
        cluster, observer, "The coordinator is killed and restarted", "it lists every worker"
    ):
        cluster.coordinator.kill()
        cluster.coordinator.start()
        cluster.wait_for_members(observer, other)
    with time_recovery(
        cluster, observer, "Redis is killed and restarted", "the store is written again"
    ):
        redis.kill()
        wait_until(lambda: not is_store_up(), "the outage")
        redis.start()
        wait_until(is_store_up, "the store")
    return max(freeze_seconds + kill_seconds + leave_seconds)


def measure_allreduce(cluster: LocalCluster) -> None:
    observer, other, faulty = cluster.start_training(
        3, workers=3, ring={"exchange": "allreduce"}, **SETTINGS
    )

    def wait_for_group(*workers: WorkerProcess) -> None:
        cluster.wait_for_members(*workers)
        cluster.wait_for_increase("updates_total", 2, *workers)

    condition = "the group updates"
    with time_recovery(cluster, observer, "Allreduce: a member freezes", condition):
        faulty.suspend()
        wait_for_group(observer, other)
    with time_recovery(cluster, observer, "Allreduce: it resumes", condition):
        faulty.resume()
        wait_for_group(observer, other, faulty)
    with time_recovery(cluster, observer, "Allreduce: a member is killed", condition):
        faulty.kill()
        wait_for_group(observer, other)
    with time_recovery(cluster, observer, "Allreduce: a member gets SIGTERM", condition):
        other.terminate()
        wait_for_group(observer)


def main() -> None:
    print("| Fault | Until | Time | Longest pause in another worker's updates |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        redis = RedisServer(Path(directory, "redis"))
        redis.start()
        cleanup.callback(redis.kill)
        with LocalCluster(Path(directory), redis) as cluster:
            recovery_seconds = measure_ring(cluster, redis)
        with LocalCluster(Path(directory)) as cluster:
            measure_allreduce(cluster)
    if recovery_seconds > MAX_RECOVERY_SECONDS:
        raise SystemExit(
            f"the ring took {recovery_seconds:.1f} s to re-form, "
            f"expected at most {MAX_RECOVERY_SECONDS} s"
        )


if __name__ == "__main__":
    main()
