"""The Membership service, which workers call."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty
from grpc import ServicerContext as Context
from pydantic import ValidationError

from ringspar.core.limits import MAX_WORKERS
from ringspar.errors import RingsparError
from ringspar.league.match import MatchAssignment
from ringspar.league.messages import encode_match_assignment
from ringspar.rpc import wire
from ringspar.rpc.addresses import split_address
from ringspar.rpc.fields import copy_fields
from ringspar.scenarios.resolution import format_validation_error
from ringspar.scenarios.spec import ScenarioSpec
from ringspar.v1 import run_pb2, worker_pb2_grpc
from ringspar.v1 import worker_pb2 as api
from ringspar_coordinator.grpc.messages import encode_assignment, encode_checkpoint
from ringspar_coordinator.state.records import Worker
from ringspar_coordinator.state.requests import Caller, Heartbeat, Results, Upload
from ringspar_coordinator.state.validation import check_range, check_seconds, require
from ringspar_coordinator.storage.checkpoint_transfers import CheckpointTransfers
from ringspar_coordinator.storage.locked_state import LockedState
from ringspar_coordinator.storage.replay_samples import ReplaySamples
from ringspar_coordinator.storage.store_writer import StoreWriter

WORKER_SERVICE = api.DESCRIPTOR.services_by_name["Membership"].full_name

_MAX_TEXT_LENGTH = 300  # enough for a URL with a DNS name
_MAX_FAULT_LENGTH, _Z85_KEY_LENGTH = 500, 40

type UploadStream = Iterator[api.PutCheckpointRequest]


@dataclass
class WorkerService(worker_pb2_grpc.MembershipServicer):
    _state: LockedState
    _transfers: CheckpointTransfers
    _writer: StoreWriter
    _replay_samples: ReplaySamples

    def Join(self, request: api.JoinRequest, context: Context) -> api.Assignment:
        worker, caller = _decode_worker(request), _decode_caller(request.caller)
        check_range("slot", request.slot, 0, MAX_WORKERS - 1)
        slot = request.slot if request.HasField("slot") else None
        crash_cause = _sanitize_message(request.crash_cause)
        with self._state.lock() as scheduler:
            assignment = scheduler.add_worker(worker, caller, slot, crash_cause)
        return encode_assignment(assignment, worker.process_id)

    def Heartbeat(self, request: api.HeartbeatRequest, context: Context) -> api.Assignment:
        return self._record_heartbeat(request)

    def WatchNotifications(self, request: Empty, context: Context) -> Iterator[Empty]:
        with self._state.subscribe() as notification:
            context.add_callback(notification.set)
            while context.is_active() and not self._state.is_closed:
                yield Empty()
                notification.wait()
                notification.clear()

    def Leave(self, request: api.LeaveRequest, context: Context) -> Empty:
        with self._state.lock() as scheduler:
            scheduler.remove_worker(request.caller.process_id)
        return Empty()

    def AssignInitialConditions(
        self, request: api.AssignInitialConditionsRequest, context: Context
    ) -> api.AssignInitialConditionsResponse:
        with self._state.lock() as scheduler:
            attempt, member = scheduler.get_membership(_decode_caller(request.caller))
            batch = attempt.progress.sample_initial_conditions(member.slot, request.count)
        return wire.encode_initial_conditions(batch)

    def ReportResults(self, request: api.ReportResultsRequest, context: Context) -> api.Assignment:
        has_statistics = request.HasField("statistics")
        results = Results(
            check_range("sequence", request.sequence),
            check_range("env_steps", request.env_steps),
            check_range("replica_updates", request.replica_updates),
            wire.decode_episodes(request.episodes),
            wire.decode_statistics(request.statistics) if has_statistics else None,
            _check_text("final_digest", request.final_digest),
            check_seconds("episode_seconds", request.episode_seconds),
            max(check_range("parallel_episodes", request.parallel_episodes), 1),
        )
        return self._record_heartbeat(request.heartbeat, results)

    def ReportEvaluation(
        self, request: api.ReportEvaluationRequest, context: Context
    ) -> api.ReportEvaluationResponse:
        snapshot_id = check_range("snapshot_id", request.snapshot_id)
        updates = check_range("replica_updates", request.replica_updates)
        evaluation = snapshot_id, updates, wire.decode_episodes(request.episodes)
        with self._state.lock() as scheduler:
            attempt, member = scheduler.get_membership(_decode_caller(request.caller))
            should_upload = attempt.record_evaluation(member, *evaluation, scheduler.clock())
        return api.ReportEvaluationResponse(keep=should_upload)

    def ExchangeShard(
        self, request: api.ExchangeShardRequest, context: Context
    ) -> api.ExchangeShardResponse:
        result = wire.decode_shard(request.shard), wire.decode_episodes(request.episodes)
        with self._state.lock() as scheduler:
            attempt, member = scheduler.get_membership(_decode_caller(request.caller))
            shard = attempt.exchange_shard(member, *result, scheduler.clock())
        return api.ExchangeShardResponse(shard=wire.encode_shard(shard))

    def PlayLeague(self, request: api.PlayLeagueRequest, context: Context) -> api.MatchAssignment:
        updates = check_range("replica_updates", request.replica_updates)
        completed = MatchAssignment(request.round, request.step)
        episodes = wire.decode_episodes(request.episodes)
        caller = _decode_caller(request.caller)
        with self._state.lock() as scheduler:
            assignment = scheduler.advance_league(caller, updates, completed, episodes)
        return encode_match_assignment(assignment)

    def PutCheckpoint(
        self, request_iterator: UploadStream, context: Context
    ) -> run_pb2.CheckpointInfo:
        with self._writer.record_errors():
            entry = self._transfers.store_upload(*_decode_upload(request_iterator))
        return encode_checkpoint(entry)

    def PutReplay(self, request_iterator: UploadStream, context: Context) -> Empty:
        self._replay_samples.store_upload(*_decode_upload(request_iterator))
        return Empty()

    def GetReplay(self, request: api.Caller, context: Context) -> Iterator[api.ReplayChunk]:
        chunks = self._replay_samples.read_chunks(_decode_caller(request))
        return (api.ReplayChunk(data=chunk) for chunk in chunks)

    def ReportFault(self, request: api.ReportFaultRequest, context: Context) -> Empty:
        message = _sanitize_message(request.message)
        with self._state.lock() as scheduler:
            scheduler.record_fault(_decode_caller(request.caller), message, is_fatal=request.fatal)
        return Empty()

    def _record_heartbeat(
        self, request: api.HeartbeatRequest, results: Results | None = None
    ) -> api.Assignment:
        heartbeat = _decode_heartbeat(request)
        with self._state.lock() as scheduler:
            assignment = scheduler.record_heartbeat(heartbeat, results)
        return encode_assignment(assignment, request.caller.process_id)


def _decode_heartbeat(request: api.HeartbeatRequest) -> Heartbeat:
    address = request.rendezvous_address
    return Heartbeat(
        _decode_caller(request.caller),
        check_range("updates", request.updates),
        check_range("env_steps", request.env_steps),
        address and _check_address("rendezvous_address", address),
        request.broken_generation,
        check_seconds("silence_seconds", request.silence_seconds),
        request.log,
        parse_spec(request.scenario_spec) if request.scenario_spec else None,
    )


def _decode_caller(message: api.Caller) -> Caller:
    source_digest = _check_text("source_digest", message.source_digest)
    return Caller(message.process_id, message.attempt_id, source_digest, message.is_used)


def _decode_upload(stream: UploadStream) -> tuple[Upload, Iterator[bytes]]:
    first = next(stream, api.PutCheckpointRequest())
    require(first.HasField("header"), "an upload's first message must have the header")
    upload = copy_fields(Upload, first.header, caller=_decode_caller(first.header.caller))
    return upload, (message.data for message in itertools.chain([first], stream))


def _decode_worker(request: api.JoinRequest) -> Worker:
    require(request.caller.process_id and request.worker_id, "process_id and worker_id must be set")
    require(len(request.public_key) == _Z85_KEY_LENGTH, "public_key must be 40 characters of Z85")
    for name in ("worker_id", "metrics_url", "public_key", "version"):
        _check_text(name, getattr(request, name))
    _check_address("ring_address", request.ring_address)
    process_id = _check_text("process_id", request.caller.process_id)
    return copy_fields(Worker, request, process_id=process_id)


def parse_spec(document: str) -> ScenarioSpec:
    try:
        return ScenarioSpec.model_validate_json(document)
    except ValidationError as error:
        raise RingsparError(f"scenario_spec: {format_validation_error(error)}") from None


def _sanitize_message(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text[:_MAX_FAULT_LENGTH])


def _check_text(name: str, text: str) -> str:
    is_valid = len(text) <= _MAX_TEXT_LENGTH and text.isprintable()
    require(is_valid, f"{name} must be at most {_MAX_TEXT_LENGTH} printable characters")
    return text


def _check_address(name: str, address: str) -> str:
    split_address(_check_text(name, address))
    return address
