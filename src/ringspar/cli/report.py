"""`ringspar report`: writes a run, or a comparison of several, as one HTML page."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.isolation import isolate_user_code
from ringspar.cli.warnings import print_warning
from ringspar.core.atomic import open_atomically
from ringspar.errors import RingsparError
from ringspar.runs import RunDirectory, open_policy_source
from ringspar.runs.directory import REPORT
from ringspar.runs.seed_group import is_seed_group

_COMPARISON_FILE = Path("comparison.html")


def write_report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="A run or a policy file; or runs and seed groups, each compared with the first.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Default: RUN/report.html, POLICY_FILE.html, or comparison.html for several.",
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        options.declare_integer("--episodes", "For the score. Default: as for `evaluate`."),
    ] = None,
    analysis_seconds: Annotated[
        int | None,
        options.declare_integer(
            "--analysis-seconds",
            "Time limit of the failure analysis; 0 omits it and the video. Default: 20, or as long"
            " as the score took.",
            metavar="T",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What a comparison tests. Default: mean_return."),
    ] = None,
    scenario: options.FileScenario = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's score, curves and replays, or a comparison, as one offline HTML page."""
    if len(runs) > 1 or is_seed_group(runs[0]):
        flags = {
            "--episodes": episodes,
            "--analysis-seconds": analysis_seconds,
            "--scenario": scenario,
        }
        if flag := next((name for name, value in flags.items() if value is not None), None):
            raise RingsparError(f"{flag} applies only to a single run; a comparison plays none")
        out = out or (_COMPARISON_FILE if len(runs) > 1 else Path(runs[0], REPORT))
        _write_comparison(runs, out, metric, coordinator, as_json=as_json)
        return
    if metric is not None:
        raise RingsparError("--metric applies only to a comparison; pass several runs")
    from ringspar.report.data import load_directory_data, load_policy_file_data, load_remote_data
    from ringspar.report.page import render_report
    from ringspar.runs.policy_file import PolicyFile

    source = open_policy_source(runs[0], coordinator, scenario=scenario)
    if isinstance(source, RunDirectory):
        data, out = load_directory_data(source), out or source.path / REPORT
    elif isinstance(source, PolicyFile):
        data, out = load_policy_file_data(source), out or Path(f"{source.policy_path}.html")
    elif out:
        data = load_remote_data(source)
    else:
        raise RingsparError("a run on a coordinator has no run directory; pass --out FILE")
    with isolate_user_code() as stdout:
        page = render_report(data, episodes, analysis_seconds)
    with open_atomically(out) as file:
        file.write(page)
    for warning in data.warnings:
        print_warning(warning)
    result = json.dumps({"out": str(out), "warnings": data.warnings})
    print(result if as_json else to_single_line(str(out)), file=stdout)


def _write_comparison(
    runs: list[str], out: Path, metric: str | None, coordinator: str | None, *, as_json: bool
) -> None:
    from ringspar.report.comparison.differences import compare_entries
    from ringspar.report.comparison.entries import load_entries
    from ringspar.report.comparison.page import render_comparison
    from ringspar.runs.seed_summary import MEAN_RETURN

    comparison = compare_entries(load_entries(runs, coordinator), metric or MEAN_RETURN)
    with open_atomically(out) as file:
        file.write(render_comparison(comparison))
    for warning in comparison.warnings:
        print_warning(warning)
    if as_json:
        print(json.dumps({"out": str(out)} | comparison.to_json()))
        return
    for item in comparison.differences:
        text = f"{item.candidate} vs. {item.baseline}: {comparison.format_difference(item)}"
        print(to_single_line(text))
    print(to_single_line(str(out)))
