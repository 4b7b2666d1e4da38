"""What the server of `ringspar play` accepts and rejects, and the command's errors."""

import asyncio
import signal
import socket
from urllib.parse import urlsplit

import aiohttp
import pytest

from ringspar.recordings.directory import load_recordings
from ringspar.runs.directory import POLICY
from tests.support.local_run import run_ringspar
from tests.support.play import RACE, serve_play
from tests.support.playable_games import RUN
from tests.support.reports import create_run_directory


@pytest.fixture(scope="module")
def run_path(tmp_path_factory):
    return create_run_directory(tmp_path_factory.mktemp("race") / "run", RACE).path


@pytest.fixture(scope="module")
def url(run_path):
    with serve_play(run_path) as url:
        yield url


def fetch_status(url, path="/", **headers):
    async def send_request():
        async with aiohttp.request(
            "GET", url.replace("/?", f"{path}?"), headers=headers
        ) as response:
            return response.status

    return asyncio.run(send_request())


@pytest.mark.parametrize("path", ["/", "/socket", "/replay"])
def test_request_needs_token_host_and_origin(url, path):
    address, unsigned = urlsplit(url).netloc, url.partition("token=")[0]
    assert address.startswith("127.0.0.1:")
    assert fetch_status(url, path, Origin=f"http://{address}") != 403
    assert fetch_status(url, path, Host="localhost:1") != 403  # through a tunnel
    for other_url in (unsigned, f"{unsigned}token=", f"{unsigned}token=é", url[:-1], f"{url}0"):
        assert fetch_status(other_url, path) == 403
    for host in ("game.example", "localhost.example:80", "127.0.0.1:80@game.example", ""):
        assert fetch_status(url, path, Host=host) == 403
    for origin in ("null", "http://game.example", "http://127.0.0.1:1", f"https://{address}"):
        assert fetch_status(url, path, Origin=origin) == 403


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[", 1008),
        ('{"type": "press", "control": 3}', 1008),
        ('{"type": "speed", "speed": 1e9}', 1008),
        ('{"type": "level", "level": "../x"}', 1008),
        pytest.param(" " * 2000, 1009, id="oversized"),
    ],
)
def test_invalid_message_closes_only_its_connection(url, text, code):
    async def send_text():
        async with (
            aiohttp.ClientSession() as client,
            client.ws_connect(url.replace("/?", "/socket?")) as connection,
        ):
            assert (await connection.receive_json())["phase"] == "ready"
            await connection.send_str(text)
            return (await connection.receive()).data

    assert asyncio.run(send_text()) == code
    assert fetch_status(url) == 200


@pytest.mark.skipif(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN, reason="under nohup")
def test_sighup_saves_the_unfinished_game(run_path, tmp_path):
    async def play_steps(url):
        async with (
            aiohttp.ClientSession() as client,
            client.ws_connect(url.replace("/?", "/socket?")) as connection,
        ):
            first_frame = (await connection.receive_json())["frame"]
            await connection.send_json({"type": "resume"})
            await connection.send_json({"type": "press", "control": RUN})
            await connection.send_json({"type": "release", "control": RUN})
            while (await connection.receive_json())["frame"] in (first_frame, None):
                pass

    with serve_play(run_path, "--recordings", tmp_path, stop_signal=signal.SIGHUP) as url:
        asyncio.run(play_steps(url))
    (recording,) = load_recordings(tmp_path)
    assert recording.game_count == 1 and not recording.trajectories[0].terminated


def test_errors_are_one_line(run_path, tmp_path):
    unrendered_run = create_run_directory(tmp_path / "run", "tests.support.toy_games:Brawl").path
    with socket.create_server(("127.0.0.1", 0)) as listener:
        used_address = f"127.0.0.1:{listener.getsockname()[1]}"
        for arguments, expected in [
            ((run_path, "--listen", "game.invalid:0"), "must be a loopback address"),
            ((run_path, "--listen", used_address), f"cannot listen on {used_address}"),
            ((run_path, "--recordings", run_path / POLICY / "games"), "not a writable directory"),
            ((run_path, "--side", "referee"), "expected timer or runner"),
            ((run_path, "--set", "play.idle_action=7"), "play.idle_action: expected action to be"),
            ((run_path / POLICY, "--scenario", RACE, "--adaptive"), "levels need a run"),
            ((unrendered_run,), '"rgb_array" or "ansi"'),
        ]:
            completed = run_ringspar("play", *arguments)
            assert (completed.returncode, completed.stdout) == (1, ""), completed.stderr
            assert expected in completed.stderr.splitlines()[-1]
            assert "Traceback" not in completed.stderr
