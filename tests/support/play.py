"""Runs `ringspar play` as a subprocess."""

import json
import signal
import subprocess
from contextlib import contextmanager

from tests.support.local_run import RINGSPAR, TIMEOUT_SECONDS, build_environment
from tests.support.preload import get_python

RACE = "tests.support.playable_games:Race"
# Four aircraft that are above the horizon from the start, and far from any other limit.
VISIBLE_FLEET = {
    "game.time_limit": 24,
    "game.start_altitude": [6000, 6000],
    "game.start_range": [85_000, 85_000],
}


@contextmanager
def serve_play(*arguments, stop_signal=signal.SIGTERM):
    """Yields the URL. The command must print nothing else, and exit cleanly on the signal."""
    command = [get_python(), *RINGSPAR[1:], "play", *map(str, arguments)]
    with subprocess.Popen(command, env=build_environment(), stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(stop_signal)
        assert (process.stdout.read(), process.wait(TIMEOUT_SECONDS)) == (b"", 0)
