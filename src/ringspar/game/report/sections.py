"""The builder of each section. Its text is in assets/."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from ringspar.core.score_text import format_percent
from ringspar.game.report import flights
from ringspar.game.report.episode import OUTCOMES
from ringspar.game.report.escapes import compare_escapes
from ringspar.game.report.replay import encode_replays
from ringspar.game.report.rollouts import GameInput, record_rollouts
from ringspar.game.report.timeline import plot_timeline
from ringspar.report.style import Json
from ringspar.scenarios.report_sections import ReportSection, SectionBuilder

_ASSETS = Path(__file__).parent / "assets"
_CITATION = (
    "“The paper” is Zeng et al., “A Data-Driven Modeling Method for Game Adversity Agent”, Journal"
    " of System Simulation 33(12), 2021. The game's constants are invented."
)


def _create_section(name: str, title: str, context: Json, **options: Any) -> ReportSection:
    options |= {"template": _ASSETS / f"{name}.html", "stylesheets": [_ASSETS / "game.css"]}
    return ReportSection(title, context=context, **options)


def _build_header(data: GameInput) -> ReportSection:
    agent = "untrained agent" if data.is_untrained else "agent"
    rate = format_percent(data.score.success_rate or 0)
    title = f"The {agent} wins {rate} of {data.score.episodes:,} fresh games"
    # Both are always 0 without a partner.
    hidden = ("drawn_fire", "drawn_fire_share") if data.config.game.aircraft == 1 else ()
    return _create_section("header", title, {}, position="header", hidden_metrics=hidden)


def _build_replay(data: GameInput) -> ReportSection:
    context = {"replay": encode_replays(record_rollouts(data), data.config.game)}
    scripts = _ASSETS / "views.js", _ASSETS / "player.js"
    return _create_section("replay", "Replay", context, position="top", scripts=scripts)


def _build_teamwork(data: GameInput) -> ReportSection | None:
    if data.config.game.aircraft == 1:
        return None
    samples = record_rollouts(data).samples
    episode = next((sample for sample in samples if len(sample.positions) > 1), samples[0])
    context = {"episode": episode, "figure": plot_timeline(episode)}
    subtitle = "the paper's Fig. 7"
    return _create_section("teamwork", "Drawn fire", context, position="top", subtitle=subtitle)


def _build_flights(data: GameInput, is_top_view: bool) -> ReportSection:
    stages = record_rollouts(data).stages
    extent = flights.compute_extent([episode for stage in stages.values() for episode in stage])
    title, number, plot_view = (
        ("Flights from above", 5, flights.plot_top_view)
        if is_top_view
        else ("Altitude against range", 6, flights.plot_side_view)
    )
    figures = [(name, stage, plot_view(stage, extent)) for name, stage in stages.items()]
    context = {"stages": figures, "is_top_view": is_top_view}
    return _create_section("flights", title, context, subtitle=f"the paper's Fig. {number}")


def _build_escapes(data: GameInput) -> ReportSection:
    context = compare_escapes(data)
    return _create_section("escapes", "Escape margins", context, subtitle="the paper's Table 1")


def _build_losses(data: GameInput) -> ReportSection:
    counts = Counter(name for name in record_rollouts(data).outcomes if name != "success")
    losses = [(*OUTCOMES[name], count) for name, count in counts.most_common()]
    context = {"losses": losses, "total": counts.total()}
    return _create_section("losses", "Why games were lost", context)


SECTION_BUILDERS: dict[str, SectionBuilder] = {
    "header": _build_header,
    "replay": _build_replay,
    "teamwork": _build_teamwork,
    "league": lambda _: _create_section("doctrines", "The league", {}, position="top"),
    "from-above": partial(_build_flights, is_top_view=True),
    "from-the-side": partial(_build_flights, is_top_view=False),
    "escapes": _build_escapes,
    "losses": _build_losses,
    "citation": lambda _: ReportSection("", _CITATION, position="footer"),
}
OMITTED_SECTIONS: dict[str, SectionBuilder] = {
    "omitted": lambda _: ReportSection(
        "Replay and flights",
        "Omitted: they describe aircraft against doctrines, and this score is against other"
        " opponents. `ringspar evaluate --replays` records its episodes.",
    )
}
