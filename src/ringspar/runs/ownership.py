"""Checks that a command may write its run to a directory, before anything there is modified."""

import contextlib
import logging
import re
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from ringspar.config.coercion import Settings
from ringspar.config.model import Config
from ringspar.core.atomic import PARTIAL_SUFFIX
from ringspar.core.file_names import SIDE_POLICY
from ringspar.errors import RingsparError
from ringspar.runs import directory as files
from ringspar.runs.curve import read_curve
from ringspar.runs.directory import RunDirectory, StoreLocation
from ringspar.scenarios.resolution import find_resume_conflicts
from ringspar.scenarios.sources import format_scenario_file

log = logging.getLogger(__name__)


def get_default_directory(config: Config) -> Path:
    return Path("runs", _get_run_name(config))


def merge_stored_settings(directory: RunDirectory, config: Config, overrides: Settings) -> Config:
    """Defaults change between releases, so agent settings not in `overrides` stay as stored."""
    if not (directory.path.is_dir() and directory.read_location() and _has_started(directory)):
        return config
    config = _keep_float_options(stored := directory.config, config)
    if (agent_overrides := overrides.get("agent", {})) is None:
        return config
    stored_values = {key: value for key, value in stored.agent if key not in agent_overrides}
    resumed = config.model_copy(update={"agent": config.agent.model_copy(update=stored_values)})
    if resumed != config and not find_resume_conflicts(stored, resumed):
        keys = (key for key, value in config.agent if stored_values.get(key, value) != value)
        log.warning("the run keeps its own agent settings: %s", ", ".join(keys))
    return resumed


@contextlib.contextmanager
def claim_directory(
    directory: RunDirectory, config: Config, requested: StoreLocation, *, is_owner: bool = False
) -> Iterator[StoreLocation]:
    """Lock the directory for a new run, or for the stored one if `config` is compatible.

    `is_owner` is false for a download, whose deletion must leave the run on its coordinator.
    """
    _reject_unrelated_directory(directory)
    try:
        directory.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RingsparError(f"cannot create {directory.path}: {error.strerror}") from None
    with directory.hold_lock():
        stored = directory.read_location()
        if requested.kind == "store" or (is_owner and requested.kind == "coordinator"):
            requested = replace(requested, directory=str(directory.path.resolve()))
        if stored and _has_started(directory):
            location = _get_resume_location(directory, config, requested, stored)
        else:
            run_id = requested.run_id or f"{_get_run_name(config)}-{secrets.token_hex(3)}"
            location = replace(requested, run_id=run_id)
            if stored:
                _delete_run_files(directory)
            write_run_description(directory, config, location)
        for stale_path in directory.path / files.STOP, *directory.path.glob(f".*{PARTIAL_SUFFIX}"):
            stale_path.unlink(missing_ok=True)
        yield location


def write_run_description(directory: RunDirectory, config: Config, location: StoreLocation) -> None:
    record = {key: value for key, value in asdict(location).items() if value is not None}
    directory.write_record(files.LOCATION, record)
    write_config(directory, config)


def write_config(directory: RunDirectory, config: Config) -> None:
    mode = 0o600 if any(config.env.all_kwargs) else 0o666  # kwargs may contain a credential
    directory.write_file(files.CONFIG, format_scenario_file(config).encode(), mode=mode)


def _keep_float_options(stored: Config, config: Config) -> Config:
    """Earlier releases stored `x = 3` as the float range [3, 3], which a resume must match."""
    options = {
        name: stored.env.options[name]
        for name, value in config.env.options.items()
        if type(value) is int and stored.env.options.get(name) == (value, value)
    }
    env = config.env.model_copy(update={"options": config.env.options | options})
    return config.model_copy(update={"env": env})


def _get_run_name(config: Config) -> str:
    """Valid as a directory name and, with a suffix, as a run id."""
    words = re.findall(r"[a-z0-9]+", config.scenario.rpartition(":")[2].lower())
    return f"{'-'.join(words)[:32].rstrip('-') or 'run'}-{config.seed}"


def _reject_unrelated_directory(directory: RunDirectory) -> None:
    path = directory.path
    if path.exists() and not path.is_dir():
        raise RingsparError(f"{path} is a file; --out must be a directory")
    if path.exists() and not directory.read_location():
        # A fresh volume has lost+found, and a file browser leaves hidden files.
        names = {file.name for file in path.iterdir() if not file.name.startswith(".")}
        if names - {"lost+found"}:
            raise RingsparError(
                f"{path} holds other files and no ringspar run; --out must be new or empty"
            )


def _has_started(directory: RunDirectory) -> bool:
    names = files.CONFIG, files.POLICY, files.STORE
    has_files = any((directory.path / name).exists() for name in names)
    return has_files and not _has_failed_before_training(directory)


def _has_failed_before_training(directory: RunDirectory) -> bool:
    """A misspelt id or address trains nothing, and must not block the corrected command."""
    status = directory.read_record(files.STATUS) or {}
    if status.get("state") != "failed" or status.get("env_steps") or status.get("best"):
        return False
    # The status counts from zero if an earlier one was deleted, so the curve is checked too.
    curve = directory.path / files.CURVE
    return not (curve.exists() and read_curve(curve))


def _delete_run_files(directory: RunDirectory) -> None:
    for name in (files.POLICY, files.PROVENANCE, files.CURVE, files.STATUS, files.LEAGUE):
        (directory.path / name).unlink(missing_ok=True)
    for path in directory.path.glob(SIDE_POLICY.format("*")):
        path.unlink()
    for name in (files.STORE, files.OPPONENTS):
        shutil.rmtree(directory.path / name, ignore_errors=True)


def _get_resume_location(
    directory: RunDirectory, config: Config, requested: StoreLocation, stored: StoreLocation
) -> StoreLocation:
    conflicts = find_resume_conflicts(directory.config, config)
    if requested.kind != stored.kind:
        conflicts.append(f"it was trained with {stored.flag_description}")
    elif requested.run_id not in ("", stored.run_id):
        conflicts.append(f"its id is {stored.run_id}")
    if conflicts:
        raise RingsparError(
            f"{directory.path} holds an incompatible run ({'; '.join(conflicts[:3])}); "
            "use its settings, or choose another --out"
        )
    if stored.kind == "store" and _is_copy(stored, requested.directory):
        raise RingsparError(
            f"{directory.path} is a copy of {stored.directory}; both would write the same keys in"
            " Redis; train the original, or start a new run with another --out"
        )
    # The address may change, as a forwarded port does. The run must exist at the new one.
    return replace(
        requested, run_id=stored.run_id, directory=requested.directory or stored.directory
    )


def owns_stored_run(directory: RunDirectory, location: StoreLocation) -> bool:
    """False for a copy or a download, whose checkpoints are another directory's too."""
    is_download = location.kind == "coordinator" and not location.directory
    return not (is_download or _is_copy(location, str(directory.path.resolve())))


def _is_copy(stored: StoreLocation, path: str | None) -> bool:
    """A directory that was moved is no longer at its recorded path."""
    if not stored.directory or stored.directory == path:
        return False
    with contextlib.suppress(RingsparError, OSError):
        original = RunDirectory(stored.directory).read_location()
        return original is not None and original.run_id == stored.run_id
    return False
