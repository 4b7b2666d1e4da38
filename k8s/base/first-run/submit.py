"""Submits a first run, unless the coordinator already has a run, so it is idempotent."""

import sys
import time

from ringspar.client import Client
from ringspar.rpc.errors import UnreachableError

RUN_ID = "first"


def submit_first_run(client: Client, scenario: str) -> str:
    while True:
        try:
            if client.list_runs():
                return "the coordinator already has runs; nothing submitted"
            client.create_run(scenario, run_id=RUN_ID)
            return f"submitted {scenario} as the run {RUN_ID}"
        except UnreachableError as error:
            print(f"retrying: {error}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    address, scenario = sys.argv[1:]
    with Client(address) as client:
        print(submit_first_run(client, scenario))
