"""What a scenario receives from `ringspar report`, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from ringspar.config.model import Config
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.policy.inference import Policy
from ringspar.status import Evaluation

Position = Literal["header", "top", "bottom", "footer"]


@dataclass(frozen=True, eq=False)  # hashed by identity, so that builders can share a cached result
class ReportInput[ConfigType: Config]:
    config: ConfigType
    policy: Policy
    updates: int | None  # the policy's update count, if known
    is_untrained: bool
    earlier_policies: Mapping[int, Policy]  # by update count; requires Scenario.keeps_milestones
    initial_conditions: InitialConditions  # those of `ringspar evaluate` with its default seed
    episodes: Episodes  # one for each initial condition, in the same order
    score: Evaluation


@dataclass(frozen=True)
class ReportSection:
    """The page escapes the titles, the text, the captions, the table and the context."""

    title: str
    text: str = ""
    # By caption: a plotly.graph_objects.Figure, or a dict with `data` and `layout`.
    figures: Mapping[str, Any] = field(default_factory=dict)
    table: Mapping[str, Sequence[object]] = field(default_factory=dict)  # columns by heading
    _: KW_ONLY
    subtitle: str = ""
    # Above or below the learning curves. A header replaces the headline and its explanation.
    position: Position = "bottom"
    template: Path | None = None  # Jinja, with `config`, `score`, `league`, `plot` and the context
    context: Mapping[str, Any] = field(default_factory=dict)
    stylesheets: Sequence[Path] = ()
    scripts: Sequence[Path] = ()
    hidden_metrics: Sequence[str] = ()  # the page has no tile or learning curve for these

    def __post_init__(self) -> None:
        if self.position not in get_args(Position):
            raise ValueError(f"position must be one of {get_args(Position)}, got {self.position!r}")


type SectionBuilder = Callable[[ReportInput[Any]], ReportSection | None]
