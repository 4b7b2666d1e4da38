"""Named metrics: numbers that an episode reports beside its return."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import filterfalse
from typing import Any, Literal, cast

from pydantic import Field

from ringspar.core.limits import MAX_METRIC_NAME_LENGTH, MAX_METRICS
from ringspar.core.section import Section
from ringspar.errors import RingsparError

MAX_MAGNITUDE = 1e37  # sums and squares stay finite, and so does a cast to float32
DRAW_METRIC, LOSS_METRIC = "draw", "loss"  # they accompany a success derived from zero-sum returns


class MetricDefinition(Section):
    """How a named metric is summarized. A metric without a definition has the defaults."""

    aggregate: Literal["mean", "median"] = Field("mean", description="summary over episodes")
    direction: Literal["maximize", "minimize"] | None = Field(
        None, description="optimization direction; required for a target on the metric"
    )

    def compute_margin[Value: Any](self, value: Value, threshold: float) -> Value:
        """The distance of a value, or each in an array, from `threshold`: positive if better."""
        return cast(Value, (value - threshold) * (-1 if self.direction == "minimize" else 1))


type MetricDefinitions = Mapping[str, MetricDefinition]


def is_metric_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_METRIC_NAME_LENGTH and name.isprintable()


def check_metric_names(names: Iterable[object]) -> None:
    for name in filterfalse(is_metric_name, names):
        expected = f"1 to {MAX_METRIC_NAME_LENGTH} printable characters"
        raise RingsparError(f"a metric's name must be {expected}, got {name!r:.100}")


def read_metrics(reported: object) -> dict[str, float]:
    """The first MAX_METRICS finite numbers of an episode's `info["metrics"]`, by name."""
    entries = reported.items() if isinstance(reported, Mapping) else ()
    numbers = ((name, _convert_to_float(value)) for name, value in entries if is_metric_name(name))
    finite = [(name, value) for name, value in numbers if abs(value) <= MAX_MAGNITUDE]
    return dict(finite[:MAX_METRICS])


def _convert_to_float(value: Any) -> float:
    try:
        # `item` unwraps an array or a tensor of one element, and unary plus rejects text.
        return float(+(value.item() if hasattr(value, "item") else value))
    except TypeError, ValueError, RuntimeError, OverflowError:
        return math.nan


def get_return_metric(side: str) -> str:
    """The name of the metric that holds the return of a side that is not the scored one."""
    return f"return/{side}"


def is_return_metric(name: str) -> bool:
    return name.startswith(get_return_metric(""))


def is_success_derived(names: Collection[str]) -> bool:
    """Whether a score with these metrics takes its success from the sides' zero-sum returns.

    A later episode may show that the game is not zero-sum, so this is no evidence that it defines
    success.
    """
    return DRAW_METRIC in names and LOSS_METRIC in names and any(map(is_return_metric, names))
