"""Measures the RPC latency of one real coordinator under many fake workers.

The fake workers run no environment. Each generates as many results as a real worker on `pair`, and
sends them through the worker's own clients and prefetcher, on its own channel.
The exit status is 1 if a 99th percentile misses the target, a call fails or a worker is dropped.
"""

import argparse
import gc
import itertools
import multiprocessing
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.synchronize import Barrier
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import grpc
import numpy as np
import psutil

from benchmarks.timed_runs import print_table
from ringspar import __version__
from ringspar.core.episodes import NO_EPISODES, Episodes
from ringspar.policy.checkpoint import Checkpoint
from ringspar.rpc import wire
from ringspar.rpc.channel import open_channel
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.v1 import worker_pb2
from ringspar_worker.coordinator_client.client import CoordinatorClient, wait_for
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient, HeartbeatState
from ringspar_worker.coordinator_client.prefetcher import InitialConditionPrefetcher
from tests.support.coordinator import WORKER_TOKEN, CoordinatorProcess
from tests.support.worker import make_fake_supervisor

TARGET_P99_MS = 50
TARGET_METHODS = ("Heartbeat", "ReportResults", "AssignInitialConditions")
RUN_ID = "load-test"
SETTINGS = {"budget": {"max_steps": 10**12}}  # with a step budget, every heartbeat renews a lease
CONFIG = resolve_config("pair", SETTINGS)
SPEC = load_scenario(CONFIG).spec
# The rates of a real worker with a dedicated core.
REPORT_SECONDS, EPISODES_PER_REPORT, STEPS_PER_REPORT, UPDATES_PER_REPORT = 0.2, 140, 7500, 60
EVALUATION_SECONDS, REPORTS_PER_EVALUATION = 0.04, 2
WIN_RATE = 0.9
SCRAPE_SECONDS = 5
# Workers join one at a time, and then the run starts on all of them at once.
JOIN_SECONDS, STARTUP_SECONDS = 3, 5
PROCESS_COUNT = 4  # one process would mostly measure contention for its GIL

type Call = tuple[str, float]  # the method, and the latency in milliseconds

RNG = np.random.default_rng(0)
UNTRAINED = Checkpoint.create_untrained(CONFIG.agent.build_network_spec(SPEC.sides[0].spaces), 0)


def generate_episodes(count: int) -> Episodes:
    success = (RNG.random(count) < WIN_RATE).astype(float)
    return Episodes(
        regions=RNG.integers(len(SPEC.initial_conditions.regions), size=count),
        returns=2 * success + RNG.random(count),
        lengths=np.full(count, 54),
        success=success,
        endings=np.zeros(count, np.int64),
        metrics={name: RNG.random(count) for name in SPEC.metrics},
    )


class Measurements(NamedTuple):
    startup_calls: list[Call]
    steady_calls: list[Call]
    failure_count: int
    core_count: float


class LatencyInterceptor(grpc.UnaryUnaryClientInterceptor, grpc.StreamUnaryClientInterceptor):
    def __init__(self) -> None:
        self._calls: list[Call] = []
        self.failure_count = 0

    def pop_calls(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def intercept_unary_unary(self, continuation, details, request):
        start_time = time.perf_counter()
        response = continuation(details, request)
        self.failure_count += response.exception() is not None
        latency_ms = 1e3 * (time.perf_counter() - start_time)
        self._calls.append((details.method.rpartition("/")[2], latency_ms))
        return response

    intercept_stream_unary = intercept_unary_unary


class FakeEpisodeRunner:
    """The part of EpisodeRunner that InitialConditionPrefetcher uses."""

    env, queued_count, running_count, is_done = (
        SimpleNamespace(size=EPISODES_PER_REPORT),
        0,
        0,
        False,
    )

    def enqueue_conditions(self, batch) -> None:
        self.queued_count += len(batch)

    def consume_batch(self) -> None:
        self.queued_count = max(self.queued_count - EPISODES_PER_REPORT, 0)


class LoadWorker:
    def __init__(self, name: str, channel: grpc.Channel, supervisor: SimpleNamespace) -> None:
        join_request = worker_pb2.JoinRequest(
            worker_id=name, ring_address="127.0.0.1:1", public_key="k" * 40, version=__version__
        )
        self._heartbeat = HeartbeatClient(channel, join_request, supervisor)
        self._client, self._runner = None, FakeEpisodeRunner()
        self._report_count = self._next_evaluation = self._snapshot_id = self._request_id = 0
        self._evaluation = iter(())
        self._heartbeat.start()

    def step(self, episodes: Episodes) -> None:
        heartbeat, assignment = self._heartbeat, self._heartbeat.assignment
        if assignment.attempt_id and not self._client:
            self._enter_attempt(assignment.attempt_id, assignment.slot)
        if not self._client or assignment.needs_scenario_spec:
            return
        self._report_count += 1
        state = heartbeat.state
        state.updates = self._report_count * UPDATES_PER_REPORT
        state.env_steps = self._report_count * STEPS_PER_REPORT
        self._prefetcher.refill_queue()
        self._runner.consume_batch()
        seconds = EVALUATION_SECONDS / CONFIG.evaluation.episodes
        report = worker_pb2.ReportResultsRequest(
            env_steps=state.env_steps,
            replica_updates=state.updates,
            episodes=wire.encode_episodes(episodes),
            episode_seconds=seconds,
        )
        state.outbox.put(report)
        heartbeat.request_heartbeat()
        if assignment.checkpoint_request not in (0, self._request_id):
            self._request_id = assignment.checkpoint_request
            self._client.put_checkpoint(
                self._make_checkpoint(), checkpoint_request=self._request_id
            )
        if next(self._evaluation, None) is None:
            self._evaluation = self._run_evaluation()

    def _enter_attempt(self, attempt_id: str, slot: int) -> None:
        state = HeartbeatState(attempt_id, slot, scenario_spec=SPEC.model_dump_json())
        self._heartbeat.state = state
        self._client = CoordinatorClient(self._heartbeat, state, blocking=False)
        self._prefetcher = InitialConditionPrefetcher(self._runner, self._client)
        self._heartbeat.request_heartbeat()

    def _run_evaluation(self) -> Iterator[bool]:
        client, updates = self._client, self._heartbeat.state.updates
        if self._report_count >= self._next_evaluation and client.may_evaluate:
            self._snapshot_id += 1
            self._next_evaluation = self._report_count + REPORTS_PER_EVALUATION
            held_out = generate_episodes(CONFIG.evaluation.episodes)
            report = client.report_evaluation(self._snapshot_id, updates, held_out)
            if (yield from wait_for(report)):
                checkpoint = self._make_checkpoint()
                yield from wait_for(
                    client.put_checkpoint(checkpoint, snapshot_id=self._snapshot_id)
                )
        shard, episodes = None, NO_EPISODES
        while shard or self._heartbeat.assignment.has_open_shards:
            if not (shard := (yield from wait_for(client.exchange_shard(shard, episodes)))):
                return
            episodes = generate_episodes(shard.episode_count)

    def _make_checkpoint(self) -> Checkpoint:
        return replace(UNTRAINED, updates=self._heartbeat.state.updates)


def step_workers(workers: list[LoadWorker], seconds: float) -> None:
    """Step each worker once per REPORT_SECONDS, in ten staggered groups."""
    start_time, episodes = time.monotonic(), generate_episodes(EPISODES_PER_REPORT)
    for index in itertools.count():
        time.sleep(max(start_time + index * REPORT_SECONDS / 10 - time.monotonic(), 0))
        if time.monotonic() > start_time + seconds:
            return
        for worker in workers[index % 10 :: 10]:
            worker.step(episodes)


def run_workers(address: str, indices: range, seconds: float, barrier: Barrier) -> Measurements:
    interceptor, supervisor = LatencyInterceptor(), make_fake_supervisor()
    gc.freeze()
    RNG.bit_generator.advance(indices.start << 64)
    barrier.wait()
    workers, start_time = [], time.monotonic()
    for count, index in enumerate(indices, start=1):
        channel = grpc.intercept_channel(open_channel(address, token=WORKER_TOKEN), interceptor)
        workers.append(LoadWorker(f"w{index}", channel, supervisor))
        time.sleep(max(start_time + JOIN_SECONDS * count / len(indices) - time.monotonic(), 0))
    step_workers(workers, STARTUP_SECONDS)
    startup_calls, start_cpu_time = interceptor.pop_calls(), time.process_time()
    step_workers(workers, seconds)
    core_count = (time.process_time() - start_cpu_time) / seconds
    steady_calls, failure_count = interceptor.pop_calls(), interceptor.failure_count
    step_workers(workers, 1)  # keeps up the load until the other processes have finished
    return Measurements(startup_calls, steady_calls, failure_count, core_count)


def watch_and_scrape(coordinator: CoordinatorProcess, seconds: float) -> None:
    """Add the load of a user's command and of Prometheus."""
    start_time = scrape_time = time.monotonic()
    with coordinator.create_client() as client:
        for _ in client.watch_run(RUN_ID):
            if (now := time.monotonic()) > start_time + seconds:
                return
            if now > scrape_time + SCRAPE_SECONDS:
                scrape_time = now
                coordinator.scrape_metrics()


def measure_latency(
    coordinator: CoordinatorProcess, worker_count: int, seconds: float
) -> list[str]:
    """Print the measurements, and return the requirements that they violate."""
    context = multiprocessing.get_context("fork")  # before this process first uses gRPC
    barrier, queue = context.Barrier(PROCESS_COUNT + 1), context.Queue()

    def run_process(first_index: int) -> None:
        indices = range(first_index, worker_count, PROCESS_COUNT)
        queue.put(run_workers(coordinator.address, indices, seconds, barrier))

    for index in range(PROCESS_COUNT):
        context.Process(target=run_process, args=(index,), daemon=True).start()
    barrier.wait()
    time.sleep(JOIN_SECONDS)
    with coordinator.create_client() as client:
        client.create_run("pair", SETTINGS, run_id=RUN_ID)
    watch_and_scrape(coordinator, STARTUP_SECONDS)
    process = psutil.Process(coordinator.process.pid)
    process.cpu_percent()
    watch_and_scrape(coordinator, seconds)
    coordinator_cores = process.cpu_percent() / 100
    ring_size = coordinator.get_metric("ringspar_ring_size", run=RUN_ID)
    lost_count = coordinator.get_metric("ringspar_workers_lost_total")
    results = [queue.get(timeout=30) for _ in range(PROCESS_COUNT)]

    latencies = defaultdict(list)
    for method, latency_ms in sorted(call for result in results for call in result.steady_calls):
        latencies[method].append(latency_ms)
    percentiles = {method: np.percentile(latencies[method], [50, 99, 100]) for method in latencies}
    print_table(
        ["Call", "Calls per second", "Median, ms", "99th percentile, ms", "Maximum, ms"],
        (
            [method, f"{len(latencies[method]) / seconds:.3g}", *map("{:.1f}".format, values)]
            for method, values in percentiles.items()
        ),
    )
    failure_count = sum(result.failure_count for result in results)
    worker_cores = sum(result.core_count for result in results)
    max_startup_ms = max(latency for result in results for _, latency in result.startup_calls)
    print(f"Ring size: {ring_size:.0f}. Dropped: {lost_count:.0f}. Failed calls: {failure_count}.")
    print(f"Cores used: {coordinator_cores:.2f} by the coordinator, {worker_cores:.2f} by workers.")
    print(f"Maximum latency while all workers started the run: {max_startup_ms:.0f} ms.")
    violations = [
        f"the 99th percentile of {method} must be under {TARGET_P99_MS} ms, got {values[1]:.0f}"
        for method, values in percentiles.items()
        if method in TARGET_METHODS and values[1] >= TARGET_P99_MS
    ]
    if lost_count or failure_count or ring_size != worker_count:
        violations.append("a worker was dropped, or a call failed")
    return violations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=30, help="duration after the startup")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        coordinator = CoordinatorProcess(Path(directory, "store"), Path(directory, "log")).start()
        try:
            violations = measure_latency(coordinator, arguments.workers, arguments.seconds)
        finally:
            coordinator.stop()
    sys.exit("; ".join(violations) or None)


if __name__ == "__main__":
    main()
