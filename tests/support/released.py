"""Copies of the runs that commit 27cf0b2 stored."""

import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "released/27cf0b2"
RUN_NAMES = sorted(path.parent.name for path in FIXTURES.glob("*/expected.json"))


def read_expected(name):
    return json.loads((FIXTURES / name / "expected.json").read_text())


def copy_released_run(name, destination):
    return shutil.copytree(FIXTURES / name / "run", destination)


def load_redis_records(name, client):
    directory = FIXTURES / name / "redis"
    index = json.loads((directory / "keys.json").read_text())
    for key, filename in index["strings"].items():
        client.set(key, (directory / filename).read_bytes())
    for key, fields in index["hashes"].items():
        client.hset(key, mapping=fields)
