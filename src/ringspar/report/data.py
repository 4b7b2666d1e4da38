"""Loads a report's data from a run directory or from a coordinator."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ringspar.config.model import Config
from ringspar.errors import RingsparError
from ringspar.evaluation.env_changes import describe_env_changes
from ringspar.evaluation.opponent_schedule import OpponentChains
from ringspar.evaluation.sweep.results import Sweep
from ringspar.league.table import LeagueTable, read_league_table
from ringspar.policy.files import read_policy
from ringspar.policy.inference import Policy
from ringspar.runs import directory as files
from ringspar.runs.curve import read_curve
from ringspar.runs.directory import RunDirectory
from ringspar.runs.evaluation import is_untrusted, load_default_opponents, plan_evaluation
from ringspar.runs.milestones import list_milestone_files, list_milestone_ids
from ringspar.runs.policy_file import PolicyFile
from ringspar.runs.selectors import BEST, join_reference
from ringspar.runs.state import State, build_starting_state, is_trained, read_directory_state
from ringspar.runs.sweeps import list_sweep_files, read_sweep
from ringspar.scenarios.registry import get_scenario_type
from ringspar.status import CurvePoint

if TYPE_CHECKING:
    from ringspar.runs.remote import RemoteRun

_MAX_EARLIER_POLICIES = 3
_MAX_SWEEPS = 12
_STATE_KEYS = {
    *("state", "end_reason", "error", "warnings"),
    *("best", "latest_score", "train_seconds", "env_steps"),
}


@dataclass
class ReportData:
    config: Config
    state: State
    run_arguments: Sequence[str] = ("RUN",)  # that name the run in a command
    has_state: bool = True  # if False, `state` is a placeholder
    is_policy_file: bool = False  # it has no curves or sweeps, and no settings of training
    is_playable: bool = True
    policy: Policy | None = None
    opponents: OpponentChains = ()  # of the score
    earlier_policies: dict[int, Policy] = field(default_factory=dict)  # by update count, ascending
    curve: list[CurvePoint] = field(default_factory=list)
    league: LeagueTable | None = None
    sweeps: list[Sweep] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    omitted_parts: dict[str, str] = field(default_factory=dict)  # the cause, by part

    @property
    def updates(self) -> int | None:
        """The policy's update count, if known."""
        if best := self.state["best"]:
            return int(best["updates"])
        return self.policy.provenance.updates if self.policy and self.policy.provenance else None

    @property
    def is_untrained(self) -> bool:
        """False if unknown: a policy of format 1 does not record it."""
        if self.policy and self.policy.provenance:
            return self.policy.is_untrained
        return self.has_state and not is_trained(self.state)

    @contextlib.contextmanager
    def omit_on_error(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a scenario's code may raise anything
            is_described = isinstance(error, RingsparError | OSError)
            cause = str(error) if is_described else f"{type(error).__name__}: {error}"
            self.omitted_parts[part] = cause
            self.warnings.append(f"Without {part}: {cause}")


def load_directory_data(directory: RunDirectory) -> ReportData:
    """A file that is corrupt, or missing although the run has written it, is named in a warning."""
    config, path = directory.config, directory.path
    placeholder = build_starting_state("", config.model_dump(mode="json"))
    reference = join_reference(_format_path_argument(path), directory.selector)
    data = ReportData(config, placeholder, [reference], has_state=False)
    with data.omit_on_error("the run's state"):
        if not directory.is_in_use():
            _require_file(path / files.STATUS)
        data.state, data.has_state = _read_complete_state(directory), True
    is_scored = bool(data.state["latest_score"])
    # A live run writes its files after its state.
    has_ended = not directory.is_in_use()
    if (path / files.POLICY).exists() or directory.selector != BEST:
        _load_players(data, directory)
    elif has_ended and (data.state["best"] or not data.has_state):
        with data.omit_on_error("the policy"):
            _require_file(path / files.POLICY)
    if (path / files.CURVE).exists() or (has_ended and (is_scored or not data.has_state)):
        with data.omit_on_error("the learning curves"):
            data.curve = read_curve(_require_file(path / files.CURVE))
            if has_ended and is_scored and not data.curve:
                raise RingsparError(f"{path / files.CURVE} has no rows")
    if (path / files.LEAGUE).exists():
        with data.omit_on_error("the league"):
            data.league = read_league_table(path / files.LEAGUE)
    milestones = list_milestone_files(directory)
    for updates in _select_milestones(list(milestones), data.state):
        with data.omit_on_error("an early checkpoint"):
            data.earlier_policies[updates] = read_policy(milestones[updates])
    sweeps = list_sweep_files(directory) if directory.selector == BEST else []  # they are of @best
    for path in sweeps[:_MAX_SWEEPS]:
        with data.omit_on_error("a sweep"):
            data.sweeps.append(read_sweep(path))
    if len(sweeps) > _MAX_SWEEPS:
        data.warnings.append(f"Only the newest {_MAX_SWEEPS} of {len(sweeps)} sweeps are drawn.")
    return data


def load_remote_data(run: RemoteRun) -> ReportData:
    config = run.config
    arguments = join_reference(run.run_id, run.selector), "--coordinator", run.address
    data = ReportData(config, run.get_state(), arguments, curve=run.client.curve(run.run_id))
    if data.state["has_league"]:
        data.league = run.client.league(run.run_id)
    if is_untrusted(run, config):
        data.is_playable = False
        data.warnings.append(
            f"Without fresh episodes: playing {config.scenario} runs code that the run's author "
            "chose. If you trust it, `ringspar download` the run and report on its directory."
        )
    if data.state["best"]:
        _load_players(data, run)
    if get_scenario_type(config.scenario).keeps_milestones:
        milestones = list_milestone_ids(run.client, run.run_id)
        for updates in _select_milestones(sorted(milestones), data.state):
            with data.omit_on_error("an early checkpoint"):
                checkpoint = run.client.checkpoint(run.run_id, milestones[updates])
                data.earlier_policies[updates] = checkpoint.policy()
    return data


def load_policy_file_data(file: PolicyFile) -> ReportData:
    policy, config, opponents = plan_evaluation(
        file, side=None, against=None, scenario=None, overrides={}
    )
    flags = ["--scenario", file.scenario] if file.scenario else []
    return ReportData(
        config,
        build_starting_state("", config.model_dump(mode="json")),
        [_format_path_argument(file.policy_path), *flags],
        has_state=False,
        is_policy_file=True,
        policy=policy,
        opponents=opponents,
        warnings=list(describe_env_changes(policy, config)),
    )


def _format_path_argument(path: Path) -> str:
    """A leading dash would make it a flag."""
    return re.sub("^-", "./-", str(path))


def _require_file(path: Path) -> Path:
    if not path.exists():
        raise RingsparError(f"{path} is missing")
    return path


def _read_complete_state(directory: RunDirectory) -> State:
    record = directory.read_record(files.STATUS)
    if record is not None and (missing := sorted(_STATE_KEYS - record.keys())):
        raise RingsparError(f"{directory.path / files.STATUS} lacks {', '.join(missing)}")
    return read_directory_state(directory)


def _load_players(data: ReportData, run: RunDirectory | RemoteRun) -> None:
    is_playable, data.is_playable = data.is_playable, False
    with data.omit_on_error("the policy"):
        data.policy, *_ = policies = run.load_policies()
        with data.omit_on_error("fresh episodes"):
            data.opponents = load_default_opponents(run, data.config, policies)
            data.is_playable = is_playable


def _select_milestones(updates: list[int], state: State) -> list[int]:
    """Geometrically spaced update counts, from the first milestone up to the best checkpoint."""
    earlier = [count for count in updates if state["best"] and 0 < count < state["best"]["updates"]]
    if not earlier:
        return []
    targets = np.geomspace(
        earlier[0], state["best"]["updates"], _MAX_EARLIER_POLICIES, endpoint=False
    )
    nearest = np.abs(np.log(earlier) - np.log(targets)[:, None]).argmin(axis=1)
    return sorted({earlier[index] for index in nearest})
