"""The suffix of RUN@SELECTOR, which selects one of a run's checkpoints."""

import os
import re
from typing import TYPE_CHECKING, Protocol

from ringspar.core.limits import RUN_ID_PATTERN
from ringspar.errors import RingsparError
from ringspar.status import LEVEL_NAMES, CheckpointStatus

if TYPE_CHECKING:
    from ringspar.policy.checkpoint import Checkpoint

BEST, LATEST = "best", "latest"
NAMED_SELECTORS = (BEST, LATEST, *LEVEL_NAMES)

type Selector = str | int  # a name, or a checkpoint id


class CheckpointReader(Protocol):
    """A coordinator's client, or a local run's store."""

    def list_checkpoints(self, run_id: str) -> list[CheckpointStatus]: ...

    def fetch_checkpoint(
        self, run_id: str, checkpoint_id: int | None = None, *, latest: bool = False
    ) -> tuple[Checkpoint, CheckpointStatus]: ...


def split_reference(reference: str | os.PathLike[str]) -> tuple[str, Selector]:
    """The run and its selector. An existing path is never split, even if its name contains @."""
    text = os.fspath(reference)
    run, _, suffix = text.rpartition("@")
    if not run or "/" in suffix or is_existing_path(text):
        return text, BEST
    if re.fullmatch(r"[0-9]{1,18}", suffix):
        return run, int(suffix)
    if suffix not in NAMED_SELECTORS:
        names = ", ".join(f"@{name}" for name in NAMED_SELECTORS)
        raise RingsparError(
            f"{text} does not exist, and @{suffix} is not a selector; expected {names} or a"
            " checkpoint id such as @12"
        )
    return run, suffix


def join_reference(run: str, selector: Selector) -> str:
    """The inverse of `split_reference`."""
    return run if selector == BEST else f"{run}@{selector}"


def is_existing_path(text: str) -> bool:
    # os.path, because Path raises on a name that is too long to be a file's.
    return os.path.exists(text)  # noqa: PTH110


def is_run_id(text: str) -> bool:
    return bool(re.fullmatch(RUN_ID_PATTERN, text))


def fetch_selected(
    reader: CheckpointReader, run_id: str, selector: Selector
) -> tuple[Checkpoint, CheckpointStatus]:
    """A level must already be resolved to its checkpoint's id."""
    from ringspar.rpc.errors import NotFoundError

    if isinstance(selector, str):
        return reader.fetch_checkpoint(run_id, latest=selector == LATEST)
    try:
        return reader.fetch_checkpoint(run_id, selector)
    except NotFoundError as error:
        ids = sorted(status.checkpoint_id for status in reader.list_checkpoints(run_id))
        raise NotFoundError(f"{error}; it has {', '.join(map(str, ids)) or 'none'}") from None
