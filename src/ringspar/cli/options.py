"""Arguments and options that several commands take."""

from typing import Annotated, Any

import typer

Run = Annotated[
    str, typer.Argument(metavar="RUN", help="A run directory or, with --coordinator, its id.")
]
PolicySource = Annotated[
    str,
    typer.Argument(
        metavar="RUN",
        help="A run directory, a policy file or, with --coordinator, a run id. A run may end in "
        "@best (the default), @latest, @easy, @medium, @hard or @ID, a checkpoint's id.",
    ),
]
FileScenario = Annotated[
    str | None,
    typer.Option("--scenario", metavar="SCENARIO", help="The scenario of a policy file."),
]
Side = Annotated[
    str | None, typer.Option("--side", metavar="NAME", help="Default: the run's main side.")
]
Against = Annotated[
    str | None,
    typer.Option(
        "--against",
        metavar="RUN|MODULE:FUNCTION|random",
        help="Who plays the other sides. Default: the opponents of the run's score.",
    ),
]
ScenarioOverride = Annotated[
    str | None, typer.Option("--scenario", metavar="SCENARIO", help="Use this, not the run's own.")
]
Scenario = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO",
        help="A preset (solo, pair, fleet), a TOML file, a Gymnasium or PettingZoo id, "
        "MODULE:NAME or godot:PATH.",
    ),
]
Coordinator = Annotated[
    str | None,
    typer.Option(
        "--coordinator",
        metavar="HOST:PORT",
        help="The coordinator that holds the run. Default: RINGSPAR_COORDINATOR, unless RUN is "
        "a directory.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated."),
]


def declare_integer(flag: str, help: str, *, metavar: str = "N") -> Any:
    """An option that takes a non-negative integer, which may be written as 1e6 or 1_000_000."""
    return typer.Option(flag, parser=_parse_integer, metavar=metavar, help=help)


def _parse_integer(text: str | int) -> int:
    try:
        number = float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a number") from None
    if not (number.is_integer() and 0 <= number < 2**53):
        raise typer.BadParameter(f"{text!r} is not an integer from 0 to 2^53")
    return int(number)


Seed = Annotated[int, declare_integer("--seed", "Selects the initial conditions.", metavar="S")]
