"""The result of `ringspar.train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ringspar.core.lineage import Ancestor
from ringspar.runs.directory import RunDirectory
from ringspar.status import ScoreStatus

if TYPE_CHECKING:
    from ringspar.policy.inference import Policy

# "detached": the caller stopped watching a run that continues on its coordinator.
EndReason = Literal["target", "max_seconds", "max_steps", "stopped", "detached"]


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    run_id: str
    out: Path
    end_reason: EndReason
    trained: bool  # false if the policy has had no update
    score: ScoreStatus | None  # of the saved policy, on episodes that were not used to select it
    seconds: float  # the duration of this call
    train_seconds: float  # this and the counts below accumulate across resumes
    env_steps: int
    updates: int
    episodes: int
    replica_digests: tuple[str, ...]
    restarts: dict[str, int]  # by local process name
    warnings: tuple[str, ...]
    # As in RunStatus.
    sides: tuple[str, ...]
    scored_against: str
    return_against_random: float | None
    lineage: tuple[Ancestor, ...] = ()

    def __fspath__(self) -> str:
        return str(self.out)

    def policy(self, side: str | None = None) -> "Policy":
        return RunDirectory(self.out).load_policy(side)
