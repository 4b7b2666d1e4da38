"""Loads what a comparison needs of each run or seed group. It runs no environment."""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ringspar.config.coercion import flatten_settings
from ringspar.config.model import Config
from ringspar.config.redaction import redact_secrets
from ringspar.errors import RingsparError
from ringspar.report.comparison.curves import Curves, parse_curves
from ringspar.runs import RunDirectory, open_policy_source
from ringspar.runs import directory as files
from ringspar.runs.curve import format_curve_csv
from ringspar.runs.policy_file import PolicyFile
from ringspar.runs.seed_group import SeedGroup, is_seed_group
from ringspar.runs.seed_summary import SeedRun, SeedSummary, read_seed_run, summarize_seeds
from ringspar.runs.state import State, read_directory_state

SOURCE_KEY = "source_sha256"  # of the environment's code
WARM_START_KEY = "from"
PROVENANCE_KEYS = (SOURCE_KEY, "versions")


@dataclass(frozen=True)
class Entry:
    """One argument of `report`."""

    label: str
    config: Config  # of its first run
    summary: SeedSummary
    settings: dict[str, list[Any]]  # the distinct values across its runs
    curves: list[Curves]  # of the runs that the means count, or of all if none is scored
    warnings: list[str]


@dataclass
class _LoadedRun:
    run: SeedRun
    config: Config
    state: State
    curves: Curves = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def load_entries(references: Sequence[str], coordinator: str | None = None) -> list[Entry]:
    paths = [Path(reference).resolve() for reference in references]
    for index, path in enumerate(paths):
        for other, other_path in zip(references, paths[:index], strict=False):
            if path.is_relative_to(other_path) or other_path.is_relative_to(path):
                raise RingsparError(
                    f"{other} and {references[index]} have a run in common; pass each run once"
                )
    parent = os.path.commonpath([path.parent for path in paths])
    return [
        _load_entry(str(path.relative_to(parent)), reference, coordinator)
        for reference, path in zip(references, paths, strict=True)
    ]


def _load_entry(label: str, reference: str, coordinator: str | None) -> Entry:
    if is_seed_group(reference):
        group = SeedGroup(reference)
        loaded = [_load_directory(member) for member in group.list_members().values()]
        if not loaded:
            raise RingsparError(f"no run of the seed group {reference} has started")
        started = {item.run.seed: item.run for item in loaded}
        runs = [started.get(seed) or read_seed_run(group, seed) for seed in group.read_seeds()]
    else:
        loaded = [_load_run(reference, coordinator)]
        runs = [loaded[0].run]
    config = loaded[0].config
    summary = summarize_seeds(
        [replace(run, error=run.error and redact_secrets(run.error, config)) for run in runs]
    )
    counted = {run.seed for run in summary.runs if run.is_counted}
    shown = [item for item in loaded if item.run.seed in counted] or loaded
    warnings = [*summary.warnings, *(warning for item in loaded for warning in item.warnings)]
    curves = [item.curves for item in shown]
    return Entry(label, shown[0].config, summary, _collect_settings(shown), curves, warnings)


def _load_run(reference: str, coordinator: str | None) -> _LoadedRun:
    source = open_policy_source(reference, coordinator)
    if isinstance(source, PolicyFile):
        raise RingsparError(
            f"a comparison needs runs' curves and scores, and {reference} is a policy file"
        )
    if isinstance(source, RunDirectory):
        return _load_directory(source)
    config, text = source.config, format_curve_csv(source.client.curve(source.run_id)).decode()
    run = SeedRun.from_state(config.seed, source.run_id, state := source.get_state())
    return _LoadedRun(run, config, state, parse_curves(text.splitlines()))


def _load_directory(directory: RunDirectory) -> _LoadedRun:
    config, path = directory.config, directory.path / files.CURVE
    run = SeedRun.from_state(
        config.seed, str(directory.path), state := read_directory_state(directory)
    )
    loaded = _LoadedRun(
        run, config, state, provenance=directory.read_record(files.PROVENANCE) or {}
    )
    try:
        with path.open(encoding="utf-8", newline="") as file:
            loaded.curves = parse_curves(file)
    except FileNotFoundError:
        pass
    except ValueError, csv.Error:
        loaded.warnings.append(f"seed {config.seed}: {files.CURVE} is corrupt, and is not drawn")
    return loaded


def _collect_settings(runs: Sequence[_LoadedRun]) -> dict[str, list[Any]]:
    settings: dict[str, list[Any]] = {}
    for run in runs:
        values = run.config.model_dump(mode="json", exclude={"seed"})
        values |= {key: run.provenance[key] for key in PROVENANCE_KEYS if key in run.provenance}
        if lineage := run.state.get("lineage"):
            source, checkpoint_id = lineage[0], lineage[0]["checkpoint_id"]
            # Policy files have no checkpoint id, and most have the same name.
            suffix = f" {source['sha256'][:8]}" if checkpoint_id is None else f"@{checkpoint_id}"
            values[WARM_START_KEY] = source["name"] + suffix
        for key, value in flatten_settings(values):
            if value not in settings.setdefault(key, []):
                settings[key].append(value)
    return settings
