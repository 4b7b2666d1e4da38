"""Submits, watches and queries runs on a coordinator."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ringspar.core.limits import CHECKPOINT_CHUNK_BYTES, MAX_OPPONENT_BYTES
from ringspar.core.tags import merge_tags
from ringspar.envs.allow import is_policy_reference
from ringspar.errors import RingsparError
from ringspar.rpc import statuses
from ringspar.rpc.checkpoints import download_checkpoint
from ringspar.rpc.connection import Connection
from ringspar.rpc.errors import NotFoundError, UnreachableError
from ringspar.rpc.settings import encode_settings
from ringspar.status import CheckpointStatus, CurvePoint, RunStatus
from ringspar.v1 import coordinator_pb2 as messages
from ringspar.v1.coordinator_pb2_grpc import CoordinatorStub

if TYPE_CHECKING:
    from ringspar.league.table import LeagueTable
    from ringspar.policy.checkpoint import Checkpoint
    from ringspar.policy.inference import Policy
    from ringspar.recordings.training_input import TrainingInput

_WATCH_TIMEOUT_SECONDS, _UPLOAD_TIMEOUT_SECONDS = 60, 120
_RETRY_DELAY_SECONDS = 0.05


class Client(Connection):
    """A connection to a coordinator. The defaults come from RINGSPAR_TOKEN and RINGSPAR_CA.

    Every failure is a RingsparError; a transient one is a ringspar.rpc.errors.UnreachableError.
    """

    _TOKEN_VARIABLE = "RINGSPAR_TOKEN"

    @cached_property
    def _stub(self) -> CoordinatorStub:
        return CoordinatorStub(self._channel)

    def create_run(
        self,
        scenario: str | os.PathLike[str],
        settings: Mapping[str, Any] | None = None,
        *,
        run_id: str = "",
        elapsed_seconds: float = 0,
        request_id: str = "",
        fail_if_live: bool = False,
        from_run: "str | os.PathLike[str] | Checkpoint | None" = None,
        recordings: "str | os.PathLike[str] | TrainingInput | None" = None,
        tags: str | Iterable[str] = (),
    ) -> RunStatus:
        """Queue a run, or resume the stored one named `run_id`. To retry, repeat `request_id`.

        `scenario`, `settings`, `from_run`, `recordings` and `tags` are as for `ringspar.train`.
        With `fail_if_live`, a `run_id` that is queued or active is rejected.
        """
        from ringspar.recordings.training_input import open_training_input
        from ringspar.runs import warm_start
        from ringspar.scenarios.sources import gather_settings

        name, overrides = gather_settings(scenario, settings or {})
        if isinstance(from_run, str | os.PathLike):
            from_run = warm_start.load_source(from_run, self)
            overrides = warm_start.inherit_settings(from_run, overrides)
        files, imitations = {"data": from_run.to_bytes()} if from_run else {}, {}
        if recordings is not None:
            recordings = open_training_input(recordings, name, overrides)
            overrides = recordings.apply_settings(name, overrides)
            imitations = recordings.fit_imitations(name, overrides)
            files["recordings"] = recordings.data
        request = messages.CreateRunRequest(
            scenario=name,
            settings=encode_settings(overrides),
            fail_if_live=fail_if_live,
            run_id=run_id,
            request_id=request_id or uuid.uuid4().hex,
            elapsed_seconds=elapsed_seconds,
            opponent_policies=self._read_opponents(overrides, run_id, imitations),
            tags=merge_tags((), tags),
        )
        if not files:
            return statuses.decode_run(self._call(self._stub.CreateRun, request))
        stream, size = [messages.CreateRunFromRequest(run=request)], CHECKPOINT_CHUNK_BYTES
        for field, data in files.items():
            for start in range(0, len(data), size):
                chunk: dict[str, Any] = {field: data[start : start + size]}
                stream.append(messages.CreateRunFromRequest(**chunk))
        with self._convert_errors():
            run = self._stub.CreateRunFrom(iter(stream), timeout=_UPLOAD_TIMEOUT_SECONDS)
        return statuses.decode_run(run)

    def get_run(self, run_id: str) -> RunStatus:
        request = messages.GetRunRequest(run_id=run_id)
        return statuses.decode_run(self._call(self._stub.GetRun, request))

    def stop_run(self, run_id: str) -> RunStatus:
        """Ask the run to end. It may still be finishing when this returns."""
        request = messages.StopRunRequest(run_id=run_id)
        return statuses.decode_run(self._call(self._stub.StopRun, request))

    def delete_run(self, run_id: str) -> None:
        """Remove a run that has ended, and free its space in the store."""
        self._call(self._stub.DeleteRun, messages.DeleteRunRequest(run_id=run_id))

    def update_tags(
        self, run_id: str, add: str | Iterable[str] = (), *, remove: str | Iterable[str] = ()
    ) -> RunStatus:
        added, removed = merge_tags((), add), merge_tags((), remove)
        request = messages.UpdateTagsRequest(run_id=run_id, added=added, removed=removed)
        return statuses.decode_run(self._call(self._stub.UpdateTags, request))

    def list_runs(self) -> list[RunStatus]:
        """Every run, newest first."""
        pages = self._iterate_pages(self._stub.ListRuns, messages.ListRunsRequest())
        return [statuses.decode_run(run) for page in pages for run in page.runs]

    def count_workers(self) -> int:
        """The coordinator's connected workers, busy or idle."""
        pages = self._iterate_pages(self._stub.ListRuns, messages.ListRunsRequest(page_size=1))
        return int(next(pages).worker_count)

    def watch_run(self, run_id: str, *, reconnect_seconds: float = 60) -> Iterator[RunStatus]:
        """Yield the run's state until it has ended, reconnecting if the coordinator restarts."""
        request = messages.WatchRunRequest(run_id=run_id)
        response_time = time.monotonic()
        while True:
            stream = self._stub.WatchRun(request, timeout=_WATCH_TIMEOUT_SECONDS)
            try:
                with self._convert_errors():
                    for run in map(statuses.decode_run, stream):
                        yield run
                        if run.ended:
                            return
                        response_time = time.monotonic()
            except UnreachableError:
                if time.monotonic() - response_time > reconnect_seconds:
                    raise
            finally:
                stream.cancel()
            time.sleep(_RETRY_DELAY_SECONDS)

    def curve(self, run_id: str) -> list[CurvePoint]:
        """The learning curve, oldest point first."""
        request = messages.ListCurvePointsRequest(run_id=run_id)
        pages = self._iterate_pages(self._stub.ListCurvePoints, request)
        return [statuses.decode_curve_point(point) for page in pages for point in page.points]

    def league(self, run_id: str) -> "LeagueTable":
        """The run's pool of opponents and past agents, with its table of results."""
        from ringspar.league.messages import decode_league_table

        request = messages.GetLeagueRequest(run_id=run_id)
        return decode_league_table(self._call(self._stub.GetLeague, request))

    def get_member_policies(self, run_id: str, member_id: int) -> "list[Policy]":
        """A league member's policy for each side. A script or a parameter set has none."""
        from ringspar.league.messages import download_member

        member = self.league(run_id).get_member(member_id)
        with self._convert_errors():
            return download_member(self._stub, run_id, member)

    def get_opponent_policies(self, run_id: str, index: int) -> "list[Policy]":
        """The stored copy of the policies of `league.opponents[index]`."""
        return self.get_member_policies(run_id, index + 1)

    def get_worker_logs(self, run_id: str) -> dict[str, str]:
        """The end of each worker's output during the run, by the worker's name."""
        request = messages.GetWorkerLogsRequest(run_id=run_id)
        return dict(self._call(self._stub.GetWorkerLogs, request).logs)

    def list_checkpoints(self, run_id: str) -> list[CheckpointStatus]:
        """The run's checkpoints, newest first."""
        request = messages.ListCheckpointsRequest(run_id=run_id)
        pages = self._iterate_pages(self._stub.ListCheckpoints, request)
        return [statuses.decode_checkpoint(info) for page in pages for info in page.checkpoints]

    def checkpoint(
        self, run_id: str, checkpoint_id: int | None = None, *, latest: bool = False
    ) -> "Checkpoint":
        """The named checkpoint, the latest, or by default the best."""
        return self.fetch_checkpoint(run_id, checkpoint_id, latest=latest)[0]

    def fetch_checkpoint(
        self, run_id: str, checkpoint_id: int | None = None, *, latest: bool = False
    ) -> "tuple[Checkpoint, CheckpointStatus]":
        """As `checkpoint`, with its entry in `list_checkpoints`."""
        from ringspar.policy.checkpoint import Checkpoint  # `status` must not import NumPy

        request = messages.GetCheckpointRequest(run_id=run_id, latest=latest)
        if checkpoint_id is not None:
            request.checkpoint_id = checkpoint_id
        with self._convert_errors():
            data, info = download_checkpoint(self._stub, request)
        checkpoint, status = Checkpoint.from_bytes(data), statuses.decode_checkpoint(info)
        if not (status.score and status.score_is_final):
            return checkpoint, status
        score_items = asdict(status.score).items()
        score = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in score_items
            if value is not None
        }
        provenance = checkpoint.provenance.model_copy(update={"score": score})
        return replace(checkpoint, provenance=provenance), status

    def policy(self, run_id: str, side: str | None = None) -> "Policy":
        """The run's best policy so far, by default for its main side."""
        return self.checkpoint(run_id).policy(side)

    def _read_opponents(
        self, settings: Mapping[str, Any], run_id: str, given: "Mapping[str, list[Policy]]"
    ) -> list[messages.OpponentPolicy]:
        """A stored run has its own copies, so an unreadable path is an error only in a new one."""
        league = settings.get("league")
        references = league.get("opponents") if isinstance(league, Mapping) else None
        uploads = []
        # The coordinator rejects values of other types.
        for reference in references if isinstance(references, list | tuple) else ():
            if isinstance(reference, str) and is_policy_reference(reference):
                from ringspar.runs import load_opponent_policies

                try:
                    policies = given.get(reference) or load_opponent_policies(reference, self)
                except RingsparError:
                    if not self._has_run(run_id):
                        raise
                    continue
                files = [policy.to_bytes() for policy in policies]
                uploads += [messages.OpponentPolicy(reference=reference, data=f) for f in files]
        if (size := sum(upload.ByteSize() for upload in uploads)) > MAX_OPPONENT_BYTES:
            raise RingsparError(
                f"the policies of league.opponents must total at most {MAX_OPPONENT_BYTES:,} bytes,"
                f" got {size:,}"
            )
        return uploads

    def _has_run(self, run_id: str) -> bool:
        try:
            return bool(run_id and self.get_run(run_id))
        except NotFoundError:
            return False

    def _iterate_pages(self, method: Callable[..., Any], request: Any) -> Iterator[Any]:
        while True:
            page = self._call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
