"""`ringspar train`: trains a scenario locally, or submits it to a coordinator and watches it."""

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ringspar.cli import PROCESS_START_TIME, options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import (
    END_REASON_LABELS,
    format_intervals,
    format_lineage,
    format_matchup,
    format_score,
    format_work,
)
from ringspar.cli.progress import display_progress
from ringspar.core.score_text import get_score_caveats
from ringspar.launch.job import Job, catch_signals, convert_flags_to_settings, parse_location
from ringspar.launch.result import TrainResult
from ringspar.runs.directory import POLICY


def train_policy(
    scenario: options.Scenario,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run directory. Default: runs/SCENARIO-SEED."),
    ] = None,
    workers: Annotated[
        int | None,
        options.declare_integer("--workers", "Default: one per core and GiB of memory, up to 8."),
    ] = None,
    seed: Annotated[
        int | None, options.declare_integer("--seed", "Default: 0.", metavar="S")
    ] = None,
    seeds: Annotated[
        int | None,
        options.declare_integer("--seeds", "Train this many seeds, from --seed, and average them."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="RUN", help="Start from this run's or policy's weights."),
    ] = None,
    recordings: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Learn from the recorded games in this directory."),
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="Add a tag to the run. May be repeated."),
    ] = None,
    assignments: options.Assignments = None,
    max_seconds: Annotated[
        float | None, typer.Option(metavar="T", help="End this long after the command's start.")
    ] = None,
    max_steps: Annotated[
        int | None,
        options.declare_integer("--max-steps", "End after this many steps, across resumes."),
    ] = None,
    target_return: Annotated[
        float | None, typer.Option(metavar="R", help="End once the mean return reaches this.")
    ] = None,
    no_target: Annotated[
        bool, typer.Option("--no-target", help="Ignore the scenario's target.")
    ] = False,
    store: Annotated[
        str | None,
        typer.Option(metavar="redis://...", help="Keep checkpoints in Redis, not in --out."),
    ] = None,
    exchange: Annotated[
        str | None, typer.Option(metavar="ring|allreduce", help="The gradient exchange.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="cpu|cuda", help="The device for updates.")
    ] = None,
    coordinator: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Train on this coordinator's workers. Default: RINGSPAR_COORDINATOR, or local.",
        ),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="With --coordinator: the run id.")
    ] = None,
    priority: Annotated[
        int | None,
        typer.Option(metavar="N", help="With --coordinator: a higher one gets workers first."),
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also write TensorBoard event files.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Train a policy. Repeating the command resumes the run."""
    flag_settings = convert_flags_to_settings(
        workers=workers,
        seed=seed,
        max_seconds=max_seconds,
        max_steps=max_steps,
        target_return=target_return,
        no_target=no_target,
        exchange=exchange,
        device=device,
        priority=priority,
    )
    coordinator = coordinator or (None if store else os.environ.get("RINGSPAR_COORDINATOR"))
    job = Job(
        scenario=scenario,
        assignments=assignments or (),
        settings=[flag_settings],
        start_time=PROCESS_START_TIME,
        out=out,
        location=parse_location(store, coordinator, run_id),
        store_url=store,
        should_write_tensorboard=tensorboard,
        source=source,
        recordings=recordings,
        tags=tags or (),
    )
    if seeds is not None:
        from ringspar.cli.seeds import train_seed_group

        train_seed_group(job, seeds, as_json=as_json)
        return
    with catch_signals() as signals:
        with display_progress() as show_state:
            result = job.run(signals, show_state)
        if as_json:
            print(json.dumps(asdict(result), default=str))
        else:
            print(*map(to_single_line, _format_summary(result, job.location.address)), sep="\n")
    if signals:
        raise typer.Exit(128 + signals[0])


def _format_summary(result: TrainResult, coordinator: str) -> list[str]:
    if result.end_reason == "detached":
        stop = shlex.join(["ringspar", "stop", result.run_id, "--coordinator", coordinator])
        return [f"Detached; the run continues. Repeat the command to reattach, or run: {stop}"]
    if result.score:
        score = asdict(result.score)
        score_lines = [f"Score: {format_score(score)} over {result.score.episodes:,} episodes"]
        score_lines.append(f"95% intervals: {format_intervals(score)}")
        score_lines += [f"Warning: {caveat}" for caveat in get_score_caveats(score)]
    elif result.trained and not result.updates:
        score_lines = [
            "Score: none; the run ended before any update, so the policy is its source's"
        ]
    elif result.trained:
        score_lines = [
            "Score: none; its final evaluation did not finish, so run `ringspar evaluate`"
        ]
    elif (result.out / POLICY).exists():
        score_lines = ["Score: none; the run ended before any update, so the policy is untrained"]
    else:
        score_lines = ["Score: none; the run ended before any checkpoint, so there is no policy"]
    if matchup := format_matchup(asdict(result)):
        score_lines.insert(0, f"Sides: {', '.join(result.sides)}; the score is of {matchup}")
    if result.return_against_random is not None:
        score_lines.append(f"League: return {result.return_against_random:.4g} against random")
    if result.lineage:
        score_lines.append(f"Started from: {format_lineage(asdict(result))}")
    return [
        f"The run {END_REASON_LABELS[result.end_reason]} after {result.seconds:.1f} s.",
        *score_lines,
        f"Trained: {format_work(asdict(result))}",
        f"Run directory: {result.out}",
    ]
