"""Takes the README's screenshot of a run's report, in the Chromium on PATH.

ringspar train pair --workers 2 --out runs/pair && ringspar report runs/pair
python benchmarks/report_picture.py runs/pair
"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

from ringspar.runs.directory import REPORT

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH = 1180

# Stops the replay just after the first release.
SEEK_SCRIPT = """() => {
  const [episode] = JSON.parse(document.getElementById("replay-data").textContent).episodes;
  const seek = document.getElementById("seek");
  seek.value = episode.weapons.length ? episode.weapons[0].ticks[0] + 12 : episode.end / 2;
  seek.dispatchEvent(new Event("input"));
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a game run's directory, with its report")
    parser.add_argument("--out", type=Path, default=OUTPUT_PATH)
    arguments = parser.parse_args()
    report, chromium = arguments.run.resolve() / REPORT, shutil.which("chromium")
    if not report.is_file():
        parser.error(f"there is no {report}; `ringspar report {arguments.run}` writes it")
    if not chromium:
        parser.error("chromium is not on PATH; `make tools` installs it")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-drawn]")
        page.evaluate(SEEK_SCRIPT)
        bottom = (
            page.locator("section").nth(1).evaluate("node => node.offsetTop + node.offsetHeight")
        )
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": bottom + 14}
        page.screenshot(path=arguments.out, full_page=True, clip=clip)
    print(f"{arguments.out}: {arguments.out.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
