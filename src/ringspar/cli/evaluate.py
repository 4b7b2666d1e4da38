"""`ringspar evaluate`: scores a run's policy."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import format_success_rate, warn_if_untrained, warn_of_env_changes
from ringspar.cli.isolation import isolate_user_code
from ringspar.cli.warnings import print_warning
from ringspar.core.score_text import (
    format_metric_name,
    format_number,
    format_players,
    get_score_caveats,
)
from ringspar.runs import open_policy_source

if TYPE_CHECKING:
    from ringspar.core.metrics import MetricDefinitions
    from ringspar.status import Evaluation


def evaluate_run(
    run: options.PolicySource,
    side: options.Side = None,
    against: options.Against = None,
    scenario: options.ScenarioOverride = None,
    episodes: Annotated[
        int | None,
        options.declare_integer("--episodes", "Default: 100, or 1,000 for the built-in game."),
    ] = None,
    seed: options.Seed = 0,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH|VALUE",
            help="Sample only initial conditions in this range. May be repeated.",
        ),
    ] = None,
    replays: Annotated[
        Path | None,
        typer.Option("--replays", metavar="FILE", help="Write each episode as a line of JSON."),
    ] = None,
    assignments: options.Assignments = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Score a run's policy on held-out initial conditions."""
    from ringspar.runs.evaluation import plan_evaluation
    from ringspar.scenarios.sources import parse_assignments

    overrides, source = parse_assignments(assignments or ()), open_policy_source(run, coordinator)
    plan = plan_evaluation(
        source, side=side, against=against, scenario=scenario, overrides=overrides
    )
    warn_of_env_changes(plan.policy, plan.config)
    with isolate_user_code() as stdout:
        result = plan.run(episodes, seed, replays, where or ())
    warn_if_untrained(plan.policy)
    for caveat in get_score_caveats(asdict(result)):
        print_warning(caveat)
    record = asdict(result) | {"trained": not plan.policy.is_untrained}
    print(json.dumps(record) if as_json else _format_text(result, plan.config.metrics), file=stdout)


def _format_text(result: Evaluation, definitions: MetricDefinitions) -> str:
    from ringspar.core.metrics import MetricDefinition

    rows = {"scenario": result.scenario}
    if result.side is not None:
        rows |= {"side": result.side, "against": format_players(result.against)}
    mean, error = format_number(result.mean_return, 5), format_number(result.return_error, 2)
    rows |= {"episodes": f"{result.episodes:,}", "mean return": mean}
    if result.return_interval:  # one episode has no standard error
        rows["mean return"] += f" (standard error {error})"
        rows["95% interval"] = " to ".join(format_number(end, 5) for end in result.return_interval)
    if result.success_interval:
        rows["success rate"] = format_success_rate(result)
    lines = list(rows.items())
    for name, value in result.metrics.items():
        aggregate = definitions.get(name, MetricDefinition()).aggregate
        text = f"{format_number(value)} ({aggregate} of {result.metric_episodes[name]:,} episodes)"
        lines.append((format_metric_name(name), text))
    width = max(16, *(len(name) + 2 for name, _ in lines))
    return "\n".join(f"{name:<{width}}{to_single_line(text)}" for name, text in lines)
