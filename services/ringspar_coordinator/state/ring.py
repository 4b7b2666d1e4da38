"""The topology of an attempt: slots, ring neighbours and the allreduce group."""

import itertools

from ringspar_coordinator.state.records import AllreduceGroup, AttemptRecord, RingMember, Worker

_FIRST_GROUP_TIMEOUT_SECONDS = 30


class Ring:
    def __init__(self, record: AttemptRecord, *, first_generation: int) -> None:
        self._record, self.members, self.revision = record, record.members, 0
        self._generations = itertools.count(first_generation)
        self._group_deadline: float | None = None
        self._update_order()

    def add_member(self, worker: Worker, slot: int | None) -> RingMember:
        """The member gets `slot` if it is free, and otherwise the lowest free one."""
        used_slots = {member.slot for member in self.members.values()}
        if slot is None or slot in used_slots:
            slot = next(index for index in itertools.count() if index not in used_slots)
        member = self.members[worker.process_id] = RingMember(worker, slot)
        return member

    def remove_member(self, process_id: str) -> None:
        if self.members.pop(process_id, None):
            self._update_order()

    def set_training(self, member: RingMember, is_training: bool) -> None:
        if member.is_training != is_training:
            member.is_training = is_training
            self._update_order()

    def set_rendezvous_address(self, member: RingMember, address: str) -> None:
        if address and address != member.rendezvous_address:
            member.rendezvous_address, self._is_group_stale = address, True

    def get_neighbours(self, member: RingMember) -> tuple[Worker | None, Worker | None]:
        """The upstream and the downstream worker."""
        if not member.is_training or len(self.order) < 2:
            return None, None
        index = self._indices[member.slot]
        return self.order[index - 1].worker, self.order[(index + 1) % len(self.order)].worker

    def form_group(self, now: float, expected_size: int, broken_generation: int) -> None:
        """Start a new generation if the members have changed or report that the group failed."""
        group = self._record.group
        is_broken = group is not None and broken_generation == group.generation
        if not (self._is_group_stale or is_broken):
            return
        if not (ready := [member for member in self.order if member.rendezvous_address]):
            self._record.group = self._group_deadline = None
            return
        if group is None and len(ready) < expected_size:
            self._group_deadline = self._group_deadline or now + _FIRST_GROUP_TIMEOUT_SECONDS
            if now < self._group_deadline:
                return
        self._is_group_stale = False
        layout = tuple(member.worker.process_id for member in ready), ready[0].rendezvous_address
        if is_broken or group is None or layout != (group.process_ids, group.rendezvous_address):
            self._record.group = AllreduceGroup(next(self._generations), *layout)

    def _update_order(self) -> None:
        training = (member for member in self.members.values() if member.is_training)
        self.order = sorted(training, key=lambda member: member.slot)
        self._indices = {member.slot: index for index, member in enumerate(self.order)}
        self.revision, self._is_group_stale = self.revision + 1, True
