"""Finds the side that a recording is of, and refuses one whose spaces differ from that side's."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ringspar.core.side_names import describe_unknown_side
from ringspar.core.spaces import ObservationField, Spaces
from ringspar.errors import RingsparError
from ringspar.recordings.recording import Recording
from ringspar.scenarios.spec import Side


def match_side(recording: Recording, sides: Sequence[Side]) -> int:
    """Return its index in `sides`."""
    names = [side.name for side in sides]
    if recording.side is None and len(sides) > 1:
        raise RingsparError(f"the recordings name no side, and the game has {', '.join(names)}")
    if (name := recording.side or names[0]) not in names:
        raise RingsparError(f"the recordings do not fit: {describe_unknown_side(name, names)}")
    index = names.index(name)
    if difference := describe_difference(recording.spaces, sides[index].spaces):
        role = f"side {name}" if len(sides) > 1 else "the environment"
        raise RingsparError(f"the recordings do not fit {role}: {difference}")
    return index


def describe_difference(actual: Spaces, expected: Spaces) -> str | None:
    """None if steps that were recorded in `actual` are valid in `expected`."""
    for given, required in zip_longest(_iterate_properties(actual), _iterate_properties(expected)):
        if given != required:
            return f"expected {required:.200}, got {given:.200}"
    if expected.has_separate_mask and not actual.has_separate_mask:
        return "expected action masks, got none"
    return None


def _iterate_properties(spaces: Spaces) -> Iterator[str]:
    """Data types are omitted, since a recording is float32 whatever they are."""
    yield from (_describe_field(field.label, field) for field in spaces.fields)
    yield f"an observation of {spaces.observation_size} elements"
    yield from (_describe_field(field.name, field) for field in spaces.action_fields)
    yield f"continuous actions of shape {spaces.action_shape}"
    for index, (low, high) in enumerate(zip(spaces.action_low, spaces.action_high, strict=True)):
        yield f"action element {index} from {low:g} to {high:g}"
    yield f"env.action_repeat = {spaces.action_repeat}"


def _describe_field(label: str, field: ObservationField) -> str:
    text = f"{label} of shape {field.shape}"
    if field.categories:
        text += f" with {list(field.categories)} categories from {list(field.first_categories)}"
    return text
