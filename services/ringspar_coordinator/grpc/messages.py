"""Converts the coordinator's state to protobuf messages, and its errors to status codes."""

import functools
import json
from collections.abc import Sequence

from google.protobuf.struct_pb2 import Struct
from google.protobuf.timestamp_pb2 import Timestamp
from grpc import StatusCode

from ringspar.league.messages import encode_member
from ringspar.rpc import wire
from ringspar.rpc.fields import copy_fields
from ringspar.rpc.settings import encode_settings
from ringspar.v1 import coordinator_pb2, run_pb2, worker_pb2
from ringspar_coordinator import errors
from ringspar_coordinator.state.checkpoint_index import CheckpointRecord
from ringspar_coordinator.state.curriculum import RegionState
from ringspar_coordinator.state.records import AllreduceGroup, RingMember
from ringspar_coordinator.state.requests import Assignment
from ringspar_coordinator.state.run import Run, StoredCurvePoint
from ringspar_coordinator.state.scheduler import Scheduler

ERROR_CODES = {
    errors.NotFoundError: StatusCode.NOT_FOUND,
    errors.ConflictError: StatusCode.FAILED_PRECONDITION,
    errors.ReplacedError: StatusCode.ALREADY_EXISTS,
    errors.DataLossError: StatusCode.DATA_LOSS,
    errors.CapacityError: StatusCode.RESOURCE_EXHAUSTED,
    errors.StoreError: StatusCode.UNAVAILABLE,
}


def encode_run(scheduler: Scheduler, run: Run) -> run_pb2.Run:
    record = scheduler.sync_record(run)
    result, queue = record.checkpoints.result, scheduler.list_queued_runs()
    exclusions = record.attempt.exclusions.values() if record.attempt else ()
    random_returns = record.league.get_returns_against_random() if record.league else {}
    return copy_fields(
        run_pb2.Run,
        record,
        config=_encode_config(record.config.model_dump_json()),
        state=record.state.name,
        end_reason=record.end_reason.name if record.end_reason else None,
        create_time=_encode_timestamp(record.create_time),
        latest_score=wire.encode_score(record.latest_score) if record.latest_score else None,
        best=encode_checkpoint(result) if result else None,
        workers=map(_encode_member, scheduler.list_connected_members(run)),
        curriculum=_encode_regions(record.curriculum),
        queue_position=queue.index(run) + 1 if run in queue else 0,
        excluded_workers={exclusion.worker_id: exclusion.cause for exclusion in exclusions},
        lineage=[copy_fields(run_pb2.Ancestor, ancestor) for ancestor in record.lineage],
        has_league=record.league is not None,
        return_against_random=next(iter(random_returns.values()), None),
    )


def encode_checkpoint(entry: CheckpointRecord) -> run_pb2.CheckpointInfo:
    evaluation = entry.evaluation if entry.evaluation and not entry.evaluation.is_stale else None
    return copy_fields(
        run_pb2.CheckpointInfo,
        entry,
        create_time=_encode_timestamp(entry.create_time),
        score=wire.encode_score(evaluation.score) if evaluation else None,
        score_is_final=bool(evaluation and evaluation.is_final),
        is_milestone=entry.evaluation is not None,
        curriculum=_encode_regions(entry.curriculum),
    )


def encode_curve_point(point: StoredCurvePoint) -> coordinator_pb2.CurvePoint:
    return copy_fields(coordinator_pb2.CurvePoint, point, score=wire.encode_score(point.score))


def encode_assignment(assignment: Assignment, process_id: str) -> worker_pb2.Assignment:
    config, group, normalization = assignment.config, assignment.group, assignment.normalization
    upstream, downstream = assignment.upstream, assignment.downstream
    return copy_fields(
        worker_pb2.Assignment,
        assignment,
        config=config and _encode_config(config.model_dump_json()),
        upstream=upstream and copy_fields(worker_pb2.Neighbour, upstream),
        downstream=downstream and copy_fields(worker_pb2.Neighbour, downstream),
        group=group and _encode_group(group, process_id),
        normalization=normalization and wire.encode_normalization(normalization),
        await_checkpoint=assignment.should_await_checkpoint,
        league_members=map(encode_member, assignment.league_members),
    )


@functools.lru_cache(maxsize=64)
def _encode_config(document: str) -> Struct:
    """Cached, since building a Struct costs more than all the rest of a status."""
    return encode_settings(json.loads(document))


def _encode_member(member: RingMember) -> run_pb2.Worker:
    counters = {"updates": member.updates, "env_steps": member.env_steps}
    return copy_fields(run_pb2.Worker, member.worker, **counters)


def _encode_group(group: AllreduceGroup, process_id: str) -> worker_pb2.Group:
    ids = group.process_ids
    return copy_fields(worker_pb2.Group, group, rank=ids.index(process_id), size=len(ids))


def _encode_regions(regions: Sequence[RegionState]) -> list[run_pb2.RegionState]:
    return [copy_fields(run_pb2.RegionState, region) for region in regions]


def _encode_timestamp(seconds: float) -> Timestamp:
    whole_seconds, microseconds = divmod(round(seconds * 1e6), 10**6)
    return Timestamp(seconds=whole_seconds, nanos=1000 * microseconds)
