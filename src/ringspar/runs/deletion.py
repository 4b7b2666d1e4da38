"""Deletes a run: the files that ringspar wrote for it, and its data in the store."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ringspar.core.atomic import PARTIAL_SUFFIX
from ringspar.core.file_names import SIDE_POLICY
from ringspar.errors import RingsparError
from ringspar.runs import directory as files
from ringspar.runs import open_whole_run
from ringspar.runs.directory import RunDirectory
from ringspar.runs.local_store import connect_owned_run, delete_redis_keys
from ringspar.runs.ownership import owns_stored_run
from ringspar.runs.remote import RemoteRun
from ringspar.runs.seed_group import SEEDS, SeedGroup, is_seed_group
from ringspar.runs.selectors import is_run_id

_COMMON_PATTERNS = (files.REPORT, files.STOP, f".*{PARTIAL_SUFFIX}")
# What makes the directory a run comes last, so that an interrupted deletion can be repeated.
_RUN_PATTERNS = (
    *_COMMON_PATTERNS,
    *(files.POLICY, SIDE_POLICY.format("*"), files.PROVENANCE, files.CURVE, files.LEAGUE),
    *(files.TOKEN, files.WORKER_TOKEN, files.TAGS, files.LEVELS),
    f"{files.LOGS}/*.log",
    f"{files.LOGS}/*.log.[0-9]",
    f"{files.MILESTONES}/[0-9]*.safetensors",
    f"{files.OPPONENTS}/[0-9]*/*.safetensors",
    f"{files.TENSORBOARD}/events.out.tfevents.*",
    f"{files.STORE}/lock",
    *(files.STATUS, files.CONFIG, files.LOCATION),
)
_SUBDIRECTORIES = (
    *(files.LOGS, files.MILESTONES, f"{files.OPPONENTS}/[0-9]*", files.OPPONENTS, files.SWEEPS),
    *(
        files.TENSORBOARD,
        files.EXPLOITS,
        f"{files.STORE}/runs/*",
        f"{files.STORE}/runs",
        files.STORE,
    ),
)


@dataclass
class Deletion:
    """What `delete --json` prints."""

    deleted: list[str] = field(default_factory=list)  # each run's directory or id
    kept: list[str] = field(default_factory=list)  # what remains, each with its reason


type DeletionTarget = RunDirectory | SeedGroup | RemoteRun


def open_deletion_target(run: str | os.PathLike[str], coordinator: str | None) -> DeletionTarget:
    """Raises unless it is a run or a seed group that is not live."""
    is_group = not coordinator and is_seed_group(run)
    target = SeedGroup(run) if is_group else open_whole_run(run, coordinator)
    if isinstance(target, RemoteRun):
        return target
    if target.path.is_symlink():
        raise RingsparError(f"{target.path} is a symbolic link; pass {target.path.resolve()}")
    if isinstance(target, RunDirectory) and not target.read_location():
        raise RingsparError(f"{target.path} is not a run directory: it has no {files.LOCATION}")
    _reject_live_runs(target)
    return target


def delete_target(
    target: DeletionTarget, result: Deletion, *, keep_store: bool | None = None
) -> None:
    """`keep_store` is required for a directory that may be a copy."""
    if isinstance(target, RemoteRun):
        if keep_store:
            raise RingsparError("--keep-store applies to a run directory, not to a run id")
        target.client.delete_run(target.run_id)
        result.deleted.append(target.run_id)
        return
    path = target.path
    with RunDirectory(path).hold_lock():
        if isinstance(target, RunDirectory):
            _free_store(target, result, keep_store=keep_store)
        for child in _list_children(target):
            delete_target(child, result, keep_store=keep_store)
        for file in list(_iterate_files(target)):
            file.unlink(missing_ok=True)
        (path / files.LOCK).unlink()
    for directory in [*_match_paths(path, *_SUBDIRECTORIES), path.resolve()]:
        with contextlib.suppress(OSError):  # it has other files
            directory.rmdir()
    result.deleted.append(str(path))
    if path.exists() and (names := sorted(entry.name for entry in path.iterdir())):
        result.kept.append(f"{path}, which has other files: {', '.join(names[:10])}")


def _reject_live_runs(target: RunDirectory | SeedGroup) -> None:
    if RunDirectory(target.path).is_in_use():
        raise RingsparError(f"the run in {target.path} is live; `ringspar stop` it first")
    for child in _list_children(target):
        _reject_live_runs(child)


def _list_children(target: RunDirectory | SeedGroup) -> list[RunDirectory]:
    """A group's seeds, or a run's exploiters."""
    if isinstance(target, SeedGroup):
        paths = [member.path for member in target.list_members().values()]
    else:
        paths = list(_match_paths(target.path, f"{files.EXPLOITS}/[0-9]*"))
    runs = (RunDirectory(path) for path in paths if path.is_dir() and not path.is_symlink())
    return [run for run in runs if run.read_location()]


def _free_store(directory: RunDirectory, result: Deletion, *, keep_store: bool | None) -> None:
    location = directory.read_location()
    if not location or location.kind == "folder":
        return
    stored = f"run {location.run_id} on {location.address}"
    if keep_store or not owns_stored_run(directory, location):
        reason = "as requested" if keep_store else f"of which {directory.path} was only a copy"
        result.kept.append(f"{stored}, {reason}")
        return
    if keep_store is None and location.directory != str(directory.path.resolve()):
        raise RingsparError(
            f"{directory.path} is not at a recorded path, so it may be a copy that shares {stored}"
            " with another directory; pass --keep-store or --free-store"
        )
    try:
        if location.kind == "store":
            delete_redis_keys(location)
        with connect_owned_run(directory) as remote:
            if remote:
                remote.client.delete_run(remote.run_id)
    except RingsparError as error:
        raise RingsparError(
            f"cannot delete {stored}: {error}; --keep-store deletes only {directory.path}"
        ) from None


def _iterate_files(target: RunDirectory | SeedGroup) -> Iterator[Path]:
    patterns: tuple[str, ...] = (*_COMMON_PATTERNS, SEEDS)
    if isinstance(target, RunDirectory):
        location, patterns = target.read_location(), _RUN_PATTERNS
        if location and is_run_id(location.run_id):
            patterns = (f"{files.STORE}/runs/{location.run_id}/*", *patterns)
        for path in _match_paths(target.path, f"{files.SWEEPS}/*.json"):
            if path.with_suffix(".csv").is_file():  # a sweep writes both
                yield from (path, path.with_suffix(".csv"))
    yield from (path for path in _match_paths(target.path, *patterns) if not path.is_dir())


def _match_paths(root: Path, *patterns: str) -> Iterator[Path]:
    """Nothing beyond a symbolic link matches, since it may be another directory's."""
    for pattern in patterns:
        for path in root.glob(pattern):
            if path.parent.resolve() == root.resolve() / path.parent.relative_to(root):
                yield path
