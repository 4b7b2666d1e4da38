"""One call to `train`: locks the run directory, runs the job and writes the final state."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ringspar.client import Client
from ringspar.config.redaction import redact_secrets
from ringspar.core.cpus import count_usable_cpus
from ringspar.core.lineage import Ancestor
from ringspar.core.tags import merge_tags
from ringspar.errors import RingsparError
from ringspar.launch.launcher import Launcher
from ringspar.launch.result import EndReason, TrainResult
from ringspar.launch.run_watcher import RunWatcher
from ringspar.launch.source import add_source_suffix, load_job_recordings, load_job_source
from ringspar.runs import directory as files
from ringspar.runs import ownership
from ringspar.runs.directory import RunDirectory
from ringspar.runs.state import (
    State,
    build_remote_coordinator_state,
    build_starting_state,
    is_trained,
)
from ringspar.runs.warm_start import inherit_settings
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sources import gather_settings, parse_assignments

if TYPE_CHECKING:
    from ringspar.launch.job import Job

_MAX_DEFAULT_WORKERS = 8
_MEMORY_BYTES_PER_WORKER = 2**30  # one takes about 420 MiB, besides its replay buffer
_POLL_SECONDS = 0.025
_PUBLISH_SECONDS = 0.09
# After budget.max_seconds: the time for the run to end, and for the coordinator to have exited.
_END_GRACE_SECONDS, _EXIT_GRACE_SECONDS = 0.65, 0.7
_STOP_TIMEOUT_SECONDS = 6  # enough for the coordinator to drop a suspended worker
_RESULT_TIMEOUT_SECONDS = 30
_CONNECT_TIMEOUT_SECONDS, _RECONNECT_TIMEOUT_SECONDS = 2, 600  # for a remote coordinator
_COUNTERS = ("train_seconds", "env_steps", "updates", "episodes")
_RESUMED_KEYS = (*_COUNTERS, "latest_score", "best", "lineage")
_RESULT_KEYS = (
    *("trained", "replica_digests", "warnings"),
    *("sides", "scored_against", "return_against_random"),
)


def run_session(
    job: Job, launcher: Launcher | None, signals: Sequence[int], on_status: Callable[[State], None]
) -> TrainResult:
    layers = parse_assignments(job.assignments), *job.settings
    name, settings = gather_settings(job.scenario, *layers)
    job, settings = load_job_recordings(job, name, settings)
    config, tags = resolve_config(name, settings), merge_tags((), job.tags)
    default_path = add_source_suffix(ownership.get_default_directory(config), job, settings)
    directory = RunDirectory(default_path if job.out is None else job.out)
    if source := load_job_source(job, directory):
        config = resolve_config(name, inherit_settings(source, settings))
    if launcher and not config.workers:
        config = config.model_copy(update={"workers": count_default_workers()})
    config = ownership.merge_stored_settings(directory, config, settings)
    with ownership.claim_directory(directory, config, job.location, is_owner=True) as location:
        if tags:
            directory.update_tags(tags)
        watcher = RunWatcher(job, config, directory, location, source)
        return _Session(watcher, launcher, signals, on_status).run()


def count_default_workers(cgroup_limit_path: Path = Path("/sys/fs/cgroup/memory.max")) -> int:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # no container, or no limit
        memory_bytes = min(memory_bytes, int(cgroup_limit_path.read_text()))
    memory_limit = max(memory_bytes // _MEMORY_BYTES_PER_WORKER, 1)
    return min(count_usable_cpus(), memory_limit, _MAX_DEFAULT_WORKERS)


class _Session:
    def __init__(
        self,
        watcher: RunWatcher,
        launcher: Launcher | None,
        signals: Sequence[int],
        on_status: Callable[[State], None],
    ) -> None:
        self._watcher, self._launcher = watcher, launcher
        self._signals, self._on_status = signals, on_status
        self._job, self._config, self._mirror = watcher.job, watcher.config, watcher.mirror
        self._directory, self._location = watcher.directory, watcher.location
        self._deadline = self._job.start_time + (self._config.budget.max_seconds or math.inf)
        self._stop_deadline = math.inf
        self._is_stop_requested = False
        self._publish_time = 0.0
        self._written_state: State | None = None
        stored, settings = watcher.stored_state, self._config.model_dump(mode="json")
        self._initial_state = build_starting_state(self._location.run_id, settings) | {
            key: stored[key] for key in _RESUMED_KEYS if key in stored
        }

    def run(self) -> TrainResult:
        try:
            end_reason = self._train()
            if end_reason != "detached":
                self._ensure_policy(end_reason)
        except Exception as error:
            state = self._watcher.stored_state  # still valid if the run was not submitted
            if self._watcher.run or not state:
                message = redact_secrets(str(error), self._config)
                state = self._get_final_state() | {"state": "failed", "error": message}
            with contextlib.suppress(RingsparError):  # the first error is the one to report
                self._write_final_state(state)
            raise
        state = self._get_final_state() | {"state": "finished", "end_reason": end_reason}
        if end_reason == "detached":
            state |= {"state": "detached", "end_reason": None}
        self._write_final_state(state)
        self._on_status(state)
        saved = self._mirror.saved_checkpoint
        return TrainResult(
            run_id=self._location.run_id,
            out=self._directory.path,
            end_reason=end_reason,
            score=saved.score if saved and saved.score_is_final else None,
            seconds=time.monotonic() - self._job.start_time,
            restarts=self._launcher.restart_counts if self._launcher else {},
            lineage=tuple(Ancestor(**fields) for fields in state["lineage"]),
            **{key: state[key] for key in (*_COUNTERS, *_RESULT_KEYS)},
        )

    def _train(self) -> EndReason:
        launcher, watcher = self._launcher, self._watcher
        with contextlib.ExitStack() as cleanup:
            if launcher:
                cleanup.callback(
                    launcher.shut_down,
                    deadline=self._deadline + _EXIT_GRACE_SECONDS,
                    should_wait_for_workers=lambda: len(self._signals) < 2,
                )
                launcher.start(self._directory, self._config, self._location, self._job.store_url)
            self._publish_state()
            while not (end_reason := self._poll()):
                if watcher.is_started or (launcher and not launcher.is_serving):
                    continue
                if launcher:
                    client = Client(launcher.services.address, token=launcher.services.token, ca="")
                else:
                    client = Client(self._location.address)
                cleanup.enter_context(watcher.watch_run(client))
            return end_reason

    def _poll(self) -> EndReason | None:
        watcher = self._watcher
        if watcher.done.wait(_POLL_SECONDS):
            return watcher.get_end_reason()
        if self._launcher:
            self._launcher.supervise_processes(watcher.run, is_responsive=watcher.is_responsive)
        elif watcher.connection_error:
            timeout = _RECONNECT_TIMEOUT_SECONDS if watcher.run else _CONNECT_TIMEOUT_SECONDS
            if time.monotonic() > watcher.response_time + timeout:
                raise RingsparError(watcher.connection_error)
        self._publish_state()
        return self._get_early_end_reason()

    def _get_early_end_reason(self) -> EndReason | None:
        """The reason, if any, to return without waiting for the run's final status."""
        now, run, is_local = time.monotonic(), self._watcher.run, self._job.is_local
        is_forced = len(self._signals) > 1
        if self._signals and not is_local:
            # Until the coordinator responds, it is unknown whether there is a run to detach from.
            return "detached" if run or is_forced else None
        if self._signals or self._is_stop_requested or (self._directory.path / files.STOP).exists():
            if is_forced or (is_local and not run):
                return "stopped"
            self._watcher.should_stop_run = True
            if is_local:
                self._stop_deadline = min(self._stop_deadline, now + _STOP_TIMEOUT_SECONDS)
        if not run:
            return "max_seconds" if is_local and now > self._deadline else None
        is_result_pending = (run.ended and not is_local) or (
            self._watcher.is_responsive and (run.ended or run.state == "finishing")
        )
        extension = _RESULT_TIMEOUT_SECONDS if is_result_pending else 0
        if now > self._stop_deadline + extension:
            return run.end_reason or "stopped"
        if now > self._deadline + _END_GRACE_SECONDS + extension:
            return run.end_reason or "max_seconds"
        return None

    def _ensure_policy(self, end_reason: EndReason) -> None:
        """A command that succeeds leaves the run's policy in the run directory."""
        state, run = self._get_state(), self._watcher.run
        if self._job.is_local:  # remotely, an untrained policy would hide that no worker joined
            self._mirror.finalize(self._config, is_untrained=not state["updates"])
        if self._signals:
            return
        if not (self._directory.path / files.POLICY).exists():
            cause = (state["warnings"] or ["no worker had stored a checkpoint"])[-1]
            raise RingsparError(f"the run ended ({end_reason}) with no policy: {cause}")
        if run and not run.ended and run.updates:
            saved = self._get_final_state()["best"]
            raise RingsparError(
                "the coordinator did not confirm the run's end, so the saved policy"
                f" is from update {saved['updates'] if saved else 0:,} of {run.updates:,};"
                " repeat the command to resume"
            )

    def _get_state(self) -> State:
        launcher, is_up = self._launcher, bool(self._watcher.run) and self._watcher.is_responsive
        state = self._watcher.state or self._initial_state
        if not launcher:
            coordinator = build_remote_coordinator_state(self._location.address, is_up=is_up)
            return state | {"coordinator": coordinator}
        workers = list(itertools.filterfalse(launcher.has_exited, state["workers"]))
        return state | {"coordinator": launcher.get_coordinator_state(is_up), "workers": workers}

    def _get_final_state(self) -> State:
        """`best` describes the run directory's policy, which may be older than the store's."""
        checkpoint = self._mirror.saved_checkpoint
        saved = asdict(checkpoint) if checkpoint else self._initial_state["best"]
        state: State = self._get_state() | {"coordinator": None, "workers": [], "best": saved}
        return state | {"trained": is_trained(state)}

    def _publish_state(self) -> None:
        if time.monotonic() - self._publish_time < _PUBLISH_SECONDS:
            return
        self._publish_time, state = time.monotonic(), self._get_state()
        if state["state"] in ("finished", "failed"):
            state["state"] = "finishing"  # until the run directory is complete
        if state != self._written_state:
            with contextlib.suppress(RingsparError):  # the mirror reports a full disk
                self._directory.write_record(files.STATUS, state, durable=False)
                self._written_state = state
        self._on_status(state)
        if self._job.should_stop and not self._is_stop_requested:
            self._is_stop_requested = bool(self._job.should_stop(state))

    def _write_final_state(self, state: State) -> None:
        self._mirror.finalize(self._config, is_untrained=False)
        self._directory.write_record(files.STATUS, state)
