"""Formats a run's state and scores as text."""

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

from ringspar.cli.errors import to_single_line
from ringspar.cli.warnings import print_warning
from ringspar.core.lineage import Ancestor
from ringspar.core.score_text import format_metric_name, format_metric_threshold
from ringspar.runs.state import State
from ringspar.status import TOP_LEVEL_METRIC, Evaluation, has_self_play

if TYPE_CHECKING:
    from ringspar.config.model import Config
    from ringspar.policy.inference import Policy

END_REASON_LABELS = {
    "target": "reached its target",
    "max_seconds": "used its time budget (max_seconds)",
    "max_steps": "used its step budget (max_steps)",
    "stopped": "was stopped",
}


def format_score(score: dict[str, Any] | None) -> str:
    if not score:
        return "not scored yet"
    parts = [f"return {score['mean_return']:.4g}"]
    # A status of format 1 has no `metrics`.
    metrics = score.get("metrics") or {TOP_LEVEL_METRIC: score[TOP_LEVEL_METRIC]}
    parts += [
        f"{format_metric_name(name)} {value:.4g}"
        for name, value in metrics.items()
        if value is not None
    ]
    if score["success_rate"] is not None:
        parts.insert(0, f"success {score['success_rate']:.1%}")
    for kind in ("faulted", "cut"):
        if count := score.get(f"{kind}_episodes"):
            parts.append(f"{count:,} {kind}")
    return ", ".join(parts)


def format_intervals(score: dict[str, Any]) -> str:
    templates = {
        "success_interval": "success {:.1%} to {:.1%}",
        "return_interval": "return {:.4g} to {:.4g}",
    }
    return ", ".join(
        template.format(*score[key]) for key, template in templates.items() if score.get(key)
    )


def _format_best(best: dict[str, Any] | None) -> str:
    if best and not best["updates"]:
        return "untrained"
    if not (best and best["score"]):
        return "not scored yet"
    kind = "" if best.get("score_is_final") else "provisional, "
    return f"{format_score(best['score'])} ({kind}{best['score']['episodes']:,} episodes)"


def align_columns(rows: Sequence[Sequence[str]], right_aligned: Container[int] = ()) -> list[str]:
    """A line for each row. `right_aligned` has the indices of columns."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(to_single_line, column))
        align, width = str.rjust if index in right_aligned else str.ljust, max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def warn_if_untrained(policy: Policy) -> None:
    if policy.is_untrained:
        print_warning("the policy is untrained: its run ended before any update")


def warn_of_env_changes(policy: Policy, config: Config) -> None:
    from ringspar.evaluation.env_changes import describe_env_changes

    for change in describe_env_changes(policy, config):
        print_warning(change)


def _format_target(state: State) -> str:
    templates = {"success_rate": "success >= {:.1%}", "mean_return": "return >= {:g}"}
    definitions = state.get("metric_definitions", {TOP_LEVEL_METRIC: {"direction": "minimize"}})
    parts = [
        templates[name].format(value)
        if name in templates
        else format_metric_threshold(name, value, definitions[name]["direction"])
        for name, value in state["target"].items()
        if value is not None
    ]
    return ", ".join(parts) or "none"


def format_state(state: State) -> str:
    match state["state"]:
        case "finished":
            return f"finished: it {END_REASON_LABELS[state['end_reason']]}"
        case "failed":
            return f"failed: {to_single_line(state['error'])}"
        case "killed":
            return "killed: the same `ringspar train` command resumes it"
        case "detached":
            return f"detached: run `ringspar status {state['run_id']} --coordinator HOST:PORT`"
        case "queued" if state.get("queue_position"):
            return f"queued at position {state['queue_position']}"
        case "running" if state["coordinator"] and not state["coordinator"]["up"]:
            return "running, but the coordinator is unresponsive"
        case "running" if not state["workers"]:
            return "waiting for workers"
        case other:
            return str(other)


def format_work(state: State) -> str:
    return (
        f"{state['train_seconds']:.1f} s, {state['env_steps']:,} steps, "
        f"{state['updates']:,} updates"
    )


def format_matchup(state: State) -> str:
    """Whom the score is against. It is empty for one side, and in a status of an older release."""
    sides, opponents = state.get("sides", ()), state.get("scored_against", "")
    if len(sides) < 2:
        return ""
    caveat = ", which does not measure strength if the sides compete"
    return f"{sides[0]} {_format_opponents(opponents)}{caveat if has_self_play(opponents) else ''}"


def _format_opponents(opponents: str) -> str:
    if has_self_play(opponents):
        return "in " + opponents.replace(" and ", " and against ")
    return f"against {opponents}"


def format_progress(state: State) -> str:
    """The latest score, with what measures progress in a game with several sides."""
    text = format_score(state["latest_score"])
    if len(state.get("sides", ())) > 1 and state["latest_score"]:
        text += f" {_format_opponents(state['scored_against'])}"
    if (value := state.get("return_against_random")) is not None:
        text += f"; return {value:.4g} against random"
    return text


def format_lineage(state: State) -> str:
    ancestors = (Ancestor(**fields) for fields in state.get("lineage", ()))
    return ", which started from ".join(map(str, ancestors))


def build_state_rows(state: State) -> list[tuple[str, str]]:
    rows = [
        ("run", f"{state['run_id']} ({state['scenario']})"),
        ("state", format_state(state)),
        ("trained", format_work(state)),
        ("latest", format_score(state["latest_score"])),
        ("best", _format_best(state["best"])),
        ("target", _format_target(state)),
    ]
    if matchup := format_matchup(state):
        rows[3:3] = ("sides", ", ".join(state["sides"])), ("scored", matchup)
    if (value := state.get("return_against_random")) is not None:
        rows.insert(-1, ("league", f"return {value:.4g} against random"))
    labels = ("from", format_lineage(state)), ("tags", ", ".join(state.get("tags", ())))
    rows += [(name, text) for name, text in labels if text]
    if coordinator := state["coordinator"]:
        rows.append(("coordinator", coordinator["address"]))
    for worker in state["workers"]:
        work = f"{worker['env_steps']:,} steps, {worker['updates']:,} updates"
        rows.append((worker["id"], f"{work} (pid {worker['pid']})"))
    return [(to_single_line(name), to_single_line(text)) for name, text in rows]


def format_success_rate(result: Evaluation) -> str:
    assert result.success_interval
    low, high = result.success_interval
    return f"{result.success_rate:.1%} (95% interval {low:.1%} to {high:.1%})"
