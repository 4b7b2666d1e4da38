"""Messages between a pool and its processes: a JSON header, and the raw bytes of arrays."""

import json
import socket
import struct
from typing import Any

import numpy as np

type Header = dict[str, Any]

_LENGTHS = struct.Struct("QQ")  # of the header and of the payload


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # a simulator may have called socket.setdefaulttimeout
        self.socket = connection

    def send_message(self, header: Header, payload: bytes = b"") -> None:
        """An empty header costs no JSON."""
        text = json.dumps(header).encode() if header else b""
        self.socket.sendall(_LENGTHS.pack(len(text), len(payload)) + text + payload)

    def receive_message(self) -> tuple[Header, bytes]:
        """Raises ConnectionError once the other end has closed."""
        header_size, payload_size = _LENGTHS.unpack(self._receive_bytes(_LENGTHS.size))
        data = self._receive_bytes(header_size + payload_size)
        return json.loads(data[:header_size]) if header_size else {}, data[header_size:]

    def _receive_bytes(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self.socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += part
        return data


def encode_value(value: Any) -> Any:
    """Convert an observation to JSON types, with tags that keep its containers and dtypes."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        shape = value.shape if isinstance(value, np.ndarray) else None
        return {"array": [value.dtype.str, shape, value.tobytes().hex()]}
    if hasattr(value, "items"):
        return {"dict": [encode_value(list(item)) for item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": encode_value(list(value))}
    if isinstance(value, list | np.ndarray):
        return list(map(encode_value, value))
    return value if isinstance(value, int | float | str | None) else str(value)


def decode_value(value: Any) -> Any:
    match value:
        case {"array": [dtype, shape, text]}:
            array = np.frombuffer(bytearray.fromhex(text), dtype)
            return array[0] if shape is None else array.reshape(shape)
        case {"dict": items}:
            return dict(decode_value(items))
        case {"tuple": items}:
            return tuple(decode_value(items))
        case list():
            return list(map(decode_value, value))
    return value
