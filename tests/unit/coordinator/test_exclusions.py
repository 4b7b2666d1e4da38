"""Workers that are excluded from a run, or that exceed its worker count."""

import pytest

from tests.support.simulated import SimulatedCluster, SimulatedWorker


@pytest.fixture
def cluster():
    return SimulatedCluster()


def get_member_names(cluster):
    return [member.worker.worker_id for member in cluster.scheduler.attempts["run"].ring.order]


def test_fatal_fault_excludes_its_worker_and_the_run_continues(cluster):
    record = cluster.create_run()
    capable, broken = (
        SimulatedWorker(cluster, "capable").join_attempt(),
        SimulatedWorker(cluster, "broken").join_attempt(),
    )
    broken.report_fault("no module named game")
    cluster.advance_time(1, capable, broken)
    assert (record.state, get_member_names(cluster)) == ("running", ["capable"])
    assert record.warnings == ["worker broken is excluded: no module named game"]
    assignment = broken.send_heartbeat()
    assert assignment.is_excluded and assignment.config is None


def test_run_fails_when_all_workers_are_excluded_and_the_next_run_starts(cluster):
    record, _ = cluster.create_run(), cluster.create_run("next", priority=-1)
    first, second = (
        SimulatedWorker(cluster, "w").join_attempt(),
        SimulatedWorker(cluster).join_attempt(),
    )
    first.report_fault("it hangs")
    cluster.advance_time(0.2, first, second)
    assert record.state == "running"
    second.report_fault("it hangs too")
    cluster.advance_time(0.1, first, second)
    assert (record.state, record.error) == ("failed", "worker w: it hangs")
    assert SimulatedWorker(cluster, "w").join().run_id == "next"


def test_run_waits_for_a_capable_worker_that_is_restarting(cluster):
    record = cluster.create_run()
    capable, broken = cluster.add_workers(2)
    broken.report_fault("no module named game")
    capable.leave()
    cluster.advance_time(29, broken)
    assert record.state == "running" and broken.send_heartbeat().is_excluded
    cluster.advance_time(2, broken)
    assert SimulatedWorker(cluster, broken.identity.worker_id).join().config


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"source_digest": "edited"}, "source has hash edited"), ({"version": "9"}, "ringspar 9")],
)
def test_worker_with_other_code_is_excluded(cluster, options, cause):
    record = cluster.create_run()
    SimulatedWorker(cluster, "first").join_attempt()
    SimulatedWorker(cluster, "other", **options).join_attempt()
    cluster.restart()
    assert get_member_names(cluster) == ["first"]
    assert cause in record.warnings[0]


def test_new_code_without_old_members_starts_a_new_attempt(cluster):
    cluster.create_run()
    old = SimulatedWorker(cluster, "w").join_attempt()
    cluster.restart()
    new = SimulatedWorker(cluster, "w", source_digest="edited").join_attempt()
    assert new.join_attempt().attempt_id != old.attempt_id and get_member_names(cluster) == ["w"]


def test_crash_looping_worker_is_excluded_while_others_train(cluster):
    record = cluster.create_run()
    other = SimulatedWorker(cluster, "other").join_attempt()
    for _ in range(7):
        crashing = SimulatedWorker(cluster, "crashing")
        crashing.join("Segmentation fault in step (game.py:3)")
        other.updates += 1
        other.report_results()
    assert record.state == "running" and crashing.send_heartbeat().is_excluded
    assert "died 6 times with no update between: Segmentation fault" in record.warnings[-1]


def test_worker_count_is_a_limit_and_a_spare_replaces_a_lost_member(cluster):
    cluster.create_run(workers=1)
    member, spare = (
        SimulatedWorker(cluster, "member").join_attempt(),
        SimulatedWorker(cluster, "spare"),
    )
    assert not spare.join().attempt_id
    member.leave()
    spare.join_attempt()
    assert get_member_names(cluster) == ["spare"]


def test_first_allreduce_group_waits_for_the_whole_pool(cluster):
    fast, slow = (
        SimulatedWorker(cluster, has_rendezvous=True),
        SimulatedWorker(cluster, has_rendezvous=True),
    )
    fast.join()
    slow.join()
    cluster.create_run(ring={"exchange": "allreduce"})
    assert fast.join_attempt().send_heartbeat().group is None
    assert len(slow.join_attempt().send_heartbeat().group.process_ids) == 2
