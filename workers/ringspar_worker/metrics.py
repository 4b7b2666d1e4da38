"""A worker's Prometheus metrics. They are read at each scrape, so they cost training nothing."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ringspar.exchange.messages import DropReason
from ringspar.exchange.ring import RingExchange
from ringspar.exchange.sockets import RingSockets
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient
from ringspar_worker.training_session import TrainingSession

type _Rows = list[tuple[str, str, float]]  # name, description and value


class WorkerMetrics(Collector):
    def __init__(self, worker_id: str, heartbeat: HeartbeatClient, sockets: RingSockets) -> None:
        self._worker_id, self._heartbeat, self._sockets = worker_id, heartbeat, sockets
        self.active_run: tuple[str, TrainingSession, RingExchange] | None = None  # with its id

    def collect(self) -> Iterator[Metric]:
        connected = GaugeMetricFamily(
            "ringspar_coordinator_up", "1 if the last heartbeat was answered.", labels=["worker"]
        )
        connected.add_metric([self._worker_id], self._heartbeat.is_connected)
        yield connected
        if active_run := self.active_run:
            yield from self._collect_run_metrics(*active_run)

    def _collect_run_metrics(
        self, run_id: str, session: TrainingSession, exchange: RingExchange
    ) -> Iterator[Metric]:
        trainer, ring_size = session.trainer, self._heartbeat.assignment.ring_size
        age = time.monotonic() - exchange.received_at if self._sockets.upstream else 0
        counters: _Rows = [
            ("updates", "Updates computed.", trainer.updates),
            ("env_steps", "Environment steps in training.", trainer.collector.step_count),
            ("frames_sent", "Ring messages queued for downstream.", exchange.sent_count),
            ("frames_received", "Ring messages accepted from upstream.", exchange.received_count),
            ("weight_overwrites", "Overwrites by upstream's weights.", exchange.overwrite_count),
            ("replica_repairs", "Rollbacks after a non-finite gradient.", trainer.rollback_count),
            ("env_faults", "Episodes lost to a fault of the simulator.", session.env_fault_count),
        ]
        gauges: _Rows = [
            ("replay_transitions", "Transitions in the replay buffer.", len(trainer.replay)),
            ("worker_ring_size", "The ring's size in the last assignment.", ring_size),
            ("replica_drift", "Distance to upstream's weights, over their norm.", exchange.drift),
            ("frame_age_updates", "How far the newest ring message was behind.", exchange.lag),
            ("frame_age_seconds", "Time since a ring message was last accepted.", age),
        ]
        if losses := session.losses:
            gauges += [
                ("critic_loss", "Cross-entropy of a recent batch.", losses.critic),
                ("actor_loss", "Minus the value of the actor's actions.", losses.actor),
                ("gradient_norm", "Norm of this replica's own gradient.", trainer.gradient_norm),
            ]
        names, labels = ["run", "worker"], [run_id, self._worker_id]
        for family_type, rows in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
            for name, description, value in rows:
                family = family_type(f"ringspar_{name}", description, labels=names)
                family.add_metric(labels, value)
                yield family
        dropped = CounterMetricFamily(
            "ringspar_frames_dropped", "Ring messages unsent or unused.", labels=[*names, "reason"]
        )
        for reason in DropReason:
            count = self._sockets.dropped[reason] + exchange.dropped[reason]
            dropped.add_metric([*labels, reason.value], count)
        yield dropped
