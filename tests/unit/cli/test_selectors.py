"""RUN@SELECTOR and policy files, on the stores of released runs."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

import ringspar
from ringspar.core.provenance import Provenance
from ringspar.errors import RingsparError
from ringspar.runs import RunDirectory, open_policy_source
from ringspar.runs.selectors import NAMED_SELECTORS, split_reference
from ringspar_coordinator.state.records import RunRecord
from ringspar_policy.reloader import PolicyReloader
from ringspar_policy.servicer import PolicyServicer
from tests.support.coordinator import TOKEN
from tests.support.released import copy_released_run, load_redis_records


@pytest.fixture(autouse=True)
def run(run_line):
    return RunDirectory(copy_released_run("pendulum-directory", Path("run")))


def get_store_path(run):
    return run.path / "store/runs" / run.read_location().run_id


def set_location(run, **fields):
    run.write_record("run.json", run.read_record("run.json") | fields)


def write_policy_file(run, scenario="Pendulum-v1", **settings):
    provenance = Provenance(updates=1, trained=True, scenario=scenario, settings=settings)
    Path("file").write_bytes(replace(run.load_policy(), provenance=provenance).to_bytes())


@pytest.mark.parametrize("name", ["pendulum-directory", "pendulum-killed", "fleet-directory"])
def test_local_store_selects_as_the_coordinator_does(name):
    run = RunDirectory(copy_released_run(name, Path("other")))
    index = RunRecord.model_validate_json(
        (get_store_path(run) / "run.json").read_bytes()
    ).checkpoints
    for selector, entry in [
        ("best", index.result),
        ("latest", index.latest),
        (2, index.entries[1]),
    ]:
        checkpoint, status = RunDirectory(run.path, selector).fetch_checkpoint()
        assert (status.checkpoint_id, checkpoint.updates) == (entry.checkpoint_id, entry.updates)


def test_directory_and_coordinator_give_the_same_policies(run, make_coordinator, monkeypatch):
    monkeypatch.setenv("RINGSPAR_TOKEN", TOKEN)
    address = make_coordinator(shutil.copytree(run.path / "store", "store")).start().address
    run_id, references = run.read_location().run_id, ["@best", "@latest", "@1"]
    expected = [ringspar.load_policy(f"run{suffix}").weights.tobytes() for suffix in references]
    assert len(set(expected)) == 3
    shutil.rmtree(run.path / "store")
    set_location(run, kind="coordinator", address=address)
    for suffix, weights in zip(references, expected, strict=True):
        assert ringspar.load_policy(f"run{suffix}").weights.tobytes() == weights
        assert (
            ringspar.load_policy(run_id + suffix, coordinator=address).weights.tobytes() == weights
        )
    with pytest.raises(RingsparError, match="no checkpoint 99; it has 1, 2, 3, 4, 5, 6"):
        ringspar.load_policy(f"{run_id}@99", coordinator=address)


def test_checkpoint_is_read_from_redis(redis_server):
    run = RunDirectory(copy_released_run("pendulum-redis", Path("other")))
    load_redis_records("pendulum-redis", redis_server.client)
    set_location(run, address=redis_server.url)
    assert ringspar.load_policy("other@1").provenance.updates == run.list_checkpoints()[-1].updates


@pytest.mark.parametrize(
    ("kind", "address"), [("coordinator", "a.invalid:1"), ("store", "redis://a.invalid")]
)
def test_run_directory_alone_cannot_name_a_remote_host(run, kind, address, monkeypatch):
    monkeypatch.setattr("ringspar.runs.local_store.Client", None)
    monkeypatch.setattr("redis.Redis", None)
    set_location(run, kind=kind, address=address)
    with pytest.raises(RingsparError, match=f"set RINGSPAR_.*={address}"):
        ringspar.load_policy("run@latest")


def test_commands_use_the_selected_checkpoint(run, run_line):
    best, first = (ringspar.evaluate(name, episodes=2).mean_return for name in ("run", "run@1"))
    assert first < best
    sweep = json.loads(run_line("sweep run@1 env.max_episode_steps=200 --episodes 2 --json")[1])
    assert sweep["cells"][0]["mean_return"]["value"] == pytest.approx(first)
    assert sweep["csv"] is None and not list(run.path.glob("sweeps/env.max*"))
    assert run_line("export run@1 --onnx out.onnx")[0] == 0


def test_follow_loads_the_latest_checkpoint():
    servicer = PolicyServicer(CollectorRegistry())
    PolicyReloader(open_policy_source("run@latest"), servicer).reload_policy()
    assert servicer.is_ready


def test_policy_file_restores_its_environment(run, run_line):
    write_policy_file(run, env={"max_episode_steps": 7, "kwarg_names": []})
    expected = ringspar.evaluate("run", episodes=2, settings={"env.max_episode_steps": 7})
    assert ringspar.evaluate("file", episodes=2) == expected
    for flag in ("", "--scenario Pendulum-v1"):
        assert run_line(f"sweep file env.kwargs.g=9 --episodes 2 {flag}")[0] == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "module:Env-v0"},
        {"env": {"kwarg_names": ["g"]}},
        {"env": {"wrappers": ["module:Wrapper"]}},
        {"league": {"opponents": ["module:act"]}},
    ],
)
def test_policy_file_with_incomplete_settings_or_code_needs_a_scenario(run, settings):
    write_policy_file(run, **settings)
    with pytest.raises(RingsparError, match="pass --scenario"):
        ringspar.evaluate("file")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate run@newest", "@newest is not a selector; expected @best, @latest"),
        ("evaluate run@99", "has no checkpoint 99; it has 1, 2, 3, 4, 5, 6"),
        ("evaluate run@3", "checkpoint 3 of pendulum-v1-0-263b95 is damaged or missing"),
        ("evaluate ru@latest", "ru does not exist; did you mean run?"),
        ("evaluate run/policy.safetensors@latest", "@latest applies to a run"),
        ("sweep run --scenario Pendulum-v1", "--scenario applies to a policy file"),
        ("stop run@latest", "applies to a whole run; pass run"),
    ],
)
def test_invalid_reference_is_a_one_line_error(run, run_line, line, cause):
    (get_store_path(run) / "checkpoint-3.safetensors").write_bytes(b"")
    exit_code, output, error = run_line(line)
    assert (exit_code, output) == (1, "") and cause in error and error.count("\n") == 1


def test_existing_path_is_not_split(run):
    run.path.rename("run@latest")
    assert split_reference("run@latest") == ("run@latest", "best")
    assert split_reference("run@latest@2") == ("run@latest", 2)


@given(st.text(), st.text())
def test_any_reference_parses_or_is_refused(name, suffix):
    try:
        _, selector = split_reference(f"{name}@{suffix}")
    except RingsparError:
        return
    assert selector in NAMED_SELECTORS or selector >= 0
