"""The client's return types: frozen dataclasses that `dataclasses.asdict` converts to JSON."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ringspar.core.intervals import Interval, compute_mean_interval, compute_wilson_interval
from ringspar.core.lineage import Ancestor

State = Literal["queued", "running", "finishing", "finished", "failed"]
EndReason = Literal["target", "max_seconds", "max_steps", "stopped"]

# The one metric that format 1 of a score had. It keeps its own field, column and series.
TOP_LEVEL_METRIC = "exposure_ratio"
# Values of RunStatus.scored_against.
SELF_PLAY, SCRIPTED_OPPONENTS = "self-play", "scripted opponents"
# Players in Evaluation.against, besides the references in `league.opponents` or `--against`.
SELF_LABEL, BUILT_IN_LABEL, RANDOM_LABEL = "self", "built-in", "random"
LEVEL_NAMES = ("easy", "medium", "hard")


@dataclass(frozen=True)
class ScoreStatus:
    episodes: int
    mean_return: float
    return_error: float
    success_rate: float | None
    metrics: dict[str, float] = field(default_factory=dict)
    faulted_episodes: int = 0
    cut_episodes: int = 0
    metric_episodes: dict[str, int] = field(default_factory=dict)  # how many reported each metric
    # The rest is derived: two 95% intervals, and any further field is the metric of its name.
    return_interval: Interval | None = field(init=False)
    success_interval: Interval | None = field(init=False)
    exposure_ratio: float | None = field(init=False)

    def __post_init__(self) -> None:
        count, rate = self.episodes, self.success_rate
        values = self.metrics | {
            "return_interval": compute_mean_interval(self.mean_return, self.return_error, count),
            "success_interval": None if rate is None else compute_wilson_interval(rate, count),
        }
        for name in (entry.name for entry in fields(self) if not entry.init):
            object.__setattr__(self, name, values.get(name))


@dataclass(frozen=True, kw_only=True)
class Evaluation(ScoreStatus):
    """What `ringspar evaluate --json` prints."""

    scenario: str
    seed: int
    side: str | None = None  # that was scored, in a game with several
    against: dict[str, list[str]] = field(default_factory=dict)  # each other side's players
    drawn_fire: float | None = field(init=False)
    drawn_fire_share: float | None = field(init=False)


@dataclass(frozen=True)
class WorkerStatus:
    id: str
    pid: int
    metrics_url: str
    updates: int
    env_steps: int


@dataclass(frozen=True)
class RegionStatus:
    name: str
    win_rate: float
    share: float
    episodes: int


@dataclass(frozen=True)
class CheckpointStatus:
    checkpoint_id: int
    create_time: float  # Unix time
    size_bytes: int
    sha256: str
    updates: int
    env_steps: int
    score: ScoreStatus | None
    curriculum: tuple[RegionStatus, ...]
    score_is_final: bool = False  # its episodes were not used to select the checkpoint
    is_milestone: bool = False  # it has been evaluated, even if a resume invalidated its score


@dataclass(frozen=True)
class CurvePoint:
    worker_id: str
    train_seconds: float
    env_steps: int
    updates: int
    score: ScoreStatus


@dataclass(frozen=True)
class RunStatus:
    run_id: str
    config: dict[str, Any]  # every setting, nested as in ringspar.config.model.Config
    state: State = "queued"
    end_reason: EndReason | None = None
    error: str | None = None
    create_time: float = 0  # Unix time
    train_seconds: float = 0
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    latest_score: ScoreStatus | None = None
    best: CheckpointStatus | None = None
    workers: tuple[WorkerStatus, ...] = ()
    replica_digests: tuple[str, ...] = ()
    curriculum: tuple[RegionStatus, ...] = ()
    warnings: tuple[str, ...] = ()
    queue_position: int | None = None  # 1 for the next run to train
    excluded_workers: dict[str, str] = field(default_factory=dict)  # the cause, by name
    scored_against: str = ""  # see the field of the same name in run.proto
    has_league: bool = False
    sides: tuple[str, ...] = ()
    return_against_random: float | None = None
    tags: tuple[str, ...] = ()
    lineage: tuple[Ancestor, ...] = ()  # the run that it started from, then that run's source

    @property
    def ended(self) -> bool:
        return self.state in ("finished", "failed")


def has_self_play(scored_against: str) -> bool:
    """The players of any untrained sides follow, as in "self-play and random"."""
    return scored_against.partition(" and ")[0] == SELF_PLAY
