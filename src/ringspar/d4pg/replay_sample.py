"""The part of a replay buffer that is stored with a run, and its file."""

from dataclasses import dataclass
from typing import Self

from ringspar.core import tensorfile
from ringspar.core.arrays import Floats
from ringspar.core.section import Section
from ringspar.errors import RingsparError

FORMAT = 1


class _Header(Section):
    source_digest: str


@dataclass(frozen=True)
class ReplaySample:
    source_digest: str  # of the environment that produced the transitions
    rows: Floats  # as ReplayBuffer stores them, oldest first

    def to_bytes(self) -> bytes:
        header = _Header(source_digest=self.source_digest)
        return tensorfile.encode_tensors("replay sample", FORMAT, header, {"rows": self.rows})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, tensors = tensorfile.decode_tensors("replay sample", FORMAT, _Header, data)
        if list(tensors) != ["rows"] or tensors["rows"].ndim != 2:
            shapes = {name: tensor.shape for name, tensor in tensors.items()}
            raise RingsparError(f"a replay sample must hold one matrix named rows, got {shapes}")
        return cls(header.source_digest, tensors["rows"])
