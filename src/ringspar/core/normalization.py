"""The normalization state, and the statistics from which it is fitted."""

from dataclasses import dataclass

from ringspar.core.arrays import Doubles, Floats


@dataclass(frozen=True)
class NormalizationState:
    """The observation scaling and value support that all replicas of a run share."""

    version: int
    observation_mean: Floats
    observation_scale: Floats
    value_min: float
    value_max: float


@dataclass(frozen=True)
class NormalizationStatistics:
    """A summary of raw observations and of discounted returns."""

    count: int
    mean: Doubles
    variance: Doubles
    low: Doubles
    high: Doubles
    return_low: float
    return_high: float
