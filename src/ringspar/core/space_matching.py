"""Matches the spaces of a trained policy with those of a changed environment."""

from itertools import product

import numpy as np

from ringspar.core.arrays import Ints
from ringspar.core.spaces import ObservationField, Spaces
from ringspar.errors import RingsparError

ABSENT = -1


def match_observations(old: Spaces, new: Spaces) -> tuple[Ints, list[str]]:
    """Each new column's old index, or ABSENT; and a warning for each assumption or loss."""
    old_fields, warnings = _rename_root(old.fields, new.fields), []
    new_fields = {field.path: field for field in _rename_root(new.fields, old.fields)}
    for field in old_fields:
        if not (other := new_fields.get(field.path)):
            warnings.append(f"{field.label} is missing, so the policy assumes its mean")
            continue
        sizes = zip(field.shape, other.shape, strict=False)
        is_extension = len(field.shape) == len(other.shape) and all(a <= b for a, b in sizes)
        if not is_extension or bool(field.categories) != bool(other.categories):
            raise RingsparError(
                f"{field.label} must keep its type, and its shape {field.shape} can only grow, got"
                f" {other.shape}"
            )
        if field.shape != other.shape:
            warnings.append(
                f"{field.label} grew from {field.shape} to {other.shape}; the new elements are"
                " assumed to be the last"
            )
    old_keys = (key for field in old_fields for key in _list_column_keys(field))
    indices = {key: index for index, key in enumerate(old_keys)}
    new_keys = (key for field in new_fields.values() for key in _list_column_keys(field))
    columns = np.array([indices.get(key, ABSENT) for key in new_keys])
    if (columns == ABSENT).all():
        labels = ", ".join(field.label for field in old_fields)
        raise RingsparError(f"the environment has none of its fields: {labels:.200}")
    return columns, warnings


def check_actions(old: Spaces, new: Spaces) -> list[str]:
    """Raise unless the actions have the same structure. Return a warning for each other change."""
    before, after = (
        [spaces.action_shape, *(field.model_dump(exclude={"dtype"}) for field in fields)]
        for spaces, fields in ((old, old.action_fields), (new, new.action_fields))
    )
    if before != after:
        expected, actual = (
            f"{spaces.continuous_size} continuous elements and choices {list(spaces.branch_sizes)}"
            for spaces in (old, new)
        )
        actual = "other names or shapes" if actual == expected else actual
        raise RingsparError(f"the action must have {expected}, got {actual}")
    warnings = []
    if (old.action_low, old.action_high) != (new.action_low, new.action_high):
        warnings.append("the action's bounds differ, so the policy's actions are scaled to them")
    if old.action_repeat != new.action_repeat:
        warnings.append(f"env.action_repeat is {new.action_repeat}, not {old.action_repeat}")
    return warnings


def _rename_root(
    fields: tuple[ObservationField, ...], others: tuple[ObservationField, ...]
) -> tuple[ObservationField, ...]:
    """An observation that is one array matches the only field in `others` that is like it."""
    if len(fields) > 1 or fields[0].path:
        return fields
    matches = [other for other in others if other.model_copy(update={"path": ()}) == fields[0]]
    return tuple(matches) if len(matches) == 1 else fields


def _list_column_keys(field: ObservationField) -> list[object]:
    """What each of the field's columns means, whatever its position."""
    elements = list(product(*map(range, field.shape)))
    if not field.categories:
        return [(field.path, element) for element in elements]
    ranges = zip(elements, field.first_categories, field.categories, strict=True)
    return [
        (field.path, element, value)
        for element, first, count in ranges
        for value in range(first, first + count)
    ]
