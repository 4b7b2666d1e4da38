"""The league's settings, and its opponents: named values for a scenario's opponent parameters.

The released interfaces call an opponent's parameters a doctrine. Only this module knows that name.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ringspar.core.limits import MAX_SIDES
from ringspar.core.section import Section

OPPONENT_COUNT_METRIC = "league_doctrines"  # in Prometheus
MAX_FIXED_OPPONENTS = 32


class LeagueConfig(Section):
    """How the coordinator chooses opponents, and searches for new ones."""

    enabled: bool = Field(
        False, description="search the scripted opponent's parameters, and score on any"
    )
    main_side: str | None = Field(None, description="the scored side; if unset, the first")
    trained_sides: tuple[str, ...] | None = Field(
        None, max_length=MAX_SIDES, description="the sides that learn; if unset, all"
    )
    symmetric: bool | None = Field(
        None,
        description="true: one policy plays every side; false: each has its own weights; if unset,"
        " sides with equal spaces share weights, and an input distinguishes them",
    )
    opponents: tuple[str, ...] = Field(
        (),
        max_length=MAX_FIXED_OPPONENTS,
        description="fixed opponents: runs, MODULE:FUNCTION or random",
    )
    pool_share: float = Field(
        0.5, ge=0, le=1, description="maximum fraction of self-play episodes against the pool"
    )
    exploiter_share: float = Field(
        0.1, ge=0, le=0.9, description="fraction of the updates spent on training exploiters"
    )
    every_updates: int = Field(2500, ge=1, description="minimum updates between rounds")
    generations: int = Field(3, ge=1, le=100, description="search generations per round")
    candidates: int = Field(16, ge=4, le=128, description="opponents per generation")
    episodes: int = Field(24, ge=2, le=512, description="episodes per candidate; minimum per cell")
    doctrines: int = Field(12, ge=2, le=64, description="maximum parameter sets in the pool")
    agents: int = Field(8, ge=1, le=32, description="maximum past agents in the pool")
    exploiters: int = Field(4, ge=1, le=32, description="maximum exploiters in the pool")
    random_share: float = Field(
        0.25, ge=0, le=1, description="fraction of scripted episodes with random parameters"
    )

    @property
    def max_opponents(self) -> int:
        return self.doctrines

    def has_rounds(self, trained_side_count: int, *, has_search: bool) -> bool:
        has_pool = trained_side_count > 1 or bool(self.opponents)
        return has_search or (has_pool and self.pool_share + self.exploiter_share > 0)


class OpponentParameters(BaseModel):
    """An attribute for each parameter."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    __pydantic_extra__: dict[str, float] = Field(init=False)


class Opponent(BaseModel):
    round: int  # in which it was found; 0 for the scenario's default, which stays in the pool
    name: str
    doctrine: OpponentParameters

    @classmethod
    def create(cls, round_number: int, name: str, parameters: dict[str, float]) -> Self:
        return cls(round=round_number, name=name, doctrine=OpponentParameters(**parameters))

    @property
    def parameters(self) -> dict[str, float]:
        return dict(self.doctrine)

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and "name" not in stored:
            number = stored.get("round")
            return stored | {"name": f"exploiter {number}" if number else "nearest first"}
        return stored
