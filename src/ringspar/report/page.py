"""Evaluates the policy, and renders the sections of a run's report."""

import time
from dataclasses import asdict
from typing import Any, NamedTuple

from ringspar.config.coercion import flatten_settings
from ringspar.config.redaction import redact_secrets
from ringspar.core.initial_conditions import SeedStream
from ringspar.core.score_text import get_score_caveats
from ringspar.errors import RingsparError
from ringspar.evaluation.analysis.failures import (
    FailureAnalysis,
    add_worst_episodes,
    analyze_failures,
)
from ringspar.evaluation.scoring import (
    SAMPLE_BATCH_SIZE,
    EvaluationResult,
    open_evaluator,
    score_policy,
)
from ringspar.evaluation.sweep.results import compute_policy_digest
from ringspar.policy.inference import Policy
from ringspar.report import figures, summary
from ringspar.report.data import ReportData
from ringspar.report.document import ASSETS, TEMPLATES, read_asset, render_document
from ringspar.report.failures import FailureView
from ringspar.report.league import build_payoff_rows, build_pool_rows, format_interval, plot_ratings
from ringspar.report.sweeps import list_training_ranges, plot_sweep
from ringspar.report.video import Video, record_video
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.report_sections import ReportInput, ReportSection

_SEED = 0  # the default of `ringspar evaluate`
_MAX_TEXT_LENGTH = 2000
_MIN_ANALYSIS_SECONDS = 20  # by default, the analysis may take this or as long as the score did

TEMPLATES.globals |= {
    function.__name__: function
    for function in (
        figures.plot_league,
        plot_sweep,
        list_training_ranges,
        build_payoff_rows,
        build_pool_rows,
        format_interval,
        plot_ratings,
    )
}


class _RenderedSection(NamedTuple):
    source: ReportSection
    html: str
    stylesheets: list[str]
    scripts: list[str]


def render_report(
    data: ReportData, episode_count: int | None = None, analysis_seconds: float | None = None
) -> bytes:
    """`analysis_seconds` limits the failure analysis. With 0 it is omitted, and so is the video."""
    config, state, policy = data.config, data.state, data.policy
    count = config.default_episode_count if episode_count is None else episode_count
    if not 1 <= count <= SAMPLE_BATCH_SIZE:
        raise RingsparError(f"--episodes must be from 1 to {SAMPLE_BATCH_SIZE:,}, got {count:,}")
    shared: dict[str, Any] = {"config": config, "league": data.league, "score": None}
    league = ReportSection("The league", position="top", template=ASSETS / "league.html")
    sections, context = {}, dict[str, Any](checks=[], caveats=[], returns=None)
    score, analysis, video = state["best"] and state["best"]["score"], None, None
    if policy and data.is_playable:
        with data.omit_on_error("fresh episodes"):
            result, analysis = _evaluate_policy(data, policy, count, analysis_seconds)
            shared["score"], score = result.score, asdict(result.score)
            context["checks"] = list(summary.check_target(config, result.score))
            context["caveats"] = get_score_caveats(score)
            context["returns"] = figures.plot_returns(result.episodes.get_scored_returns())
            sections = _render_scenario_sections(data, _create_input(data, policy, result), shared)
            if analysis_seconds != 0:
                with data.omit_on_error("the video"):
                    video = record_video(data, policy, _SEED)
    sections.setdefault("league", _render_section(league, shared))
    hidden = {name for section in sections.values() for name in section.source.hidden_metrics}

    def redact(text: str) -> str:
        return redact_secrets(text, config)[:_MAX_TEXT_LENGTH]

    if analysis and analysis.baseline_error:
        data.warnings.append(f"Without the random policy: {analysis.baseline_error}")
    task_sections = {"scenario", "env", "sides", "metrics", *config.list_scenario_sections()}
    include = task_sections if data.is_policy_file else None
    settings = flatten_settings(config.model_dump(mode="json", include=include), "")
    context |= {
        "state": state,
        "has_state": data.has_state,
        "is_untrained": data.is_untrained,
        "badge": _get_badge(data),
        "is_policy_file": data.is_policy_file,
        "error": state["error"] and redact(state["error"]),
        "warnings": map(redact, (*data.warnings, *state["warnings"])),
        "omitted_parts": {part: redact(cause) for part, cause in data.omitted_parts.items()},
        "metrics": list(summary.describe_metrics(score, config, hidden)) if score else [],
        "failures": analysis and _create_failure_view(data, analysis, video, hidden),
        "baseline_tile": analysis
        and analysis.baseline
        and summary.describe_baseline(analysis.baseline),
        "video": video and video._replace(error=redact(video.error)),
        "sections": sections,
        "curves": list(figures.plot_learning_curves(data.curve, config, hidden, data.updates)),
        "curve_episodes": summary.describe_episode_counts(data.curve),
        "workers": figures.assign_worker_colors(data.curve),
        "sweeps": data.sweeps,
        "policy_digest": policy and compute_policy_digest(policy),
        "settings": [(name, redact(repr(value))) for name, value in settings if value is not None],
    }
    stylesheets = [text for section in sections.values() for text in section.stylesheets]
    scripts = [text for section in sections.values() for text in section.scripts]
    template = TEMPLATES.get_template("page.html")
    return render_document(template, shared | context, stylesheets, scripts)


def _get_badge(data: ReportData) -> summary.Badge:
    if data.has_state:
        return summary.get_state_badge(data.state)
    return ("Policy file", "") if data.is_policy_file else ("State unknown", "warn")


def _evaluate_policy(
    data: ReportData, policy: Policy, count: int, analysis_seconds: float | None
) -> tuple[EvaluationResult, FailureAnalysis | None]:
    """The score and the analysis share an environment, whose construction may be slow."""
    analysis = None
    with open_evaluator(policy, data.config, data.opponents, count) as evaluator:
        start = time.monotonic()
        result = score_policy(evaluator, count, _SEED)
        if analysis_seconds != 0:
            time_limit = analysis_seconds or max(_MIN_ANALYSIS_SECONDS, time.monotonic() - start)
            with data.omit_on_error("the failure analysis"):
                analysis = analyze_failures(evaluator, result, time_limit)
    if analysis:
        with data.omit_on_error("the worst episodes"):
            add_worst_episodes(analysis, policy, data.opponents)
    return result, analysis


def _create_input(data: ReportData, policy: Policy, result: EvaluationResult) -> ReportInput[Any]:
    scenario = load_scenario(data.config)
    space = scenario.spec.initial_conditions
    conditions = space.sample(result.episodes.size, seed=_SEED, stream=SeedStream.EVALUATION)
    scenario.pin_parameters(conditions, {})
    milestones = data.earlier_policies.items()
    earlier = {key: other for key, other in milestones if other.spaces == policy.spaces}
    return ReportInput(
        data.config, policy, data.updates, data.is_untrained, earlier, conditions, *result
    )


def _create_failure_view(
    data: ReportData, analysis: FailureAnalysis, video: Video | None, hidden_metrics: set[str]
) -> FailureView:
    has_replays = type(load_scenario(data.config)).record_replays is not Scenario.record_replays
    has_renderer = bool(video and video.url)
    return FailureView(analysis, data.run_arguments, has_renderer, has_replays, hidden_metrics)


def _render_scenario_sections(
    data: ReportData, evaluated: ReportInput[Any], context: dict[str, Any]
) -> dict[str, _RenderedSection]:
    sections = {}
    with data.omit_on_error("the scenario's sections"):
        for name, build_section in load_scenario(data.config).get_report_sections().items():
            with data.omit_on_error(f"the section {name}"):
                if section := build_section(evaluated):
                    sections[name] = _render_section(section, context)
    return sections


def _render_section(section: ReportSection, context: dict[str, Any]) -> _RenderedSection:
    rows = zip(*section.table.values(), strict=True)
    html = TEMPLATES.get_template("section.html").render(section=section, rows=rows)
    if section.template:
        template = TEMPLATES.from_string(section.template.read_text(encoding="utf-8"))
        html += template.render(context, **section.context)
    assets = ([*map(read_asset, paths)] for paths in (section.stylesheets, section.scripts))
    return _RenderedSection(section, html.strip(), *assets)
