"""The comparison in headless Chromium. `open_report` checks for requests and console errors."""

import pytest

from ringspar.report.comparison.differences import compare_entries
from ringspar.report.comparison.entries import load_entries
from ringspar.report.comparison.page import render_comparison
from tests.support.browser_checks import find_layout_faults, wait_until_drawn
from tests.support.seed_groups import create_scored_run, create_seed_group

MARKUP = "<img src=x onerror=alert(1)> %{x} {{7*7}} &lt; and-a-name-that-is-wider-than-the-screen"
COUNT_DRAWN_TRACES = "plot => plot.data.filter(trace => trace.visible !== false).length"


@pytest.fixture(scope="module")
def comparison_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    failure = {4: {"state": "failed", "error": MARKUP}}
    create_seed_group(directory / "base", [10, 12, 11, 13, 0], states=failure)
    create_seed_group(directory / "better", [30, 33, 31, 32], {"agent.n_step": 3})
    create_scored_run(directory / MARKUP, 20, {"env.kwargs": {"name": MARKUP}})
    for path in directory.rglob("curve.csv"):  # keeps only the return, since each plot is slow
        rows = (line.split(",")[:6] for line in path.read_text().splitlines())
        path.write_text("\n".join(map(",".join, rows)))
    entries = load_entries([str(directory / name) for name in ("base", "better", MARKUP)])
    (directory / "page.html").write_bytes(render_comparison(compare_entries(entries)))
    return directory / "page.html"


@pytest.mark.parametrize("width", [320, 1200])
def test_page_is_legible_and_operable_by_keyboard(comparison_path, open_report, width):
    page = open_report(comparison_path, width)
    assert page.inner_text("h1") == "better is higher than base in mean return"
    assert page.locator(".verdict").all_inner_texts() == ["higher", "not comparable"]
    assert page.locator(".plot").count() == page.locator(".js-plotly-plot").count() == 3
    assert page.locator("#learning label").last.inner_text() == MARKUP
    assert MARKUP in page.inner_text("#differing-settings") and page.locator("img").count() == 0

    plot = page.locator("#learning .plot").first
    assert plot.evaluate(COUNT_DRAWN_TRACES) == 2 * (4 + 2) + 1  # seeds, band and mean
    for selector in ("#method summary", "#learning input"):
        page.keyboard.press("Tab")
        assert page.locator(selector).first.evaluate("node => node.matches(':focus-visible')")
        page.keyboard.press("Space")
    assert plot.evaluate(COUNT_DRAWN_TRACES) == 4 + 2 + 1
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#runs tbody tr:visible").count() == 10
    wait_until_drawn(page)
    assert find_layout_faults(page) == []

    get_line_color = "plot => plot.data.at(-1).line.color"
    light_color = plot.evaluate(get_line_color)
    page.emulate_media(color_scheme="dark")
    wait_until_drawn(page)
    assert plot.evaluate(get_line_color) != light_color
    assert plot.evaluate(COUNT_DRAWN_TRACES) == 4 + 2 + 1  # the first entry stays hidden
    assert find_layout_faults(page) == []
