"""Converts between a protobuf message and a class whose fields have the same names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def copy_fields[T](target_type: Callable[..., T], source: object, /, **converted: Any) -> T:
    """Each field of `target_type` is in `converted`, or is an attribute of `source`."""
    for name in _list_field_names(target_type):
        if name not in converted:
            converted[name] = getattr(source, name)
    return target_type(**converted)


@functools.cache
def _list_field_names(target_type: Any) -> list[str]:
    if hasattr(target_type, "DESCRIPTOR"):
        return list(target_type.DESCRIPTOR.fields_by_name)
    return list(inspect.signature(target_type).parameters)
