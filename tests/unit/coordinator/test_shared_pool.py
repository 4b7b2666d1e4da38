"""Several runs on one pool: preemption, budgets, exclusions and restarts."""

import pytest

from tests.support.simulated import SimulatedCluster, SimulatedWorker

ALLREDUCE = {"exchange": "allreduce"}


@pytest.fixture
def cluster():
    return SimulatedCluster()


def start_next_process(worker):
    has_rendezvous = bool(worker.rendezvous_address)
    successor = SimulatedWorker(
        worker.cluster, worker.identity.worker_id, has_rendezvous=has_rendezvous
    )
    return successor.join_attempt()


def get_run_ids(workers):
    return [worker.send_heartbeat().run_id for worker in workers]


def test_runs_have_separate_rings_and_totals_across_a_restart(cluster):
    for run_id in "abc":
        cluster.create_run(run_id, workers=2)
    workers = cluster.add_workers(4)
    for index, worker in enumerate(workers):
        worker.report_results(steps=10**index)
    cluster.restart()
    cluster.advance_time(4, *workers)
    assert get_run_ids(workers) == list("aabb")
    assert workers[3].send_heartbeat().downstream == workers[2].identity
    assert [cluster.get_record(run_id).env_steps for run_id in "abc"] == [11, 1100, 0]
    assert [cluster.get_record(run_id).state for run_id in "abc"] == ["running"] * 2 + ["queued"]


@pytest.mark.parametrize("should_restart", [False, True])
def test_preempted_run_stores_its_weights_first_and_continues_later(cluster, should_restart):
    cluster.create_run("low")
    (worker,) = cluster.add_workers(1)
    worker.updates = 700
    worker.report_results(steps=50)
    cluster.create_run("high", priority=1)
    if should_restart:
        cluster.restart()
    cluster.advance_time(6, worker)
    assignment = worker.send_heartbeat()
    assert assignment.is_finishing and assignment.checkpoint_request
    worker.finish_attempt()
    low, attempt_id = cluster.get_record("low"), worker.attempt_id
    assert (low.state, low.checkpoints.latest.updates, low.env_steps) == ("queued", 700, 50)
    worker, train_seconds = start_next_process(worker), low.train_seconds
    cluster.advance_time(5, worker)
    assert get_run_ids([worker]) == ["high"] and low.train_seconds == train_seconds
    cluster.stop_run("high")
    worker.finish_attempt()
    assert start_next_process(worker).attempt_id == attempt_id and low.state == "running"


def test_released_process_is_not_readmitted_when_its_worker_returns(cluster):
    cluster.create_run()
    (worker,) = cluster.add_workers(1)
    cluster.create_run("high", priority=1)
    cluster.stop_run("high")
    worker.finish_attempt()
    assert get_run_ids([worker]) == [""]
    assert get_run_ids([start_next_process(worker)]) == ["run"]


def test_run_that_ends_while_its_worker_is_leaving_gets_a_final_score(cluster):
    record = cluster.create_run()
    (worker,) = cluster.add_workers(1)
    worker.report_results(steps=10)
    cluster.create_run("high", priority=1)
    cluster.stop_run()
    worker.finish_attempt()
    assert record.state == "finished" and record.checkpoints.best_evaluation.is_final


def preempt_run(cluster, **settings):
    """Return the preempted run's record, and its former worker, which trains the run "high"."""
    record = cluster.create_run()
    (worker,) = cluster.add_workers(1)
    worker.report_results(steps=10)
    cluster.create_run("high", priority=1, **settings)
    worker.finish_attempt()
    assert record.state == "queued"
    return record, start_next_process(worker)


def test_preempted_run_that_is_stopped_takes_a_worker_for_its_final_score(cluster):
    record, worker = preempt_run(cluster)
    (other,) = cluster.add_workers(1)
    cluster.stop_run()
    assert record.state == "finishing" and not worker.send_heartbeat().is_finishing
    worker.put_checkpoint(request_id=worker.send_heartbeat().checkpoint_request)
    other.finish_attempt()
    other = start_next_process(other)
    cluster.advance_time(0.1, worker, other)
    other.finish_attempt()
    assert record.state == "finished" and record.checkpoints.best_evaluation.is_final
    assert get_run_ids([worker, start_next_process(other)]) == ["high", "high"]


@pytest.mark.parametrize(("settings", "seconds"), [({"ring": ALLREDUCE}, 0), ({}, 15.1)])
def test_stopped_run_warns_if_no_worker_arrives_for_its_final_score(cluster, settings, seconds):
    record, worker = preempt_run(cluster, **settings)
    cluster.stop_run()
    cluster.advance_time(seconds, worker)
    assert (record.state, record.end_reason) == ("finished", "stopped")
    assert record.warnings == [
        "no worker was available for the final score; `ringspar evaluate` computes it"
    ]


def test_preempted_run_ends_at_its_deadline_and_reports_the_wait(cluster):
    record = cluster.create_run(budget={"max_seconds": 10})
    (worker,) = cluster.add_workers(1)
    cluster.advance_time(3, worker)
    cluster.create_run("high", priority=1)
    worker.finish_attempt()
    cluster.advance_time(7.1, start_next_process(worker))
    assert (record.end_reason, round(record.train_seconds)) == ("max_seconds", 3)
    assert record.warnings == ["the run spent 7 s of budget.max_seconds in the queue"]


def test_preempted_run_without_a_checkpoint_fails_at_its_deadline(cluster):
    record = cluster.create_run(budget={"max_seconds": 1})
    worker = SimulatedWorker(cluster)
    worker.join()
    cluster.create_run("high", priority=1)
    cluster.advance_time(1.1, worker)
    assert record.error == "budget.max_seconds expired in the queue, behind high"


def test_priority_orders_the_queue_and_can_change_in_place(cluster):
    for run_id in "abc":
        cluster.create_run(run_id, workers=1)
    cluster.add_workers(1)
    cluster.create_run("c", workers=1, priority=-1)
    cluster.create_run("d", workers=1)
    assert [run.record.run_id for run in cluster.scheduler.list_queued_runs()] == list("bdc")


def test_allreduce_group_is_unchanged_by_other_runs_and_new_workers(cluster):
    cluster.create_run(workers=2, ring=ALLREDUCE)
    workers = cluster.add_workers(3, has_rendezvous=True)
    group = workers[0].send_heartbeat().group
    cluster.create_run("high", priority=1)
    workers = [*workers[:2], workers[2].join_attempt(), *cluster.add_workers(1)]
    assert get_run_ids(workers) == ["run", "run", "high", "high"]
    assignment = workers[1].send_heartbeat()
    assert assignment.group == group and len(group.process_ids) == 2 and not assignment.is_finishing


def test_allreduce_without_a_count_does_not_wait_for_a_worker_of_another_run(cluster):
    cluster.create_run(ring=ALLREDUCE)
    member = SimulatedWorker(cluster, has_rendezvous=True)
    member.join()
    cluster.create_run("high", priority=1)
    assert get_run_ids(cluster.add_workers(1)) == ["high"]
    assert member.join_attempt().send_heartbeat().group


def test_allreduce_warns_if_it_starts_with_too_few_workers(cluster):
    record = cluster.create_run(workers=2, ring=ALLREDUCE)
    cluster.advance_time(30.5, *cluster.add_workers(1, has_rendezvous=True))
    assert record.warnings == [
        "allreduce started with 1 of 2 workers, so the run is not repeatable"
    ]


def test_excluded_worker_trains_another_run_and_does_not_return(cluster):
    first, _ = cluster.create_run("first", priority=1), cluster.create_run("second")
    capable, broken = cluster.add_workers(2)
    broken.report_fault("no module named game")
    assert not broken.send_heartbeat().attempt_id
    broken = start_next_process(broken)
    cluster.advance_time(1, capable, broken)
    assert get_run_ids([capable, broken]) == ["first", "second"]
    assert not broken.send_heartbeat().is_finishing and first.state == "running"


def test_broken_worker_does_not_fail_the_queue(cluster):
    records = [cluster.create_run(run_id, workers=1) for run_id in "abc"]
    workers = [*cluster.add_workers(1), SimulatedWorker(cluster, version="9").join_attempt()]
    workers[1].attempt_id = ""
    cluster.advance_time(1, *workers)
    assert [record.state for record in records] == ["running", "queued", "queued"]


def test_dropped_worker_returns_to_its_run(cluster):
    for run_id in "ab":
        cluster.create_run(run_id)
    workers = cluster.add_workers(4)
    cluster.advance_time(3.2, *workers[:2])
    assert [worker.join().run_id for worker in (workers[3], workers[2])] == ["b", "a"]
    assert not any(worker.send_heartbeat().is_finishing for worker in workers)


def test_lowered_count_releases_the_newest_worker(cluster):
    cluster.create_run()
    older, newer = cluster.add_workers(2)
    cluster.create_run(workers=1)
    assert not older.send_heartbeat().is_finishing and newer.send_heartbeat().is_finishing
    newer.finish_attempt()
    assert older.send_heartbeat().ring_size == 1
