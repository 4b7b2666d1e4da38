"""Checks of a page's layout, contrast and keyboard access."""

from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.tools import require_tool

_LAYOUT_SCRIPT = Path(__file__).with_name("layout_faults.js").read_text(encoding="utf-8")
_HAS_RESIZED_PLOTS = """() =>
  [...document.querySelectorAll("details[open] .plot, .plot:not(details *)")]
    .every(plot => Math.abs(plot.querySelector("svg")?.clientWidth - plot.clientWidth) <= 1)"""
_DESCRIBE_FOCUS = """() => {
  const node = document.activeElement;
  const hasOutline = getComputedStyle(node).outlineStyle !== "none";
  return node === document.body ? null : [node.id || node.localName, hasOutline];
}"""


@contextmanager
def launch_browser():
    executable = require_tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


def find_layout_faults(page):
    """Text that is cut off or has too little contrast, and anything that scrolls sideways."""
    return page.evaluate(_LAYOUT_SCRIPT)


def wait_until_drawn(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.wait_for_selector("body[data-drawn]")
    page.wait_for_function(_HAS_RESIZED_PLOTS)  # Plotly resizes after a delay


def list_tab_stops(page):
    """The id or tag of each element that Tab reaches in a new page, and shows to have the focus."""
    stops = []
    for _ in range(200):
        page.keyboard.press("Tab")
        if not (focus := page.evaluate(_DESCRIBE_FOCUS)):
            break
        stops += focus[:1] * focus[1]
    return stops
