"""A synchronous group on torch.distributed, whose pending operations can be aborted."""

import socket
from collections.abc import Callable
from datetime import timedelta
from threading import Thread
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ringspar.rpc.addresses import join_address, split_address
from ringspar.v1.worker_pb2 import Group as GroupMembership

_CONNECT_TIMEOUT = timedelta(seconds=10)
# A member may be evaluating for a long time. The coordinator detects lost members.
_OPERATION_TIMEOUT = timedelta(hours=6)
_POLL_INTERVAL = timedelta(milliseconds=50)


class GroupBrokenError(Exception):
    """A member was lost, or the membership changed."""


class Rendezvous:
    """The key-value server through which a group connects, if this worker is its rank 0."""

    def __init__(self, host: str, advertise_host: str) -> None:
        # By default the store listens on every interface.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family)
        port = listener.getsockname()[1]
        self.address = join_address(advertise_host, port)
        self._store = dist.TCPStore(
            advertise_host,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )


class Group:
    def __init__(
        self, membership: GroupMembership, host: str, should_abort: Callable[[], bool]
    ) -> None:
        """Every operation raises GroupBrokenError soon after `should_abort` returns True."""
        self.membership = membership
        self.should_abort = should_abort
        self._backend: list[Any] = []
        thread = Thread(
            target=self._connect, args=(membership, host), name="group-connect", daemon=True
        )
        thread.start()
        while thread.is_alive() and not should_abort():
            thread.join(_POLL_INTERVAL.total_seconds())
        if not self._backend:
            raise GroupBrokenError

    def _connect(self, membership: GroupMembership, host: str) -> None:
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        options._timeout = _CONNECT_TIMEOUT
        try:
            options._devices = [gloo.create_device(hostname=host)]
            address = split_address(membership.rendezvous_address)
            store = dist.TCPStore(*address, timeout=_CONNECT_TIMEOUT)
            prefixed_store = dist.PrefixStore(str(membership.generation), store)
            self._backend.append(gloo(prefixed_store, membership.rank, membership.size, options))
        except RuntimeError:
            return

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum in place. After a GroupBrokenError the tensor may still be written to."""
        options = dist.AllreduceOptions()
        options.timeout = _OPERATION_TIMEOUT
        work = self._backend[0].allreduce([tensor], options)
        while True:
            # An operation that ends just after a wait has timed out must not look like a failure.
            was_completed = work.is_completed()
            try:
                work.wait(_POLL_INTERVAL)
            except RuntimeError as error:
                if was_completed or self.should_abort():
                    raise GroupBrokenError from error
            else:
                return tensor

    def all_gather(self, *values: int) -> list[list[int]]:
        """Return every member's values, by rank. Without values it is a barrier."""
        table = torch.zeros(self.membership.size, len(values) + 1, dtype=torch.int64)
        table[self.membership.rank, 1:] = torch.tensor(values)
        rows: list[list[int]] = self.all_reduce(table)[:, 1:].tolist()
        return rows

    def broadcast(self, data: bytes) -> bytes:
        """`data` must be empty on all members but one."""
        length = sum(row[0] for row in self.all_gather(len(data)))
        tensor = torch.frombuffer(bytearray(data or length), dtype=torch.uint8)
        return self.all_reduce(tensor).numpy().tobytes()

    def close(self) -> None:
        # Gloo's destructor waits for an unfinished operation, which a frozen member never ends.
        Thread(target=self._backend.clear, name="group-close", daemon=True).start()
