"""Stores each side's LevelReport, with a fingerprint of the run's settings and snapshots."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ringspar.core.atomic import open_atomically
from ringspar.errors import RingsparError
from ringspar.evaluation.levels import LevelReport
from ringspar.runs.directory import CONFIG, LEVELS, RunDirectory
from ringspar.runs.remote import RemoteRun
from ringspar.runs.snapshots import Snapshot

log = logging.getLogger(__name__)


class _CacheFile(BaseModel):
    format: Literal[1] = 1
    fingerprint: str  # of the run's settings and snapshots
    reports: list[LevelReport] = []  # one for each side that has been measured


def get_cache_path(run: RunDirectory | RemoteRun) -> Path:
    if isinstance(run, RunDirectory):
        return run.path / LEVELS
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    name = hashlib.sha256(f"{run.address}/{run.run_id}".encode()).hexdigest()
    return root / "ringspar/levels" / f"{name}.json"


def compute_fingerprint(run: RunDirectory | RemoteRun, snapshots: Sequence[Snapshot]) -> str:
    """It does not resolve the settings, so that cached levels load without the scenario."""
    if isinstance(run, RemoteRun):
        settings = json.dumps(run.client.get_run(run.run_id).config, sort_keys=True).encode()
    else:
        settings = (run.path / CONFIG).read_bytes()
    digests = " ".join(f"{snapshot.name}:{snapshot.sha256}" for snapshot in snapshots)
    return hashlib.sha256(settings + digests.encode()).hexdigest()


def read_cached_report(path: Path, fingerprint: str, side: str | None) -> LevelReport | None:
    reports = _read_cache(path, fingerprint).reports
    return next((report for report in reports if report.side == side), None)


def _read_cache(path: Path, fingerprint: str) -> _CacheFile:
    """A file that is missing, outdated, damaged or of another format reads as empty."""
    try:
        cached = _CacheFile.model_validate_json(path.read_bytes())
    except OSError, ValidationError:
        return _CacheFile(fingerprint=fingerprint)
    return cached if cached.fingerprint == fingerprint else _CacheFile(fingerprint=fingerprint)


def add_to_cache(path: Path, fingerprint: str, report: LevelReport) -> None:
    cached = _read_cache(path, fingerprint)  # another command may have added a side meanwhile
    cached.reports = [*(other for other in cached.reports if other.side != report.side), report]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(path) as file:
            file.write(cached.model_dump_json(indent=2).encode() + b"\n")
    except (OSError, RingsparError) as error:
        log.warning("cannot cache the levels in %s: %s", path, error)
