from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.episodes import Score
from ringspar_coordinator.state.run import MAX_CURVE_POINTS, Curve, StoredCurvePoint
from tests.support.simulated import SimulatedCluster, make_episodes


def start_run(**settings):
    cluster = SimulatedCluster()
    return cluster.create_run(**settings).checkpoints, cluster.add_workers(1)[0]


def store_snapshot(worker, updates, mean_return):
    worker.updates = updates
    worker.cluster.now += 5  # checkpoint.every_seconds
    assert worker.report_evaluation(make_episodes([mean_return] * 8))
    return worker.put_checkpoint()


def test_pruning_keeps_newest_best_and_evenly_and_geometrically_spaced_milestones():
    index, worker = start_run(checkpoint={"keep": 2})
    for step in range(1, 201):
        best = store_snapshot(worker, 100 * step, step)
        worker.updates += 50
        worker.put_checkpoint(request_id=1)
    assert [entry.updates for entry in index.entries if entry.is_live] == [19_950, 20_050]
    milestones = [entry.updates for entry in index.entries if entry.evaluation]
    assert 8 < len(milestones) <= 14 and (milestones[0], milestones[-1]) == (100, 20_000)
    assert max(after - before for before, after in pairwise(milestones)) < 6000
    assert max(after / before for before, after in pairwise(milestones)) < 5
    assert index.best == best


def test_snapshots_are_stored_at_geometric_intervals_even_if_none_is_nominated():
    index, worker = start_run()
    for step in range(1, 31):
        worker.updates, worker.cluster.now = 100 * step, worker.cluster.now + 1
        if worker.report_evaluation(make_episodes([-step] * 8)):
            worker.put_checkpoint()
    assert [entry.updates for entry in index.entries] == [100, 200, 300, 500, 800, 1200, 1700, 2400]
    assert index.best.updates == 100


def test_latest_ignores_an_older_snapshot_stored_later():
    index, worker = start_run()
    worker.updates = 500
    live = worker.put_checkpoint(request_id=1)
    store_snapshot(worker, 400, 1)
    assert index.latest == live
    newer = store_snapshot(worker, 600, 2)
    assert index.latest == newer


def test_duplicate_upload_is_idempotent_and_keeps_the_score():
    index, worker = start_run()
    first = store_snapshot(worker, 100, 1)
    assert worker.put_checkpoint(sha256=first.sha256) == first
    assert worker.put_checkpoint(request_id=1, sha256=first.sha256).evaluation == first.evaluation
    assert (len(index.entries), index.count) == (1, 1)


def test_removing_the_best_selects_the_previous_scored_checkpoint():
    index, worker = start_run()
    earlier, best = store_snapshot(worker, 100, 1), store_snapshot(worker, 200, 2)
    index.remove_entries([best.checkpoint_id])
    assert index.best == earlier


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 5 * MAX_CURVE_POINTS))
def test_curve_is_downsampled_evenly_and_keeps_both_ends(count):
    curve = Curve()
    for step in range(count):
        curve.add_point(StoredCurvePoint("w", 0, step, 0, Score(1, 0, 0, None)))
    steps = [point.env_steps for point in curve.points]
    assert min(count, MAX_CURVE_POINTS // 2) <= len(steps) <= MAX_CURVE_POINTS
    assert steps == [*range(0, count - 1, curve.stride), count - 1]
