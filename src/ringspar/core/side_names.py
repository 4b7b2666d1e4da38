"""Validates the names of a game's sides, and orders them."""

from collections.abc import Collection

from ringspar.core.limits import MAX_SIDE_NAME_LENGTH
from ringspar.errors import RingsparError


def describe_unknown_side(side: str, known: Collection[str]) -> str:
    expected = f"expected {' or '.join(known)}" if known else "the game has only one"
    return f"unknown side {side!r:.60}; {expected}"


def is_side_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_SIDE_NAME_LENGTH and name.isprintable()


def order_sides[Agents](sides: dict[str, Agents], main_side: str | None) -> dict[str, Agents]:
    """`main_side` is first, and the others keep their order."""
    if main_side is None:
        return sides
    if main_side not in sides:
        raise RingsparError(f"league.main_side: {describe_unknown_side(main_side, sides)}")
    return {main_side: sides[main_side]} | sides
