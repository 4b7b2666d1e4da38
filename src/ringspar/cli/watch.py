"""`ringspar watch`: shows or records a policy's episodes."""

import json
import shlex
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

import typer

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import warn_if_untrained, warn_of_env_changes
from ringspar.cli.isolation import isolate_user_code
from ringspar.core.atomic import open_atomically
from ringspar.errors import RingsparError
from ringspar.runs import open_policy_source

if TYPE_CHECKING:
    from ringspar.config.model import Config
    from ringspar.watch.playback import Playback
    from ringspar.watch.renderer import RenderMode
    from ringspar.watch.screen import Screen
    from ringspar.watch.video import VideoWriter

_MAX_FPS = 60


def watch_episodes(
    run: options.PolicySource,
    video: Annotated[
        Path | None,
        typer.Option("--video", metavar="FILE", help="Record to a .mp4, .webm or .gif file."),
    ] = None,
    side: options.Side = None,
    against: options.Against = None,
    scenario: options.ScenarioOverride = None,
    episodes: Annotated[
        int, options.declare_integer("--episodes", "Each one uses the next seed.")
    ] = 1,
    seed: options.Seed = 0,
    mode: Annotated[
        Literal["human", "rgb_array", "ansi"] | None,
        typer.Option("--mode", help="The render mode. Default: the first that can be used."),
    ] = None,
    assignments: options.Assignments = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Show a run's policy through the environment's own renderer, or record it."""
    from ringspar.evaluation.scoring import check_episode_count
    from ringspar.runs.evaluation import plan_evaluation
    from ringspar.scenarios.sources import parse_assignments
    from ringspar.watch.playback import Playback, open_rendered_evaluator

    check_episode_count(episodes)
    overrides, source = parse_assignments(assignments or ()), open_policy_source(run, coordinator)
    plan = plan_evaluation(
        source, side=side, against=against, scenario=scenario, overrides=overrides
    )
    policy, config, records = plan.policy, plan.config, []
    warn_if_untrained(policy)
    warn_of_env_changes(policy, config)
    path = video and video.absolute()  # a simulator may change the working directory
    with isolate_user_code() as stdout, ExitStack() as cleanup:
        mode = _select_mode(config, run, mode, is_recorded=bool(path))
        output = _open_output(path, mode, config, sys.stderr if as_json else stdout, cleanup)
        context = open_rendered_evaluator(policy, config, plan.opponents, mode)
        evaluator, renderer = cleanup.enter_context(context)
        for episode_seed in range(seed, seed + episodes):
            playback = Playback(evaluator, renderer, episode_seed)
            for seconds, frame in playback.iterate_frames(_MAX_FPS):
                output.add_frame(frame, seconds)
            output.end_episode()
            records.append(_describe_episode(playback))
            if not as_json:
                print(_format_episode(records[-1]), file=stdout)
    if as_json:
        record = {"video": video and str(video), "mode": mode, "episodes": records}
        print(json.dumps(record), file=stdout)
    elif video:
        print(to_single_line(f"wrote {video}"), file=stdout)


def _select_mode(
    config: Config, run: str, requested: RenderMode | None, *, is_recorded: bool
) -> RenderMode:
    from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
    from ringspar.scenarios.registry import load_scenario
    from ringspar.watch.renderer import has_display, list_render_modes

    name, scenario = config.scenario, load_scenario(config)
    if not isinstance(scenario, GymnasiumScenario):
        has_replay = "replay" in scenario.get_report_sections()
        hint = f"; `ringspar report {shlex.quote(run)}` replays its episodes" if has_replay else ""
        raise RingsparError(f"{name} has no Gymnasium or PettingZoo renderer{hint}")
    if not (modes := list_render_modes(config)):
        raise RingsparError(
            f'{name} has no renderer: add "rgb_array" to metadata["render_modes"], accept'
            " render_mode in the constructor, and return an array from render()"
        )
    if requested and requested not in modes:
        raise RingsparError(f"--mode must be {' or '.join(modes)} for {name}, got {requested}")
    for mode in [requested] if requested else modes:
        # The mode "human" may print text, so it needs no display if it is requested.
        can_show = has_display() or mode == "ansi" or requested == "human"
        if mode != "human" if is_recorded else can_show:
            return mode
    if is_recorded:
        raise RingsparError(f"--video needs {name} to render in the mode rgb_array or ansi")
    advice = "pass --video FILE" if "rgb_array" in modes else "if it prints text, pass --mode human"
    raise RingsparError(f"no display to open a window on, since DISPLAY is unset; {advice}")


def _open_output(
    path: Path | None, mode: RenderMode, config: Config, terminal: TextIO, cleanup: ExitStack
) -> VideoWriter | Screen:
    from ringspar.watch.dependencies import require_watch_extra
    from ringspar.watch.screen import Screen

    with require_watch_extra():
        if not path:
            if mode == "rgb_array":
                import pygame  # noqa: F401
            return cleanup.enter_context(closing(Screen(config.scenario, terminal)))
        from ringspar.watch.video import ENCODINGS, VideoWriter

    if (extension := path.suffix.lower().removeprefix(".")) not in ENCODINGS:
        expected = ", ".join(f".{name}" for name in ENCODINGS)
        raise RingsparError(f"--video must end in one of {expected}, got {path.name!r}")
    file = cleanup.enter_context(open_atomically(path))
    return cleanup.enter_context(closing(VideoWriter(file, extension)))


def _describe_episode(playback: Playback) -> dict[str, Any]:
    episode = playback.finish_episode()
    return {
        "seed": playback.seed,
        "options": playback.options,
        "return": float(episode.returns[0]),
        "steps": int(episode.lengths[0]),
        "success": {0: False, 1: True}.get(episode.success[0]),  # NaN is unknown
    }


def _format_episode(record: dict[str, Any]) -> str:
    from ringspar.config.options import format_choice

    text = f"seed {record['seed']}: return {record['return']:.5g} in {record['steps']:,} steps"
    if record["success"] is not None:
        text += ", success" if record["success"] else ", failure"
    values = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={format_choice(value)}"
        for name, value in record["options"].items()
    ]
    return to_single_line(text + (f" ({', '.join(values)})" if values else ""))
