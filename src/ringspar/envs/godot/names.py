"""The scenario names of an engine: godot:PATH, godot:editor and godot:editor@HOST:PORT."""

import re
from urllib.parse import quote

from ringspar.errors import RingsparError

PREFIX = "godot:"
_DEFAULT_ADDRESS = "127.0.0.1", 11008  # the plugin's
_EDITOR = f"{PREFIX}editor"


def is_engine_name(scenario: str) -> bool:
    return scenario.startswith(PREFIX)


def parse_editor_address(scenario: str) -> tuple[str, int] | None:
    """Where to listen for a game that the user starts, or None for any other scenario."""
    name, has_address, address = scenario.partition("@")
    if name != _EDITOR:
        return None
    if not has_address:
        return _DEFAULT_ADDRESS
    match = re.fullmatch(r"([\w.-]+):(\d{1,5})", address, re.ASCII)
    if not (match and 0 < int(match[2]) < 2**16):
        raise RingsparError(f"expected a name such as {_EDITOR}@127.0.0.1:11008, got {scenario!r}")
    return match[1], int(match[2])


def get_allow_list_entry(scenario: str) -> str:
    """Percent-encoded, because spaces and commas separate the entries of an allow-list."""
    return quote(scenario, safe="/:@")
