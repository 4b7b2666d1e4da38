"""The settings of simulator pools. They do not affect what is learned, so a resume may differ."""

from typing import Literal

from pydantic import Field

from ringspar.core.section import Section


class SimulatorsConfig(Section):
    """Where a Gymnasium or PettingZoo environment's instances run."""

    execution: Literal["auto", "in_process", "subprocess"] = Field(
        "auto", description="in_process, subprocess, or auto: by the measured cost of a step"
    )
    max_instances: int | None = Field(
        None, ge=1, description="limit per worker, for training and evaluation together"
    )
    instances_per_process: int | None = Field(
        None, ge=1, description="in a subprocess; if unset, 1 until there are 64 processes"
    )
