"""The runs from whose weights a run descends."""

from dataclasses import dataclass

SOURCE_CHECKPOINT_ID = 0  # a run's copy of the checkpoint that it started from
MAX_ANCESTORS, MAX_NAME_LENGTH = 32, 128


@dataclass(frozen=True)
class Ancestor:
    name: str  # of its directory or policy file, or else its id; never a path
    run_id: str  # empty for a policy file
    updates: int
    sha256: str  # of the checkpoint or the policy
    checkpoint_id: int | None = None  # None if only its policy was read

    def is_same_run(self, other: Ancestor) -> bool:
        return (self.run_id or self.sha256) == (other.run_id or other.sha256)

    def __str__(self) -> str:
        return self.name if self.checkpoint_id is None else f"{self.name}@{self.checkpoint_id}"
