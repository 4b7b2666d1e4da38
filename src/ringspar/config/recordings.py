"""The settings of `train --recordings`."""

from pydantic import Field

from ringspar.core.section import Section

IMITATION = "imitation"  # its entry in league.opponents
# Among a run's stored files, whose other ids count from 0.
RECORDINGS_FILE_ID = 2**31 - 1


class RecordingsConfig(Section):
    """How a trained side learns from its recorded games."""

    batch_fraction: float = Field(
        0.25, ge=0, le=0.9, description="initial fraction of each batch that is demonstrations"
    )
    halving_updates: int = Field(10_000, ge=1, description="updates until that fraction halves")
    sha256: str | None = Field(
        None, pattern="^[0-9a-f]{64}$", description="of the recordings; --recordings sets it"
    )
