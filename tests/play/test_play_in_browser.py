"""Whole games in headless Chromium, against the real command."""

from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from ringspar.game.spaces import FIRST_TARGET_CHOICE
from ringspar.play.frame_encoder import FrameEncoder
from ringspar.play.page import ASSETS
from ringspar.recordings.directory import load_recordings
from tests.support.browser_checks import find_layout_faults, launch_browser
from tests.support.play import RACE, VISIBLE_FLEET, serve_play
from tests.support.playable_games import GOAL
from tests.support.proxy import Proxy
from tests.support.reports import create_run_directory

TIMEOUT_MILLISECONDS = 60_000
MARKUP = "<img src=x onerror=alert(1)>"
HAS_POSITION = """position =>
  document.getElementById("frame").getContext("2d").getImageData(0, 0, 1, 1).data[0] === position"""
HAS_REPLY = """count => document.body.dataset.phase === "over" ||
  (count && document.querySelectorAll("#controls button:enabled").length === count)"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """The test fails if a script fails, or a page requests anything from another server."""
    context, hosts, urls, errors = browser.new_context(), {""}, [], []
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    context.on("request", lambda request: urls.append(request.url))
    context.on("weberror", lambda error: errors.append(str(error.error)))
    context.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))

    def open_page(url, width=1200, scheme="light"):
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        hosts.add(urlsplit(url).netloc)
        page.goto(url)
        page.wait_for_selector("body[data-phase]")
        return page

    yield open_page
    context.close()
    assert [error for error in errors if not error.startswith("WebSocket connection")] == []
    assert {urlsplit(url).netloc for url in urls} <= hosts


@pytest.fixture(scope="module")
def race_run(tmp_path_factory):
    controls = [
        {"label": MARKUP, "keys": ["ArrowRight"], "action": 1},
        {"label": "Jump", "keys": ["Space"], "action": 2},
    ]
    path = tmp_path_factory.mktemp("race") / "run"
    return create_run_directory(path, RACE, {"play.controls": controls}).path


def wait_for_phase(page, *phases):
    selector = ", ".join(f"body[data-phase={phase}]" for phase in phases)
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    return page.get_attribute("body", "data-phase")


def get_button(page, name):
    return page.get_by_role("button", name=name)


def run_one_step(page, position):
    """A tap during a pause applies for exactly one step, however slow the browser is."""
    wait_for_phase(page, "ready", "paused")
    page.wait_for_function(HAS_POSITION, arg=position)
    for key in ("ArrowRight", "p"):
        page.keyboard.press(key)
    page.wait_for_function(HAS_POSITION, arg=position + 1)


def test_built_in_game_by_keyboard_and_by_pointer(open_page, tmp_path):
    run = create_run_directory(tmp_path / "run", "fleet", VISIBLE_FLEET).path
    with serve_play(run, "--seed", 0) as url:
        page = open_page(url, 320, "dark")
        assert page.request.get(url.replace("/?", "/replay?")).status == 404
        page.select_option("#speed", "30")
        for key in "1p":
            page.keyboard.press(key)
        wait_for_phase(page, "over")
        assert page.inner_text("#phase").startswith("You won")  # at the time limit
        assert "fired" in page.inner_text("#picture")
        replay = page.frame_locator("#replay")
        replay.locator("#seek").fill("24")
        expect(replay.locator("#status")).to_contain_text("launches: 1")
        assert find_layout_faults(page) == []

        page.emulate_media(color_scheme="light")
        page.set_viewport_size({"width": 1200, "height": 800})
        get_button(page, "New game").click()
        wait_for_phase(page, "ready")
        assert page.locator("#replay").is_hidden() and find_layout_faults(page) == []
        side_view = page.locator("#view canvas").last
        side_view.click(position={"x": 0.94 * side_view.bounding_box()["width"], "y": 30})
        expect(page.locator("#controls [aria-pressed=true]")).to_contain_text("Track")
        get_button(page, "Hold fire").click()
        get_button(page, "Start").click()
        wait_for_phase(page, "over")
        assert "fired" not in page.inner_text("#picture")
    (recording,) = load_recordings(run / "recordings")
    assert (recording.side, recording.game_count) == ("defence", 2)
    assert max(item.actions.max() for item in recording.trajectories) >= FIRST_TARGET_CHOICE


def test_real_time_game_by_keyboard_and_by_pointer(open_page, race_run, tmp_path):
    with serve_play(race_run, "--recordings", tmp_path) as url:
        page = open_page(url, 320)
        assert page.locator("img").count() == 0 and find_layout_faults(page) == []
        assert get_button(page, "Jump").is_disabled()
        run_one_step(page, 0)
        page.keyboard.down("Space")
        wait_for_phase(page, "over")
        page.keyboard.up("Space")
        page.wait_for_function(HAS_POSITION, arg=5)

        get_button(page, "New game").click()
        get_button(page, "Start").click()
        get_button(page, MARKUP).hover()
        page.mouse.down()
        page.wait_for_function(HAS_POSITION, arg=GOAL)
        page.mouse.up()
        assert page.inner_text("#score").endswith("won 2, drew 0, lost 0")
    (recording,) = load_recordings(tmp_path)
    assert (recording.side, recording.game_count) == ("runner", 2)


def test_turn_based_game_by_keyboard_and_by_pointer(open_page, tmp_path):
    run = create_run_directory(tmp_path / "run", "classic/tictactoe_v3").path
    with serve_play(run, "--set", "play.columns=3") as url:
        page = open_page(url, 320, "dark")
        assert page.locator("#pause").is_hidden()
        enabled = page.locator("#controls button:enabled")
        for make_move in (
            lambda: page.keyboard.press(enabled.first.inner_text()),
            enabled.first.click,
        ):
            wait_for_phase(page, "waiting")
            assert find_layout_faults(page) == []
            for free_count in (8, 6, 4, 2):  # the agent moves first
                assert enabled.count() == free_count
                make_move()
                page.wait_for_function(HAS_REPLY, arg=free_count - 2)
                if page.get_attribute("body", "data-phase") == "over":
                    break
            assert page.inner_text("#phase").startswith(("You won", "You lost", "Draw"))
            page.keyboard.press("n")
    (recording,) = load_recordings(run / "recordings")
    assert (recording.side, recording.game_count) == ("player_2", 2)


def test_game_survives_reload_second_tab_and_lost_connection(open_page, race_run, tmp_path):
    with (
        serve_play(race_run, "--recordings", tmp_path) as url,
        closing(Proxy("127.0.0.1:0", urlsplit(url).netloc)) as proxy,
    ):
        page = open_page(url.replace(urlsplit(url).netloc, proxy.address))
        run_one_step(page, 0)
        page.reload()
        run_one_step(page, 1)

        second_page = open_page(url)
        wait_for_phase(page, "replaced")
        assert get_button(page, "New game").is_disabled()
        run_one_step(second_page, 2)
        get_button(page, "Play here").click()
        wait_for_phase(second_page, "replaced")
        get_button(page, "Resume").click()
        wait_for_phase(page, "running")

        proxy.block()
        wait_for_phase(page, "disconnected")
        assert "connection is lost" in page.inner_text("#notice")
        proxy.unblock()
        run_one_step(page, 3)
        assert page.inner_text("#phase").startswith("You won")
        assert page.inner_text("#score").startswith("Game 1 ")


@pytest.mark.parametrize("has_image_decoder", [True, False])
def test_patch_is_drawn_after_the_image_that_precedes_it(browser, tmp_path, has_image_decoder):
    encoder, pixels = FrameEncoder(), np.full((301, 403, 3), (200, 40, 90), np.uint8)
    frames = [encoder.encode_frame(pixels)]
    pixels[10:20, 30:50] = 1, 2, 3
    frames.append(encoder.encode_frame(pixels))
    (path := tmp_path / "page.html").write_text("<body>")
    with browser.new_page() as page:
        page.goto(path.as_uri())
        page.add_script_tag(path=ASSETS / "rendered_view.js")
        page.evaluate(f"{has_image_decoder:d} || delete window.ImageDecoder")
        size, patch_pixel, image_pixel = page.evaluate(
            """async frames => {
              const drawView = createView(document.body);
              await Promise.all(frames.map(frame => drawView({ frame })));
              const readPixel = (x, y) => [...frame.getContext("2d").getImageData(x, y, 1, 1).data];
              return [[frame.height, frame.width], readPixel(49, 19), readPixel(402, 300)];
            }""",
            frames,
        )
    assert (size, patch_pixel) == ([301, 403], [1, 2, 3, 255])
    assert image_pixel == pytest.approx([200, 40, 90, 255], abs=3)
