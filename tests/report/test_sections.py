"""Named metrics and a scenario's sections, in the browser."""

import gymnasium
import numpy as np
import plotly.graph_objects as go
import pytest

from ringspar.config.league import Opponent
from ringspar.league.table import LeagueTable, PastAgent
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.report_sections import ReportSection
from ringspar.status import CurvePoint, ScoreStatus
from tests.support.reports import create_run_directory, read_body, read_section_ids, write_report
from tests.support.toy_envs import Counter, get_toy_id

MARKUP = "<img src=x></script><a href>{{7*7}}</a>"


class MetricCounter(Counter):
    """The metric at index i is i. Only episodes with an even seed report the first."""

    def __init__(self, names):
        super().__init__()
        self.names = names

    def step(self, action):
        *result, info = super().step(action)
        metrics = [(name, index) for index, name in enumerate(self.names)]
        return *result, info | {"metrics": dict(metrics[self.seed % 2 :])}


gymnasium.register("MetricCounter-v0", MetricCounter)


@pytest.mark.parametrize("count", [1, 3, 20])
def test_each_metric_has_tile_and_curve(tmp_path, open_report, count):
    names = [MARKUP, *(f"metric_{index:02}" for index in range(1, count))]
    settings = {
        "env": {"kwargs": {"names": names}},
        "metrics": {MARKUP: {"aggregate": "median", "direction": "minimize"}},
        "target": {MARKUP: 0.5},
    }
    directory = create_run_directory(tmp_path, "MetricCounter-v0", settings)
    scores = [ScoreStatus(4, 1.0, 0.1, None, dict.fromkeys(names[n % 2 :], n)) for n in range(5)]
    curve = [CurvePoint("worker", n, n, n, score) for n, score in enumerate(scores)]
    directory.write_file(files.CURVE, format_curve_csv(curve))
    page = open_report(write_report(directory), width=360)

    first, *others = page.locator(".tile").all_inner_texts()[3:]
    assert first.splitlines() == [MARKUP, "0", "median over 50 of 100 episodes; lower is better"]
    assert others == [f"Metric {index:02}\n{index}\nmean" for index in range(1, count)]
    assert f"Met: {MARKUP} of at most 0.5" in page.inner_text(".badges")
    assert page.locator("#learning .js-plotly-plot").count() == 1 + count
    figure = page.locator("#learning figure", has_text=MARKUP)
    assert figure.locator(".point").count() == 3
    assert figure.locator(".shape-group").text_content() == "target"
    assert page.locator("img, a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_unreported_metric_fails_its_target(tmp_path):
    settings = {"metrics": {"fuel": {"direction": "maximize"}}, "target": {"fuel": -1}}
    body = read_body(write_report(create_run_directory(tmp_path, get_toy_id("Counter"), settings)))
    assert "Not met: fuel of at least -1" in body and "no episode reported it" in body


@pytest.fixture
def write_with_sections(tmp_path, monkeypatch):
    def write(**builders):
        monkeypatch.setattr(GymnasiumScenario, "get_report_sections", lambda _: builders)
        return write_report(create_run_directory(tmp_path / "run", get_toy_id("Counter")))

    return write


def test_section_escapes_text_and_runs_its_scripts(write_with_sections, tmp_path, open_report):
    template, stylesheet, script = (tmp_path / f"own.{kind}" for kind in ("html", "css", "js"))
    template.write_text(
        '{% from "macros.html" import plot %}<output>{{ text }} {{ score.episodes }}</output>'
    )
    stylesheet.write_text("output { color: rgb(1, 2, 3) }")
    script.write_bytes(b"window.runCount =\r\n (window.runCount ?? 0) + 1")

    def build_plain(data):
        assert data.episodes.success.tolist() == (1 - data.initial_conditions.seeds % 2).tolist()
        figures = {
            MARKUP: go.Figure(go.Scatter(y=data.episodes.returns[:5])),
            "dict": {"data": [{"y": np.array([1, np.nan, 2]), "mode": "markers"}]},
        }
        return ReportSection(MARKUP, MARKUP, figures, {MARKUP: [MARKUP, np.float64(1 / 3)]})

    assets = {"template": template, "stylesheets": [stylesheet], "scripts": [script]}
    custom = ReportSection("Custom", position="top", context={"text": MARKUP}, **assets)
    report = write_with_sections(plain=build_plain, one=lambda _: custom, two=lambda _: custom)
    assert read_section_ids(report)[:4] == ["one", "two", "learning", "plain"]
    page = open_report(report)
    for selector in ("h2", "p", "figcaption", "th", "td"):
        assert page.inner_text(f"#plain {selector}").strip() == MARKUP
    assert page.locator("#plain td").last.inner_text() == "0.3333"
    assert page.locator("#plain .point").count() == 5 + 2
    assert page.inner_text("output") == f"{MARKUP} 100"
    assert page.eval_on_selector("output", "node => getComputedStyle(node).color") == "rgb(1, 2, 3)"
    assert page.evaluate("window.runCount") == 1
    assert page.locator("img, a").count() == 0


@pytest.mark.parametrize(
    ("build_section", "message"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: ReportSection("", figures={"": {"data": object()}}), "not JSON serializable"),
        (lambda _: ReportSection("", table={"a": [1], "b": []}), "ValueError"),
        (lambda _: ReportSection("", "text", position="left"), "position must be"),
    ],
)
def test_failing_section_is_omitted_with_warning(write_with_sections, build_section, message):
    report = write_with_sections(broken=build_section, next=lambda _: ReportSection("Next", "text"))
    assert read_section_ids(report) == ["learning", "next", "returns", "sweeps", "settings"]
    assert "Without the section broken: " in read_body(report) and message in read_body(report)


def test_league_shows_any_opponent_parameters(tmp_path, open_report):
    directory = create_run_directory(tmp_path, get_toy_id("Counter"))
    table = LeagueTable(
        opponents=[Opponent.create(0, MARKUP, {"speed": 1.5, MARKUP: 2000})],
        agents=[PastAgent(round=1, updates=10, episodes=4, wins={0: 3})],
    )
    directory.write_file(files.LEAGUE, table.model_dump_json().encode())
    page = open_report(write_report(directory))
    assert page.locator("#opponents thead th").all_inner_texts()[:2] == ["speed", MARKUP]
    assert page.locator("#opponents tbody td").all_inner_texts() == ["1.5", "2,000", "75%", "100%"]
    assert page.text_content("#league .ytick") == MARKUP
