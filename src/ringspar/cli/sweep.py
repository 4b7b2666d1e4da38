"""`ringspar sweep`: scores a run's policy over a grid of scenario parameters."""

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import align_columns, warn_if_untrained
from ringspar.cli.isolation import isolate_user_code
from ringspar.cli.progress import display_progress_bar
from ringspar.core.atomic import open_atomically
from ringspar.core.score_text import format_number, format_players, get_score_caveats
from ringspar.errors import RingsparError
from ringspar.runs import RunDirectory, open_policy_source
from ringspar.runs.selectors import BEST, split_reference
from ringspar.status import TOP_LEVEL_METRIC

if TYPE_CHECKING:
    from ringspar.evaluation.sweep.results import Estimate, Measure, Sweep


def sweep_parameters(
    run: options.PolicySource,
    parameters: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME=VALUES",
            help="One or two, as NAME=LOW:HIGH:COUNT or NAME=A,B,C; at most 1,024 cells. Default "
            "depends on the scenario.",
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        options.declare_integer("--episodes", "In each cell. Default: a fifth of evaluate's."),
    ] = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the CSV here as well.")
    ] = None,
    scenario: options.FileScenario = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Score a run's policy over a grid of one or two scenario parameters."""
    from ringspar.evaluation.sweep.axes import parse_axes, reject_unknown_options
    from ringspar.evaluation.sweep.grid import run_sweep
    from ringspar.runs.evaluation import is_untrusted, load_default_opponents
    from ringspar.runs.sweeps import format_sweep_csv, save_sweep

    source = open_policy_source(run, coordinator, scenario=scenario)
    config = source.config
    if is_untrusted(source, config):
        raise RingsparError(
            f"sweeping {config.scenario} runs code that the run's author chose; if you trust it, "
            f"`ringspar download {split_reference(run)[0]}` and sweep the copy"
        )
    if out and not out.parent.is_dir():
        raise RingsparError(f"cannot write {out}: {out.parent} is not a directory")
    if episodes is None:
        episodes = config.default_episode_count // 5
    policy, *_ = policies = source.load_policies()
    opponents = load_default_opponents(source, config, policies)
    warn_if_untrained(policy)
    with isolate_user_code() as stdout:
        axes = parse_axes(parameters or (), config)
        cell_count = math.prod(len(axis.values) for axis in axes)
        with display_progress_bar("sweeping", cell_count) as advance:
            result = run_sweep(
                policy,
                config,
                axes,
                episode_count=episodes,
                seed=seed,
                opponents=opponents,
                on_cell=advance,
            )
    reject_unknown_options(result, config)
    # The report presents a saved sweep as the best policy's.
    directory = source if isinstance(source, RunDirectory) and source.selector == BEST else None
    path = save_sweep(directory, result) if directory else out
    print(_format_json(result, path) if as_json else _format_text(result), file=stdout)
    if out:
        with open_atomically(out) as file:
            file.write(format_sweep_csv(result))
    for note in _list_notes(result):
        print(to_single_line(note), file=sys.stderr)
    if directory:
        print(to_single_line(f"wrote {path}; `ringspar report {run}` plots it"), file=sys.stderr)


def _format_json(result: Sweep, path: Path | None) -> str:
    from ringspar.evaluation.sweep.results import list_combinations

    record = result.model_dump(mode="json")
    for cell, values in zip(record["cells"], list_combinations(result.axes), strict=True):
        cell |= {"parameters": values, TOP_LEVEL_METRIC: cell["metrics"].get(TOP_LEVEL_METRIC)}
    return json.dumps(record | {"csv": path and str(path)})


def _format_text(result: Sweep) -> str:
    return "\n\n".join(_format_table(result, measure) for measure in reversed(result.measures))


def _format_table(result: Sweep, measure: Measure) -> str:
    first, *others = result.axes
    format_score = "{:.1%}".format if measure == "success_rate" else format_number

    def format_value(estimate: Estimate | None) -> str:
        return format_score(estimate.value) if estimate else "-"

    def format_interval(estimate: Estimate | None) -> str:
        return f"{format_score(estimate.low)} to {format_score(estimate.high)}" if estimate else "-"

    name = measure.replace("_", " ")
    title = f"{name} over {result.episodes:,} episodes per cell"
    if result.side is not None:
        title += f", for {result.side} against {format_players(result.against)}"
    estimates = [[result.get_estimate(cell, measure) for cell in row] for row in result.rows]
    if others:
        (second,) = others
        title += f"; across: {first.name}; down: {second.name}"
        table = [["", *first.labels]]
        for label, row in zip(second.labels, estimates, strict=True):
            table.append([label, *map(format_value, row)])
    else:
        table = [[first.name, name, "95% interval"]]
        for label, estimate in zip(first.labels, estimates[0], strict=True):
            table.append([label, format_value(estimate), format_interval(estimate)])
    return "\n".join([to_single_line(title), *align_columns(table, range(len(table[0])))])


def _list_notes(result: Sweep) -> list[str]:
    notes = []
    if causes := [cell.impossible for cell in result.cells if cell.impossible]:
        notes.append(f"{len(causes):,} of the cells cannot be played (-); the first: {causes[0]}")
    counts = ("episodes", "faulted_episodes", "cut_episodes")
    totals = {name: sum(getattr(cell, name) for cell in result.cells) for name in counts}
    notes += [f"warning: {caveat}" for caveat in get_score_caveats(totals)]
    notes += [f"warning: {name} made no difference" for name in result.find_ineffective_axes()]
    return notes
