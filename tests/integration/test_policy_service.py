"""`ringspar serve`, tested through its clients."""

import json
import re
import stat
import sys
import time

import grpc
import numpy as np
import pytest

from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint
from ringspar.rpc.credentials import derive_policy_token
from ringspar.rpc.errors import UnreachableError
from ringspar.runs.directory import POLICY, TOKEN
from ringspar.v1 import policy_pb2, policy_pb2_grpc
from tests.support import coordinator as coordinator_support
from tests.support.certificates import make_certificate
from tests.support.policies import (
    make_nested_observations,
    make_nested_policy,
    make_random_policy,
    write_run,
)
from tests.support.policy_service import (
    POLICY_TOKEN,
    RINGSPAR,
    TIMEOUT_SECONDS,
    run_command,
    serve_policy,
)
from tests.support.simulated import make_episodes
from tests.support.tools import require_tool
from tests.support.waiting import wait_until

FIELDS = {
    "position": [1000, 1001],
    "sensors.grid": [1, 2, 3, 4],
    "sensors.mode": [-1],
    "action.0": [0, 1],
    "action.1": [2, 6],
}


def build_observation(fields):
    return {"fields": {name: {"values": values} for name, values in fields.items()}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    run_directory = write_run(tmp_path_factory.mktemp("run"), make_nested_policy())
    with serve_policy(run_directory.path, RINGSPAR_TOKEN="operator-token") as service:
        yield service


def test_service_returns_the_policys_actions(service):
    policy, observations = make_nested_policy(), make_nested_observations(7, reverse=True)
    observation_count = service.get_metric("ringspar_policy_observations_total")
    with service.create_client() as client:
        assert client.spaces == policy.spaces
        for batch in (observations[0], observations[:1], observations):
            np.testing.assert_allclose(client.act(batch), policy.act(batch), atol=1e-5, strict=True)
    assert service.get_metric("ringspar_policy_observations_total") == observation_count + 9
    assert service.get_health() == service.get_health("ringspar.v1.Policy") == "SERVING"


def test_grpcurl_calls_describe_and_act(service):
    def call_method(method, request):
        header = f"authorization: Bearer {POLICY_TOKEN}"
        flags = ["-plaintext", "-H", header, "-d", json.dumps(request)]
        completed = run_command(
            require_tool("grpcurl"), *flags, service.address, f"ringspar.v1.Policy/{method}"
        )
        assert completed.returncode == 0, completed.stderr
        return json.loads(completed.stdout)

    assert {field["name"] for field in call_method("Describe", {})["fields"]} == set(FIELDS)
    [action] = call_method("Act", {"observations": [build_observation(FIELDS)]})["actions"]
    sensors = {"grid": [[1, 2], [3, 4]], "mode": -1}
    observation = {"position": [1000, 1001], "sensors": sensors, "action": ([0, 1], [2, 6])}
    assert action["values"] == pytest.approx(
        make_nested_policy().act(observation).ravel(), abs=1e-5
    )


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ([], "expected 1 to 4096 observations, got 0"),
        ([{}] * 4097, "got 4097"),
        ([{"values": [1, 2]}], "got a flat list of values"),
        ([build_observation({"speed": [1]})], "got ['speed']"),
        (
            [build_observation(FIELDS), build_observation(FIELDS | {"position": [1]})],
            "got 1 in observations[1]",
        ),
        ([build_observation(FIELDS | {"position": [1, np.nan]})], "['position'] to be finite"),
        ([build_observation(FIELDS | {"position": [1, 1e39]})], "['position'] to be finite"),
        ([build_observation(FIELDS | {"action.1": [2, 8]})], "from 5 to 7, got 8"),
    ],
)
def test_malformed_request_is_invalid_argument(service, observations, message):
    request = policy_pb2.ActRequest(observations=observations)
    with service.open_channel() as channel, pytest.raises(grpc.RpcError) as raised:
        policy_pb2_grpc.PolicyStub(channel).Act(request, timeout=TIMEOUT_SECONDS)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in raised.value.details()


def test_oversized_request_is_rejected(service):
    request = policy_pb2.ActRequest(observations=[{"values": [0] * 600_000}])
    with service.open_channel() as channel, pytest.raises(grpc.RpcError) as raised:
        policy_pb2_grpc.PolicyStub(channel).Act(request, timeout=TIMEOUT_SECONDS)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("token", ["wrong", "operator-token"])
def test_other_tokens_are_rejected(service, token):
    with (
        service.create_client(token) as client,
        pytest.raises(RingsparError, match="refused the token"),
    ):
        client.act(make_nested_observations(1))


def test_empty_ca_overrides_the_environment_variable(service, monkeypatch):
    monkeypatch.setenv("RINGSPAR_CA", "absent.crt")
    with pytest.raises(RingsparError, match="cannot read absent"):
        service.create_client()
    with service.create_client(ca="") as client:
        assert client.spaces.action_size


def test_tls_with_a_token_derived_from_the_run_directory(tmp_path):
    policy, (certificate, key) = (
        make_random_policy(Spaces.create_flat(3, 1)),
        make_certificate(tmp_path),
    )
    token = "the-client-token-of-the-run"
    write_run(tmp_path, policy).write_file(TOKEN, token.encode(), mode=0o600)
    with (
        serve_policy(tmp_path, "--tls-cert", certificate, "--tls-key", key, token="") as service,
        service.create_client(derive_policy_token(token), ca=certificate) as client,
    ):
        assert client.act([1, 2, 3]) == pytest.approx(policy.act([1, 2, 3]), abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        (["--listen", "0.0.0.0:0"], POLICY_TOKEN, "needs --tls-cert"),
        (["--listen", "127.0.0.1:0"], "", "set RINGSPAR_POLICY_TOKEN"),
        (["--listen", "127.0.0.1:0"], POLICY_TOKEN, "has saved no policy yet"),
    ],
)
def test_startup_error_is_one_line(tmp_path, flags, token, message):
    write_run(tmp_path, None)
    completed = run_command(*RINGSPAR, "serve", tmp_path, *flags, RINGSPAR_POLICY_TOKEN=token)
    assert (completed.returncode, completed.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", completed.stderr)


def test_follow_reloads_a_run_directory_and_keeps_the_last_valid_policy(tmp_path):
    run_directory, observation = write_run(tmp_path, None), np.ones(3)
    first, second = (make_random_policy(Spaces.create_flat(3, 1), seed) for seed in (1, 2))
    with serve_policy(tmp_path, "--follow") as service, service.create_client() as client:
        assert service.get_health() == "NOT_SERVING"
        with pytest.raises(UnreachableError, match="no checkpoint yet"):
            client.act(observation)
        run_directory.write_file(POLICY, first.to_bytes())
        wait_until(lambda: service.get_health() == "SERVING", "the first policy")
        for invalid_data, valid_policy in (
            (b"corrupt", second),
            (make_nested_policy().to_bytes(), first),
        ):
            before, version = client.act(observation), client.policy_version
            run_directory.write_file(POLICY, invalid_data)
            wait_until(
                lambda: not service.get_metric("ringspar_policy_source_up"), "the load failure"
            )
            assert client.act(observation) == before
            run_directory.write_file(POLICY, valid_policy.to_bytes())
            wait_until(lambda: service.get_metric("ringspar_policy_source_up"), "the next policy")
            assert client.act(observation) == pytest.approx(valid_policy.act(observation))
            assert client.policy_version != version


def test_follow_reloads_a_remote_run_and_survives_coordinator_loss(make_coordinator):
    coordinator = make_coordinator().start()
    flags = ["boats", "--follow", "--coordinator", coordinator.address]
    rejected = run_command(
        *RINGSPAR, "serve", *flags, "--listen", "127.0.0.1:0", RINGSPAR_TOKEN="wrong"
    )
    assert rejected.returncode == 1 and "refused the token" in rejected.stderr

    with (
        serve_policy(*flags, RINGSPAR_TOKEN=coordinator_support.TOKEN) as service,
        service.create_client() as client,
    ):
        assert service.get_health() == "NOT_SERVING"
        with coordinator.create_client() as operator:
            operator.create_run("Pendulum-v1", {"checkpoint.every_seconds": 0.1}, run_id="boats")
        worker = coordinator_support.FakeWorker(coordinator).join_attempt()
        agent = AgentConfig()
        for snapshot_id in (1, 2):
            state = Checkpoint.create_untrained(
                agent.build_network_spec(Spaces.create_flat(3, 1)), seed=snapshot_id
            )
            time.sleep(0.1)  # checkpoint.every_seconds
            assert worker.report_evaluation(
                snapshot_id, make_episodes([100.0 * snapshot_id] * 8)
            ).keep
            worker.put_checkpoint(state.to_bytes(), snapshot_id=snapshot_id)
            wait_until(
                lambda loads=snapshot_id: (
                    worker.join() and service.get_metric("ringspar_policy_loads_total") == loads
                ),
                "the best checkpoint",
            )
        coordinator.kill()
        wait_until(
            lambda: not service.get_metric("ringspar_policy_source_up"), "the connection failure"
        )
        assert service.get_health() == "SERVING"
        assert client.act(np.ones(3)) == pytest.approx(state.policy().act(np.ones(3)))


def test_default_token_serves_inference_and_cannot_control_runs(
    tmp_path, make_coordinator, monkeypatch
):
    write_run(tmp_path / "run", make_random_policy(Spaces.create_flat(3, 1)))
    coordinator = make_coordinator().start()
    with serve_policy(
        tmp_path / "run", token="", RINGSPAR_TOKEN=coordinator_support.TOKEN
    ) as service:
        assert stat.S_IMODE(service.token_file.stat().st_mode) == 0o600
        token = service.token_file.read_text()
        assert service.create_client(token).act([1, 2, 3]).shape == (1,)
        with pytest.raises(RingsparError, match="refused the token"):
            service.create_client(coordinator_support.TOKEN).act([1, 2, 3])
        with pytest.raises(RingsparError, match="refused the token"):
            coordinator.create_client(token).list_runs()
        monkeypatch.setenv("RINGSPAR_TOKEN", coordinator_support.TOKEN)
        assert service.create_client(None).act([1, 2, 3]).shape == (1,)
    assert not service.token_file.exists()


def test_latency_benchmark_runs():
    completed = run_command(sys.executable, "benchmarks/speed/policy_latency.py", "--calls", "10")
    results = list(map(json.loads, completed.stdout.splitlines()))
    assert [result["batch"] for result in results] == [1, 64], completed.stderr
    assert completed.returncode == (results[0]["p99_ms"] >= 2)
