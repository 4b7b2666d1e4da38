"""A run on a coordinator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringspar.client import Client
from ringspar.errors import RingsparError, RunFailedError
from ringspar.runs.directory import STATUS, RunDirectory, StoreLocation
from ringspar.runs.selectors import BEST, Selector, fetch_selected
from ringspar.runs.state import State, apply_selector, build_remote_coordinator_state, build_state
from ringspar.status import LEVEL_NAMES, CheckpointStatus, RunStatus

if TYPE_CHECKING:
    from ringspar.config.model import Config
    from ringspar.policy.checkpoint import Checkpoint
    from ringspar.policy.inference import Policy


class RemoteRun:
    def __init__(self, coordinator: str | Client, run_id: str, selector: Selector = BEST) -> None:
        self.client = Client(coordinator) if isinstance(coordinator, str) else coordinator
        self.address, self.run_id, self.selector = self.client.address, run_id, selector

    @property
    def config(self) -> Config:
        return get_config(self.client.get_run(self.run_id))

    def with_selector(self, selector: Selector) -> RemoteRun:
        return RemoteRun(self.client, self.run_id, selector)

    def load_policy(self, side: str | None = None) -> Policy:
        from ringspar.policy.files import select_policy

        if self.selector in LEVEL_NAMES:
            from ringspar.runs.levels import resolve_level

            return resolve_level(self, side)[1]
        return select_policy(self.load_policies(), side)

    def load_policies(self) -> list[Policy]:
        from ringspar.policy.files import list_policies

        if self.selector in LEVEL_NAMES:
            from ringspar.runs.levels import load_level_policies

            return load_level_policies(self)
        return list_policies(self.fetch_checkpoint()[0])

    def fetch_checkpoint(self) -> tuple[Checkpoint, CheckpointStatus]:
        if self.selector in LEVEL_NAMES:
            from ringspar.runs.levels import resolve_checkpoint_id

            return self.with_selector(resolve_checkpoint_id(self)).fetch_checkpoint()
        return fetch_selected(self.client, self.run_id, self.selector)

    def list_checkpoints(self) -> list[CheckpointStatus]:
        return self.client.list_checkpoints(self.run_id)

    def load_opponent_policies(self, index: int) -> list[Policy]:
        return self.client.get_opponent_policies(self.run_id, index)

    def get_state(self) -> State:
        return apply_selector(self, self._build_state(self.client.get_run(self.run_id)))

    def watch_states(self) -> Iterator[State]:
        yield self.get_state()  # a wrong address fails now; the stream would retry it
        yield from map(self._build_state, self.client.watch_run(self.run_id))

    def stop(self) -> State:
        had_failed = self.client.stop_run(self.run_id).state == "failed"
        *_, final_status = self.client.watch_run(self.run_id)
        if final_status.state == "failed" and not had_failed:
            raise RunFailedError(final_status.error)
        return self._build_state(final_status)

    def download_to(self, directory: RunDirectory) -> None:
        from ringspar.runs.mirror import Mirror
        from ringspar.runs.ownership import claim_directory, write_run_description

        run = self.client.get_run(self.run_id)
        if not (run.best or run.state == "failed"):  # a failed run still has logs
            raise RingsparError(f"the run {self.run_id} has no checkpoint yet")
        config, location = get_config(run), StoreLocation("coordinator", self.address, self.run_id)
        with claim_directory(directory, config, location) as location:
            if run.tags:
                directory.update_tags(run.tags)
            Mirror(directory).sync(self.client, run)
            write_run_description(directory, config, location)
            state: State = build_state(run) | {"workers": []}
            directory.write_record(STATUS, state if run.ended else state | {"state": "detached"})

    def _build_state(self, run: RunStatus) -> State:
        return build_state(run, build_remote_coordinator_state(self.address, is_up=True))


def get_config(run: RunStatus) -> Config:
    from ringspar.scenarios.registry import normalize_scenario_name
    from ringspar.scenarios.resolution import resolve_config

    try:
        name = normalize_scenario_name(run.config["scenario"])
    except RingsparError:
        raise RingsparError(
            f"the run's scenario {run.config['scenario']!r} is not installed here; install the"
            " package that provides it (status, stop and export work without it)"
        ) from None
    return resolve_config(name, run.config)
