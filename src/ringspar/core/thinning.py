"""Reduces a collection to a bounded number of well-spaced items."""

from collections.abc import Callable, Iterable


def thin_evenly[Item](
    items: Iterable[Item], get_position: Callable[[Item], float], max_count: int
) -> list[Item]:
    """Drop items where they are densest, and keep the first and the last. The result is sorted."""
    kept = sorted(items, key=get_position)
    while len(kept) > max_count:
        neighbours = zip(kept, kept[2:], strict=False)
        gaps = [get_position(after) - get_position(before) for before, after in neighbours]
        del kept[1 + gaps.index(min(gaps))]
    return kept
