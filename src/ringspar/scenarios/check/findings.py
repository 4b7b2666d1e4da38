"""The findings of `ringspar check`, and the checks that Gymnasium and PettingZoo share."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from ringspar.core.codec import describe_value
from ringspar.core.limits import MAX_METRIC_NAME_LENGTH, MAX_METRICS
from ringspar.core.metrics import read_metrics
from ringspar.envs.factory import DEFAULT_TIME_LIMIT, EnvFactory

# A check ends at the first of these limits.
MAX_EPISODES, MAX_STEPS, MAX_SECONDS = 50, 2 * DEFAULT_TIME_LIMIT, 10.0
_SLOW_STEP_SECONDS = 0.02
_VALID_METRICS = (
    f"at most {MAX_METRICS} finite numbers,"
    f" with printable names of length 1 to {MAX_METRIC_NAME_LENGTH}"
)

type Level = Literal["fault", "warning", "note"]


class Finding(NamedTuple):
    level: Level
    message: str


class Findings(dict[str, Finding]):
    def add(self, level: Level, message: str, *, key: str = "") -> None:
        """Keeps only the first message with each `key`, which defaults to the message."""
        self.setdefault(key or message, Finding(level, message))

    def check_metrics(self, reported: Any) -> None:
        if not isinstance(reported, Mapping):
            actual = describe_value(reported)
            self.add("warning", f"expected info['metrics'] to be a dict, got {actual}")
            return
        metrics = read_metrics(reported)
        for name in reported:
            if name in metrics:
                self.add("note", f"episodes report the metric {name!r}")
            else:
                message = f"info['metrics'][{name!r:.80}] is skipped in some episodes: expected"
                self.add("warning", f"{message} {_VALID_METRICS}")

    def check_bounds(self, context: str, label: str, values: Any, space: Box) -> None:
        low, high = space.low.ravel(), space.high.ravel()
        values = values.astype(np.float64)
        tolerance = 1e-6 * abs(values)  # a float64 on a bound may lie just beyond its float32 value
        (outside,) = ((values + tolerance < low) | (values - tolerance > high)).nonzero()
        for index in outside[:1]:
            message = (
                f"{context}, {label} is outside its space: element {index} is "
                f"{values[index]:g}, and its bounds are {low[index]:g} and {high[index]:g}"
            )
            self.add("fault", message, key=f"{label} outside")

    def add_timing(
        self, factory: EnvFactory, seconds: float, step_count: int, *, has_early_end: bool
    ) -> None:
        """`has_early_end` is whether an episode ended before the time limit."""
        if not has_early_end and not factory.time_limit:
            problem = f"no episode ended in {step_count:,} steps and there is no time limit"
            effect = f"so each is truncated at {DEFAULT_TIME_LIMIT:,}"
            self.add("warning", f"{problem}, {effect}: set env.max_episode_steps")
        seconds /= step_count
        message = f"a step takes {seconds * 1e3:.3f} ms, the mean of {step_count:,}"
        if seconds > _SLOW_STEP_SECONDS:
            self.add("warning", f"{message}: at most {3600 / seconds:,.0f} per hour")
        else:
            self.add("note", message)
