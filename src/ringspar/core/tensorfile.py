"""The file format of checkpoints and policies: safetensors, with a version and a checksum."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load, load_file, save

from ringspar.core.arrays import Floats
from ringspar.core.section import Section
from ringspar.errors import RingsparError

type _Shape = tuple[int, ...]


class _Envelope(Section):
    kind: str
    format: int
    header: dict[str, Any]


def encode_tensors(kind: str, version: int, header: BaseModel, tensors: dict[str, Floats]) -> bytes:
    fields = header.model_dump(mode="json", exclude_none=True)
    envelope = _Envelope(kind=kind, format=version, header=fields)
    entries: dict[str, NDArray[Any]] = {
        name: np.ascontiguousarray(tensor, dtype=np.float32) for name, tensor in tensors.items()
    }
    entries["header"] = np.frombuffer(envelope.model_dump_json().encode(), dtype=np.uint8)
    entries["sha256"] = np.frombuffer(_compute_digest(entries), dtype=np.uint8)
    return save(entries)


def decode_tensors[Header: BaseModel](
    kind: str, version: int, header_type: type[Header], data: bytes | Path
) -> tuple[Header, dict[str, Floats]]:
    """Accept only a complete file of this `kind` and at most this `version`, with finite values."""
    try:
        entries = load_file(data, backend="pread") if isinstance(data, Path) else load(data)
        if entries.pop("sha256").tobytes() != _compute_digest(entries):
            raise RingsparError(f"the {kind} is damaged: its checksum does not match")
        envelope = _Envelope.model_validate_json(entries.pop("header").tobytes())
        if envelope.kind != kind:
            raise RingsparError(f"expected a {kind}, got a {envelope.kind}")
        if not 1 <= envelope.format <= version:
            raise RingsparError(f"the {kind} has format {envelope.format}, expected 1 to {version}")
        header = header_type.model_validate(envelope.header)
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise RingsparError(f"not a ringspar {kind}, or a truncated one") from error
    for name, tensor in entries.items():
        if tensor.dtype != np.float32 or not np.isfinite(tensor).all():
            raise RingsparError(f"the {kind}'s {name} is not finite float32")
    return header, entries


def check_shapes(kind: str, tensors: dict[str, Floats], shapes: dict[str, _Shape]) -> None:
    if (actual := {name: tensor.shape for name, tensor in tensors.items()}) != shapes:
        raise RingsparError(f"the {kind} must have the tensor shapes {shapes}, got {actual}")


def _compute_digest(entries: dict[str, NDArray[Any]]) -> bytes:
    digest = hashlib.sha256()
    for name, tensor in sorted(entries.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.digest()
