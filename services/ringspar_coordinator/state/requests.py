"""Workers' requests, and the response. worker.proto documents their fields."""

from dataclasses import dataclass

from ringspar.config.model import Config
from ringspar.core.episodes import NO_EPISODES, Episodes
from ringspar.core.normalization import NormalizationState, NormalizationStatistics
from ringspar.league.table import Member
from ringspar.scenarios.spec import ScenarioSpec
from ringspar_coordinator.state.records import AllreduceGroup, Worker


@dataclass(frozen=True)
class Caller:
    process_id: str
    attempt_id: str = ""
    source_digest: str = ""
    is_used: bool = False


@dataclass(frozen=True)
class Heartbeat:
    caller: Caller
    updates: int = 0
    env_steps: int = 0
    rendezvous_address: str = ""
    broken_generation: int = 0
    timeout_seconds: float = 0
    log: str = ""
    spec: ScenarioSpec | None = None


@dataclass(frozen=True)
class Results:
    sequence: int
    env_steps: int = 0
    replica_updates: int = 0
    episodes: Episodes = NO_EPISODES
    statistics: NormalizationStatistics | None = None
    final_digest: str = ""
    episode_seconds: float = 0
    parallel_episodes: int = 1


@dataclass(frozen=True)
class Upload:
    caller: Caller
    size_bytes: int
    sha256: str
    snapshot_id: int = 0
    checkpoint_request: int = 0
    league_round: int = 0
    exploiter_round: int = 0


@dataclass(frozen=True)
class Assignment:
    run_id: str = ""
    attempt_id: str = ""
    config: Config | None = None
    slot: int = 0
    ring_size: int = 0
    upstream: Worker | None = None
    downstream: Worker | None = None
    group: AllreduceGroup | None = None
    normalization: NormalizationState | None = None
    step_limit: int | None = None
    checkpoint_request: int = 0
    should_await_checkpoint: bool = False
    is_finishing: bool = False
    pause_seconds: float = 0
    has_open_shards: bool = False
    evaluation_id: int = 0
    is_excluded: bool = False
    is_paused: bool = False
    needs_scenario_spec: bool = False
    league_members: tuple[Member, ...] = ()
