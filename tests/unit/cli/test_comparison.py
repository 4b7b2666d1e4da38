"""`ringspar report` on several runs, and the validation that precedes `train --seeds`."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from ringspar.runs import directory as files
from ringspar.runs.warm_start import inherit_settings, load_source
from tests.support.bidding_game import SCENARIO, write_bidding_run
from tests.support.seed_groups import create_scored_run, create_seed_group

RELEASED = Path(__file__).parents[2] / "released/27cf0b2"
LOW, HIGH = [10, 12, 11, 13], [30, 33, 31, 32]


@pytest.fixture
def compare(run_line):
    def compare(arguments):
        code, stdout, stderr = run_line(f"report {arguments} --json")
        assert code == 0, stderr
        return json.loads(stdout)

    return compare


def test_groups_are_compared_with_the_first(tmp_path, run_line, compare):
    create_seed_group(tmp_path / "runs/base", LOW)
    create_seed_group(tmp_path / "runs/better", HIGH, {"agent.n_step": 3})
    create_seed_group(tmp_path / "runs/same", [11, 14, 9, 12])
    result = compare("runs/base runs/better runs/same")

    better, same = result["differences"]
    assert (better["candidate"], better["verdict"], better["difference"]) == (
        "better",
        "higher",
        20,
    )
    assert better["adjusted_p_value"] == 2 * better["p_value"] and better["is_comparable"]
    assert (same["verdict"], same["exceeds_noise"]) == ("within noise", False)
    assert result["differing_settings"] == {"agent.n_step": ["unset", "3", "unset"]}
    estimate = result["entries"][0]["measures"]["mean_return"]
    assert estimate["interval"] == pytest.approx([9.45, 13.55], abs=0.01)
    assert result["warnings"] == []
    assert "better is higher than base in mean return" in Path(result["out"]).read_text()

    _, stdout, _ = run_line("report runs/base runs/better --metric fuel --out page.html")
    assert "better vs. base: Difference in fuel: -10 " in stdout and "exceeds the noise" in stdout
    assert stdout.splitlines()[-1] == "page.html"


@pytest.mark.parametrize(("seed_count", "group_count"), [(1, 2), (2, 2), (3, 3)])
def test_too_few_seeds_give_no_verdict(tmp_path, compare, seed_count, group_count):
    for index in range(group_count):
        create_seed_group(tmp_path / f"g{index}", [1000 * index + v for v in LOW[:seed_count]])
    result = compare(" ".join(f"g{index}" for index in range(group_count)))
    assert result["required_seeds"] > seed_count
    for item in result["differences"]:
        assert (item["verdict"], item["exceeds_noise"]) == ("too few seeds", None)


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [
        ({"scenario": "MountainCarContinuous-v0"}, "scenarios differ"),
        ({"settings": {"env.kwargs": {"g": 2}}}, "reward may differ (env.kwargs.g)"),
        ({"settings": {"league.opponents": ["random"]}}, "opponents"),
        ({"scored_against": "self-play"}, "self-play"),
    ],
)
def test_different_tasks_are_not_comparable(tmp_path, compare, options, obstacle):
    create_seed_group(tmp_path / "a", LOW)
    create_seed_group(tmp_path / "b", HIGH, **options)
    [item] = compare("a b")["differences"]
    assert not item["is_comparable"] and obstacle in item["obstacles"][0]
    assert "<h1>These scores are not comparable" in Path("comparison.html").read_text()


def test_changed_environment_code_is_not_comparable(tmp_path, compare):
    for name in "abc":
        directory = create_scored_run(tmp_path / name, 1)
        if name != "c":
            directory.write_record(files.PROVENANCE, {"source_sha256": name})
    changed, unknown = compare("a b c")["differences"]
    assert "code differs" in changed["obstacles"][0] and unknown["is_comparable"]


def test_failed_and_incomplete_seeds_are_omitted_and_named(tmp_path, compare):
    states = {0: {"state": "failed", "error": "crash"}, 1: {"end_reason": "stopped"}}
    group = create_seed_group(tmp_path / "a", [-1000, -500, 10, 20], states=states)
    group.write_seeds(range(5))
    result = compare("a")
    assert result["out"] == "a/report.html"
    assert result["entries"][0]["measures"]["mean_return"]["values"] == [10, 20]
    *problems, summary = result["warnings"]
    assert problems == [
        "a: seed 0: failed: crash",
        "a: seed 1: incomplete (stopped)",
        "a: seed 4: incomplete (not started)",
    ]
    assert "over 2 of 5 seeds" in summary


def test_limits_warm_starts_and_corrupt_curves_are_warned_of(tmp_path, compare):
    create_scored_run(tmp_path / "a", 1, {"target.mean_return": 0}, end_reason="target")
    run = create_scored_run(tmp_path / "b", 1, lineage=[{"name": "a", "checkpoint_id": 3}])
    run.write_file(files.CURVE, b"train_seconds\nx\n")
    result = compare("a b")
    for text in ("different limits", "ended at a target", "another run's weights", "is corrupt"):
        assert text in " ".join(result["warnings"])
    assert result["differing_settings"]["from"] == ["unset", "'a@3'"]
    assert "lower bound" in compare("a b --metric env_steps")["warnings"][-1]


def test_runs_without_scores_or_curves(tmp_path, compare):
    for name in "ab":
        create_scored_run(tmp_path / name, 1, best=None, point_count=0)
    assert compare("a b")["differences"][0]["verdict"] == "untested"


def test_secrets_are_redacted(tmp_path, compare):
    for name in "ab":
        settings = {"env.kwargs": {"api_key": f"hunter2-{name}"}}
        create_scored_run(tmp_path / name, 1, settings, state="failed", error=f"hunter2-{name}")
    assert "hunter2" not in str(compare("a b")) + Path("comparison.html").read_text()


def test_released_runs_are_compared(tmp_path, compare):
    for name in ("directory", "redis"):
        shutil.copytree(RELEASED / f"solo-{name}/run", tmp_path / name)
    result = compare("directory redis --metric exposure_ratio")
    assert result["differences"][0]["verdict"] == "too few seeds"
    assert "provisional" in result["warnings"][0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report group group/seed-0", "have a run in common"),
        ("report run ./run", "have a run in common"),
        ("report run missing", "missing does not exist"),
        ("report group run --metric speed", "--metric must be one of mean_return"),
        ("report group run --episodes 5", "applies only to a single run"),
        ("report run policy", "policy is a policy file"),
        ("report run --metric fuel", "applies only to a comparison"),
        ("train Pendulum-v1 --seeds 0", "--seeds must be an integer from 1"),
        ("train Pendulum-v1 --seeds 2 --out run", "is not a seed group"),
        ("train Pendulum-v1 --seeds 2 --out group", "holds seeds 0 to 3"),
        ("train Pendulum-v1 --seeds 5 --out group --set ring.send_every=3", "ring.send_every was"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, run_line, line, message):
    group = create_seed_group(tmp_path / "group", LOW)
    create_scored_run(tmp_path / "run", 1)
    Path("policy").touch()
    code, stdout, stderr = run_line(line)
    assert (code, stdout, stderr.count("\n")) == (1, "", 1) and message in stderr
    assert group.read_seeds() == [0, 1, 2, 3]


def test_complete_group_is_summarized_without_training(tmp_path, run_line):
    create_seed_group(tmp_path / "runs/pendulum-v1-seeds", LOW, {"budget.max_seconds": 10})
    code, stdout, stderr = run_line("train Pendulum-v1 --seeds 4 --max-seconds 10")
    assert (code, stderr) == (0, "")
    assert "Mean return: 11.5 (95% interval across 4 seeds: 9.44" in stdout


def test_group_requires_the_source_of_its_runs(tmp_path, run_line):
    for name, bid in {"source": 1, "other": 2}.items():
        write_bidding_run(tmp_path / name, {"red": bid, "blue": bid})
    lineage = [asdict(load_source("source").provenance.lineage[0])]
    settings = inherit_settings(load_source("source"), {"budget.max_seconds": 10})
    for name, state in {"warm": {"lineage": lineage}, "new": {}}.items():
        group = create_seed_group(tmp_path / name, LOW, settings, scenario=SCENARIO, **state)
        group.get_member(0).write_record(files.LOCATION, {"kind": "folder"})
    command = f"train {SCENARIO} --seeds 4 --max-seconds 10"

    code, _, stderr = run_line(f"{command} --out warm --from source")
    assert code == 0, stderr
    for flags in ("--from other", "--seeds 5"):
        assert "trained with --from source" in run_line(f"{command} --out warm {flags}")[2]
    assert "trained with no --from" in run_line(f"{command} --out new --from source")[2]


def test_policy_files_with_one_name_are_different_sources(tmp_path, compare):
    for name in "ab":
        source = {"name": "policy", "checkpoint_id": None, "sha256": name * 64}
        create_scored_run(tmp_path / name, 1, lineage=[source])
    assert compare("a b")["differing_settings"]["from"] == [
        "'policy aaaaaaaa'",
        "'policy bbbbbbbb'",
    ]


def test_stop_prints_each_seed_and_fails_if_one_is_detached(tmp_path, run_line):
    create_seed_group(tmp_path / "ended", [1]).write_seeds([0, 1])
    code, stdout, _ = run_line("stop ended")
    assert code == 0 and stdout.startswith("seed 0: finished")
    assert stdout.endswith("seed 1: not started\n")
    create_seed_group(tmp_path / "remote", [1, 2], states={1: {"state": "detached"}})
    code, _, stderr = run_line("stop remote")
    assert code == 1 and "seed 1 continues on its coordinator" in stderr
