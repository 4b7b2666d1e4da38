"""Nested settings as a protobuf Struct. Does not import NumPy."""

from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct

from ringspar.errors import RingsparError

# A Struct has one number type, so integral values are decoded as integers. A float that an
# environment or a wrapper receives must stay a float, and is encoded as {"@float": 10}.
_FLOAT_TAG = "@float"
_TYPED_TABLES = ("env", "kwargs"), ("env", "options"), ("env", "wrappers")


def encode_settings(settings: dict[str, Any]) -> Struct:
    message = Struct()
    try:
        message.update(_tag_floats(settings, ()))
    except (ValueError, TypeError) as error:
        raise RingsparError(
            "settings must be numbers, strings, booleans, lists or tables"
        ) from error
    return message


def decode_settings(message: Struct) -> dict[str, Any]:
    settings: dict[str, Any] = _untag_floats(MessageToDict(message))
    return settings


def _tag_floats(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _tag_floats(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        is_range = path[:2] == ("env", "options") and len(path) == 3  # always read as floats
        return [_tag_floats(item, () if is_range else path) for item in value]
    if isinstance(value, float) and value.is_integer() and path[:2] in _TYPED_TABLES:
        return {_FLOAT_TAG: value}
    return value


def _untag_floats(value: Any) -> Any:
    if isinstance(value, dict):
        if list(value) == [_FLOAT_TAG] and isinstance(value[_FLOAT_TAG], int | float):
            return float(value[_FLOAT_TAG])
        return {key: _untag_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_untag_floats(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
