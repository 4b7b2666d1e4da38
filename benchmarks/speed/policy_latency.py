"""Measures a caller's round trip to `ringspar serve` on loopback.

Without RUN it serves an untrained policy of the default size. It exits 1 if the 99th percentile
for one observation misses the target.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time

import numpy as np

from ringspar.core.spaces import Spaces
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy_client import PolicyClient
from ringspar.runs.directory import CONFIG, POLICY, RunDirectory
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sources import format_scenario_file

TARGET_P99_MS = 2.0
WARM_UP_CALLS = 200


def write_untrained_run(path: str) -> str:
    run_directory, config = RunDirectory(path), resolve_config("Pendulum-v1", {})
    state = Checkpoint.create_untrained(
        config.agent.build_network_spec(Spaces.create_flat(3, 1)), seed=0
    )
    run_directory.write_file(CONFIG, format_scenario_file(config).encode())
    run_directory.write_file(POLICY, state.policy().to_bytes())
    return path


def measure_latency(client: PolicyClient, batch_size: int, call_count: int) -> dict[str, float]:
    [field] = client.spaces.fields
    observations = np.random.default_rng(0).standard_normal((batch_size, *field.shape))
    milliseconds = []
    for _ in range(WARM_UP_CALLS + call_count):
        start_time = time.perf_counter()
        client.act(observations)
        milliseconds.append(1e3 * (time.perf_counter() - start_time))
    p50, p99 = np.percentile(milliseconds[WARM_UP_CALLS:], [50, 99]).round(3).tolist()
    return {"batch": batch_size, "calls": call_count, "p50_ms": p50, "p99_ms": p99}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run that observes one Box")
    parser.add_argument("--calls", type=int, default=5000)
    arguments, token = parser.parse_args(), secrets.token_urlsafe()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run = arguments.run or write_untrained_run(temporary_directory)
        command = [sys.executable, "-m", "ringspar", "serve", run, "--listen", "127.0.0.1:0"]
        variables = os.environ | {"RINGSPAR_POLICY_TOKEN": token}
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as service:
            try:
                line = service.stdout.readline() or sys.exit("the service did not start")
                with PolicyClient(json.loads(line)["address"], token=token) as client:
                    results = [
                        measure_latency(client, batch_size, arguments.calls)
                        for batch_size in (1, 64)
                    ]
            finally:
                service.terminate()
    for result in results:
        print(json.dumps(result))
    if results[0]["p99_ms"] >= TARGET_P99_MS:
        sys.exit(f"the 99th percentile for one observation is not under {TARGET_P99_MS} ms")


if __name__ == "__main__":
    main()
