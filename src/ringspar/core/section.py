"""The base class of settings tables and other validated records."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable. Rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
