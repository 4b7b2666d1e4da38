"""A run's state as one JSON object: the output of `status --json`, and status.json."""

import time
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from ringspar.errors import RingsparError
from ringspar.runs import directory as files
from ringspar.runs.directory import RunDirectory
from ringspar.runs.selectors import BEST
from ringspar.status import TOP_LEVEL_METRIC, RunStatus

if TYPE_CHECKING:
    from ringspar.runs.remote import RemoteRun

State = dict[str, Any]

# The last two mean that the `train` command exited before the run ended.
FINAL_STATES = ("finished", "failed", "killed", "detached")

_STOP_TIMEOUT_SECONDS = 90


def build_state(run: RunStatus, coordinator: State | None = None) -> State:
    state = asdict(replace(run, config={}))  # copying the settings would be most of the work
    del state["config"]
    settings = {key: run.config[key] for key in ("scenario", "target", "budget")}
    settings["target"] = {TOP_LEVEL_METRIC: None} | settings["target"]
    settings["priority"] = run.config.get("priority", 0)
    settings["metric_definitions"] = run.config.get("metrics", {})
    return state | settings | {"coordinator": coordinator, "trained": is_trained(state)}


def is_trained(state: State) -> bool:
    """Whether the run's policy has had any update, in this run or in its source."""
    return bool(state["best"] and (state["best"]["updates"] or state.get("lineage")))


def build_remote_coordinator_state(address: str, *, is_up: bool) -> State:
    """Only a coordinator's launcher knows its pid and its metrics URL."""
    return {"address": address, "metrics_url": None, "pid": None, "up": is_up}


def build_starting_state(run_id: str, config: dict[str, Any]) -> State:
    status = RunStatus(run_id=run_id, config=config, create_time=time.time())
    return build_state(status) | {"state": "starting"}


def read_directory_state(directory: RunDirectory) -> State:
    """The last state that `train` wrote. It writes at least four times a second."""
    is_live = directory.is_in_use()  # read first: `train` writes its final state before it unlocks
    state = directory.read_record(files.STATUS)
    if state is None:
        state = build_starting_state("", directory.config.model_dump(mode="json"))
    if not (is_live or state["state"] in FINAL_STATES):
        state |= {"state": "killed", "coordinator": None, "workers": []}
    return apply_selector(directory, {"lineage": []} | state | {"tags": directory.read_tags()})


def apply_selector(run: RunDirectory | RemoteRun, state: State) -> State:
    """`best` describes the policy that `run` loads."""
    return state if run.selector == BEST else state | {"best": asdict(run.fetch_checkpoint()[1])}


def request_directory_stop(directory: RunDirectory) -> None:
    """Signal `train` through a file, which works even if the coordinator is down."""
    stop_file, deadline = directory.path / files.STOP, time.monotonic() + _STOP_TIMEOUT_SECONDS
    try:
        while directory.is_in_use():
            if time.monotonic() > deadline:
                raise RingsparError(
                    f"the run in {directory.path} did not stop in {_STOP_TIMEOUT_SECONDS} s"
                )
            stop_file.touch()
            time.sleep(0.05)
    finally:
        if stop_file.exists():
            stop_file.unlink(missing_ok=True)
