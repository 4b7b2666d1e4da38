"""95% confidence intervals. This module imports no NumPy, so that clients start quickly."""

import math
from statistics import NormalDist

Z_95 = 1.959964

type Interval = tuple[float, float]


def compute_wilson_interval(rate: float, trial_count: int) -> Interval:
    weight = Z_95**2 / trial_count
    centre = (rate + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return max(centre - half_width, 0.0), min(centre + half_width, 1.0)


def compute_mean_interval(mean: float, standard_error: float, count: int) -> Interval | None:
    """Student's t interval, or None for a single sample."""
    if count < 2:
        return None
    half_width = compute_t_quantile(Z_95, count - 1) * standard_error
    return mean - half_width, mean + half_width


def compute_t_quantile(z: float, degrees_of_freedom: int) -> float:
    """The quantile of Student's t that has the tail probability of the normal quantile `z`.

    Exact for one or two degrees of freedom; otherwise Abramowitz and Stegun, formula 26.7.5.
    """
    if degrees_of_freedom == 1:
        return math.tan(math.pi * (NormalDist().cdf(z) - 0.5))
    if degrees_of_freedom == 2:
        coverage = 2 * NormalDist().cdf(z) - 1
        return coverage * math.sqrt(2 / (1 - coverage**2))
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / degrees_of_freedom**power for power, term in enumerate(terms)))
