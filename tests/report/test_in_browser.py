"""The report in headless Chromium. `open_report` checks for requests and console errors."""

from ringspar.evaluation.scoring import evaluate_policy
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv, read_curve
from ringspar.runs.sweeps import save_sweep
from ringspar.status import CurvePoint, ScoreStatus
from tests.support.reports import create_run_directory, sweep_run, write_report
from tests.support.toy_envs import get_toy_id
from tests.support.waiting import wait_until

MARKUP = '</script><img src=x onerror="window.injected=1"><a href="#x">link</a> %{x} {{7*7}} &lt;'


def capture_canvases(page):
    return page.evaluate("['above', 'side'].map(id => document.getElementById(id).toDataURL())")


def get_replay_time(page):
    return float(page.input_value("#seek"))


def test_trained_run_renders_score_curves_and_replay(trained_run, open_report):
    sweep = sweep_run(trained_run, "release_range=1,9e4", "interceptor_speed=1e3,1e4")
    save_sweep(trained_run, sweep)
    page = open_report(write_report(trained_run))

    score = evaluate_policy(
        trained_run.load_policy(), trained_run.config, episode_count=1000, seed=0
    )
    assert f"wins {100 * score.success_rate:g}% of 1,000" in page.inner_text("h1")
    assert f"95% interval {score.success_interval[0]:.1%}".replace(".0%", "%") in page.inner_text(
        ".tiles"
    )
    assert "Reached its target" in page.inner_text(".badges")
    medians = page.locator("#exposure-summary tr", has_text="Median").inner_text().split()
    assert medians == ["Median", f"{score.exposure_ratio:.3f}", "0.770"]
    assert page.locator("#flights tbody tr").count() == 14
    workers = {point.worker_id for point in read_curve(trained_run.path / files.CURVE)}
    assert page.locator("#learning .plot").first.locator(".trace:has(.point)").count() == len(
        workers
    )
    for section in ("#from-above", "#from-the-side"):
        first, *_, last = page.locator(f"{section} figcaption").all_inner_texts()
        assert first.startswith("After") and last.startswith("Result")
    assert page.locator(".plot").count() == page.locator(".plot.js-plotly-plot").count() >= 9
    rates = {f"{cell.success_rate.value:.0%}" for cell in sweep.cells if not cell.impossible}
    assert len(rates) == 2
    assert rates <= set(page.locator("#sweeps .heatmap-label").all_text_contents())

    initial = capture_canvases(page)
    page.click("#play")
    wait_until(lambda: get_replay_time(page) > 10, "the replay to play")
    page.click("#play")
    paused_at, paused = get_replay_time(page), capture_canvases(page)
    assert all(before != after for before, after in zip(initial, paused, strict=True))
    page.wait_for_timeout(200)
    assert (get_replay_time(page), capture_canvases(page)) == (paused_at, paused)

    page.click("#seek")  # at its center
    assert get_replay_time(page) != paused_at and capture_canvases(page) != paused
    page.press("#seek", "End")
    assert "destroyed" in page.inner_text("#status")
    assert "weapon released" in page.inner_text("#status")
    page.press("#seek", "Home")
    assert capture_canvases(page) == initial

    page.press("#episode", "ArrowDown")
    assert capture_canvases(page) != initial

    # After Back, a browser may restore the menu once the page's scripts have run.
    open_report.opened_urls.append(page.url)
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-drawn]")
    is_first_selected = page.eval_on_selector("#episode", "select => select.selectedIndex") == 0
    assert (capture_canvases(page) == initial) == is_first_selected


def test_untrained_pair_renders_timeline_and_losses_at_360_px(tmp_path, open_report):
    # With this horizon, every aircraft is detected from its first tick.
    settings = {"game": {"horizon_factor": 1e5, "start_range": [60e3, 70e3]}}
    page = open_report(write_report(create_run_directory(tmp_path, "pair", settings)), width=360)

    assert "untrained agent wins 0% of 1,000" in page.inner_text("h1")
    legend = page.locator("#teamwork .legendtext").all_text_contents()
    assert {"aircraft 1", "aircraft 2", "detected", "interceptor launched at it"} <= set(legend)
    counts = page.locator("#losses .count").all_inner_texts()
    assert sum(int(count.replace(",", "")) for count in counts) == 1000
    page.select_option("#episode", label=page.locator("option", has_text="shot down").inner_text())
    page.press("#seek", "End")
    assert "outcome: shot down" in page.inner_text("#status")
    page.click("summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_is_escaped_and_csp_blocks_other_scripts(tmp_path, open_report):
    settings = {"env": {"kwargs": {"fault": MARKUP}}}
    state = {"state": "failed", "error": MARKUP, "warnings": [MARKUP], "run_id": MARKUP}
    directory = create_run_directory(tmp_path, get_toy_id("Faulty"), settings, **state)
    score = ScoreStatus(8, 1.0, 0.1, None)
    directory.write_file(files.CURVE, format_curve_csv([CurvePoint(MARKUP, 1.0, 10, 1, score)]))
    save_sweep(directory, sweep_run(directory, "fault=<b>a</b>,b", "env.options.<a href>c</a>=1,2"))
    page = open_report(write_report(directory))

    assert page.inner_text("#error") == MARKUP
    assert page.inner_text("#learning .legend") == MARKUP
    assert MARKUP in page.text_content("#settings")
    assert page.text_content("#sweeps .xtick") == "<b>a</b>"
    assert page.text_content("#sweeps .ytitle") == "env.options.<a href>c</a>"
    plot = page.locator("#learning .plot")
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])")
    assert MARKUP in plot.locator(".hovertext").text_content()
    assert page.locator("img, a").count() == 0
    assert page.evaluate("window.injected") is None

    assert open_report.console_messages == []
    script = "Object.assign(document.createElement('script'), {text: 'window.injected = 1'})"
    page.evaluate(f"document.body.append({script})")
    assert page.evaluate("window.injected") is None
    assert page.evaluate("fetch('data:,').then(() => 'fetched', () => 'refused')") == "refused"
    page.close()
    assert all("Content Security Policy" in message for message in open_report.console_messages)
    open_report.console_messages.clear()
