"""A run's difficulty levels: measured on first use, and cached until the run changes."""

import logging
import math
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from ringspar.core.simulator_output import redirect_simulator_output
from ringspar.core.thinning import thin_evenly
from ringspar.errors import RingsparError
from ringspar.evaluation import levels as measurement
from ringspar.evaluation.levels import Candidate, Level, LevelReport
from ringspar.evaluation.scoring import MAX_EVALUATION_EPISODES, open_evaluator
from ringspar.policy.files import select_policy
from ringspar.policy.inference import Policy
from ringspar.rpc.errors import NotFoundError
from ringspar.runs import PolicySource
from ringspar.runs.directory import RunDirectory
from ringspar.runs.evaluation import is_untrusted, plan_evaluation, replace_self_play
from ringspar.runs.level_cache import (
    add_to_cache,
    compute_fingerprint,
    get_cache_path,
    read_cached_report,
)
from ringspar.runs.policy_file import PolicyFile
from ringspar.runs.remote import RemoteRun
from ringspar.runs.selectors import BEST
from ringspar.runs.snapshots import Snapshot, find_top_rated_snapshot, list_snapshots
from ringspar.status import LEVEL_NAMES

log = logging.getLogger(__name__)

_MAX_CANDIDATES = 14  # besides the result and the best-rated snapshot


class LevelTable(NamedTuple):
    """One side's report and loaded policies, since a live run may prune their checkpoints."""

    report: LevelReport
    policies: Sequence[Policy]  # in the order of LEVEL_NAMES
    pool: Sequence[Snapshot]  # the candidates, which also play the other trained sides

    def get_level(self, name: str) -> Level:
        return self.report.levels[LEVEL_NAMES.index(name)]

    def get_policy(self, name: str) -> Policy:
        return self.policies[LEVEL_NAMES.index(name)]


def load_levels(
    source: PolicySource, side: str | None = None, *, episode_count: int | None = None
) -> LevelTable:
    """`source.selector` is ignored. An `episode_count` forces a new measurement."""
    if isinstance(source, PolicyFile):
        raise RingsparError(f"levels need a run, and {source.policy_path} is a policy file")
    low, high = measurement.MIN_EPISODES, MAX_EVALUATION_EPISODES
    if episode_count is not None and not low <= episode_count <= high:
        raise RingsparError(f"--episodes must be from {low} to {high:,}, got {episode_count:,}")
    run = source.with_selector(BEST)
    snapshots = list_snapshots(run)
    side = select_policy(snapshots[0].load_policies(), side).side
    by_name = {snapshot.name: snapshot for snapshot in snapshots}
    path, fingerprint = get_cache_path(run), compute_fingerprint(run, snapshots)
    report = None if episode_count else read_cached_report(path, fingerprint, side)
    if not (report and all(name in by_name for name in _list_snapshot_names(report))):
        report = _measure_side(run, side, snapshots, episode_count)
        add_to_cache(path, fingerprint, report)
    loaded = [by_name[level.snapshot].load_policies() for level in report.levels]
    pool = [by_name[name] for name in report.snapshots]
    return LevelTable(report, [select_policy(policies, side) for policies in loaded], pool)


def resolve_level(run: PolicySource, side: str | None) -> tuple[LevelTable, Policy]:
    """The policy is of the level that the selector of `run` names."""
    table = load_levels(run, side)
    if table.report.warning:
        prefix = f"for side {table.report.side}, " if table.report.side else ""
        log.warning("%s%s", prefix, table.report.warning)
    return table, table.get_policy(str(run.selector))


def load_level_policies(run: RunDirectory | RemoteRun) -> list[Policy]:
    """Each side has its own levels, so the policies may be from different checkpoints."""
    sides = [policy.side for policy in run.with_selector(BEST).load_policies()]
    return [resolve_level(run, side)[1] for side in sides]


def resolve_checkpoint_id(run: RunDirectory | RemoteRun) -> int:
    """The checkpoint of the main side, at the level `run.selector`."""
    name = resolve_level(run, None)[0].get_level(str(run.selector)).snapshot
    if not name.isdecimal():
        raise RingsparError(f"@{run.selector} has no checkpoint, only the policy file {name}")
    return int(name)


def _list_snapshot_names(report: LevelReport) -> list[str]:
    return [*report.snapshots, *(level.snapshot for level in report.levels)]


def _measure_side(
    run: RunDirectory | RemoteRun,
    side: str | None,
    snapshots: Sequence[Snapshot],
    episode_count: int | None,
) -> LevelReport:
    if isinstance(run, RemoteRun) and is_untrusted(run, run.config):
        raise RingsparError(
            "measuring this run's levels loads code that its author chose; if you trust it,"
            f" `ringspar download {run.run_id}` and use the copy"
        )
    candidates = _load_candidates(snapshots, side, find_top_rated_snapshot(run, side))
    plan = plan_evaluation(run, side=side, against=None, scenario=None, overrides={})
    by_name = {snapshot.name: snapshot for snapshot in snapshots}
    pool = [by_name[candidate.snapshot].load_policies() for candidate in candidates]
    chains = replace_self_play(plan.opponents, pool)
    max_size = episode_count or measurement.MAX_DEFAULT_EPISODES
    # The caller may print JSON, or hold relative paths.
    with (
        redirect_simulator_output(),
        chdir(Path.cwd()),
        open_evaluator(plan.policy, plan.config, chains, max_size) as evaluator,
    ):
        count = episode_count or measurement.choose_episode_count(evaluator)
        log.warning(
            "measuring the levels%s: %d snapshots on %d episodes each, then the selected on %d",
            f" of side {side}" if side else "",
            *(len(candidates), count // 2, count),
            extra={"prefix": ""},
        )
        return measurement.measure_levels(evaluator, candidates, count)


def _load_candidates(
    snapshots: Sequence[Snapshot], side: str | None, top_rated: str | None
) -> list[Candidate]:
    """The run's result is at index 0. Snapshots with equal `updates` are deduplicated."""
    result, *others = snapshots
    result_policy = select_policy(result.load_policies(), side)
    if result_policy.is_untrained:
        raise RingsparError("the run has no levels, because its policy has had no update")
    distinct = {item.updates: item for item in others if item.updates != result.updates}
    kept = thin_evenly(distinct.values(), lambda item: math.log1p(item.updates), _MAX_CANDIDATES)
    kept += [item for item in others if item.name == top_rated and item not in kept]
    candidates = [Candidate(result.name, result.updates, result_policy)]
    for snapshot in kept:
        try:
            policies = snapshot.load_policies()
        except NotFoundError:
            continue  # a live run has pruned it since the listing
        for policy in policies:
            is_playable = policy.side == side and policy.spaces == result_policy.spaces
            if is_playable and not policy.is_untrained:
                candidates.append(Candidate(snapshot.name, snapshot.updates, policy))
    return candidates
