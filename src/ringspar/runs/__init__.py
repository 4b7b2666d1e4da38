"""Resolves RUN: a run directory, a policy file or a run on a coordinator, with any @SELECTOR."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ringspar.errors import RingsparError
from ringspar.runs.directory import CONFIG, POLICY, RunDirectory
from ringspar.runs.selectors import BEST, is_existing_path, is_run_id, split_reference

if TYPE_CHECKING:
    from ringspar.client import Client
    from ringspar.policy.inference import Policy
    from ringspar.runs.policy_file import PolicyFile
    from ringspar.runs.remote import RemoteRun

__all__ = ["PolicySource", "RunDirectory", "open_policy_source", "open_run"]

type PolicySource = RunDirectory | RemoteRun | PolicyFile


def open_policy_source(
    run: str | os.PathLike[str],
    coordinator: str | Client | None = None,
    *,
    scenario: str | None = None,
) -> PolicySource:
    """`scenario` supplies the settings of a policy file."""
    name, selector = split_reference(run)
    if coordinator or not (is_existing_path(name) and Path(name).is_file()):
        if scenario:
            raise RingsparError(f"--scenario applies to a policy file; {name} has its own settings")
        return open_run(run, coordinator)
    if selector != BEST:
        raise RingsparError(f"@{selector} applies to a run, and {name} is a policy file")
    from ringspar.runs.policy_file import PolicyFile

    return PolicyFile(Path(name), scenario)


def open_run(
    run: str | os.PathLike[str], coordinator: str | Client | None = None
) -> RunDirectory | RemoteRun:
    """RINGSPAR_COORDINATOR applies only if `run` is not an existing path."""
    name, selector = split_reference(run)
    if not coordinator and not is_existing_path(name):
        coordinator = os.environ.get("RINGSPAR_COORDINATOR")
    if coordinator:
        from ringspar.runs.remote import RemoteRun

        return RemoteRun(coordinator, name, selector)
    if not ((path := Path(name)) / CONFIG).is_file():
        raise RingsparError(_format_not_found_error(path))
    return RunDirectory(path, selector)


def open_whole_run(
    run: str | os.PathLike[str], coordinator: str | None = None
) -> RunDirectory | RemoteRun:
    """For a command that does not apply to one checkpoint."""
    if (name := split_reference(run)[0]) != os.fspath(run):
        raise RingsparError(f"this command applies to a whole run; pass {name}, without a selector")
    return open_run(run, coordinator)


def open_other_source(
    reference: str | os.PathLike[str], coordinator: str | Client | None
) -> PolicySource:
    """For a run besides a command's own, such as an opponent. A path takes precedence here."""
    name, selector = split_reference(reference)
    if is_existing_path(name) and (Path(name) / POLICY).is_file():
        return RunDirectory(name, selector)  # a copy of a run's policies has no settings
    is_remote = is_run_id(name) and not is_existing_path(name)
    return open_policy_source(reference, coordinator if is_remote else None)


def load_opponent_policies(reference: str, coordinator: str | Client | None = None) -> list[Policy]:
    from ringspar.rpc.errors import NotFoundError

    name = split_reference(reference)[0]
    has_coordinator = coordinator or os.environ.get("RINGSPAR_COORDINATOR")
    cause = ""
    if is_existing_path(name):
        if Path(name).is_dir() and not (Path(name) / POLICY).exists():
            raise RingsparError(f"the opponent {reference} has no policy")
        return open_other_source(reference, None).load_policies()
    if has_coordinator and is_run_id(name):
        try:
            return open_other_source(reference, coordinator).load_policies()
        except NotFoundError as error:
            cause = f" ({error})"
    raise RingsparError(
        f"the opponent {reference} does not exist{cause}; expected a run, a policy file,"
        " MODULE:FUNCTION or random"
    )


def _format_not_found_error(path: Path) -> str:
    import difflib

    from ringspar.runs.seed_group import SeedGroup, is_seed_group

    if is_seed_group(path):
        examples = [str(member.path) for member in SeedGroup(path).list_members().values()]
        return f"{path} is a seed group; pass one of its runs: {', '.join(examples[:3]) or 'none'}"
    cause = f"{path} is not a run directory" if path.exists() else f"{path} does not exist"
    parents = (path.parent, path, Path("runs"))
    runs = {str(file.parent) for parent in parents for file in parent.glob(f"*/{CONFIG}")}
    if matches := difflib.get_close_matches(str(path), sorted(runs), n=1, cutoff=0.5):
        return f"{cause}; did you mean {matches[0]}?"
    return f"{cause}; pass the --out of `ringspar train`, or a run id with --coordinator"
