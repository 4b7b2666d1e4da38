"""The Coordinator service, which users call."""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from grpc import ServicerContext as Context
from grpc import StatusCode

from ringspar.core.limits import (
    MAX_CHECKPOINT_BYTES,
    MAX_SETTINGS_BYTES,
    MAX_SIDE_NAME_LENGTH,
    MAX_SIDES,
)
from ringspar.core.tags import merge_tags
from ringspar.errors import RingsparError
from ringspar.league.messages import encode_league_table
from ringspar.policy.inference import Policy
from ringspar.recordings.recording import check_size
from ringspar.rpc.fields import copy_fields
from ringspar.rpc.settings import decode_settings
from ringspar.scenarios.resolution import resolve_config
from ringspar.v1 import coordinator_pb2 as api
from ringspar.v1 import coordinator_pb2_grpc, league_pb2, run_pb2
from ringspar_coordinator.errors import NotFoundError, StoreError, StoreFullError
from ringspar_coordinator.grpc import messages
from ringspar_coordinator.state.run import Run
from ringspar_coordinator.state.run_request import RunRequest
from ringspar_coordinator.state.scheduler import Scheduler
from ringspar_coordinator.state.validation import check_range, require
from ringspar_coordinator.storage.checkpoint_transfers import CheckpointTransfers
from ringspar_coordinator.storage.run_repository import RunRepository
from ringspar_coordinator.storage.source_file import read_lineage
from ringspar_coordinator.storage.store_writer import StoreWriter

CLIENT_SERVICE = api.DESCRIPTOR.services_by_name["Coordinator"].full_name

_WATCH_INTERVAL_SECONDS = 0.25
_RUNS_PER_PAGE, _POINTS_PER_PAGE, _CHECKPOINTS_PER_PAGE = 32, 256, 128

type ListRequest = api.ListRunsRequest | api.ListCurvePointsRequest | api.ListCheckpointsRequest


class ClientService(coordinator_pb2_grpc.CoordinatorServicer):
    def __init__(self, runs: RunRepository, transfers: CheckpointTransfers, writer: StoreWriter):
        self._state, self._runs, self._transfers, self._writer = runs.state, runs, transfers, writer

    def CreateRun(self, request: api.CreateRunRequest, context: Context) -> run_pb2.Run:
        return self._create_run(request)

    def CreateRunFrom(
        self, requests: Iterator[api.CreateRunFromRequest], context: Context
    ) -> run_pb2.Run:
        first = next(requests, api.CreateRunFromRequest())
        source_file, recordings_file = bytearray(), bytearray()
        for request in itertools.chain([first], requests):
            source_file += request.data
            recordings_file += request.recordings
            check_range("the source's size in bytes", len(source_file), 0, MAX_CHECKPOINT_BYTES)
            check_size(len(recordings_file))
        require(source_file or recordings_file, "CreateRunFrom needs a checkpoint or recordings")
        return self._create_run(first.run, bytes(source_file), bytes(recordings_file))

    def _create_run(
        self, request: api.CreateRunRequest, source_file: bytes = b"", recordings_file: bytes = b""
    ) -> run_pb2.Run:
        size = request.settings.ByteSize()
        check_range("the size of settings in bytes", size, 0, MAX_SETTINGS_BYTES)
        try:
            settings = decode_settings(request.settings)
        except ValueError as error:
            raise RingsparError("numbers in settings must be finite") from error
        run_id = request.run_id or f"run-{secrets.token_hex(4)}"
        config = resolve_config(request.scenario, settings)
        files: dict[str, dict[str, bytes]] = {}
        for policy in request.opponent_policies:
            side = Policy.from_bytes(policy.data).side or ""
            check_range("the length of a policy's side", len(side), 0, MAX_SIDE_NAME_LENGTH)
            files.setdefault(policy.reference, {})[side] = policy.data
            check_range("an opponent's policy count", len(files[policy.reference]), 1, MAX_SIDES)
        run_request = copy_fields(
            RunRequest,
            request,
            run_id=run_id,
            config=config,
            opponent_files=files,
            source_file=source_file,
            lineage=read_lineage(source_file) if source_file else (),
            recordings_file=recordings_file,
        )
        with self._writer.record_errors():
            run_id = self._runs.create_run(run_request)
        return self._get_run(run_id)

    def GetRun(self, request: api.GetRunRequest, context: Context) -> run_pb2.Run:
        return self._get_run(request.run_id)

    def ListRuns(self, request: api.ListRunsRequest, context: Context) -> api.ListRunsResponse:
        run_ids, token = _get_page(self._runs.list_run_ids(), request, _RUNS_PER_PAGE)
        with self._state.lock() as scheduler:
            worker_count = scheduler.count_connected_workers()
        runs = self._iterate_runs(run_ids)
        return api.ListRunsResponse(runs=runs, next_page_token=token, worker_count=worker_count)

    def WatchRun(self, request: api.WatchRunRequest, context: Context) -> Iterator[run_pb2.Run]:
        while context.is_active() and not self._state.is_closed:
            revision = self._state.get_revision()
            yield (message := self._get_run(request.run_id))
            if message.state in (run_pb2.Run.FINISHED, run_pb2.Run.FAILED):
                return
            self._state.wait_for_change(revision, _WATCH_INTERVAL_SECONDS)
        context.abort(StatusCode.UNAVAILABLE, "the coordinator is stopping")

    def StopRun(self, request: api.StopRunRequest, context: Context) -> run_pb2.Run:
        with self._lock_run(request.run_id) as (scheduler, run):
            was_live = not run.record.state.has_ended
            scheduler.stop_run(run)
        if was_live or run.is_end_unsaved:
            try:
                with self._writer.record_errors():
                    self._runs.save_run_durably(run)
            except StoreFullError as error:  # the run stops, but a restart would resume it
                raise StoreError(str(error)) from error
        return self._get_run(request.run_id)

    def UpdateTags(self, request: api.UpdateTagsRequest, context: Context) -> run_pb2.Run:
        with self._runs.write_lock:  # so that the run stays in memory until it is stored
            with self._lock_run(request.run_id) as (scheduler, run):
                run.record.tags = merge_tags(run.record.tags, request.added, request.removed)
                scheduler.mark_changed(run)
            with self._writer.record_errors():
                self._runs.save_run_durably(run)
        return self._get_run(request.run_id)

    def DeleteRun(self, request: api.DeleteRunRequest, context: Context) -> api.DeleteRunResponse:
        with self._writer.record_errors():
            self._runs.delete_run(request.run_id)
        return api.DeleteRunResponse()

    def ListCurvePoints(
        self, request: api.ListCurvePointsRequest, context: Context
    ) -> api.ListCurvePointsResponse:
        with self._lock_run(request.run_id) as (_, run):
            page, token = _get_page(run.curve.points, request, _POINTS_PER_PAGE)
        points = map(messages.encode_curve_point, page)
        return api.ListCurvePointsResponse(points=points, next_page_token=token)

    def GetLeague(self, request: api.GetLeagueRequest, context: Context) -> league_pb2.League:
        with self._lock_run(request.run_id) as (_, run):
            if run.record.league is None:
                raise NotFoundError(
                    f"run {request.run_id} has no league: league.enabled is false, and no"
                    " worker has reported several sides"
                )
            return encode_league_table(run.record.league)

    def ListCheckpoints(
        self, request: api.ListCheckpointsRequest, context: Context
    ) -> api.ListCheckpointsResponse:
        with self._lock_run(request.run_id) as (_, run):
            newest_first = run.record.checkpoints.entries[::-1]
            page, token = _get_page(newest_first, request, _CHECKPOINTS_PER_PAGE)
        checkpoints = map(messages.encode_checkpoint, page)
        return api.ListCheckpointsResponse(checkpoints=checkpoints, next_page_token=token)

    def GetCheckpoint(
        self, request: api.GetCheckpointRequest, context: Context
    ) -> Iterator[api.CheckpointChunk]:
        requested_id = request.checkpoint_id if request.HasField("checkpoint_id") else None
        download = self._transfers.open_download(request.run_id, requested_id, request.latest)
        with self._writer.record_errors(), download as (entry, chunks):
            info = messages.encode_checkpoint(entry)
            yield api.CheckpointChunk(info=info, data=next(chunks, b""))
            yield from (api.CheckpointChunk(data=chunk) for chunk in chunks)

    def GetWorkerLogs(self, request: api.GetWorkerLogsRequest, context: Context) -> api.WorkerLogs:
        with self._lock_run(request.run_id) as (_, run):
            return api.WorkerLogs(logs=run.worker_logs.logs)

    def _iterate_runs(self, run_ids: Sequence[str]) -> Iterator[run_pb2.Run]:
        for run_id in run_ids:
            with suppress(NotFoundError):  # it was deleted meanwhile
                yield self._get_run(run_id)

    def _get_run(self, run_id: str) -> run_pb2.Run:
        """A run is reported as finished only once its end is stored."""
        with self._lock_run(run_id) as (scheduler, run):
            message = messages.encode_run(scheduler, run)
            is_end_unsaved = run.is_end_unsaved and run.record.state.has_ended
        if is_end_unsaved:
            try:
                self._runs.save_run_durably(run)
            except StoreError as error:
                message.error = message.error or f"the run's end was not stored: {error}"
                message.state = run_pb2.Run.FAILED
                message.ClearField("end_reason")
        return message

    @contextmanager
    def _lock_run(self, run_id: str) -> Iterator[tuple[Scheduler, Run]]:
        with self._writer.record_errors(), self._runs.lock_run(run_id) as locked:
            yield locked


def _get_page[T](items: Sequence[T], request: ListRequest, limit: int) -> tuple[Sequence[T], str]:
    token = request.page_token or "0"
    require(token.isdecimal() and len(token) < 16, f"page_token is invalid: {token!r:.80}")
    end = int(token) + min(check_range("page_size", request.page_size) or limit, limit)
    return items[int(token) : end], str(end) if end < len(items) else ""
