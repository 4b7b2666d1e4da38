"""Periodically copies a run's curve and best policy to its directory, where they survive a kill."""

import contextlib
import re
import time
from typing import TYPE_CHECKING

from ringspar.client import Client
from ringspar.config.model import Config
from ringspar.envs.allow import is_policy_reference
from ringspar.errors import RingsparError
from ringspar.policy.files import list_policies, write_policies
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv
from ringspar.runs.directory import RunDirectory
from ringspar.runs.milestones import copy_milestones
from ringspar.scenarios.registry import get_scenario_type, load_scenario
from ringspar.scenarios.sides import create_untrained_checkpoint, describe_sides
from ringspar.scenarios.spec import Side
from ringspar.status import CheckpointStatus, RunStatus

if TYPE_CHECKING:
    from ringspar.runs.tensorboard import EventLog

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 3, 10
_INTERVAL_PER_SYNC_SECOND = 50  # limits the CPU time that copying takes from training


class Mirror:
    def __init__(self, directory: RunDirectory, *, tensorboard: bool = False) -> None:
        self.saved_checkpoint: CheckpointStatus | None = None  # the source of the policy file
        self._directory = directory
        self._should_write_events = tensorboard
        self._event_log: EventLog | None = None
        self._next_sync_time = 0.0

    def sync_if_due(self, client: Client, run: RunStatus) -> None:
        start_time = time.monotonic()
        if start_time >= self._next_sync_time or (run.best and not self.saved_checkpoint):
            try:
                self.sync(client, run)
            finally:
                interval = _INTERVAL_PER_SYNC_SECOND * (time.monotonic() - start_time)
                interval = min(max(interval, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)
                self._next_sync_time = start_time + interval

    def sync(self, client: Client, run: RunStatus) -> None:
        if run.ended:
            self._copy_worker_logs(client, run)
        self._copy_opponents(client, run)
        if run.best and run.best != self.saved_checkpoint:
            # Not requested by id, so that the coordinator can fall back if it is corrupt.
            self._directory.write_policy(*list_policies(client.checkpoint(run.run_id)))
        self.saved_checkpoint = run.best
        curve = client.curve(run.run_id)
        self._directory.write_file(files.CURVE, format_curve_csv(curve))
        if self._should_write_events:
            from ringspar.runs.tensorboard import EventLog

            self._event_log = self._event_log or EventLog(self._directory.path / files.TENSORBOARD)
            self._event_log.add_points(curve)
        if run.has_league:
            league = client.league(run.run_id)
            self._directory.write_file(files.LEAGUE, league.model_dump_json().encode())
        if get_scenario_type(run.config["scenario"]).keeps_milestones:
            copy_milestones(self._directory, client, run.run_id)

    def finalize(self, config: Config, *, is_untrained: bool = True) -> None:
        """Give a run that ended before its first checkpoint a curve and the untrained policy."""
        if self._event_log:
            self._event_log.close()
        if not (self._directory.path / files.CURVE).exists():
            self._directory.write_file(files.CURVE, format_curve_csv([]))
        has_policy = (self._directory.path / files.POLICY).exists()
        if is_untrained and not has_policy and (sides := _find_sides(config)):
            self._directory.write_policy(*list_policies(create_untrained_checkpoint(config, sides)))

    def _copy_opponents(self, client: Client, run: RunStatus) -> None:
        """They never change, so each is copied once."""
        for index, reference in enumerate(run.config["league"].get("opponents", ())):
            path = self._directory.get_opponent_path(index)
            if is_policy_reference(reference) and not (path / files.POLICY).exists():
                policies = client.get_opponent_policies(run.run_id, index)
                path.mkdir(parents=True, exist_ok=True)
                write_policies(path, policies)

    def _copy_worker_logs(self, client: Client, run: RunStatus) -> None:
        for name, text in client.get_worker_logs(run.run_id).items():
            self._directory.make_logs_directory()
            filename = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:100]
            self._directory.write_file(f"{files.LOGS}/{filename}.log", text.encode(), durable=False)


def _find_sides(config: Config) -> tuple[Side, ...]:
    scenario = load_scenario(config)
    if sides := scenario.spec.sides:
        return sides
    if ":" in config.scenario:
        return ()  # a user's simulator may take minutes to start, or have caused the run's end
    try:
        with contextlib.closing(scenario.make_env(1)) as env:
            return describe_sides(env)
    except RingsparError:
        return ()
