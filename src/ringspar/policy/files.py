"""Policy files. A run directory has one for each trained side."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path

from ringspar.core.atomic import open_atomically
from ringspar.core.file_names import POLICY, SIDE_POLICY, get_file_stem
from ringspar.core.limits import MAX_CHECKPOINT_BYTES
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy.inference import Policy

_READ_ATTEMPTS, _RETRY_SECONDS = 10, 0.1


def list_policies(checkpoint: Checkpoint) -> list[Policy]:
    """One for each trained side, the main side's first."""
    return list(checkpoint.get_policies().values()) or [checkpoint.policy()]


def select_policy(policies: Sequence[Policy], side: str | None) -> Policy:
    """By default, the first."""
    by_side = {policy.side: policy for policy in policies if policy.side is not None}
    if side is None or (not by_side and _is_only_trained_side(policies[0], side)):
        return policies[0]
    if side not in by_side:
        raise RingsparError(describe_missing_policy(side, by_side))
    return by_side[side]


def _is_only_trained_side(policy: Policy, side: str) -> bool:
    """A policy for a game with one side has no `side`, though the settings may name it."""
    league = policy.provenance.settings.get("league") if policy.provenance else None
    return isinstance(league, dict) and league.get("trained_sides") == [side]


def describe_missing_policy(side: str, trained_sides: Collection[str]) -> str:
    advice = "the run trained one side, which is selected by default"
    if trained_sides:
        advice = f"expected {' or '.join(trained_sides)}"
    return f"the run has no policy for side {side!r:.60}; {advice}"


def read_policy(path: Path) -> Policy:
    if path.stat().st_size > MAX_CHECKPOINT_BYTES:
        raise RingsparError(f"{path} exceeds the policy size limit of {MAX_CHECKPOINT_BYTES} bytes")
    try:
        return Policy.from_bytes(path.read_bytes())
    except RingsparError as error:
        raise RingsparError(f"{path}: {error}") from None


def read_policies(path: Path) -> list[Policy]:
    """From a policy file, or from one checkpoint in a run directory: the main side's first."""
    if not path.is_dir():
        return [read_policy(path)]
    for _ in range(_READ_ATTEMPTS):  # a live run may be replacing the files
        policies = [read_policy(file) for file in (path / POLICY, *list_side_files(path))]
        if len({policy.provenance and policy.provenance.updates for policy in policies}) == 1:
            return policies
        time.sleep(_RETRY_SECONDS)
    raise RingsparError(
        f"the policy files in {path} are from different checkpoints; repeat the `ringspar train`"
        " or `ringspar download` command that wrote them"
    )


def write_policies(directory: Path, policies: Sequence[Policy]) -> None:
    """The main side's file is replaced last, so a reader can watch that one alone."""
    main, *others = policies
    files = {SIDE_POLICY.format(get_file_stem(str(policy.side))): policy for policy in others}
    for name, policy in (files | {POLICY: main}).items():
        with open_atomically(directory / name) as file:
            file.write(policy.to_bytes())


def list_side_files(directory: Path) -> list[Path]:
    """Without the main side's."""
    return sorted(directory.glob(SIDE_POLICY.format("*")))
