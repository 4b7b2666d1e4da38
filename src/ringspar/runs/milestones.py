"""Policies from early to late in a run, saved so that a report can show progress."""

from pathlib import Path
from typing import TYPE_CHECKING

from ringspar.errors import RingsparError
from ringspar.runs.directory import MILESTONES, RunDirectory

if TYPE_CHECKING:
    from ringspar.client import Client

_SUFFIX = ".safetensors"


def copy_milestones(directory: RunDirectory, client: Client, run_id: str) -> None:
    """Synchronize the milestone files with the coordinator's evaluated checkpoints."""
    from ringspar.rpc.errors import UnreachableError

    checkpoint_ids = list_milestone_ids(client, run_id)
    local_files = list_milestone_files(directory)
    for updates in checkpoint_ids.keys() - local_files.keys():
        try:
            policy = client.checkpoint(run_id, checkpoint_ids[updates]).policy()
        except UnreachableError:
            raise
        except RingsparError:
            continue  # pruned since the listing, or corrupt: the run's result does not need it
        (directory.path / MILESTONES).mkdir(exist_ok=True)
        directory.write_file(f"{MILESTONES}/{updates}{_SUFFIX}", policy.to_bytes(), durable=False)
    for updates in local_files.keys() - checkpoint_ids.keys():
        local_files[updates].unlink(missing_ok=True)


def list_milestone_ids(client: Client, run_id: str) -> dict[int, int]:
    """Each evaluated checkpoint's id by update count."""
    return {
        checkpoint.updates: checkpoint.checkpoint_id
        for checkpoint in client.list_checkpoints(run_id)
        if checkpoint.is_milestone
    }


def list_milestone_files(directory: RunDirectory) -> dict[int, Path]:
    """Each policy's file by update count, earliest first."""
    paths = (directory.path / MILESTONES).glob(f"*{_SUFFIX}")
    return dict(sorted((int(path.stem), path) for path in paths if path.stem.isdecimal()))
