import math

from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import bench
from benchmarks.peers.comparison import Comparison
from benchmarks.peers.tasks import TASKS, Task
from benchmarks.timed_runs import TimedRun, run_timed

TASK = Task("Pendulum-v1", -175, max_seconds=30, target_speedup=2)


def make_runs(*durations):
    """A negative time is a run that ended after that long without reaching the target."""
    end_reasons = {True: "target", False: "max_seconds"}
    return [
        TimedRun(
            abs(seconds),
            0,
            {"end_reason": end_reasons[seconds > 0], "trainer": "PPO"},
            {"mean_return": -seconds},
        )
        for seconds in durations
    ]


def test_table_has_median_and_worst():
    assert Comparison(TASK, make_runs(4, 9, 5), make_runs(10, 12, -30)).format_rows() == [
        ["Pendulum-v1 to -175", "ringspar", "3 of 3", "5.0, 9.0", "-5, -9", "2.40", "2: met"],
        ["", "PPO", "2 of 3", "12.0, over 30", "-10, -12", "", ""],
    ]


def test_speedup_is_rounded_down():
    assert Comparison(TASK, make_runs(5), make_runs(9.999)).format_rows()[0][-2:] == [
        "1.99",
        "2: missed",
    ]


def test_missed_peer_target_gives_lower_bound():
    assert Comparison(TASK, make_runs(20), make_runs(-99)).format_rows()[0][-2:] == [
        "over 1.50",
        "2: missed",
    ]


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.floats(0.1, 30), min_size=3, max_size=3), st.floats(0.1, 30))
def test_missed_target_counts_as_infinite_time(ringspar_seconds, peer_seconds):
    first, second, third = ringspar_seconds
    comparison = Comparison(TASK, make_runs(-first, -second, third), make_runs(peer_seconds))
    assert comparison.speedup == 0
    assert comparison.format_rows()[0][-1] == "2: missed"
    comparison = Comparison(TASK, make_runs(-first, second, third), make_runs(peer_seconds))
    assert math.isclose(comparison.speedup, peer_seconds / max(second, third))


def test_ringspar_command_sets_only_target_and_time_limit():
    assert " ".join(bench.build_command(TASK, "ringspar", 30)) == (
        "ringspar train --workers 2 Pendulum-v1 --max-seconds=30 --target-return=-175 --json"
    )


def test_both_sides_get_the_same_scenario_and_success_target():
    task = TASKS["Parking-v0"]
    config = task.build_config(0)
    assert bench.build_command(task, "ringspar", 30)[4:7] == [
        config.scenario,
        "--max-seconds=30",
        f"--set=target.success_rate={config.target.success_rate}",
    ]


def test_held_out_tasks_have_separate_table(capsys):
    tasks = TASKS["Reacher-v5"], TASK
    bench.print_comparisons([Comparison(task, make_runs(4), make_runs(9)) for task in tasks])
    tables = [table.splitlines() for table in capsys.readouterr().out.strip().split("\n\n")]
    assert [[line.split("|")[1].strip() for line in table[::2]] for table in tables] == [
        ["Tuned-on task", "Pendulum-v1 to -175"],
        ["Held-out task", "Reacher-v5 to -5"],
    ]


def test_completed_run_is_reused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = tmp_path / "trainer.py"
    trainer.write_text("""print('{"end_reason": "target"}')""")
    first = run_timed(tmp_path, "task", 3, ["trainer"], lambda directory, seed: {"seed": seed})
    assert first.has_reached_target
    assert first.score == {"seed": 3}
    trainer.unlink()
    assert run_timed(tmp_path, "task", 3, ["trainer"], None) == first
