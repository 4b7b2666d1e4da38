"""`ringspar play`: serves a page on which a person plays against a run's policy."""

import json
import os
import secrets
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ringspar.cli import options
from ringspar.cli.formatting import warn_if_untrained, warn_of_env_changes
from ringspar.cli.isolation import isolate_user_code
from ringspar.cli.listening import ANY_LOCAL_PORT
from ringspar.errors import RingsparError
from ringspar.runs import RunDirectory, open_policy_source

_RECORDINGS = "recordings"


def play_games(
    run: options.PolicySource,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="A loopback address; port 0 picks one.")
    ] = ANY_LOCAL_PORT,
    side: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Your side. Default: the one after the run's main side."),
    ] = None,
    is_adaptive: Annotated[
        bool, typer.Option("--adaptive", help="Begin with the level that follows your results.")
    ] = False,
    recordings: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where games are saved. Default: RUN/recordings."),
    ] = None,
    seed: Annotated[
        int | None,
        options.declare_integer("--seed", "Selects the games. Default: random.", metavar="S"),
    ] = None,
    scenario: options.ScenarioOverride = None,
    assignments: options.Assignments = None,
    coordinator: options.Coordinator = None,
) -> None:
    """Play against a run's policy in a browser."""
    if not (find_spec("aiohttp") and find_spec("PIL")):
        raise RingsparError("play needs the extra `play`: pip install aiohttp pillow pygame-ce")
    import asyncio

    from ringspar.play.levels import load_level_menu
    from ringspar.play.page import render_play_page
    from ringspar.play.rendered_view import RenderedView
    from ringspar.play.server import PlayServer, bind_loopback
    from ringspar.play.session import Session
    from ringspar.play.view import PlayView
    from ringspar.runs.evaluation import plan_evaluation, strip_level
    from ringspar.scenarios.registry import load_scenario
    from ringspar.scenarios.sides import describe_sides
    from ringspar.scenarios.sources import parse_assignments

    overrides, source = parse_assignments(assignments or ()), open_policy_source(run, coordinator)
    if recordings is None:
        recordings = (source.path if isinstance(source, RunDirectory) else Path()) / _RECORDINGS
    recordings = recordings.absolute()  # a simulator may change the working directory
    _check_writable(recordings)
    with bind_loopback(listen) as listener, isolate_user_code() as stdout, ExitStack() as cleanup:
        policy, config, _ = plan_evaluation(
            strip_level(source), side=None, against=None, scenario=scenario, overrides=overrides
        )
        warn_if_untrained(policy)
        warn_of_env_changes(policy, config)
        loaded = load_scenario(config)

        def open_view() -> closing[PlayView]:
            return closing(loaded.create_play_view(side) or RenderedView(config, side))

        # Measuring the levels closes instances, which ends a library such as pygame for all.
        with open_view() as view:
            sides = describe_sides(view.env)
        menu = load_level_menu(source, sides, is_adaptive=is_adaptive)
        view = cleanup.enter_context(open_view())
        seed = secrets.randbits(48) if seed is None else seed
        session = Session(view, menu, loaded.spec.initial_conditions, seed, recordings)
        cleanup.callback(session.save_game)
        record = {"side": view.env.name, "recordings": str(recordings)}
        server = PlayServer(session, render_play_page(session, config.scenario))
        asyncio.run(
            server.serve(
                listener, lambda url: print(json.dumps({"url": url} | record), file=stdout)
            )
        )


def _check_writable(directory: Path) -> None:
    """Fail before a game is played. `directory` is absolute, and is created with the first game."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise RingsparError(
            f"cannot save games in {directory}: {existing} is not a writable directory; pass"
            " another --recordings DIR"
        )
