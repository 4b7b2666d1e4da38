"""`runs`, `tag` and `delete`, on copies of released runs."""

import io
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ringspar
from ringspar.core.tags import merge_tags
from ringspar.errors import RingsparError
from ringspar.runs import RunDirectory
from ringspar.runs.seed_group import SeedGroup
from tests.support.coordinator import TOKEN
from tests.support.released import copy_released_run, load_redis_records


@pytest.fixture(autouse=True)
def run(run_line):
    return copy_run("runs/a")


def copy_run(path, name="pendulum-directory"):
    return RunDirectory(copy_released_run(name, Path(path)))


def set_location(run, **fields):
    run.write_record("run.json", run.read_record("run.json") | fields)


def create_group(path):
    group = SeedGroup(path)
    for seed in (0, 1):
        copy_run(group.get_member(seed).path)
    group.write_seeds([0, 1, 2])
    return group


def list_files(path="."):
    return sorted(str(file) for file in Path(path).rglob("*") if not file.is_dir())


def list_names(*arguments, **options):
    return sorted(state["run"] for state in ringspar.list_runs(*arguments, **options))


def test_runs_are_listed_and_filtered_by_tag(run_line, caplog):
    copy_run("b", "solo-directory")
    copy_run("runs/old/killed", "pendulum-killed")
    copy_run("runs/a/exploits/1")
    copy_run("runs/corrupt").write_file("status.json", b"{")
    create_group("group")
    members = ["group/seed-0", "group/seed-1"]
    assert list_names() == ["b", *members, "runs/a", "runs/old/killed"]
    assert "cannot read runs/corrupt" in caplog.text
    assert list_names("runs/old") == ["runs/old/killed"]
    assert run_line("tag runs/a lr=0.1 baseline typo")[1] == "baseline lr=0.1 typo\n"
    assert ringspar.tag_run("runs/a", remove="typo") == ["baseline", "lr=0.1"]
    assert ringspar.tag_run("group", "baseline") == ["baseline"]
    assert list_names(tags="baseline") == [*members, "runs/a"]
    [state] = json.loads(run_line("runs --tag baseline --tag lr=0.1 --json")[1])["runs"]
    assert state == {"run": "runs/a"} | json.loads(run_line("status runs/a --json")[1])
    header, *rows = map(str.split, run_line("runs")[1].splitlines())
    assert header[:2] == ["RUN", "STATE"] and "FROM" not in header
    assert ["runs/old/killed", "killed"] in [row[:2] for row in rows]
    assert "baseline, lr=0.1" in run_line("status runs/a")[1]


def test_checkpoints_are_listed(run_line):
    rows = [line.split() for line in run_line("status runs/a --checkpoints")[1].splitlines()]
    assert [row[0] for row in rows] == ["ID", *"654321"] and rows[2][-1] == "best"


@given(st.text())
def test_any_tag_is_printable_or_refused(tag):
    try:
        [stored] = merge_tags((), tag)
    except RingsparError:
        return
    assert stored.isprintable() and not {" ", ","} & set(stored)


@pytest.mark.parametrize("name", ["solo-directory", "fleet-directory", "pendulum-killed"])
def test_delete_removes_the_whole_directory(run_line, name):
    before, run = list_files(), copy_run("b", name)
    copy_run("b/exploits/1")
    ringspar.tag_run("b", "old")
    run.make_logs_directory().joinpath("worker-0.log").touch()
    assert run_line("delete b") == (0, "deleted b/exploits/1\ndeleted b\n", "")
    assert list_files() == before and not run.path.exists()


def test_delete_keeps_other_files_and_follows_no_link(run):
    other = copy_run("other")
    Path("other/logs").mkdir()
    Path("other/logs/worker-0.log").touch()
    expected = list_files("other")
    shutil.rmtree(run.path / "store")
    for name in ("logs", "store"):
        (run.path / name).symlink_to(other.path.absolute() / name)
    (run.path / "exploits").mkdir()
    (run.path / "exploits/1").symlink_to(other.path.absolute())
    notes = [run.path / "notes.txt", run.path / "sweeps/mine.csv"]
    for path in notes:
        path.touch()
    [kept] = ringspar.delete_run(run.path).kept
    assert "notes.txt" in kept and list_files("runs") == list(map(str, notes))
    assert list_files("other") == expected


def test_group_is_deleted_with_its_runs_unless_one_is_live(run_line):
    group = create_group("group")
    before = list_files()
    with group.get_member(1).hold_lock():
        assert "group/seed-1 is live" in run_line("delete runs/a group")[2]
    assert list_files() == before
    assert run_line("delete group group/seed-0")[0] == 0 and not group.path.exists()


@pytest.mark.parametrize(("answer", "exit_code"), [("y\n", 0), ("\n", 1), ("", 1)])
def test_delete_prompts_on_a_terminal(run, run_line, monkeypatch, answer, exit_code):
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO(answer))
    terminal.isatty = lambda: True
    code, _, error = run_line("delete runs/a")
    assert code == run.path.exists() == exit_code and "Delete runs/a" in error


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("delete runs", "runs is not a run directory"),
        ("delete project", "it has no run.json"),
        ("delete runs/a/policy.safetensors", "is not a run directory"),
        ("delete runs/a@1", "applies to a whole run"),
        ("delete link", "link is a symbolic link"),
        ("tag runs/a 'two words'", "a tag must be"),
        ("runs absent", "absent is not a directory"),
    ],
)
def test_invalid_target_changes_nothing(run_line, line, cause):
    Path("project").mkdir()
    Path("project/config.json").write_text("{}")
    Path("link").symlink_to("runs/a")
    before = list_files()
    exit_code, output, error = run_line(line)
    assert (exit_code, output) == (1, "") and cause in error and list_files() == before


def test_only_the_original_directory_frees_its_redis_keys(redis_server, monkeypatch):
    run, redis = copy_run("b", "pendulum-redis"), redis_server.client
    load_redis_records("solo-redis", redis)
    other_keys = set(redis.keys())
    load_redis_records("pendulum-redis", redis)
    key_count, address = redis.dbsize(), f"redis://127.0.0.1:{redis_server.port}"
    set_location(run, address=address, directory=str(run.path.resolve()))
    [kept] = ringspar.delete_run(shutil.copytree("b", "copy")).kept
    assert "only a copy" in kept and redis.dbsize() == key_count
    with pytest.raises(RingsparError, match=r"RINGSPAR_REDIS_PASSWORD.*--keep-store"):
        ringspar.delete_run("b")
    monkeypatch.setenv("RINGSPAR_REDIS_PASSWORD", redis_server.password)
    with pytest.raises(RingsparError, match="may be a copy"):
        ringspar.delete_run(run.path.rename("moved"))
    assert redis.dbsize() == key_count
    ringspar.delete_run("moved", keep_store=False)
    assert set(redis.keys()) == other_keys and not Path("moved").exists()


def test_runs_on_a_coordinator(run, run_line, make_coordinator, monkeypatch):
    monkeypatch.setenv("RINGSPAR_TOKEN", TOKEN)
    store, run_id = shutil.copytree(run.path / "store", "store"), run.read_location().run_id
    coordinator = make_coordinator(store).start()
    address, client = coordinator.address, coordinator.create_client()
    set_location(run, kind="coordinator", address=address, directory=str(run.path.resolve()))
    assert client.create_run("Pendulum-v1", run_id="live", tags="new").tags == ("new",)
    ringspar.tag_run("runs/a", "old")
    coordinator.stop()
    coordinator.start()
    assert list_names(coordinator=address, tags="old") == [run_id]
    assert "live is running" in run_line(f"delete live --coordinator {address}")[2]

    run_line(f"download {run_id} --coordinator {address} --out copy")
    assert RunDirectory("copy").read_tags() == ["old"] and ringspar.delete_run("copy").kept
    # The id of this directory's run has been reused.
    stale = RunDirectory(shutil.copytree(run.path, "stale"))
    set_location(stale, run_id="live", directory=str(stale.path.resolve()))
    ringspar.delete_run("stale")
    assert list_names(coordinator=address) == ["live", run_id]

    ringspar.delete_run("runs/a")
    run_line(f"stop live --coordinator {address}")
    assert run_line(f"delete live --coordinator {address}")[:2] == (0, "deleted live\n")
    assert "there is no run" in run_line(f"delete live --coordinator {address}")[2]
    assert client.list_runs() == [] and coordinator.stop() == 0
    assert not list(Path("store/runs").iterdir())
