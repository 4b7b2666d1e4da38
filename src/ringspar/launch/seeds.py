"""`train --seeds N`: one run for each seed, as many at a time as there are workers for."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ringspar.client import Client
from ringspar.config.coercion import Settings, flatten_settings, format_value
from ringspar.config.model import Config
from ringspar.config.redaction import redact_secrets
from ringspar.core.intervals import Interval
from ringspar.core.lineage import Ancestor
from ringspar.errors import RingsparError, RunFailedError
from ringspar.launch.job import Job, parse_location
from ringspar.launch.session import count_default_workers
from ringspar.launch.source import add_source_suffix, load_job_recordings, load_job_source
from ringspar.policy.checkpoint import Checkpoint
from ringspar.rpc.errors import NotFoundError
from ringspar.runs import directory as files
from ringspar.runs import ownership
from ringspar.runs.directory import RunDirectory
from ringspar.runs.remote import RemoteRun
from ringspar.runs.seed_group import MAX_SEEDS, SeedGroup, is_seed_group
from ringspar.runs.seed_summary import (
    MEAN_RETURN,
    SeedRun,
    SeedSummary,
    read_seed_run,
    summarize_seeds,
)
from ringspar.runs.state import State, read_directory_state
from ringspar.runs.warm_start import inherit_settings
from ringspar.scenarios.resolution import override_config, resolve_config
from ringspar.scenarios.sources import gather_settings, parse_assignments

log = logging.getLogger(__name__)

# Every other setting must be equal across a group's runs, or their mean describes no experiment.
_CHANGEABLE_SETTINGS = {"seed", "workers", "device", "priority", "budget", "target", "checkpoint"}
_MIN_SUBMITTED_RUNS = 16  # on a coordinator, unless waiting in its queue would use a time budget
_MAX_FAILURES_BEFORE_TRAINING = 2


@dataclass(frozen=True, kw_only=True)
class SeedsResult(SeedSummary):
    """The result of `ringspar.train(..., seeds=N)`."""

    out: Path
    mean_return: float | None  # across seeds; None if no seed has a score
    return_interval: Interval | None
    failed_seeds: tuple[int, ...]
    seconds: float

    def __fspath__(self) -> str:
        return str(self.out)


def train_seeds(
    job: Job, count: int, signals: Sequence[int], on_status: Callable[[State], None]
) -> SeedsResult:
    """The callbacks get one seed's state at a time, with a `seed` key. Raises if all seeds fail."""
    if not (isinstance(count, int) and 1 <= count <= MAX_SEEDS):
        raise RingsparError(f"--seeds must be an integer from 1 to {MAX_SEEDS:,}, got {count!r}")
    layers = parse_assignments(job.assignments), *job.settings
    name, settings = gather_settings(job.scenario, *layers)
    job, settings = load_job_recordings(job, name, settings)
    config = resolve_config(name, settings)
    seeds = range(config.seed, config.seed + count)
    override_config(config, {"seed": seeds[-1]})  # validates the largest seed
    _add_seed_to_run_id(job, seeds[-1])
    slot_count = _count_worker_slots(job)
    default_path = add_source_suffix(_get_default_directory(config), job, settings)
    group = SeedGroup(default_path if job.out is None else job.out)
    with _claim_group(group, seeds):
        inherited = _inherit_group_settings(group, job, config, settings)
        workers = config.workers or inherited.get("workers") or max(slot_count // count, 1)
        job = replace(job, settings=[*job.settings, inherited | {"workers": workers}])
        concurrency = max(slot_count // workers, 1)
        if not (job.is_local or config.budget.max_seconds):
            concurrency = max(concurrency, _MIN_SUBMITTED_RUNS)
        group.write_seeds(seeds)
        trainer = _SeedTrainer(job, config, group, signals, on_status)
        with ThreadPoolExecutor(concurrency) as pool:
            summary = summarize_seeds(list(pool.map(trainer.train_seed, seeds)))
    failed = [run for run in summary.runs if run.state == "failed"]
    if failed and all(run.state in ("failed", "not started") for run in summary.runs):
        raise RingsparError(f"no seed succeeded; seed {failed[0].seed}: {failed[0].error}")
    estimate = summary.measures.get(MEAN_RETURN)
    return SeedsResult(
        **vars(summary),
        out=group.path,
        mean_return=estimate.mean if estimate else None,
        return_interval=estimate.interval if estimate else None,
        failed_seeds=tuple(run.seed for run in failed),
        seconds=time.monotonic() - job.start_time,
    )


class _SeedTrainer:
    """`train_seed` runs on a thread for each concurrent seed."""

    def __init__(
        self,
        job: Job,
        config: Config,
        group: SeedGroup,
        signals: Sequence[int],
        on_status: Callable[[State], None],
    ) -> None:
        self._job, self._config, self._group = job, config, group
        self._signals, self._on_status = signals, on_status
        self._callback_lock = threading.Lock()
        self._failed_seeds: list[int] = []
        self._has_trained = self._is_aborted = False

    def train_seed(self, seed: int) -> SeedRun:
        threading.current_thread().name = f"seed {seed}"  # for log records
        try:
            run = self._read_current_run(seed)
            self._has_trained |= run.env_steps > 0
            if self._is_up_to_date(run) or self._should_skip_pending_seeds():
                return run
            self._run_job(run)
            return read_seed_run(self._group, seed)
        except (RingsparError, OSError) as error:
            cause = error.cause if isinstance(error, RunFailedError) else error
            message = redact_secrets(str(cause), self._config)
            log.warning("the run failed: %s", message)
            self._failed_seeds.append(seed)
            path = self._group.get_member(seed).path
            return SeedRun(seed=seed, run=str(path), state="failed", error=message)
        except BaseException:  # as from a callback
            self._is_aborted = True
            raise

    def _run_job(self, run: SeedRun) -> None:
        def report_status(state: State) -> None:
            self._has_trained |= state["env_steps"] > 0
            with self._callback_lock:
                self._on_status(state | {"seed": run.seed})

        def should_stop(state: State) -> bool:
            callback = self._job.should_stop
            with self._callback_lock:
                return self._is_stopped() or bool(callback and callback(state | {"seed": run.seed}))

        job = replace(
            _add_seed_to_run_id(self._job, run.seed),
            settings=[*self._job.settings, {"seed": run.seed}],
            out=run.run,
            # Unlike a single run's, the time budget spans resumes, so all seeds get the same.
            start_time=time.monotonic() - run.train_seconds,
            should_stop=should_stop,
        )
        job.run(self._signals, report_status)

    def _read_current_run(self, seed: int) -> SeedRun:
        """A run on a coordinator continues while no command is attached to it."""
        run, member = read_seed_run(self._group, seed), self._group.get_member(seed)
        if self._job.is_local or run.state in ("not started", "finished"):
            return run
        run_id = (member.read_record(files.LOCATION) or {}).get("run_id", "")
        remote = RemoteRun(self._job.location.address, run_id)
        with remote.client, contextlib.suppress(NotFoundError):
            state = remote.get_state()
            if state["state"] == "finished" and state["best"]:
                remote.download_to(member)
                return read_seed_run(self._group, seed)
            return replace(run, train_seconds=state["train_seconds"])
        return run

    def _is_up_to_date(self, run: SeedRun) -> bool:
        if not run.is_complete:
            return False
        member = self._group.get_member(run.seed)
        if self._job.tags:
            member.update_tags(self._job.tags)
        stored = member.config
        return (stored.budget, stored.target) == (self._config.budget, self._config.target)

    def _is_stopped(self) -> bool:
        return self._is_aborted or (self._group.path / files.STOP).exists()

    def _should_skip_pending_seeds(self) -> bool:
        """An error such as a misspelt scenario fails every seed before its first step."""
        is_broken = len(self._failed_seeds) >= _MAX_FAILURES_BEFORE_TRAINING
        return bool(self._signals) or self._is_stopped() or (is_broken and not self._has_trained)


def _get_default_directory(config: Config) -> Path:
    path = ownership.get_default_directory(config)
    return path.with_name(f"{path.name.removesuffix(str(config.seed))}seeds")


def _add_seed_to_run_id(job: Job, seed: int) -> Job:
    if not (location := job.location).run_id:
        return job
    run_id = f"{location.run_id}-{seed}"
    return replace(job, location=parse_location(None, location.address, run_id))


def _count_worker_slots(job: Job) -> int:
    if job.is_local:
        return count_default_workers()
    with Client(job.location.address) as client:
        return client.count_workers()


@contextlib.contextmanager
def _claim_group(group: SeedGroup, seeds: range) -> Iterator[None]:
    path = group.path
    if path.exists() and not is_seed_group(path):
        entries = path.iterdir() if path.is_dir() else [path]
        if any(not entry.name.startswith((".", "lost+found")) for entry in entries):
            raise RingsparError(
                f"{path} is not a seed group; with --seeds, --out must be new or empty"
            )
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RingsparError(f"cannot create {path}: {error.strerror}") from None
    with group.directory.hold_lock():
        stored = list(group.list_members())
        if not all(seed in seeds for seed in stored):
            raise RingsparError(
                f"{path} holds seeds {stored[0]} to {stored[-1]}, which --seed and --seeds must"
                f" include; got {seeds[0]} to {seeds[-1]}"
            )
        (path / files.STOP).unlink(missing_ok=True)
        yield


def _inherit_group_settings(
    group: SeedGroup, job: Job, config: Config, overrides: Settings
) -> Settings:
    """What a resume takes from the stored runs, which a new seed must take too."""
    for seed, member in group.list_members().items():
        if not read_seed_run(group, seed).env_steps:
            continue
        if source := _load_group_source(group, job, member):
            config = resolve_config(config.scenario, inherit_settings(source, overrides))
        stored, requested = member.config, config.model_copy(update={"seed": seed})
        merged = ownership.merge_stored_settings(member, requested, overrides)
        before, after = (
            dict(flatten_settings(item.model_dump(mode="json", exclude=_CHANGEABLE_SETTINGS)))
            for item in (stored, merged)
        )
        for key in before | after:
            if before.get(key) != after.get(key):
                change = f"was {format_value(before.get(key))}, is {format_value(after.get(key))}"
                raise RingsparError(
                    f"{group.path} holds runs with other settings ({key} {change});"
                    " use its settings, or choose another --out"
                )
        agent = {key: value for key, value in merged.agent if value != getattr(config.agent, key)}
        return {"workers": stored.workers} | ({"agent": agent} if agent else {})
    return {}


def _load_group_source(group: SeedGroup, job: Job, member: RunDirectory) -> Checkpoint | None:
    """Raises unless `--from` names the source of `member`, as a new seed must start from it too."""
    parents = [Ancestor(**fields) for fields in read_directory_state(member)["lineage"][:1]]
    if source := load_job_source(job, member):
        [parent, *_] = source.provenance.lineage or ()
        is_same = any(map(parent.is_same_run, parents))
    else:  # with --from, the source has been deleted
        is_same = bool(job.source) == bool(parents)
    if not is_same:
        flag = f"--from {parents[0].name}" if parents else "no --from"
        raise RingsparError(
            f"{group.path} holds runs that were trained with {flag}; use its settings, or choose"
            " another --out"
        )
    return source
