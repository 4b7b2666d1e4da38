"""Several runs on the real workers of one coordinator."""

from tests.support.pool import Pool


def test_preempted_run_continues_and_allreduce_repeats_beside_it(tmp_path):
    allreduce = {"ring.exchange": "allreduce", "workers": 2, "priority": 1}
    with Pool(tmp_path) as pool:
        for _ in range(2):
            pool.add_worker()
        # Only a preemption makes this run store a live checkpoint.
        low_id = pool.create_run("Constant", {"checkpoint.every_seconds": 1000}, steps=None)
        before = pool.wait_for_run(low_id, lambda run: run.updates > 50)
        high_ids = [pool.create_run("Constant", allreduce) for _ in range(2)]
        preempted = pool.wait_for_run(low_id, lambda run: run.state == "queued")
        assert preempted.queue_position and not preempted.workers
        assert pool.client.checkpoint(low_id, latest=True).updates >= before.updates

        first, second = map(pool.wait_for_run, high_ids)
        assert first.replica_digests == second.replica_digests == first.replica_digests[:1] * 2
        assert first.updates and not first.warnings
        after = pool.wait_for_run(
            low_id, lambda run: len(run.workers) == 2 and run.updates > preempted.updates
        )
        assert after.state == "running" and not after.warnings
