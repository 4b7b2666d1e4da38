"""`ringspar levels`: lists a run's difficulty levels."""

from typing import TYPE_CHECKING, Annotated

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import align_columns
from ringspar.cli.isolation import isolate_user_code
from ringspar.cli.warnings import print_warning
from ringspar.core.score_text import format_number
from ringspar.runs import open_whole_run

if TYPE_CHECKING:
    from ringspar.evaluation.levels import LevelReport, Result


def list_levels(
    run: options.Run,
    side: options.Side = None,
    episodes: Annotated[
        int | None,
        options.declare_integer("--episodes", "Measure again, with N episodes for each level."),
    ] = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """List a run's difficulty levels, with their win rates."""
    from ringspar.runs.levels import load_levels

    source = open_whole_run(run, coordinator)
    with isolate_user_code() as stdout:
        report = load_levels(source, side, episode_count=episodes).report
    print(report.model_dump_json() if as_json else _format_report(report), file=stdout)
    if report.warning:
        print_warning(report.warning)


def _format_report(report: LevelReport) -> str:
    rows = [
        ["level", "win rate", "95% interval", "mean return", "updates", "snapshot"],
        ["random play", *_format_result(report.random_play), "", ""],
        *(
            [f"@{level.name}", *_format_result(level), f"{level.updates:,}", level.snapshot]
            for level in report.levels
        ),
    ]
    side = f" as {report.side}" if report.side else ""
    opponent = f" against {report.opponent}" if report.opponent else ""
    method = f"{report.episodes:,} episodes each{side}{opponent}; a win is {report.criterion}"
    return "\n".join([*align_columns(rows), to_single_line(method)])


def _format_result(result: Result) -> list[str]:
    low, high = result.win_interval
    return [f"{result.win_rate:.1%}", f"{low:.1%} to {high:.1%}", format_number(result.mean_return)]
