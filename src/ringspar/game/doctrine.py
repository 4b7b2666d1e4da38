"""A doctrine's parameters: a ship's target priority, and when it holds fire."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from ringspar.core.section import Section

# A weight of 1 adds 1 to an aircraft's priority for each of these.
RANGE_UNIT, ALTITUDE_UNIT, CLOSING_UNIT, TIME_UNIT, SHOTS_UNIT = 2000.0, 500.0, 100.0, 10.0, 2.0


class Doctrine(Section):
    """The defaults are "nearest first". The bounds define the league's search space."""

    by_range: float = Field(-1, ge=-1, le=1, description="priority for each 2 km of range")
    by_altitude: float = Field(0, ge=-1, le=1, description="priority for each 500 m of altitude")
    by_closing: float = Field(0, ge=-1, le=1, description="priority for each 100 m/s of closing")
    by_time: float = Field(0, ge=-1, le=1, description="priority for each 10 s detected")
    by_shots: float = Field(0, ge=-1, le=1, description="priority for each 2 interceptors on it")
    hold_seconds: float = Field(
        0, ge=0, le=6, description="holds fire until an aircraft has been detected this long"
    )
    hold_altitude: float = Field(0, ge=0, le=600, description="holds fire at aircraft below this")
    restraint: float = Field(
        0, ge=0, le=2, description="holds fire once this times the interceptors on it reaches 1"
    )

    @classmethod
    def from_row(cls, row: Iterable[float]) -> Self:
        return cls(**dict(zip(cls.model_fields, row, strict=True)))

    def to_row(self) -> tuple[float, ...]:
        return tuple(float(value) for _, value in self)


NEAREST_FIRST = Doctrine()
DOCTRINE_PARAMETERS = tuple(Doctrine.model_fields)
MIN_DOCTRINE = tuple(float(field.metadata[0].ge) for field in Doctrine.model_fields.values())
MAX_DOCTRINE = tuple(float(field.metadata[1].le) for field in Doctrine.model_fields.values())
