"""A run's tags: labels by which users find it."""

import re
from collections.abc import Iterable

from ringspar.errors import RingsparError

MAX_TAGS, MAX_TAG_LENGTH = 32, 64


def merge_tags(
    tags: Iterable[str], added: str | Iterable[str] = (), removed: str | Iterable[str] = ()
) -> list[str]:
    """Validate the result, and sort it."""
    result = {*tags, *_to_list(added)} - set(_to_list(removed))
    for tag in result:
        is_valid = isinstance(tag, str) and re.fullmatch(r"\w[\w.:=/+-]*", tag)
        if not (is_valid and len(tag) <= MAX_TAG_LENGTH):
            raise RingsparError(
                f"a tag must be 1 to {MAX_TAG_LENGTH} letters, digits or characters of _.:=/+-, and"
                f" begin with a letter or digit, got {tag!r:.80}"
            )
    if len(result) > MAX_TAGS:
        raise RingsparError(f"a run can have at most {MAX_TAGS} tags, got {len(result)}")
    return sorted(result)


def _to_list(tags: str | Iterable[str]) -> list[str]:
    return [tags] if isinstance(tags, str) else list(tags)
