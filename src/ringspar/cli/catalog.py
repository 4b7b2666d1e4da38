"""`ringspar runs`, `ringspar tag` and `ringspar delete`."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import align_columns
from ringspar.core.lineage import Ancestor
from ringspar.core.score_text import format_number
from ringspar.errors import RingsparError
from ringspar.runs.state import State
from ringspar.status import CheckpointStatus

_NUMERIC_COLUMNS = {"ID", "RETURN", "SUCCESS", "STEPS", "UPDATES", "SECONDS", "WORKERS", "PRIORITY"}


def list_runs(
    directory: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="Default: runs/ and the working directory."),
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="Only runs with this tag. May be repeated."),
    ] = None,
    coordinator: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="List this coordinator's runs. Default, without DIR: RINGSPAR_COORDINATOR.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first."""
    from ringspar.runs import catalog

    states = catalog.list_runs(directory, tags or (), coordinator)
    if as_json:
        print(json.dumps({"runs": states}))
    elif states:
        print(_format_table([_describe_run(state) for state in states]))
    else:
        print("no runs found", file=sys.stderr)


def tag_run(
    run: options.Run,
    added: Annotated[
        list[str] | None, typer.Argument(metavar="[TAG]...", help="The tags to add.")
    ] = None,
    removed: Annotated[
        list[str] | None,
        typer.Option("--remove", metavar="TAG", help="Remove this tag. May be repeated."),
    ] = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Add or remove a run's tags, and print them."""
    from ringspar.runs import catalog

    tags = catalog.tag_run(run, added or (), removed or (), coordinator)
    print(json.dumps({"tags": tags}) if as_json else to_single_line(" ".join(tags)))


def delete_runs(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="A run directory, a seed group or, with --coordinator, a run id."
        ),
    ],
    is_confirmed: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not prompt, even on a terminal.")
    ] = False,
    keep_store: Annotated[
        bool | None,
        typer.Option(
            "--keep-store/--free-store",
            help="Whether to leave the run in Redis or on its coordinator.",
        ),
    ] = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Delete runs that have ended, and free their space in the store."""
    from ringspar.runs.deletion import Deletion, delete_target, open_deletion_target
    from ringspar.runs.remote import RemoteRun

    targets = [open_deletion_target(run, coordinator) for run in dict.fromkeys(runs)]
    if not is_confirmed and sys.stdin and sys.stdin.isatty():
        names = (
            f"{run.run_id} on {run.address}" if isinstance(run, RemoteRun) else str(run.path)
            for run in targets
        )
        prompt = to_single_line(f"Delete {', '.join(names)}, with all checkpoints? [y/N]")
        print(prompt, end=" ", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RingsparError("nothing was deleted")
    result = Deletion()
    try:
        for target in targets:
            if isinstance(target, RemoteRun) or target.path.exists():  # or else its group had it
                delete_target(target, result, keep_store=keep_store)
    finally:  # an error does not undo the earlier deletions
        lines = [f"{action} {item}" for action, items in asdict(result).items() for item in items]
        if lines:
            print(json.dumps(asdict(result)) if as_json else "\n".join(map(to_single_line, lines)))


def format_checkpoints(checkpoints: Sequence[CheckpointStatus], best_id: int | None) -> str:
    rows = [
        {
            "ID": str(checkpoint.checkpoint_id),
            "UPDATES": f"{checkpoint.updates:,}",
            "STEPS": f"{checkpoint.env_steps:,}",
            **_describe_score(asdict(checkpoint)["score"]),
            "CREATED": _format_time(checkpoint.create_time),
            "": "best" if checkpoint.checkpoint_id == best_id else "",
        }
        for checkpoint in checkpoints
    ]
    return _format_table(rows) if rows else "no checkpoints yet"


def _describe_run(state: State) -> dict[str, str]:
    score = (state["best"] and state["best"]["score"]) or state["latest_score"]
    return {
        "RUN": state["run"],
        "STATE": state["state"],
        "SCENARIO": state["scenario"],
        **_describe_score(score),
        "STEPS": f"{state['env_steps']:,}",
        "SECONDS": f"{state['train_seconds']:,.0f}",
        "WORKERS": str(len(state["workers"]) or ""),
        "PRIORITY": str(state.get("priority") or ""),
        "CREATED": _format_time(state["create_time"]),
        "FROM": str(Ancestor(**state["lineage"][0])) if state["lineage"] else "",
        "TAGS": ",".join(state["tags"]),
    }


def _describe_score(score: dict[str, Any] | None) -> dict[str, str]:
    value, rate = (score["mean_return"], score["success_rate"]) if score else (None, None)
    return {
        "RETURN": "" if value is None else format_number(value),
        "SUCCESS": "" if rate is None else f"{rate:.1%}",
    }


def _format_time(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_time))


def _format_table(rows: Sequence[dict[str, str]]) -> str:
    """A column with no value is omitted."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    table = [names, *([row[name] for name in names] for row in rows)]
    numeric_indices = [index for index, name in enumerate(names) if name in _NUMERIC_COLUMNS]
    return "\n".join(align_columns(table, numeric_indices))
