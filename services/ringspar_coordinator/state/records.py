"""The stored state of a run. The state machines modify these objects directly."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, SerializeAsAny, field_validator

from ringspar.config.migration import migrate_settings
from ringspar.config.model import Config
from ringspar.core.lineage import Ancestor
from ringspar.errors import RingsparError
from ringspar.league.table import LeagueTable
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.spec import ScenarioSpec
from ringspar.status import has_self_play
from ringspar_coordinator.state.checkpoint_index import CheckpointIndex, StoredScore
from ringspar_coordinator.state.curriculum import RegionState
from ringspar_coordinator.state.normalization_fitter import FitterRecord

_MAX_WARNINGS = 8
# The JSON key of each attribute whose stored name differs. It applies to nested dataclasses too.
_JSON_KEYS = {
    "added_count": "given",
    "confirmed_target": "confirmed",
    "cursors": "tallies",
    "evaluation": "evidence",
    "is_live": "live",
    "is_training": "training",
    "members": "seats",
    "normalization": "fitter",
    "normalization_version_offset": "epoch_offset",
    "sample_counts": "drawn",
    "seed_counters": "starts",
}
STORED_MODEL_CONFIG = ConfigDict(
    alias_generator=lambda name: _JSON_KEYS.get(name, name), serialize_by_alias=True
)


def _load_config(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    try:
        return resolve_config(str(stored.get("scenario")), migrate_settings(stored))
    except RingsparError as error:
        raise ValueError(error) from None
    except Exception as error:  # a scenario's own code must not prevent loading the other runs
        raise ValueError(f"the scenario raised {type(error).__name__}: {error}") from error


StoredConfig = Annotated[SerializeAsAny[Config], BeforeValidator(_load_config)]


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHING = "finishing"
    FINISHED = "finished"
    FAILED = "failed"

    @property
    def has_ended(self) -> bool:
        return self in (State.FINISHED, State.FAILED)


class EndReason(StrEnum):
    TARGET = "target"
    MAX_SECONDS = "max_seconds"
    MAX_STEPS = "max_steps"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Worker:
    process_id: str
    worker_id: str
    pid: int
    metrics_url: str
    ring_address: str
    public_key: str
    version: str = ""


@dataclass
class RingMember:
    worker: Worker
    slot: int
    is_training: bool = False  # it calls with the attempt's id, so it has neighbours in the ring
    updates: int = 0
    env_steps: int = 0
    replica_updates: int = 0
    rendezvous_address: str = ""
    episode_seconds: float = 0  # the duration of one evaluation episode; 0 if unknown
    parallel_episodes: int = 1  # fewer take as long as this many
    is_leaving: bool = False  # it was told to stop training, and is removed at its last report


@dataclass(frozen=True)
class Exclusion:
    worker_id: str
    cause: str


@dataclass(frozen=True)
class AllreduceGroup:
    generation: int
    process_ids: tuple[str, ...]  # by rank
    rendezvous_address: str


@dataclass(frozen=True)
class ReportCursor:
    """The last report of one process that the run's totals include."""

    sequence: int = 0
    env_steps: int = 0


@dataclass
class AttemptRecord:
    attempt_id: str
    members: dict[str, RingMember] = field(default_factory=dict)  # by process_id
    cursors: dict[str, ReportCursor] = field(default_factory=dict)  # likewise, in LRU order
    group: AllreduceGroup | None = None
    digests: dict[int, str] = field(default_factory=dict)  # by slot
    source_digest: str | None = None  # of the first member, which the others must match
    spec: ScenarioSpec | None = None  # as the first member reported it
    exclusions: dict[str, Exclusion] = field(default_factory=dict)


@dataclass
class SeedCounters:
    """The next index in slot s's stream of initial conditions is `base + sample_counts[s]`."""

    base: int = 0
    sample_counts: dict[int, int] = field(default_factory=dict)
    confirmation: int = 0  # the next index in the confirmation stream


@dataclass(frozen=True)
class ResumePoint:
    """The state before a resume, which is restored if the resume trains nothing."""

    config: StoredConfig
    env_steps: int
    replica_digests: list[str]


class RunRecord(BaseModel):
    model_config = STORED_MODEL_CONFIG

    format: Literal[2] = 2
    run_id: str
    config: StoredConfig
    create_time: float
    request_id: str = ""
    state: State = State.QUEUED
    queue_time: float = 0
    deadline: float | None = None
    queued_seconds: float = 0  # since the deadline was set
    end_reason: EndReason | None = None
    error: str = ""
    warnings: list[str] = []
    incarnation: int = 0  # incremented at each resume and each recovery
    attempt: AttemptRecord | None = None
    train_seconds: float = 0
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    latest_score: StoredScore | None = None
    replica_digests: list[str] = []
    curriculum: list[RegionState] = []
    league: LeagueTable | None = None
    normalization: FitterRecord | None = None
    normalization_version_offset: int = 0
    seed_counters: SeedCounters = SeedCounters()
    checkpoints: CheckpointIndex = CheckpointIndex()
    defines_success: bool = False  # some episode has reported a success or a failure
    resume_point: ResumePoint | None = None
    scored_against: str = ""
    sides: list[str] = []  # empty unless there are several
    tags: list[str] = []
    lineage: list[Ancestor] = []  # empty unless it started from another run's weights

    @field_validator("format", mode="before")
    @classmethod
    def _upgrade_format(cls, version: object) -> object:
        """Each field of format 1 migrates itself, or is new and has a default."""
        return 2 if version == 1 else version

    @property
    def first_serial(self) -> int:
        """Exceeds every generation, request id and evaluation id of earlier incarnations."""
        return ((self.incarnation - 1) << 32) + 1

    @property
    def remaining_steps(self) -> int | None:
        max_steps = self.config.budget.max_steps
        return None if max_steps is None else max(max_steps - self.env_steps, 0)

    @property
    def is_deterministic(self) -> bool:
        """The result of an allreduce run must not depend on the clock."""
        return self.config.ring.exchange == "allreduce"

    @property
    def is_scored_in_self_play(self) -> bool:
        """Such scores do not rank weights, since the opponent changes with them."""
        return has_self_play(self.scored_against) and not self.config.league.opponents

    @property
    def has_converged(self) -> bool:
        best = self.checkpoints.best_evaluation
        return bool(best and not best.is_stale and best.confirmed_target == self.config.target)

    @property
    def has_trained_since_resume(self) -> bool:
        return self.resume_point is None or self.env_steps > self.resume_point.env_steps

    def add_warning(self, message: str) -> None:
        self.remove_warning(message)
        self.warnings = [*self.warnings, message][-_MAX_WARNINGS:]

    def remove_warning(self, message: str) -> None:
        self.warnings = [warning for warning in self.warnings if warning != message]
