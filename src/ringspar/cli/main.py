"""The entry point of the `ringspar` command, and its subcommands."""

import logging
import os
import sys
from typing import Annotated

import typer

from ringspar import __version__
from ringspar.cli import (
    catalog,
    check,
    evaluate,
    exploit,
    export,
    levels,
    play,
    report,
    run_management,
    sweep,
    train,
    watch,
)
from ringspar.cli.errors import run_app
from ringspar.cli.warnings import use_log_handler

app = typer.Typer(add_completion=False, rich_markup_mode=None)
app.command("train")(train.train_policy)
app.command("evaluate")(evaluate.evaluate_run)
app.command("levels")(levels.list_levels)
app.command("report")(report.write_report)
app.command("watch")(watch.watch_episodes)
app.command("play")(play.play_games)
app.command("sweep")(sweep.sweep_parameters)
app.command("exploit")(exploit.exploit_policy)
app.command("status")(run_management.show_status)
app.command("stop")(run_management.stop_run)
app.command("runs")(catalog.list_runs)
app.command("tag")(catalog.tag_run)
app.command("delete")(catalog.delete_runs)
app.command("download")(run_management.download_run)
app.command("check")(check.check_environment)
app.command("export")(export.export_policy)

# The library may not import the policy service, so it passes on every argument, --help included.
_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


@app.command("serve", context_settings=_PASS_THROUGH)
def execute_policy_service(context: typer.Context) -> None:
    """Serve a run's policy over gRPC."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", "ringspar_policy", *context.args])


@app.callback(invoke_without_command=True)
def handle_global_options(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Trains adversary agents for serious games with D4PG on a ring of workers."""
    if show_version:
        print(f"ringspar {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    # NumPy would start one thread per core, for matrix products too small to parallelize.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with use_log_handler(logging.StreamHandler()):
        run_app(app)
