"""The messages that the page sends."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from ringspar.core.section import Section
from ringspar.errors import RingsparError

MAX_MESSAGE_BYTES = 1024


class ControlMessage(Section):
    type: Literal["press", "release"]
    control: int = Field(ge=0)


class CommandMessage(Section):
    type: Literal["pause", "resume", "new_game"]


class SpeedMessage(Section):
    type: Literal["speed"]
    speed: float


class LevelMessage(Section):
    type: Literal["level"]
    level: str


type Message = ControlMessage | CommandMessage | SpeedMessage | LevelMessage

_ADAPTER: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


class MessageError(RingsparError):
    """The message is invalid, and has changed nothing."""


def parse_message(data: str | bytes) -> Message:
    try:
        return _ADAPTER.validate_json(data, strict=True)
    except ValidationError as error:
        raise MessageError(f"invalid message: {error.errors()[0]['type']}") from None
