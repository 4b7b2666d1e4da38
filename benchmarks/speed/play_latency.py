"""Measures the time from a key press to the displayed frame that shows it, in `ringspar play`.

Headless Chromium plays on loopback, against untrained policies. It exits 1 if a game's 95th
percentile misses the target.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

TARGET_P95_MS = 50
# Records each latency: from the event's timestamp until after the rendering update in which the
# probe's value first differs.
_INSTALL_TIMER = """probe => {
  const readProbe = {
    order: () => document.querySelector("#controls [aria-pressed=true]").textContent,
    corner: () => frame.getContext("2d").getImageData(4, 4, 1, 1).data[0] > 127,
    move: () => window.drawCount,
  }[probe];
  const { drawImage } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.drawImage = function (image, ...position) {
    drawImage.call(this, image, ...position);
    window.drawCount = (window.drawCount ?? 0) + 1;
  };
  window.startTimer = () => {
    const before = readProbe();
    window.latency = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
      const pollProbe = () => readProbe() === before
        ? requestAnimationFrame(pollProbe)
        : setTimeout(() => resolve(performance.now() - timeStamp));
      requestAnimationFrame(pollProbe);
    }, { once: true }));
  };
}"""


class MarkedPendulum(PendulumEnv):
    """Its frames, 500 by 500 at 30 per second, have a black corner while the torque is positive."""

    def render(self) -> Any:
        frame = np.array(super().render())
        frame[:16, :16] = 0 if (self.last_u or 0) > 0 else 255
        return frame


def measure_key(page: Any, key: str) -> float:
    page.wait_for_timeout(random.uniform(60, 140))  # so that it arrives at any phase of a frame
    page.evaluate("startTimer()")
    page.keyboard.down(key)
    latency = float(page.evaluate("latency"))
    page.keyboard.up(key)
    return latency


def measure_order(page: Any, index: int) -> float:
    if page.get_attribute("body", "data-phase") != "running":
        page.keyboard.press("n")
        page.wait_for_selector("body[data-phase=ready]")
        page.keyboard.press("p")
    is_holding = page.inner_text("#controls [aria-pressed=true]").startswith("Hold")
    return measure_key(page, "f" if is_holding else "h")


def measure_torque(page: Any, index: int) -> float:
    if index == 0:
        page.keyboard.press("p")
    page.wait_for_timeout(60)  # until the release of the last key is displayed
    return measure_key(page, "ArrowRight")


def measure_move(page: Any, index: int) -> float:
    page.wait_for_selector("body[data-phase=waiting], body[data-phase=over]")
    if page.get_attribute("body", "data-phase") == "over":
        page.keyboard.press("n")
        page.wait_for_selector("body[data-phase=waiting]")
    return measure_key(page, random.choice(page.locator("#controls :enabled").all_inner_texts()))


GAMES = {
    "fleet": ("order", measure_order),
    "benchmarks.speed.play_latency:MarkedPendulum": ("corner", measure_torque),
    "classic/connect_four_v3": ("move", measure_move),
}


def main() -> None:
    from tests.support.browser_checks import launch_browser
    from tests.support.play import serve_play
    from tests.support.reports import create_run_directory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presses", type=int, default=60, help="for each game")
    press_count, results = parser.parse_args().presses, {}
    random.seed(0)
    with launch_browser() as browser, tempfile.TemporaryDirectory() as directory:
        for name, (probe, measure_press) in GAMES.items():
            run = create_run_directory(Path(directory, probe), name)
            with serve_play(run.path, "--seed", 0) as url, browser.new_page() as page:
                page.goto(url)
                page.wait_for_selector("body[data-phase]")
                page.evaluate(_INSTALL_TIMER, probe)
                latencies = [measure_press(page, index) for index in range(press_count)]
            values = np.percentile(latencies, [50, 95, 100]).round(1).tolist()
            results[name] = dict(zip(("p50_ms", "p95_ms", "max_ms"), values, strict=True))
            print(json.dumps({"game": name} | results[name]), flush=True)
    sys.exit(any(result["p95_ms"] >= TARGET_P95_MS for result in results.values()))


if __name__ == "__main__":
    main()
