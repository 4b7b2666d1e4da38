"""Lists the policies that a run has kept from over its training, and their league ratings."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ringspar.errors import RingsparError
from ringspar.league.table import read_league_table
from ringspar.policy.files import read_policies
from ringspar.policy.inference import Policy
from ringspar.runs.directory import LEAGUE, POLICY, RunDirectory
from ringspar.runs.milestones import list_milestone_files
from ringspar.runs.remote import RemoteRun

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    name: str  # a checkpoint's id, or a file in the run directory
    updates: int
    sha256: str
    load_policies: Callable[[], list[Policy]]


def list_snapshots(run: RunDirectory | RemoteRun) -> list[Snapshot]:
    """The run's result is first. `run` has no selector."""
    try:
        statuses = {item.checkpoint_id: item for item in run.list_checkpoints()}
        result = run.fetch_checkpoint()[1]
    except RingsparError as error:
        if isinstance(run, RemoteRun) or not list_milestone_files(run):
            raise
        log.warning("using only the policy files in %s for its levels: %s", run.path, error)
        return _list_file_snapshots(run)
    statuses.pop(result.checkpoint_id, None)
    return [
        Snapshot(
            str(status.checkpoint_id),
            status.updates,
            status.sha256,
            cache(run.with_selector(status.checkpoint_id).load_policies),
        )
        for status in (result, *statuses.values())
    ]


def find_top_rated_snapshot(run: RunDirectory | RemoteRun, side: str | None) -> str | None:
    """The name of the league's best-rated snapshot for `side`, by default the main one."""
    if isinstance(run, RemoteRun):
        table = run.client.league(run.run_id) if run.client.get_run(run.run_id).has_league else None
    else:
        table = read_league_table(path) if (path := run.path / LEAGUE).exists() else None
    if not (table and table.sides):
        return None
    ids = {agent.member_id: agent.checkpoint_id for agent in table.agents if agent.checkpoint_id}
    rated = [r for r in table.ratings if r.side == (side or table.sides[0]) and r.member_id in ids]
    return str(ids[max(rated, key=lambda rating: rating.value).member_id]) if rated else None


def _list_file_snapshots(run: RunDirectory) -> list[Snapshot]:
    def describe_file(path: Path, updates: int, load: Callable[[], list[Policy]]) -> Snapshot:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return Snapshot(str(path.relative_to(run.path)), updates, sha256, cache(load))

    provenance = run.load_policy().provenance
    result = describe_file(
        run.path / POLICY, provenance.updates if provenance else 0, run.load_policies
    )
    milestones = [
        describe_file(path, updates, partial(read_policies, path))
        for updates, path in list_milestone_files(run).items()
    ]
    return [result, *(item for item in milestones if item.sha256 != result.sha256)]
