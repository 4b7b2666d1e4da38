"""The settings of `ringspar play` for an environment with its own renderer."""

from typing import Annotated

from pydantic import Field, JsonValue

from ringspar.core.section import Section

_ShortText = Annotated[str, Field(min_length=1, max_length=64)]


class ControlConfig(Section):
    label: _ShortText
    keys: tuple[_ShortText, ...] = Field((), max_length=8)  # values of KeyboardEvent.key, or Space
    action: JsonValue  # a member of the action space


class PlayConfig(Section):
    """How a person's input maps to actions. Training does not read it."""

    real_time: bool | None = Field(
        None, description="false waits for each move; if unset, by the game's API and render_fps"
    )
    controls: tuple[ControlConfig, ...] = Field(
        (), max_length=256, description="each button's label, keys and action; if empty, by space"
    )
    idle_action: JsonValue = Field(
        None, description="the action without input; if unset, zeros and first choices"
    )
    columns: int | None = Field(None, ge=1, le=32, description="buttons per row")
