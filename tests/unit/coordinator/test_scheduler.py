import pytest

from ringspar.core.limits import MAX_QUEUED_RUNS
from ringspar.errors import RingsparError
from ringspar_coordinator.errors import CapacityError, ConflictError
from tests.support.simulated import SimulatedCluster, SimulatedWorker


@pytest.fixture
def cluster():
    return SimulatedCluster()


def get_outcome(record):
    return record.state, record.end_reason


def test_queue_is_fifo_across_a_restart(cluster):
    states = [cluster.create_run(run_id).state for run_id in "cab"]
    assert states == ["running", "queued", "queued"]
    cluster.create_run("d")
    cluster.restart()
    cluster.stop_run("b")
    cluster.stop_run("c")
    assert (
        get_outcome(cluster.get_record("c"))
        == get_outcome(cluster.get_record("b"))
        == ("finished", "stopped")
    )
    assert [cluster.get_record(run_id).state for run_id in "ad"] == ["running", "queued"]


def test_queue_size_limit(cluster):
    for number in range(MAX_QUEUED_RUNS + 1):
        cluster.create_run(f"run-{number}")
    with pytest.raises(CapacityError, match=r"maximum of .* runs"):
        cluster.create_run("one-more")


@pytest.mark.parametrize("run_id", ["../up", "Upper", "a" * 64, "line\n", "a/b"])
def test_invalid_run_id_is_rejected(cluster, run_id):
    with pytest.raises(RingsparError, match="lower-case letters"):
        cluster.create_run(run_id)


def test_stop_collects_the_most_updated_checkpoint_and_every_digest(cluster):
    record = cluster.create_run()
    behind, ahead = cluster.add_workers(2)
    ahead.updates = 500
    ahead.report_results()
    cluster.stop_run()
    first, second = behind.send_heartbeat(), ahead.send_heartbeat()
    assert first.is_finishing and not first.checkpoint_request
    assert not SimulatedWorker(cluster).join().run_id
    behind.report_results(final_digest="one")
    ahead.put_checkpoint(request_id=second.checkpoint_request)
    assert record.state == "finishing"
    ahead.finish_attempt(digest="two")
    assert get_outcome(record) == ("finished", "stopped")
    assert record.replica_digests == ["one", "two"]
    assert record.checkpoints.latest.updates == 500


def test_last_checkpoint_request_is_reassigned_when_its_worker_leaves(cluster):
    cluster.create_run()
    assignee, other = cluster.add_workers(2)
    cluster.stop_run()
    assert assignee.send_heartbeat().checkpoint_request
    assignee.leave()
    cluster.advance_time(0.1)
    assert other.send_heartbeat().checkpoint_request


def test_time_budget_has_a_grace_period_under_half_a_second(cluster):
    record = cluster.create_run(budget={"max_seconds": 5}, elapsed_seconds=2)
    (worker,) = cluster.add_workers(1)
    cluster.advance_time(2.9, worker)
    assert record.state == "running"
    cluster.advance_time(0.2, worker)
    assert worker.send_heartbeat().is_finishing
    cluster.advance_time(0.4, worker)
    assert get_outcome(record) == ("finished", "max_seconds")


def test_time_budget_also_limits_finishing_for_another_reason(cluster):
    record = cluster.create_run(budget={"max_seconds": 2, "max_steps": 10})
    (worker,) = cluster.add_workers(1)
    worker.report_results(steps=10)
    cluster.advance_time(2.5, worker)
    assert get_outcome(record) == ("finished", "max_steps")


def test_time_budget_elapses_in_the_queue_and_across_a_restart(cluster):
    cluster.create_run("first")
    cluster.create_run("second", budget={"max_seconds": 10})
    cluster.advance_time(6)
    cluster.restart()
    cluster.advance_time(3.9)
    assert cluster.get_record("second").state == "queued"
    cluster.advance_time(0.2)
    assert cluster.get_record("second").state == "failed"
    assert "expired in the queue, behind first" in cluster.get_record("second").error


def test_conflicting_settings_leave_the_record_unchanged(cluster):
    cluster.create_run(seed=1)
    cluster.stop_run()
    before = cluster.dump_records()
    with pytest.raises(ConflictError, match="seed was 1, is 2"):
        cluster.create_run(seed=2)
    assert cluster.dump_records() == before


def test_step_budget_counts_across_resumes(cluster):
    cluster.create_run(budget={"max_steps": 100})
    (worker,) = cluster.add_workers(1)
    worker.report_results(steps=100)
    worker.finish_attempt(digest="d")
    exhausted = cluster.create_run(budget={"max_steps": 100})
    assert worker.join_attempt().report_results().step_limit == 0
    worker.finish_attempt()
    assert get_outcome(exhausted) == ("finished", "max_steps")
    assert exhausted.replica_digests == ["d"]
    record = cluster.create_run(budget={"max_steps": 150})
    assert worker.join_attempt().report_results(steps=50).is_finishing
    assert record.env_steps == 150


def test_new_budget_applies_in_place_but_new_exchange_restarts_the_attempt(cluster):
    cluster.create_run(budget={"max_seconds": 1})
    (worker,) = cluster.add_workers(1)
    cluster.restart()
    cluster.create_run(budget={"max_seconds": 100})
    cluster.advance_time(2, worker)
    assert (
        worker.send_heartbeat().attempt_id == worker.attempt_id
        and not worker.send_heartbeat().is_finishing
    )
    cluster.create_run(ring={"exchange": "allreduce"})
    assert SimulatedWorker(cluster).join().config.ring.exchange == "allreduce"


def test_checkpoint_request_is_periodic_and_reassigned_after_timeout(cluster):
    cluster.create_run(checkpoint={"every_seconds": 2})
    unresponsive, other = cluster.add_workers(2)
    unresponsive.put_checkpoint(
        request_id=unresponsive.send_heartbeat().checkpoint_request
    )  # requested for the new member
    cluster.advance_time(1.9, unresponsive, other)
    assert not unresponsive.send_heartbeat().checkpoint_request
    cluster.advance_time(0.2, unresponsive, other)
    assert (
        unresponsive.send_heartbeat().checkpoint_request
        and not other.send_heartbeat().checkpoint_request
    )
    cluster.advance_time(3.1, unresponsive, other)
    request = other.send_heartbeat().checkpoint_request
    assert request and not unresponsive.send_heartbeat().checkpoint_request
    other.put_checkpoint(request_id=request)
    assert not other.send_heartbeat().checkpoint_request
    cluster.restart()
    cluster.advance_time(2.1, unresponsive, other)
    assert unresponsive.send_heartbeat().checkpoint_request > request


def test_new_member_awaits_a_live_checkpoint_until_timeout(cluster):
    cluster.create_run()
    (existing,) = cluster.add_workers(1)
    assert not existing.send_heartbeat().should_await_checkpoint
    (new_member,) = cluster.add_workers(1)
    assert new_member.send_heartbeat().should_await_checkpoint
    existing.put_checkpoint(request_id=existing.send_heartbeat().checkpoint_request)
    assert not new_member.send_heartbeat().should_await_checkpoint
    (late_member,) = cluster.add_workers(1)
    cluster.advance_time(1.8, existing, new_member)
    assert late_member.send_heartbeat().should_await_checkpoint
    cluster.advance_time(0.3, existing, new_member)
    assert not late_member.send_heartbeat().should_await_checkpoint


def test_record_size_is_bounded_under_worker_churn(cluster):
    record, sizes = cluster.create_run(), []
    for _ in range(2):
        for _ in range(2100):
            (worker,) = cluster.add_workers(1)
            worker.report_results(steps=1)
            worker.leave()
        sizes.append(len(cluster.dump_records()[0]))
    assert record.env_steps == 4200
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize("has_other_updates", [False, True])
def test_repeatedly_killed_worker_is_excluded_only_without_updates(cluster, has_other_updates):
    record = cluster.create_run()
    other = SimulatedWorker(cluster).join_attempt()
    for _ in range(7):
        SimulatedWorker(cluster, "crashing").join_attempt()
        other.updates += has_other_updates
        other.report_results()
    assert any("died 6 times" in warning for warning in record.warnings) != has_other_updates
