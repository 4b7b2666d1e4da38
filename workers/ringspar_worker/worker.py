"""Runs one attempt, from constructing its environments to closing them."""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import torch

from ringspar.config.model import Config
from ringspar.config.redaction import redact_secrets
from ringspar.core.limits import CLOSE_TIMEOUT_SECONDS
from ringspar.core.spaces import Spaces
from ringspar.d4pg.replay_sample import ReplaySample
from ringspar.d4pg.weight_transfer import transfer_checkpoint
from ringspar.envs.allow import check_scenario_allowed, check_scripts_allowed
from ringspar.errors import RingsparError
from ringspar.exchange.allreduce import Rendezvous
from ringspar.exchange.ring import RingExchange
from ringspar.exchange.sockets import RingSockets
from ringspar.launch.restarts import ISOLATION_VARIABLE
from ringspar.policy.checkpoint import Checkpoint
from ringspar.recordings.matching import match_side
from ringspar.rpc.addresses import is_loopback
from ringspar.rpc.settings import decode_settings
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sides import create_untrained_checkpoint, list_trained_sides
from ringspar.scenarios.spec import Side
from ringspar.v1.worker_pb2 import Assignment
from ringspar_worker.coordinator_client.client import CoordinatorClient, StoreUnavailableError
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient, HeartbeatState
from ringspar_worker.environments import open_environments
from ringspar_worker.evaluator import Evaluator
from ringspar_worker.lockstep_loop import train_in_lockstep
from ringspar_worker.metrics import WorkerMetrics
from ringspar_worker.ring_loop import train_on_ring
from ringspar_worker.supervisor import SupervisorChannel
from ringspar_worker.trainer import Trainer
from ringspar_worker.training_session import PAUSE_SECONDS, TrainingSession

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2
_LOG_DELAY_SECONDS = 0.05
# An allreduce run must not depend on measured times, since they differ from one run to the next.
_LOCKSTEP_STEPS_PER_UPDATE, _LOCKSTEP_BURST_STEPS = 4.0, 20_000


class _AttemptOverError(Exception):
    """The attempt ended before this worker had begun to train."""


@dataclass(frozen=True)
class Worker:
    heartbeat: HeartbeatClient
    sockets: RingSockets
    metrics: WorkerMetrics
    supervisor: SupervisorChannel
    listen_host: str
    advertise_host: str
    allowed_modules: list[str]
    trusted_network: bool

    def serve(self) -> None:
        heartbeat = self.heartbeat
        while not (assignment := heartbeat.assignment).HasField("config"):
            if heartbeat.stop.wait(PAUSE_SECONDS):
                return
        log.info("starting run %s", assignment.run_id)
        with ExitStack() as cleanup:
            self._run_attempt(assignment, cleanup)
            self.supervisor.set_exit_timeout(CLOSE_TIMEOUT_SECONDS)
            heartbeat.leave_if_stopped()
            heartbeat.state = HeartbeatState(is_used=True)
            heartbeat.extend_timeout(CLOSE_TIMEOUT_SECONDS)
            self.metrics.active_run = None
        heartbeat.reset_timeout()
        # An excluded worker stays, or its next process would try the same attempt again.
        while heartbeat.assignment.is_excluded and heartbeat.is_assigned(assignment.attempt_id):
            self.supervisor.set_exit_timeout(math.inf)
            heartbeat.stop.wait(PAUSE_SECONDS)

    def _run_attempt(self, assignment: Assignment, cleanup: ExitStack) -> None:
        settings, config = decode_settings(assignment.config), None
        try:
            config = resolve_config(settings["scenario"], settings)
            with torch.inference_mode():
                self._run_training(assignment, config, cleanup)
        except _AttemptOverError:
            return
        except Exception as error:
            is_expected = isinstance(error, RingsparError)
            if cause := error.__cause__ if is_expected else error:
                log.error("the run failed", exc_info=cause)
            message = str(error) if is_expected else f"{type(error).__name__}: {error}"
            self._report_failure(assignment, redact_secrets(message, config))

    def _run_training(self, assignment: Assignment, config: Config, cleanup: ExitStack) -> None:
        heartbeat, is_allreduce = self.heartbeat, config.ring.exchange == "allreduce"
        self._check_permitted(config)
        if is_allreduce:
            config = _fix_machine_dependent_settings(config)
        scenario = load_scenario(config, lambda: self._before_construction(assignment, config))
        scenario.allow_list = self.allowed_modules
        env, evaluation_env, spec, digest, warnings, open_env = open_environments(
            scenario,
            cleanup,
            is_repeatable=is_allreduce,
            should_isolate=ISOLATION_VARIABLE in os.environ,
            # A ring on loopback has all its workers on this machine.
            worker_count=(config.workers or 1) if is_loopback(self.advertise_host) else 1,
        )
        list_trained_sides(config, spec.sides)  # the coordinator would reject the heartbeat
        state = HeartbeatState(
            assignment.attempt_id, heartbeat.assignment.slot, digest, spec.model_dump_json()
        )
        client = CoordinatorClient(heartbeat, state, blocking=is_allreduce)
        cleanup.callback(client.close)
        self._enter_ring(state)
        for warning in warnings:
            client.report_fault(redact_secrets(warning, config), fatal=False)

        checkpoint = self._load_initial_checkpoint(config, spec.sides, client)
        trainer = Trainer(env, checkpoint, config, heartbeat.assignment.slot, digest)
        if config.recordings.sha256:
            for recording in self._wait_for_download(client.get_recordings):
                trainer.add_demonstrations(match_side(recording, spec.sides), recording)
        if checkpoint.updates:
            trainer.restore_replay(_get_replay_sample(client))
        burst_steps = _LOCKSTEP_BURST_STEPS if is_allreduce else None
        evaluator = Evaluator(evaluation_env, trainer, client, burst_steps)
        session = TrainingSession(trainer, evaluator, heartbeat, client, open_env)
        if not session.wait_for_fixed_opponents():
            raise _AttemptOverError
        session.apply_assignment(heartbeat.assignment)
        exchange = RingExchange(trainer.learner, config.ring, self.sockets, assignment.attempt_id)
        self.metrics.active_run = assignment.run_id, session, exchange

        session.wait_while_paused()
        if is_allreduce:
            rendezvous = Rendezvous(self.listen_host, self.advertise_host)
            state.rendezvous_address = rendezvous.address
            heartbeat.request_heartbeat()
            train_in_lockstep(session, self.advertise_host)
        else:
            train_on_ring(session, exchange, self.sockets)
        if session.is_over:
            session.report_results()
        else:
            session.finish()

    def _before_construction(self, assignment: Assignment, config: Config) -> None:
        if not self.heartbeat.is_assigned(assignment.attempt_id):
            raise _AttemptOverError
        self.heartbeat.extend_timeout(3 * config.env.constructor_timeout_seconds)

    def _enter_ring(self, state: HeartbeatState) -> None:
        """The coordinator compares the source digest with the other members' here."""
        self.heartbeat.reset_timeout()
        self.heartbeat.state = state
        self.heartbeat.send_heartbeat()
        if not self.heartbeat.is_member(state.attempt_id):
            raise _AttemptOverError

    def _check_permitted(self, config: Config) -> None:
        check_scenario_allowed(config.scenario, self.allowed_modules, config.env.kwargs)
        check_scripts_allowed(config.league.opponents, self.allowed_modules)
        is_local = is_loopback(self.listen_host) and is_loopback(self.advertise_host)
        if config.ring.exchange == "allreduce" and not (is_local or self.trusted_network):
            raise RingsparError(
                "allreduce has no authentication, so off loopback it needs workers that were"
                " started with --trusted-network"
            )

    def _load_initial_checkpoint(
        self, config: Config, sides: Sequence[Side], client: CoordinatorClient
    ) -> Checkpoint:
        untrained = create_untrained_checkpoint(config, sides)
        checkpoint = self._wait_for_download(client.get_latest_checkpoint)
        if not checkpoint and (source := self._wait_for_download(client.get_source_checkpoint)):
            checkpoint, warnings = transfer_checkpoint(source, untrained)
            for warning in warnings:
                client.report_fault(warning, fatal=False)
        checkpoint = checkpoint or untrained
        if _list_spaces(checkpoint) != _list_spaces(untrained):
            raise RingsparError(
                "the environment's observation and action spaces must equal the stored run's"
            )
        return checkpoint

    def _wait_for_download[T](self, download: Callable[[], T]) -> T:
        """Retries while the store is unavailable, since new weights would supersede the run's."""
        state = self.heartbeat.state
        state.is_waiting = True
        if self.heartbeat.assignment.await_checkpoint:
            self.heartbeat.request_heartbeat()
        while self.heartbeat.is_assigned(state.attempt_id):
            if self.heartbeat.assignment.await_checkpoint:
                time.sleep(PAUSE_SECONDS)
                continue
            state.is_waiting = False
            try:
                return download()
            except StoreUnavailableError:
                self.heartbeat.stop.wait(_RETRY_SECONDS)
        raise _AttemptOverError

    def _report_failure(self, assignment: Assignment, message: str) -> None:
        log.error("%s", message)
        # The run may end with this report, so its log must have the cause first.
        time.sleep(_LOG_DELAY_SECONDS)
        self.heartbeat.send_heartbeat()
        state = HeartbeatState(assignment.attempt_id)
        with closing(CoordinatorClient(self.heartbeat, state, blocking=True)) as client:
            while self.heartbeat.is_member(assignment.attempt_id):
                if client.report_fault(message, fatal=True).result() is None:
                    self.heartbeat.stop.wait(_RETRY_SECONDS)
                self.heartbeat.send_heartbeat()


def _list_spaces(checkpoint: Checkpoint) -> list[tuple[Spaces, tuple[str, ...]]]:
    return [(part.spaces, part.sides) for part in checkpoint.parts]


def _fix_machine_dependent_settings(config: Config) -> Config:
    """The members of an allreduce group must agree, and so must repeats of its run."""
    agent = config.agent
    fixed = {
        "steps_per_update": agent.steps_per_update or _LOCKSTEP_STEPS_PER_UPDATE,
        "bfloat16": bool(agent.bfloat16),
    }
    return config.model_copy(update={"agent": agent.model_copy(update=fixed)})


def _get_replay_sample(client: CoordinatorClient) -> ReplaySample | None:
    try:
        data = client.get_replay().result()
        return ReplaySample.from_bytes(data) if data else None
    except RingsparError as error:
        log.warning("rebuilding the replay buffer: %s", error)
        return None
