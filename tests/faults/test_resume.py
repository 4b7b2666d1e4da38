"""`train` resumes without a score regression after SIGINT, and after SIGKILL of every process."""

import signal

from ringspar.client import Client
from ringspar.runs.directory import TOKEN
from tests.support.local_run import LocalRun, run_ringspar_json
from tests.support.scores import assert_no_regression, get_success_rates, is_solved

OBSERVED_UPDATES = 2000


def fetch_run_state(run):
    """The live run's curve, its latest checkpoint, and its status."""
    status = run.get_status()
    token = (run.out / TOKEN).read_text().strip()
    with Client(status["coordinator"]["address"], token=token, ca="") as client:
        run_id = status["run_id"]
        return client.curve(run_id), client.checkpoint(run_id, latest=True), client.get_run(run_id)


def test_score_persists_across_resumes_with_different_worker_counts(tmp_path):
    def start_run(worker_count):
        flags = "--no-target", "--set=evaluation.time_share=0.3", "--set=checkpoint.every_seconds=1"
        return LocalRun(tmp_path, "solo", f"--workers={worker_count}", *flags)

    def check_resume(run, worker_count, previous_state):
        """Compares the first updates after a resume with the state before it."""
        curve, checkpoint, status = previous_state
        run.wait_for_training(worker_count)
        run.wait_for(
            lambda live_status: (
                min(worker["updates"] for worker in live_status["workers"]) >= OBSERVED_UPDATES
            ),
            "updates",
        )
        current_state = new_curve, new_checkpoint, new_status = fetch_run_state(run)
        new_points = [point for point in new_curve if point not in curve]
        # Evaluation uses the target actor, so this also checks that the target networks resume.
        assert_no_regression(get_success_rates(curve[-4:]), get_success_rates(new_points))
        assert min(point.updates for point in new_points) > min(
            checkpoint.updates, curve[-4].updates
        )
        assert min(point.env_steps for point in new_points) > curve[1].env_steps
        assert new_checkpoint.optimizer_steps > checkpoint.optimizer_steps + OBSERVED_UPDATES / 4
        assert new_status.env_steps > status.env_steps
        for old, new in zip(status.curriculum, new_status.curriculum, strict=True):
            assert new.episodes >= old.episodes
        return current_state

    with start_run(worker_count=1) as run:
        run.wait_for(lambda status: status["best"], "a checkpoint")
        run.wait_for(
            lambda _: is_solved(get_success_rates(fetch_run_state(run)[0])), "a solved game"
        )
        solved_state = fetch_run_state(run)
        run.process.send_signal(signal.SIGINT)
        assert run.wait_for_summary(exit_status=130)["end_reason"] == "stopped"

    with start_run(worker_count=2) as run:
        resumed_state = check_resume(run, 2, solved_state)
        run.kill_all_processes()
    assert run_ringspar_json("status", tmp_path)["state"] == "killed"

    with start_run(worker_count=1) as run:
        check_resume(run, 1, resumed_state)
