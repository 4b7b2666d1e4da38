"""`ringspar status`, `ringspar stop` and `ringspar download`."""

import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ringspar.cli import options
from ringspar.cli.catalog import format_checkpoints
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import build_state_rows, format_state
from ringspar.cli.progress import display_progress
from ringspar.errors import RingsparError, RunFailedError
from ringspar.runs import RunDirectory, open_whole_run
from ringspar.runs.seed_group import SeedGroup, is_seed_group
from ringspar.runs.state import FINAL_STATES, State, read_directory_state, request_directory_stop

_WATCH_SECONDS = 0.25


def show_status(
    run: options.Run,
    watch: Annotated[
        bool, typer.Option("--watch", help="Watch until it ends; with --json, as JSON Lines.")
    ] = False,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="List the checkpoints that RUN@ID can select.")
    ] = False,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Show a run's state, score and workers."""
    if checkpoints:
        if watch:
            raise RingsparError("--checkpoints and --watch cannot be combined")
        _show_checkpoints(run, coordinator, as_json=as_json)
        return
    states = _iterate_states(run, coordinator, watch=watch)
    if as_json:
        for state in states:
            print(json.dumps(state), flush=True)
        return
    with display_progress() as show_state:
        for state in states:
            if watch:
                show_state(state)
    warnings = [("warning", warning) for warning in state["warnings"]]
    for name, text in build_state_rows(state) + warnings:
        print(f"{name:<12} {to_single_line(text)}")


def _show_checkpoints(run: str, coordinator: str | None, *, as_json: bool) -> None:
    checkpoints = open_whole_run(run, coordinator).list_checkpoints()
    best = next(_iterate_states(run, coordinator, watch=False))["best"]
    best_id = best and best["checkpoint_id"]
    record = {"checkpoints": list(map(asdict, checkpoints)), "best_id": best_id}
    print(json.dumps(record) if as_json else format_checkpoints(checkpoints, best_id))


def _iterate_states(run: str, coordinator: str | None, *, watch: bool) -> Iterator[State]:
    source = open_whole_run(run, coordinator)
    if not isinstance(source, RunDirectory):
        yield from source.watch_states() if watch else [source.get_state()]
        return
    while True:
        yield (state := read_directory_state(source))
        if not watch or state["state"] in FINAL_STATES:
            return
        time.sleep(_WATCH_SECONDS)


def stop_run(run: options.Run, coordinator: options.Coordinator = None) -> None:
    """End a run, keeping its best policy, and wait until it has ended."""
    if not coordinator and is_seed_group(run):
        _stop_group(SeedGroup(run))
        return
    source = open_whole_run(run, coordinator)
    if isinstance(source, RunDirectory):
        was_live = source.is_in_use()
        request_directory_stop(source)
        state = read_directory_state(source)
        if was_live and state["state"] == "failed":
            raise RunFailedError(state["error"])
    else:
        state = source.stop()
    _reject_detached_run(state, "the run")
    print(format_state(state))


def _stop_group(group: SeedGroup) -> None:
    request_directory_stop(group.directory)
    members = group.list_members()
    for member in members.values():
        request_directory_stop(member)  # a command may be training this run alone
    states = {seed: read_directory_state(member) for seed, member in members.items()}
    for seed in group.read_seeds():
        print(f"seed {seed}: {format_state(states[seed]) if seed in states else 'not started'}")
    for seed, state in states.items():
        _reject_detached_run(state, f"seed {seed}")


def _reject_detached_run(state: State, subject: str) -> None:
    if state["state"] == "detached":
        command = f"ringspar stop {state['run_id']} --coordinator HOST:PORT"
        raise RingsparError(f"{subject} continues on its coordinator; use `{command}`")


def download_run(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run id.")],
    coordinator: options.Coordinator = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run directory. Default: runs/RUN.")
    ] = None,
) -> None:
    """Fetch a remote run's configuration, learning curve and best policy."""
    from ringspar.runs.remote import RemoteRun

    address = coordinator or os.environ.get("RINGSPAR_COORDINATOR")
    if not address:
        raise RingsparError("download requires --coordinator HOST:PORT")
    directory = RunDirectory(out or Path("runs", run_id))
    RemoteRun(address, run_id).download_to(directory)
    print(to_single_line(str(directory.path)))
