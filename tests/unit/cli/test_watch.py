"""`ringspar watch`, and the clip that the report embeds."""

import io
import json
import sys
from contextlib import closing
from dataclasses import replace

import av
import numpy as np
import pytest

from ringspar.runs import directory as files
from ringspar.scenarios.registry import make_env
from ringspar.watch.clip import record_clip
from ringspar.watch.text_frames import TextRasterizer
from tests.support.policies import make_random_policy
from tests.support.rendered_envs import Slider
from tests.support.reports import create_run_directory

SLIDER = "tests.support.rendered_envs:Slider"


@pytest.fixture(autouse=True)
def remove_display(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("ringspar.watch.screen._END_SECONDS", 0)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def create_run(tmp_path):
    return lambda scenario=SLIDER, **kwargs: create_run_directory(
        tmp_path / "run", scenario, {"env.kwargs": kwargs}
    )


@pytest.fixture
def run_json(run_line):
    def run_json(line):
        code, output, errors = run_line(f"{line} --json")
        assert code == 0, errors
        return json.loads(output)

    return run_json


def decode_video(source):
    with av.open(source) as container:
        return [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]


@pytest.mark.parametrize("extension", ["webm", "MP4", "gif"])
def test_video_has_every_state_at_the_frame_rate(create_run, run_json, extension):
    create_run()
    run_json(f"watch run --episodes 2 --video out.{extension}")
    times, frames = zip(*decode_video(f"out.{extension}"), strict=True)
    columns = [frame.mean((0, 2)).argmax() * 11 // frame.shape[1] for frame in frames]
    assert columns == [*range(11), 10] * 2
    assert times[:12] == pytest.approx([*np.arange(11) / 10, 2], abs=0.011)


@pytest.mark.parametrize(
    ("scenario", "flags"),
    [
        (SLIDER, "--set env.options.a=[0,1] --set env.options.b.int=[1,9]"),
        ("classic/tictactoe_v3", "--against random"),
        ("classic/tictactoe_v3", "--against random --side player_2"),
    ],
)
def test_each_episode_equals_the_evaluation_of_its_seed(create_run, run_json, scenario, flags):
    directory = create_run(scenario)
    if scenario == SLIDER:
        with closing(make_env(directory.config, 1)) as env:
            policy = make_random_policy(env.spaces)
        size = replace(policy, is_stochastic=True).spec.actor.size
        policy = replace(policy, is_stochastic=True, weights=np.resize(policy.weights, size))
        directory.write_file(files.POLICY, policy.to_bytes())
    episodes = run_json(f"watch run {flags} --seed 5 --episodes 2 --video out.mp4")["episodes"]
    assert [episode["seed"] for episode in episodes] == [5, 6]
    for episode in episodes:
        score = run_json(f"evaluate run {flags} --seed {episode['seed']} --episodes 1")
        assert episode["return"] == score["mean_return"]
        assert all(f"{k}={v!r}" in score["metrics"] for k, v in episode["options"].items())


def test_text_is_shown_without_a_display_or_control_sequences(create_run, run_line):
    create_run(modes=["human", "ansi"], length=2)
    code, output, _ = run_line("watch run --set env.options.map=arena")
    *frames, summary = output.splitlines()
    assert code == 0 and "\x1b" not in output and "\x07" not in output
    assert [frame[-6:] for frame in frames] == ["step 0", "step 1", "step 2"]
    assert summary.startswith("seed 0: return") and summary.endswith("success (map=arena)")


def test_text_frames_keep_background_colors():
    pixels = TextRasterizer().draw_text("a\x1b[41m \x1b[0m").astype(int)
    assert (pixels[..., 0] - pixels[..., 1] > 100).any()


def test_own_window_shows_only_the_requested_episode(create_run, run_json, monkeypatch):
    create_run(modes=["rgb_array", "human"], fps=1000)
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setattr(Slider, "window_steps", [])
    assert run_json("watch run")["mode"] == "human"
    assert Slider.window_steps == list(range(1, 11))


def test_frames_get_a_window_if_the_environment_has_none(create_run, run_json, monkeypatch):
    import pygame

    create_run(fps=1000)
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run_json("watch run")
    pixels = pygame.surfarray.array3d(pygame.display.get_surface())
    pygame.display.quit()
    assert pixels[-1].min() == 255 and pixels[0].max() == 0


@pytest.mark.parametrize(
    ("kwargs", "flags", "message"),
    [
        ({}, "", "no display to open a window on, since DISPLAY is unset; pass --video FILE"),
        ({"modes": []}, "--video a.mp4", "has no renderer"),
        ({"modes": ["human"]}, "--video a.mp4", "in the mode rgb_array or ansi"),
        ({}, "--mode ansi", "--mode must be rgb_array"),
        ({}, "--video a.avi", "must end in one of .webm, .mp4, .gif"),
        ({}, "--video missing/a.mp4", "cannot write"),
        ({}, "--video a.mp4 --episodes 0", "--episodes must be from 1"),
        ({"defect": "none"}, "--video a.mp4", "expected a uint8 array"),
        ({"defect": "float"}, "--video a.webm", "of dtype float64"),
        ({"defect": "reset"}, "--video a.gif", "in reset, ValueError: no level"),
        ({"scenario": "solo"}, "--video a.mp4", "`ringspar report run` replays its episodes"),
    ],
)
def test_failure_is_one_line_and_writes_nothing(
    create_run, run_line, tmp_path, kwargs, flags, message
):
    create_run(**kwargs)
    code, _, errors = run_line(f"watch run {flags}")
    assert code == 1 and message in errors and errors.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_missing_package_is_named(create_run, run_line, monkeypatch):
    create_run()
    monkeypatch.delitem(sys.modules, "ringspar.watch.video", raising=False)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "av is missing: pip install av" in run_line("watch run --video a.mp4")[2]


@pytest.mark.parametrize(("length", "seconds", "is_cut"), [(10, 10, False), (99, 20, True)])
def test_clip_is_cut_at_its_limit(create_run, length, seconds, is_cut):
    run = create_run(fps=1, length=length)
    clip = record_clip(run.load_policy(), run.config, seed=0, timeout_seconds=60)
    assert (decode_video(io.BytesIO(clip.data))[-1][0], clip.is_cut) == (seconds + 1, is_cut)


def test_no_clip_without_frames(create_run):
    run = create_run(modes=["human"])
    assert record_clip(run.load_policy(), run.config, seed=0) is None
