"""Metadata on a policy's origin, stored in checkpoints, policy files and ONNX models."""

from pydantic import Field, JsonValue

from ringspar.core.lineage import MAX_ANCESTORS, Ancestor
from ringspar.core.section import Section


class Provenance(Section):
    """It is shipped with the policy, so it holds no value of `env.kwargs` and no path."""

    updates: int = 0
    trained: bool = False
    # These five are empty for a checkpoint of format 2, which did not record them.
    versions: dict[str, str] = Field({})  # of ringspar, Python and libraries
    scenario: str | None = None
    source_sha256: str | None = None  # of the environment's Python modules
    seed: int | None = None
    settings: dict[str, JsonValue] = Field({})  # as used, with every default resolved
    side: str | None = None  # that the policy plays, in a game with several
    score: dict[str, JsonValue] | None = None  # the run's final score, once it has one
    # The run whose weights this one started from, then that run's source, and so on.
    lineage: tuple[Ancestor, ...] | None = Field(None, max_length=MAX_ANCESTORS)

    @property
    def wrapper_names(self) -> list[str]:
        match self.settings:
            case {"env": {"wrappers": list(wrappers)}}:
                return [str(entry.get("name")) for entry in wrappers if isinstance(entry, dict)]
        return []

    def describe_wrappers(self) -> str | None:
        """For whoever deploys the policy. Which of them affect it cannot be determined."""
        if not self.wrapper_names:
            return None
        return (
            f"the policy does not contain env.wrappers = {self.wrapper_names!r:.200}: if they"
            " change observations or actions, the game must apply the same changes"
        )

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True, indent=2)
