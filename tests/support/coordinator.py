"""A real coordinator process, and a fake worker that calls it over gRPC."""

import hashlib
import json
import os
import secrets
import subprocess
import urllib.request
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from ringspar import __version__
from ringspar.client import Client
from ringspar.core.episodes import NO_EPISODES
from ringspar.core.limits import CHECKPOINT_CHUNK_BYTES
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.spaces import Spaces
from ringspar.policy.checkpoint import Checkpoint
from ringspar.rpc import wire
from ringspar.rpc.channel import open_channel
from ringspar.rpc.settings import decode_settings
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.v1 import worker_pb2, worker_pb2_grpc
from tests.support.preload import PythonProcess

TOKEN, WORKER_TOKEN = "client-test-token", "worker-test-token"
TIMEOUT_SECONDS = 60


def make_checkpoint_bytes(updates, hidden=(64, 64), atoms=None):
    spec = NetworkSpec(Spaces.create_flat(3, 1), hidden, atoms or 32)
    untrained = Checkpoint.create_untrained(spec, seed=0)
    return replace(untrained, updates=updates).to_bytes()


def fetch_metrics_text(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=TIMEOUT_SECONDS) as response:
        return response.read().decode()


class CoordinatorProcess:
    def __init__(self, store, log_path, *flags, use_preload=True, **variables):
        self.address = "127.0.0.1:0"
        self.process, self._use_preload = None, use_preload
        self._flags, self._log_path = [str(flag) for flag in flags], log_path
        inherited = {name: value for name, value in os.environ.items() if "RINGSPAR" not in name}
        self._variables = inherited | {
            "RINGSPAR_TOKEN": TOKEN,
            "RINGSPAR_WORKER_TOKEN": WORKER_TOKEN,
            "RINGSPAR_STORE": str(store),
            **variables,
        }

    def try_start(self):
        """Start the process, on its previous port if it had one. Return whether it is serving."""
        command = ["-m", "ringspar_coordinator", "--parent-pipe"]
        with self._log_path.open("a") as log:
            self.process = PythonProcess(
                [*command, "--listen", self.address, *self._flags],
                env=self._variables,
                use_preload=self._use_preload,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        if line := self.process.stdout.readline():
            endpoints = json.loads(line)
            self.address, self.metrics_url = endpoints["address"], endpoints["metrics_url"]
        return bool(line)

    def start(self):
        assert self.try_start(), self.read_log()
        return self

    def get_startup_error(self):
        """Expect the start to fail, and return its one line of output."""
        assert not self.try_start()
        assert self.process.wait(TIMEOUT_SECONDS) == 1
        (line,) = self.read_log().splitlines()
        return line

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        self.process.communicate(timeout=TIMEOUT_SECONDS)
        return self.process.returncode

    def read_log(self):
        return self._log_path.read_text()

    def create_client(self, token=TOKEN, **options):
        return Client(self.address, token=token, timeout=TIMEOUT_SECONDS, **options)

    def scrape_metrics(self):
        return fetch_metrics_text(self.metrics_url)

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.scrape_metrics())
        samples = (sample for family in families for sample in family.samples)
        matches = (sample for sample in samples if (sample.name, sample.labels) == (name, labels))
        return next((sample.value for sample in matches), None)


class FakeWorker:
    """Makes a worker's calls without training. It joins again before each, in case of a timeout."""

    def __init__(self, coordinator, name="w0", *, token=WORKER_TOKEN, public_key="k" * 40):
        self.channel = open_channel(coordinator.address, token=token)
        self.stub = worker_pb2_grpc.MembershipStub(self.channel)
        self.caller = worker_pb2.Caller(process_id=secrets.token_hex(8))
        self._name, self._public_key = name, public_key
        self.ring_address = "127.0.0.1:5555"
        self.scenario_spec = ""

    def join(self):
        request = worker_pb2.JoinRequest(
            caller=self.caller,
            worker_id=self._name,
            ring_address=self.ring_address,
            public_key=self._public_key,
            version=__version__,
        )
        return self.stub.Join(request, timeout=TIMEOUT_SECONDS, wait_for_ready=True)

    def join_attempt(self):
        """Join, and enter the active attempt."""
        assignment = self.join()
        self.caller.attempt_id = assignment.attempt_id
        if settings := decode_settings(assignment.config):
            config = resolve_config(settings["scenario"], settings)
            self.scenario_spec = load_scenario(config).spec.model_dump_json()
        self.send_heartbeat()
        return self

    def send_heartbeat(self):
        return self.stub.Heartbeat(self._make_heartbeat(), timeout=TIMEOUT_SECONDS)

    def fetch_initial_conditions(self, count):
        self.join()
        request = worker_pb2.AssignInitialConditionsRequest(caller=self.caller, count=count)
        return wire.decode_initial_conditions(
            self.stub.AssignInitialConditions(request, timeout=TIMEOUT_SECONDS)
        )

    def report_results(self, sequence, episodes=NO_EPISODES, **fields):
        self.join()
        request = worker_pb2.ReportResultsRequest(
            heartbeat=self._make_heartbeat(),
            sequence=sequence,
            episodes=wire.encode_episodes(episodes),
            **fields,
        )
        return self.stub.ReportResults(request, timeout=TIMEOUT_SECONDS)

    def report_evaluation(self, snapshot_id, episodes):
        self.join()
        request = worker_pb2.ReportEvaluationRequest(
            caller=self.caller,
            snapshot_id=snapshot_id,
            episodes=wire.encode_episodes(episodes),
        )
        return self.stub.ReportEvaluation(request, timeout=TIMEOUT_SECONDS)

    def play_shards(self, play):
        """Complete every open shard with the episodes of `play(count)`."""
        request = worker_pb2.ExchangeShardRequest(caller=self.caller)
        while (
            shard := self.stub.ExchangeShard(request, timeout=TIMEOUT_SECONDS).shard
        ).episode_count:
            results = wire.encode_episodes(play(shard.episode_count))
            request = worker_pb2.ExchangeShardRequest(
                caller=self.caller, shard=shard, episodes=results
            )

    def make_upload_requests(self, data, size=CHECKPOINT_CHUNK_BYTES, **fields):
        defaults = {"size_bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        header = worker_pb2.PutCheckpointRequest.Header(caller=self.caller, **(defaults | fields))
        for offset in range(0, len(data), size):
            if offset % (8 * size) == 0:
                self.join()  # a long upload must not cause a heartbeat timeout
            yield worker_pb2.PutCheckpointRequest(
                header=None if offset else header, data=data[offset : offset + size]
            )

    def put_checkpoint(self, data, **fields):
        return self.stub.PutCheckpoint(
            self.make_upload_requests(data, **fields), timeout=TIMEOUT_SECONDS
        )

    def _make_heartbeat(self):
        return worker_pb2.HeartbeatRequest(
            caller=self.caller, updates=1, scenario_spec=self.scenario_spec
        )
