"""Converts the coordinator's messages to the client's dataclasses."""

from collections.abc import Iterable

from ringspar import status
from ringspar.core.lineage import Ancestor
from ringspar.rpc.fields import copy_fields
from ringspar.rpc.settings import decode_settings
from ringspar.v1 import coordinator_pb2, run_pb2


def decode_run(run: run_pb2.Run) -> status.RunStatus:
    return copy_fields(
        status.RunStatus,
        run,
        config=decode_settings(run.config),
        state=run_pb2.Run.State.Name(run.state).lower(),
        end_reason=run_pb2.Run.EndReason.Name(run.end_reason).lower() if run.end_reason else None,
        error=run.error or None,
        create_time=run.create_time.ToMicroseconds() / 1e6,
        latest_score=_decode_score(run.latest_score) if run.HasField("latest_score") else None,
        best=decode_checkpoint(run.best) if run.HasField("best") else None,
        workers=tuple(map(_decode_worker, run.workers)),
        replica_digests=tuple(run.replica_digests),
        curriculum=_decode_curriculum(run.curriculum),
        warnings=tuple(run.warnings),
        queue_position=run.queue_position or None,
        excluded_workers=dict(sorted(run.excluded_workers.items())),
        sides=tuple(run.sides),
        tags=tuple(run.tags),
        lineage=tuple(map(_decode_ancestor, run.lineage)),
        return_against_random=(
            run.return_against_random if run.HasField("return_against_random") else None
        ),
    )


def decode_checkpoint(info: run_pb2.CheckpointInfo) -> status.CheckpointStatus:
    return copy_fields(
        status.CheckpointStatus,
        info,
        create_time=info.create_time.ToMicroseconds() / 1e6,
        score=_decode_score(info.score) if info.HasField("score") else None,
        curriculum=_decode_curriculum(info.curriculum),
    )


def decode_curve_point(point: coordinator_pb2.CurvePoint) -> status.CurvePoint:
    return copy_fields(status.CurvePoint, point, score=_decode_score(point.score))


def _decode_ancestor(ancestor: run_pb2.Ancestor) -> Ancestor:
    checkpoint_id = ancestor.checkpoint_id if ancestor.HasField("checkpoint_id") else None
    return copy_fields(Ancestor, ancestor, checkpoint_id=checkpoint_id)


def _decode_worker(worker: run_pb2.Worker) -> status.WorkerStatus:
    return copy_fields(status.WorkerStatus, worker, id=worker.worker_id)


def _decode_score(score: run_pb2.Score) -> status.ScoreStatus:
    return copy_fields(
        status.ScoreStatus,
        score,
        success_rate=score.success_rate if score.HasField("success_rate") else None,
        metrics=dict(sorted(score.metrics.items())),
        metric_episodes=dict(sorted(score.metric_episodes.items())),
    )


def _decode_curriculum(regions: Iterable[run_pb2.RegionState]) -> tuple[status.RegionStatus, ...]:
    return tuple(copy_fields(status.RegionStatus, region) for region in regions)
