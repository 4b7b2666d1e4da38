"""Sends heartbeats and results from a background thread, so that training never blocks."""

import contextlib
import logging
import math
import random
import time
from dataclasses import dataclass, field
from secrets import token_hex
from threading import Event, Lock, Thread

import grpc
from google.protobuf.empty_pb2 import Empty

from ringspar.config.redaction import redact_secrets
from ringspar.core.limits import MAX_WORKER_LOG_BYTES
from ringspar.v1 import worker_pb2, worker_pb2_grpc
from ringspar_worker.coordinator_client.outbox import Outbox
from ringspar_worker.supervisor import SupervisorChannel

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.6  # when there is no report and no notification
_WAITING_INTERVAL_SECONDS = 0.04
_RESUBSCRIBE_SECONDS = 0.5
_TIMEOUT_SECONDS = 2
_START_GRACE_SECONDS = 10  # without a warning, since the coordinator may start at the same time
_FATAL_CODES = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.ALREADY_EXISTS,
)


@dataclass
class HeartbeatState:
    """What heartbeats report about the worker's current attempt."""

    attempt_id: str = ""
    slot: int | None = None
    source_digest: str = ""
    scenario_spec: str = ""  # as JSON
    is_used: bool = False  # the process has left its attempt, and accepts no other
    updates: int = 0
    env_steps: int = 0
    rendezvous_address: str = ""
    broken_generation: int = 0
    is_waiting: bool = False  # for the coordinator, so heartbeats are frequent
    report_error: str = ""  # why the coordinator rejected a report
    outbox: Outbox = field(default_factory=Outbox)


class HeartbeatClient:
    def __init__(
        self,
        channel: grpc.Channel,
        join_request: worker_pb2.JoinRequest,
        supervisor: SupervisorChannel,
    ) -> None:
        self.channel, self.stub = channel, worker_pb2_grpc.MembershipStub(channel)
        self.assignment = worker_pb2.Assignment()  # replaced by each response, never modified
        self.state = HeartbeatState()
        self.is_connected = False
        self.refusal = ""  # why the coordinator refused this worker, which then stops
        self._process_id = token_hex(8)
        self._join_request = join_request
        self._supervisor, self.stop = supervisor, supervisor.stop
        self._unsent_log = b""
        self._extension_deadline = self._extension_sent_at = -math.inf
        self._has_joined, self._warning_time = False, time.monotonic() + _START_GRACE_SECONDS
        self._lock = Lock()
        self._wake_event = Event()
        self._urgent_event = Event()  # the next heartbeat skips `pause_seconds`
        self._rng = random.Random()
        self._thread = Thread(target=self._run_heartbeat_loop, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()
        Thread(target=self._watch_notifications, name="notifications", daemon=True).start()

    def is_assigned(self, attempt_id: str) -> bool:
        return not self.stop.is_set() and self.assignment.attempt_id == attempt_id

    def is_member(self, attempt_id: str) -> bool:
        return self.is_assigned(attempt_id) and not self.assignment.is_excluded

    def get_caller(self, state: HeartbeatState) -> worker_pb2.Caller:
        return worker_pb2.Caller(
            process_id=self._process_id,
            attempt_id=state.attempt_id,
            source_digest=state.source_digest,
            is_used=state.is_used,
        )

    def extend_timeout(self, seconds: float) -> None:
        """Call it before code that may hold the GIL, and so block heartbeats, for `seconds`."""
        now = time.monotonic()
        self._extension_deadline = now + seconds
        if now - self._extension_sent_at > 1:
            self.send_heartbeat()
            self._extension_sent_at = time.monotonic()

    def reset_timeout(self) -> None:
        self._extension_deadline = self._extension_sent_at = -math.inf

    def request_heartbeat(self) -> None:
        if self.assignment.is_finishing:
            self._urgent_event.set()
        self._wake_event.set()

    def send_heartbeat(self) -> None:
        """Include any pending results, and store the assignment in the response."""
        with self._lock:
            state = self.state
            try:
                self.assignment = self._join_or_report(state)
            except grpc.RpcError as error:
                self._handle_error(error, state)
            else:
                self.is_connected, self._warning_time = True, -math.inf

    def leave_if_stopped(self) -> None:
        """If not stopped, the worker's next process replaces this one without leaving."""
        if not (self.stop.is_set() and self._has_joined):
            return
        self._request_urgent_heartbeat()
        self._thread.join(_TIMEOUT_SECONDS)
        if self.is_connected:
            self.send_heartbeat()
            try:
                request = worker_pb2.LeaveRequest(caller=self.get_caller(self.state))
                self.stub.Leave(request, timeout=_TIMEOUT_SECONDS)
            except grpc.RpcError as error:  # a local run's coordinator exits at the same time
                log.info("Leave RPC failed: %s", error.details())
        self._has_joined = False

    def _request_urgent_heartbeat(self) -> None:
        self._urgent_event.set()
        self._wake_event.set()

    def _run_heartbeat_loop(self) -> None:
        while not self.stop.is_set():
            # A notification wakes all workers at once, so the next heartbeats get more jitter.
            jitter = self._rng.uniform(0 if self._urgent_event.is_set() else 0.8, 1.2)
            self._wake_event.clear()
            self._urgent_event.clear()
            start_time = time.monotonic()
            self.send_heartbeat()
            self._wake_event.wait(
                _WAITING_INTERVAL_SECONDS if self.state.is_waiting else _INTERVAL_SECONDS
            )
            self._urgent_event.wait(
                start_time + jitter * self.assignment.pause_seconds - time.monotonic()
            )

    def _watch_notifications(self) -> None:
        while not self.stop.is_set():
            with contextlib.suppress(grpc.RpcError):  # the heartbeats log the error
                for _ in self.stub.WatchNotifications(Empty(), wait_for_ready=True):
                    self._request_urgent_heartbeat()
            self.stop.wait(_RESUBSCRIBE_SECONDS)

    def _join_or_report(self, state: HeartbeatState) -> worker_pb2.Assignment:
        if not self._has_joined:
            join = worker_pb2.JoinRequest(caller=self.get_caller(state), slot=state.slot)
            join.MergeFrom(self._join_request)
            assignment = self.stub.Join(join, timeout=_TIMEOUT_SECONDS)
            self._has_joined = True
            log.info("joined the coordinator")
            return assignment
        request = worker_pb2.HeartbeatRequest(
            caller=self.get_caller(state),
            updates=state.updates,
            env_steps=state.env_steps,
            rendezvous_address=state.rendezvous_address,
            broken_generation=state.broken_generation,
            silence_seconds=max(self._extension_deadline - time.monotonic(), 0),
        )
        # A coordinator that has restarted may have lost the spec.
        if self.assignment.needs_scenario_spec or not self.is_connected:
            request.scenario_spec = state.scenario_spec
        if self.assignment.attempt_id:
            output = self._unsent_log + self._supervisor.read_log()
            self._unsent_log = output[-MAX_WORKER_LOG_BYTES:]
            if output:
                request.log = redact_secrets(self._unsent_log.decode(errors="replace"))
        if report := state.outbox.get_next_report():
            message = worker_pb2.ReportResultsRequest(heartbeat=request)
            message.MergeFrom(report)
            assignment = self.stub.ReportResults(message, timeout=_TIMEOUT_SECONDS)
            state.outbox.acknowledge()
        else:
            assignment = self.stub.Heartbeat(request, timeout=_TIMEOUT_SECONDS)
        self._unsent_log = b""
        return assignment

    def _handle_error(self, error: grpc.RpcError, state: HeartbeatState) -> None:
        code = error.code()
        if code == grpc.StatusCode.NOT_FOUND:
            self._has_joined = False
            self._request_urgent_heartbeat()
        elif code == grpc.StatusCode.INVALID_ARGUMENT and self._has_joined:
            # This fails the run, not the worker.
            state.report_error = f"the coordinator rejected the results: {error.details()}"
            state.outbox.acknowledge()
        elif code in _FATAL_CODES:
            self.is_connected = False
            self.refusal = f"the coordinator refused this worker: {error.details()}"
            self.stop.set()
        else:
            if time.monotonic() >= self._warning_time and not self.stop.is_set():
                log.warning("waiting for the coordinator: %s", error.details())
                self._warning_time = math.inf
            self.is_connected = False
