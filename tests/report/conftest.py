"""A trained run that the tests share, and a browser."""

import shutil
from types import SimpleNamespace

import pytest

from ringspar.runs.directory import RunDirectory
from tests.support.browser_checks import launch_browser
from tests.support.local_run import TIMEOUT_SECONDS, run_ringspar_json


@pytest.fixture(scope="session")
def _trained_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("trained") / "run"
    arguments = "solo", "--workers=2", "--set=target.exposure_ratio=none", "--out", run_directory
    for max_steps in (6000, 10**9):  # the first attempt guarantees an early milestone
        run_ringspar_json("train", *arguments, "--max-steps", max_steps)
    return run_directory


@pytest.fixture
def trained_run(_trained_run, tmp_path):
    """A copy of a `solo` run that has reached 99% success."""
    return RunDirectory(shutil.copytree(_trained_run, tmp_path / "run"))


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_report(browser):
    """The test fails if the page makes any other request, or logs to the console."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(TIMEOUT_SECONDS * 1000)
    log = SimpleNamespace(opened=[], requests=[], console_messages=[])
    context.on("request", lambda request: log.requests.append(request.url))
    context.on("console", lambda message: log.console_messages.append(message.text))
    context.on("weberror", lambda error: log.console_messages.append(str(error.error)))

    def open_page(path, width=1200, scheme="light"):
        page = context.new_page()
        if scheme == "forced dark":
            session = context.new_cdp_session(page)
            session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
        else:
            page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})
        log.opened.append(path.as_uri())
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    open_page.console_messages, open_page.opened_urls = log.console_messages, log.opened
    yield open_page
    context.close()
    assert log.console_messages == []
    assert log.requests == log.opened
