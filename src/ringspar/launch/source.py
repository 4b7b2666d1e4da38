"""The parts of `train --from` and `--recordings` that concern the new run's directory."""

import hashlib
import json
import logging
import os
from dataclasses import replace
from pathlib import Path

from ringspar.config.coercion import Settings
from ringspar.errors import RingsparError
from ringspar.launch.job import Job
from ringspar.policy.checkpoint import Checkpoint
from ringspar.recordings.training_input import open_training_input
from ringspar.runs.directory import STATUS, RunDirectory
from ringspar.runs.selectors import is_existing_path, split_reference
from ringspar.runs.warm_start import load_source

log = logging.getLogger(__name__)

# A command that differs only in these resumes the same run.
_RESUMABLE_SETTINGS = {"budget", "device", "priority", "seed", "target", "workers"}


def load_job_recordings(job: Job, scenario: str, settings: Settings) -> tuple[Job, Settings]:
    """Read the directory once, so that every seed and every retry gets the same games."""
    if job.recordings is None:
        return job, settings
    recordings = open_training_input(job.recordings, scenario, settings)
    return replace(job, recordings=recordings), recordings.apply_settings(scenario, settings)


def add_source_suffix(default_directory: Path, job: Job, settings: Settings) -> Path:
    """Each source and change gets its own directory, and the source's is never the default."""
    if job.source is None and job.recordings is None:
        return default_directory
    fixed = {key: value for key, value in settings.items() if key not in _RESUMABLE_SETTINGS}
    text = json.dumps([os.path.normpath(job.source or ""), fixed], sort_keys=True, default=str)
    digest = hashlib.sha256(text.encode()).hexdigest()
    return default_directory.with_name(f"{default_directory.name}-from-{digest[:6]}")


def load_job_source(job: Job, directory: RunDirectory) -> Checkpoint | None:
    """None without --from, and for a resume whose source is no longer readable."""
    if job.source is None:
        return None
    name = split_reference(job.source)[0]
    if is_existing_path(name) and directory.path.exists() and directory.path.samefile(name):
        raise RingsparError(f"--from starts a new run, so --out must not be its source, {name}")
    state = directory.read_record(STATUS) if directory.path.is_dir() else None
    stored = state["lineage"][0] if state and state.get("lineage") and state["best"] else None
    try:
        source = load_source(
            job.source, None if job.is_local else job.location.address, job.store_url
        )
    except RingsparError:
        if stored and stored["name"] == Path(name).name:
            return None
        raise
    [parent, *_] = source.provenance.lineage or ()
    if stored and stored["run_id"] == parent.run_id != "" and stored["sha256"] != parent.sha256:
        log.warning(
            "resuming %s, which started from another checkpoint of %s", directory.path, name
        )
    return source
