"""Downloads a checkpoint."""

import hashlib

from ringspar.core.limits import MAX_CHECKPOINT_BYTES
from ringspar.errors import RingsparError
from ringspar.v1 import coordinator_pb2, coordinator_pb2_grpc, run_pb2


def download_checkpoint(
    stub: coordinator_pb2_grpc.CoordinatorStub,
    request: coordinator_pb2.GetCheckpointRequest,
    *,
    timeout: float = 120,
) -> tuple[bytes, run_pb2.CheckpointInfo]:
    """The whole file, checked against its SHA-256. A failed call raises grpc.RpcError."""
    chunks = stub.GetCheckpoint(request, timeout=timeout)
    info, parts, size = run_pb2.CheckpointInfo(), [], 0
    for chunk in chunks:
        info.MergeFrom(chunk.info)  # only the first chunk has it
        parts.append(chunk.data)
        size += len(chunk.data)
        if size > MAX_CHECKPOINT_BYTES:
            chunks.cancel()
            raise RingsparError(
                f"the checkpoint exceeds the limit of {MAX_CHECKPOINT_BYTES >> 20} MiB"
            )
    data = b"".join(parts)
    if hashlib.sha256(data).hexdigest() != info.sha256:
        raise RingsparError("the downloaded checkpoint is corrupt: its SHA-256 does not match")
    return data, info
