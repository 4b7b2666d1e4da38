from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.limits import MAX_WORKERS
from ringspar_coordinator.errors import CapacityError, ConflictError, NotFoundError, ReplacedError
from tests.support.simulated import SimulatedCluster, SimulatedWorker

ALLREDUCE = {"exchange": "allreduce"}


@pytest.fixture
def cluster():
    cluster = SimulatedCluster()
    cluster.create_run()
    return cluster


def test_new_member_gets_config_and_slot_before_it_enters_the_ring(cluster):
    (first,) = cluster.add_workers(1)
    assignment = SimulatedWorker(cluster).join()
    assert (assignment.config.scenario, assignment.slot) == ("Pendulum-v1", 1)
    assignment = first.send_heartbeat()
    assert (
        assignment.ring_size,
        assignment.upstream,
        assignment.downstream,
        assignment.config,
    ) == (1, None, None, None)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.one_of(st.just("join"), st.integers(0, 7)), max_size=25))
def test_ring_is_one_cycle_after_any_joins_and_leaves(events):
    cluster, members = SimulatedCluster(), []
    cluster.create_run()
    for event in events:
        if event == "join":
            free_slot = min(set(range(30)) - {member.slot for member in members})
            members += cluster.add_workers(1)
            assert members[-1].slot == free_slot
        elif members:
            members.pop(event % len(members)).leave()
        order = sorted(members, key=lambda member: member.slot)
        for before, after in zip(order, order[1:] + order[:1], strict=True):
            assert before.send_heartbeat().ring_size == len(order)
            if before is not after:
                assert before.send_heartbeat().downstream == after.identity
                assert after.send_heartbeat().upstream == before.identity


def test_worker_is_dropped_after_heartbeat_timeout_and_can_rejoin(cluster):
    first, unresponsive, third = cluster.add_workers(3)
    cluster.advance_time(2.8, first, third)
    assert first.send_heartbeat().downstream == unresponsive.identity
    cluster.advance_time(0.4, first, third)
    assert first.send_heartbeat().downstream == third.identity
    assert cluster.scheduler.pool.lost_count == 1
    with pytest.raises(NotFoundError):
        unresponsive.send_heartbeat()
    first.leave()
    assert unresponsive.join().slot == 1
    assert cluster.scheduler.pool.lost_count == 1


def test_coordinator_suspension_does_not_count_towards_timeouts(cluster):
    live, _dead = cluster.add_workers(2)
    cluster.now += 60
    cluster.advance_time(0.1)
    assert live.send_heartbeat().ring_size == 2
    cluster.advance_time(3.1, live)
    assert live.send_heartbeat().ring_size == 1


def test_newer_process_replaces_the_older_with_the_same_worker_id(cluster):
    older = SimulatedWorker(cluster, "pod").join_attempt()
    newer = SimulatedWorker(cluster, "pod").join_attempt()
    assert (newer.slot, newer.send_heartbeat().ring_size) == (0, 1)
    with pytest.raises(ReplacedError):
        older.join()


def test_pool_size_limit():
    cluster = SimulatedCluster()
    for _ in range(MAX_WORKERS):
        SimulatedWorker(cluster).join()
    with pytest.raises(CapacityError, match=str(MAX_WORKERS)):
        SimulatedWorker(cluster).join()


def test_call_for_another_attempt_is_rejected(cluster):
    (worker,) = cluster.add_workers(1)
    worker.attempt_id = "previous-attempt"
    with pytest.raises(ConflictError):
        worker.fetch_initial_conditions(1)
    assert (
        worker.report_results(steps=50).attempt_id == ""
    )  # only a new process takes another attempt
    assert cluster.get_record().env_steps == 0


def test_restart_keeps_the_ring_and_drops_members_that_never_call(cluster):
    first, second, _absent = cluster.add_workers(3)
    first.put_checkpoint(request_id=first.send_heartbeat().checkpoint_request)
    before = first.send_heartbeat()
    cluster.restart()
    assert replace(first.send_heartbeat(), evaluation_id=before.evaluation_id) == before
    cluster.advance_time(3.1, first, second)
    assert first.send_heartbeat().upstream == second.identity
    assert cluster.scheduler.pool.lost_count == 0


def test_first_group_waits_for_the_configured_workers():
    cluster = SimulatedCluster()
    cluster.create_run(ring=ALLREDUCE, workers=2)
    (first,) = cluster.add_workers(1, has_rendezvous=True)
    (slow,) = cluster.add_workers(1)
    cluster.advance_time(20, first, slow)
    assert first.send_heartbeat().group is None
    slow.rendezvous_address = "host:9"
    group = slow.send_heartbeat().group
    assert group.process_ids == (first.caller.process_id, slow.caller.process_id)
    assert group.rendezvous_address == first.rendezvous_address


def test_first_group_wait_times_out():
    cluster = SimulatedCluster()
    cluster.create_run(ring=ALLREDUCE, workers=2)
    (only,) = cluster.add_workers(1, has_rendezvous=True)
    cluster.advance_time(30.5, only)
    assert len(only.send_heartbeat().group.process_ids) == 1


def test_generation_increases_only_on_a_change():
    cluster = SimulatedCluster()
    cluster.create_run(ring=ALLREDUCE)
    first, second, third = cluster.add_workers(3, has_rendezvous=True)
    first_generation = first.send_heartbeat().group.generation
    stored = cluster.dump_records()
    second_generation = second.send_heartbeat(broken_generation=first_generation).group.generation
    assert (
        third.send_heartbeat(broken_generation=first_generation).group.generation
        == second_generation
        > first_generation
    )
    third.leave()
    third_generation = first.send_heartbeat().group.generation
    assert third_generation > second_generation
    cluster.restart(stored)  # the stored record has neither change
    cluster.advance_time(3.1, first, second)
    recovered = first.send_heartbeat().group
    assert recovered.generation > third_generation
    cluster.restart()
    assert second.send_heartbeat().group == recovered
