"""Removes a simulator's secrets from shared files and messages."""

import os
import re
from collections.abc import Iterator
from typing import Any

from ringspar.config.model import Config

_SECRET_NAME = re.compile(
    r"token|secret|passw|passph|passcode|pwd|credential|licen[cs]e|auth($|_|oriz)|login|cookie|session|dsn"
    r"|(^|_)pass$|(^|_|api|access|private)key$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_MASK = "***"
_MIN_LENGTH = 8  # of a variable's value: a shorter one also occurs in unrelated text


def redact_secrets(text: str, config: Config | None = None) -> str:
    """Masks by value, because a simulator may print its arguments and environment variables."""
    variables = {name: value for name, value in os.environ.items() if len(value) >= _MIN_LENGTH}
    variables |= {"PWD": "", "OLDPWD": ""}  # directories, though their names match
    for secret in _find_secrets(
        [config.env.all_kwargs if config else {}, variables], is_secret=False
    ):
        text = text.replace(secret, _MASK).replace(repr(secret)[1:-1], _MASK)
    return _URL_PASSWORD.sub(_MASK, text)


def _find_secrets(value: Any, *, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find_secrets(item, is_secret=is_secret or bool(_SECRET_NAME.search(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _find_secrets(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str) and value:
        yield value
