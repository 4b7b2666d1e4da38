"""Finds runs, and changes their tags."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ringspar.client import Client
from ringspar.core.tags import merge_tags
from ringspar.errors import RingsparError
from ringspar.runs import RunDirectory, open_whole_run
from ringspar.runs.directory import CONFIG, LOCATION
from ringspar.runs.seed_group import SeedGroup, is_seed_group
from ringspar.runs.state import (
    State,
    build_remote_coordinator_state,
    build_state,
    read_directory_state,
)

log = logging.getLogger(__name__)

_MAX_DEPTH = 4


def list_runs(
    directory: str | os.PathLike[str] | None, tags: str | Iterable[str], coordinator: str | None
) -> list[State]:
    """The state of each run that has all of `tags`, newest first, with its RUN as `run`."""
    required_tags = set(merge_tags((), tags))
    if directory is not None and coordinator:
        raise RingsparError("pass either a directory or --coordinator, not both")
    if directory is None and (address := coordinator or os.environ.get("RINGSPAR_COORDINATOR")):
        with Client(address) as client:
            runs, remote = client.list_runs(), build_remote_coordinator_state(address, is_up=True)
        states = [{"run": run.run_id} | build_state(run, remote) for run in runs]
    else:
        states = sorted(_read_states(directory), key=lambda state: -state["create_time"])
    return [state for state in states if required_tags <= set(state["tags"])]


def tag_run(
    run: str | os.PathLike[str],
    add: str | Iterable[str],
    remove: str | Iterable[str],
    coordinator: str | None,
) -> list[str]:
    """A seed group's tags are those of its runs. Returns the tags after the change."""
    add, remove = merge_tags((), add), merge_tags((), remove)
    if not coordinator and is_seed_group(run):
        members = SeedGroup(run).list_members().values()
        return sorted({tag for member in members for tag in _tag_directory(member, add, remove)})
    if isinstance(source := open_whole_run(run, coordinator), RunDirectory):
        return _tag_directory(source, add, remove)
    with source.client as client:
        return list(client.update_tags(source.run_id, add, remove=remove).tags)


def _tag_directory(directory: RunDirectory, add: list[str], remove: list[str]) -> list[str]:
    from ringspar.runs.local_store import connect_owned_run

    if not (add or remove):
        return directory.read_tags()
    tags = directory.update_tags(add, remove)
    try:
        with connect_owned_run(directory) as remote:
            if remote:
                remote.client.update_tags(remote.run_id, add, remove=remove)
    except RingsparError as error:
        log.warning("the run's tags on its coordinator are unchanged: %s", error)
    return tags


def _read_states(directory: str | os.PathLike[str] | None) -> Iterator[State]:
    if directory is None:
        paths = [*_find_runs(Path(), 1), *_find_runs(Path("runs"), _MAX_DEPTH)]
    elif Path(directory).is_dir():
        paths = list(_find_runs(Path(directory), _MAX_DEPTH))
    else:
        raise RingsparError(f"{os.fspath(directory)} is not a directory")
    for path in dict.fromkeys(paths):
        try:
            state = read_directory_state(RunDirectory(path))
            yield {"run": str(path)} | state | {"create_time": float(state["create_time"])}
        except (RingsparError, OSError, KeyError, TypeError, ValueError) as error:
            log.warning("cannot read %s: %s", path, error)


def _find_runs(path: Path, depth: int) -> Iterator[Path]:
    """A seed group does not count as a level. Hidden and unreadable directories are skipped."""
    try:
        if (path / LOCATION).is_file() and (path / CONFIG).is_file():
            yield path
        elif depth or is_seed_group(path):
            for child in sorted(path.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from _find_runs(child, max(depth - 1, 0))
    except OSError:
        return
