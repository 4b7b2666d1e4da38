"""The files of a run directory."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ringspar.core import file_names
from ringspar.core.atomic import open_atomically
from ringspar.core.tags import merge_tags
from ringspar.errors import RingsparError
from ringspar.runs.selectors import BEST, Selector, fetch_selected
from ringspar.status import LEVEL_NAMES, CheckpointStatus

if TYPE_CHECKING:
    from ringspar.config.model import Config
    from ringspar.policy.checkpoint import Checkpoint
    from ringspar.policy.inference import Policy

FORMAT = 1

CONFIG = "config.json"
CURVE = "curve.csv"
LEAGUE = "league.json"
LEVELS = "levels.json"
POLICY = file_names.POLICY
PROVENANCE = "provenance.json"
LOCATION = "run.json"
STATUS = "status.json"
TAGS = "tags.json"
TOKEN = "token"
WORKER_TOKEN = "worker-token"
MILESTONES = "milestones"
OPPONENTS = "opponents"
EXPLOITS = "exploits"
SWEEPS = "sweeps"
REPORT = "report.html"
STORE = "store"
LOGS = "logs"
TENSORBOARD = "tensorboard"
LOCK = ".lock"
STOP = ".stop"


@dataclass(frozen=True)
class StoreLocation:
    """Where a run's checkpoints are."""

    kind: Literal["folder", "store", "coordinator"]
    address: str = ""  # never with a password
    run_id: str = ""
    directory: str | None = None  # where the run directory was when last trained; not for "folder"

    @property
    def flag_description(self) -> str:
        if self.kind == "folder":
            return "neither --store nor --coordinator"
        return f"--{self.kind} {self.address}"


def get_store_prefix(run_id: str) -> str:
    """Of a local run's keys in Redis."""
    return f"ringspar-{run_id}"


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str], selector: Selector = BEST) -> None:
        self.path, self.selector = Path(path), selector

    @property
    def config(self) -> Config:
        from ringspar.config.migration import migrate_settings
        from ringspar.scenarios.resolution import resolve_config
        from ringspar.scenarios.sources import read_scenario_file

        scenario, settings = read_scenario_file(self.path / CONFIG)
        return resolve_config(scenario, migrate_settings(settings))

    @property
    def policy_path(self) -> Path:
        return self.path / POLICY

    def with_selector(self, selector: Selector) -> RunDirectory:
        return RunDirectory(self.path, selector)

    def load_policy(self, side: str | None = None) -> Policy:
        """A live run replaces its best policy as it improves."""
        from ringspar.policy.files import read_policy, select_policy

        if self.selector in LEVEL_NAMES:
            from ringspar.runs.levels import resolve_level

            return resolve_level(self, side)[1]
        if side is None and self.selector == BEST:
            self._require_policy()
            return read_policy(self.policy_path)
        return select_policy(self.load_policies(), side)

    def load_policies(self) -> list[Policy]:
        """One for each trained side, the main side's first."""
        from ringspar.policy.files import list_policies, read_policies

        if self.selector in LEVEL_NAMES:
            from ringspar.runs.levels import load_level_policies

            return load_level_policies(self)
        if self.selector != BEST:
            return list_policies(self.fetch_checkpoint()[0])
        self._require_policy()
        return read_policies(self.path)

    def fetch_checkpoint(
        self, named_address: str | None = None
    ) -> tuple[Checkpoint, CheckpointStatus]:
        """The selected one, from the run's store. The user chose `named_address`."""
        from ringspar.runs.local_store import open_store

        if self.selector in LEVEL_NAMES:
            from ringspar.runs.levels import resolve_checkpoint_id

            return self.with_selector(resolve_checkpoint_id(self)).fetch_checkpoint(named_address)
        with open_store(self, named_address) as (reader, run_id):
            return fetch_selected(reader, run_id, self.selector)

    def list_checkpoints(self) -> list[CheckpointStatus]:
        from ringspar.runs.local_store import open_store

        with open_store(self) as (reader, run_id):
            return reader.list_checkpoints(run_id)

    def read_tags(self) -> list[str]:
        tags = (self.read_record(TAGS) or {}).get("tags", [])
        if not (isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)):
            raise RingsparError(f"{self.path / TAGS} is corrupt, or not a ringspar file")
        return tags

    def update_tags(self, add: str | Iterable[str], remove: str | Iterable[str] = ()) -> list[str]:
        self.write_record(TAGS, {"tags": (tags := merge_tags(self.read_tags(), add, remove))})
        return tags

    def read_location(self) -> StoreLocation | None:
        record = self.read_record(LOCATION)
        try:
            return None if record is None else StoreLocation(**record)
        except TypeError:
            raise RingsparError(f"{self.path / LOCATION} is not a ringspar file") from None

    def load_opponent_policies(self, index: int) -> list[Policy]:
        """The run's copy of the policies that `league.opponents[index]` names."""
        from ringspar.policy.files import list_side_files, read_policy

        if not ((path := self.get_opponent_path(index)) / POLICY).exists():
            raise RingsparError(
                f"{path} has no copy of league.opponents[{index}]; repeat the `ringspar train` or"
                " `ringspar download` command, or pass --against"
            )
        # The sides of a difficulty level may be from different checkpoints.
        return [read_policy(file) for file in (path / POLICY, *list_side_files(path))]

    def get_opponent_path(self, index: int) -> Path:
        return self.path / OPPONENTS / str(index)

    def write_policy(self, policy: Policy, *other_sides: Policy) -> None:
        from ringspar.policy.files import write_policies

        write_policies(self.path, (policy, *other_sides))
        if policy.provenance:
            self.write_record(PROVENANCE, policy.provenance.model_dump(exclude_none=True))

    def make_logs_directory(self) -> Path:
        """Owner-only, since a simulator's output may contain credentials."""
        (self.path / LOGS).mkdir(exist_ok=True)
        (self.path / LOGS).chmod(0o700)
        return self.path / LOGS

    def write_file(
        self, name: str, data: bytes, *, mode: int = 0o666, durable: bool = True
    ) -> None:
        with open_atomically(self.path / name, mode=mode, should_fsync=durable) as file:
            file.write(data)

    def write_record(self, name: str, record: dict[str, Any], *, durable: bool = True) -> None:
        # Indenting selects the slow JSON encoder, so frequently rewritten records omit it.
        text = json.dumps({"format": FORMAT} | record, indent=2 if durable else None) + "\n"
        self.write_file(name, text.encode(), durable=durable)

    def read_record(self, name: str) -> dict[str, Any] | None:
        path = self.path / name
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            version = record.pop("format")
        except FileNotFoundError:
            return None
        except ValueError, KeyError, TypeError, AttributeError:
            raise RingsparError(f"{path} is corrupt, or not a ringspar file") from None
        if version != FORMAT:
            raise RingsparError(f"{path} has format {version}, and this release reads {FORMAT}")
        return record

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[None]:
        """An exclusive lock, which the kernel releases if the process dies."""
        with (self.path / LOCK).open("a") as file:
            # Retries, because `is_in_use` holds the lock briefly.
            for _ in range(10):
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    break
                time.sleep(0.03)
            else:
                raise RingsparError(f"another command is using {self.path}; choose another --out")
            yield

    def is_in_use(self) -> bool:
        try:
            with (self.path / LOCK).open() as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def _require_policy(self) -> None:
        if not self.policy_path.exists():
            advice = "retry shortly" if self.is_in_use() else "resume it with `ringspar train`"
            raise RingsparError(f"the run in {self.path} has saved no policy yet; {advice}")


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
