"""What the page displays: widths, color schemes, the keyboard, and marks on the figures."""

import numpy as np
import pytest

from ringspar.config.league import Opponent
from ringspar.core.score_text import format_number
from ringspar.evaluation.analysis import failures
from ringspar.evaluation.sweep.results import Axis
from ringspar.game.doctrine import NEAREST_FIRST
from ringspar.league.table import LeagueTable, PastAgent
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv
from ringspar.runs.sweeps import save_sweep
from ringspar.status import CurvePoint, ScoreStatus
from tests.support.browser_checks import find_layout_faults, list_tab_stops, wait_until_drawn
from tests.support.reports import (
    create_run_directory,
    read_body,
    read_figures,
    sweep_run,
    write_report,
)
from tests.support.weak_spot_env import OPTIONS, SCENARIO

# Each change of scheme renders the figures again, and each change of width resizes them.
VIEWS = (320, "light"), (320, "dark"), (1200, "dark"), (1200, "light")
LIST_CENTERS = "nodes => nodes.map(n => n.getBoundingClientRect()).map(b => b.x + b.width / 2)"
RECORD_CANVAS_TEXT = """() => {
  const prototype = CanvasRenderingContext2D.prototype, { fillText } = prototype;
  window.drawnTexts = [];
  prototype.fillText = function (text, x, y) {
    const half = this.measureText(text).width / 2;
    const isInside = x - half >= -0.01 && x + half <= this.canvas.clientWidth + 0.01;
    drawnTexts.push({ text: String(text), color: this.fillStyle, isInside });
    fillText.call(this, text, x, y);
  };
}"""


def iterate_views(page):
    for width, scheme in VIEWS:
        page.set_viewport_size({"width": width, "height": 640})
        page.emulate_media(color_scheme=scheme)
        wait_until_drawn(page)
        yield width, scheme


def write_curve(directory):
    curve = [
        CurvePoint("worker", index, index, 100 * index, ScoreStatus(4 * index, index, 0.5, 0.5))
        for index in range(1, 5)
    ]
    directory.write_file(files.CURVE, format_curve_csv(curve))


def test_gymnasium_report_in_every_view_and_by_keyboard(tmp_path, open_report, monkeypatch):
    monkeypatch.setattr(failures, "_SEARCH_EPISODES", 600)
    env = {"options": {name: OPTIONS[name] for name in ("x", "weather")}, "kwargs": {"scale": 2e4}}
    directory = create_run_directory(tmp_path, SCENARIO.replace(":", ":Rendered"), {"env": env})
    write_curve(directory)
    page = open_report(write_report(directory, 1000), width=320)

    assert set(list_tab_stops(page)) == {"summary", "video"}
    page.press("#failures summary >> nth=0", "Enter")
    for _ in iterate_views(page):
        assert find_layout_faults(page) == []
        assert (
            page.eval_on_selector("#weakest-region p", "node => node.offsetTop + node.offsetHeight")
            < 640
        )
    assert page.locator("#failures details[open] .js-plotly-plot").count() == 2
    assert page.locator("#region-map .heatmaplayer image").count() == 1
    assert page.inner_text("#worst-episodes code >> nth=0").startswith("ringspar watch ")
    assert "e+0" not in page.inner_text("body")
    page.press("video", "Space")
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")


def test_game_report_in_every_view_and_by_keyboard(tmp_path, open_report):
    directory = create_run_directory(tmp_path, "solo", {"game.time_limit": 60})
    save_sweep(directory, sweep_run(directory, "release_range=45e3:117e3:9", "altitude=500,600"))
    table = LeagueTable(
        opponents=[Opponent.create(0, "nearest first", NEAREST_FIRST.model_dump())],
        agents=[PastAgent(round=1, updates=10, episodes=4, wins={0: 3})],
    )
    directory.write_file(files.LEAGUE, table.model_dump_json().encode())
    page = open_report(write_report(directory), width=320)
    page.evaluate(RECORD_CANVAS_TEXT)

    assert list_tab_stops(page) == ["play", "seek", "speed", "episode", "a", "summary"]
    page.press("#settings summary", "Enter")
    for width, scheme in iterate_views(page):
        assert find_layout_faults(page) == []
        assert page.locator(".stacked #opponents").count() == (width == 320)
        texts = page.evaluate("drawnTexts = []; seek.dispatchEvent(new Event('input')); drawnTexts")
        assert all(text["isInside"] for text in texts)
        ship_colors = {text["color"] for text in texts if text["text"] == "◆"}
        assert ship_colors == {"#e6ebf1" if scheme == "dark" else "#1c2733"}
        labels, cells = (
            page.eval_on_selector_all(f"#sweeps {selector} text", LIST_CENTERS)
            for selector in (".xtick", ".heatmap-label")
        )
        assert labels == pytest.approx(cells[:9], abs=3)

    # From above, an aircraft inside the detection range may be hidden, so that is not a zone.
    for selector in ("#from-above .legend", "#above + .legend"):
        assert "hidden while below the horizon" in page.inner_text(selector)
    assert (
        page.locator("#from-above .js-fill").count()
        == 0
        < page.locator("#from-the-side .js-fill").count()
    )


def test_browser_that_forces_dark_pages_gets_the_dark_scheme(tmp_path, open_report):
    directory = create_run_directory(tmp_path, SCENARIO, policy=False)
    page = open_report(write_report(directory), scheme="forced dark")
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(230, 235, 241)"


def test_curve_marks_selected_checkpoint_intervals_and_episode_counts(tmp_path):
    directory = create_run_directory(tmp_path, SCENARIO, best={"updates": 300, "score": None})
    write_curve(directory)
    report = write_report(directory)
    success, returns = read_figures(report)[:2]
    assert "4 to 16 episodes a point" in read_body(report)
    assert [(shape["x0"], shape["label"]["text"]) for shape in returns["layout"]["shapes"]] == [
        (3, "selected")
    ]
    band, line = success["data"]
    assert (band["y"][0], band["y"][-1]) == pytest.approx((0.15, 0.85), abs=0.001)
    assert "4 episodes" in line["text"][0]


def test_sweep_shows_success_and_training_range(tmp_path):
    directory = create_run_directory(tmp_path, SCENARIO, {"env.options": OPTIONS})
    save_sweep(directory, sweep_run(directory, "x=-5,0,10,15", "level=4,5"))
    save_sweep(directory, sweep_run(directory, "x=-5:15:3"))
    report = write_report(directory)
    assert "Success rate by env.options.x and env.options.level" in read_body(report)
    assert "Trained where env.options.x is 0 to 10 and env.options.level is 1 to 4" in read_body(
        report
    )
    shapes = [shape for figure in read_figures(report)[1:] for shape in figure["layout"]["shapes"]]
    extents = sorted([shape[key] for key in ("x0", "x1", "y0", "y1")] for shape in shapes)
    assert extents == [[0, 10, 0, 1]] * 2 + [[0.5, 2.5, -0.5, 0.5]] * 2


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (12133.2, "12,133"),
        (9999.6, "10,000"),
        (-2.5e8, "-250,000,000"),
        (-0.0, "0"),
        (1e20, "1e+20"),
    ],
)
def test_number_has_no_needless_exponent(value, expected):
    assert format_number(value) == expected


def test_axis_labels_are_short_and_distinct():
    assert Axis(name="x", values=tuple(np.linspace(100, 250, 12).tolist())).labels[5] == "168"
    assert Axis(name="x", values=(1.0001, 1.0002)).labels == ["1.0001", "1.0002"]


@pytest.mark.parametrize("content", [None, "", "nonsense", '{"format": 1}'])
@pytest.mark.parametrize("name", [files.POLICY, files.CURVE, files.STATUS])
def test_missing_or_corrupt_file_is_named(tmp_path, name, content):
    score = {"mean_return": 3, "episodes": 4}
    state = {"best": {"updates": 300, "score": score}, "latest_score": score}
    directory = create_run_directory(tmp_path, SCENARIO, **state)  # its policy has no provenance
    write_curve(directory)
    save_sweep(directory, sweep_run(directory, "scale=1", episodes=1))
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_text(content)
    body = read_body(write_report(directory))
    [warning] = [line for line in body.splitlines() if "Without " in line]
    assert str(tmp_path / name) in warning and ("is missing" in warning) == (content is None)
    for text in ("policy has changed", "No replica has been", "untrained", "Interrupted"):
        assert text not in body
