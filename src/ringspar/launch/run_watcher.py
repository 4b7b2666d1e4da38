"""Submits a run and watches it on a thread, so that a hung coordinator blocks nothing else."""

import contextlib
import logging
import math
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringspar.client import Client
from ringspar.config.model import Config
from ringspar.errors import RingsparError, RunFailedError
from ringspar.launch.result import EndReason
from ringspar.policy.checkpoint import Checkpoint
from ringspar.rpc.errors import NotFoundError, StoreUnavailableError, UnreachableError
from ringspar.runs.directory import STATUS, RunDirectory, StoreLocation
from ringspar.runs.mirror import Mirror
from ringspar.runs.ownership import write_config, write_run_description
from ringspar.runs.remote import get_config
from ringspar.runs.state import State, build_state
from ringspar.status import RunStatus

if TYPE_CHECKING:
    from ringspar.launch.job import Job

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.05
_RESPONSE_TIMEOUT_SECONDS = 2


class RunWatcher:
    def __init__(
        self,
        job: Job,
        config: Config,
        directory: RunDirectory,
        location: StoreLocation,
        source: Checkpoint | None = None,
    ) -> None:
        self.job, self.config, self.directory, self.location = job, config, directory, location
        self.mirror = Mirror(directory, tensorboard=job.should_write_tensorboard)
        self.stored_state = directory.read_record(STATUS) or {}
        self.run: RunStatus | None = None  # the last response, or None until the run is submitted
        self.state: State | None = None  # the same, in the format of `status --json`
        self.response_time = -math.inf
        self.connection_error = ""
        self.is_started = self.should_stop_run = False
        self.done, self._closed = threading.Event(), threading.Event()
        self._request_id, self._source = uuid.uuid4().hex, source
        self._error: Exception | None = None
        self._copy_error = ""

    @contextlib.contextmanager
    def watch_run(self, client: Client) -> Iterator[None]:
        self._client, self.is_started, self.response_time = client, True, time.monotonic()
        thread = threading.Thread(target=self._consume_until_done, name="run-watcher", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closed.set()
            client.close()  # cancels a call in progress
            thread.join()

    @property
    def is_responsive(self) -> bool:
        return time.monotonic() - self.response_time < _RESPONSE_TIMEOUT_SECONDS

    def get_end_reason(self) -> EndReason:
        """Valid once `done` is set. Raises if the run or the watcher failed."""
        if self.run and self.run.end_reason and self.run.state == "finished" and not self._error:
            return self.run.end_reason
        raise self._error or RunFailedError(self.run.error if self.run else None)

    def _consume_until_done(self) -> None:
        try:
            while not self._consume_statuses() and not self._closed.wait(_RETRY_SECONDS):
                pass
        except Exception as error:
            self._error = error
        finally:
            self.done.set()

    def _consume_statuses(self) -> bool:
        """True once the run has ended and its result is in the run directory."""
        try:
            for run in self._stream_statuses():
                self.state, self.run, self.response_time = build_state(run), run, time.monotonic()
                if run.ended:
                    self._copy_result(run)
                    return True
                self._copy_progress(run)
        except UnreachableError as error:
            self.connection_error = str(error)
        return False

    def _stream_statuses(self) -> Iterator[RunStatus]:
        if self.run is None:
            yield self._submit_run()
        if has_requested_stop := self.should_stop_run:
            # The run ends even if the store is unavailable, and its final status reports the loss.
            with contextlib.suppress(StoreUnavailableError):
                yield self._client.stop_run(self.location.run_id)
        for run in self._client.watch_run(self.location.run_id, reconnect_seconds=0):
            yield run
            if self.should_stop_run and not has_requested_stop:
                return

    def _submit_run(self) -> RunStatus:
        if self.stored_state.get("best"):
            try:
                self._client.get_run(self.location.run_id)
            except NotFoundError:
                store = self.location.address or "its store directory"
                raise RingsparError(
                    f"cannot resume {self.directory.path}: {store} does not hold its checkpoints;"
                    " pass the --store or --coordinator that does, or another --out"
                ) from None
        run = self._client.create_run(
            self.config.scenario,
            self.config.model_dump(mode="json"),
            run_id=self.location.run_id,
            elapsed_seconds=time.monotonic() - self.job.start_time,
            request_id=self._request_id,
            # A run directory that has never submitted its run must not attach to another's.
            fail_if_live=self.stored_state.get("state", "starting") == "starting",
            from_run=self._source,
            recordings=self.job.recordings,
            tags=self.directory.read_tags(),
        )
        write_run_description(self.directory, self.config, self.location)
        return run

    def _copy_result(self, run: RunStatus) -> None:
        # A resume that trains nothing keeps the settings that trained the policy.
        write_config(self.directory, get_config(run))
        try:
            self.mirror.sync(self._client, run)
        except RingsparError:
            if run.state != "failed":  # otherwise the run's own error is the one to report
                raise

    def _copy_progress(self, run: RunStatus) -> None:
        """A failed copy, as on a full disk, does not stop training."""
        try:
            self.mirror.sync_if_due(self._client, run)
        except UnreachableError:
            raise
        except RingsparError as error:
            if str(error) != self._copy_error:
                log.warning("%s", error)
            self._copy_error = str(error)
