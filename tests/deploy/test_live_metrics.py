"""A real Prometheus scrapes a real local run."""

import json
import re
import socket
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import yaml

from k8s.tools.settings import REPOSITORY_ROOT
from ringspar.client import Client
from ringspar.errors import RingsparError
from ringspar.scenarios.resolution import flatten_settings
from tests.deploy.dashboards import (
    DASHBOARDS,
    ENDLESS_RUN_SETTINGS,
    Prometheus,
    expand_variables,
    list_panels,
)
from tests.support.local_run import LocalRun
from tests.support.tools import require_tool
from tests.support.waiting import wait_until

ALERTS = REPOSITORY_ROOT / "k8s/base/prometheus/alerts.yml"
WIN_METRIC = 'ringspar_metric{name="drawn_fire_share"}'  # only a won episode reports it
# A release from this range is learned in a few hundred updates.
EASY_GAME = "--set=game={release_range=100e3, release_altitude=500}"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("live")


@pytest.fixture(scope="module")
def status(directory):
    """The status of a run in progress on two workers."""
    assignments = [
        f"--set={name}={value}" for name, value in flatten_settings(ENDLESS_RUN_SETTINGS, "")
    ]
    with LocalRun(directory / "run", "solo", "--workers=2", EASY_GAME, *assignments) as run:
        yield run.wait_for_training(2)


@pytest.fixture(scope="module")
def prometheus(directory, status):
    urls = [entry["metrics_url"] for entry in (status["coordinator"], *status["workers"])]
    targets = [{"targets": [urlsplit(url).netloc for url in urls]}]
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "ringspar", "static_configs": targets}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    flags = [
        f"--config.file={directory / 'prometheus.yml'}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={address}",
    ]
    prometheus = Prometheus(address)

    def is_scraping():
        with suppress(OSError):
            return len(prometheus.query_series("up == 1")) == len(urls)

    with subprocess.Popen([require_tool("prometheus"), *flags]) as process:
        try:
            wait_until(is_scraping, "every target", timeout=120, interval=0.5)
            prometheus.wait_for_panels()
            prometheus.wait_for_panels(metric="exposure_ratio")
            wait_until(
                lambda: prometheus.query_series(WIN_METRIC), "a win", timeout=120, interval=0.5
            )
            yield prometheus
        finally:
            process.kill()


def test_every_panel_has_data_for_one_run_and_worker(prometheus, status):
    prometheus.wait_for_panels(run=status["run_id"], worker=status["workers"][0]["id"])


@pytest.mark.parametrize("name", DASHBOARDS)
def test_variables_list_run_workers_and_metrics(prometheus, status, name):
    values = {
        variable["name"]: prometheus.get_variable_values(variable["query"], run=status["run_id"])
        for variable in DASHBOARDS[name]["templating"]["list"]
    }
    workers = sorted(worker["id"] for worker in status["workers"])
    metrics = {"metric": ["drawn_fire", "drawn_fire_share", "exposure_ratio", "return/defence"]}
    expected = {"run": [status["run_id"]], "worker": workers}
    assert values == expected | (metrics if name == "convergence" else {})


def test_metric_panel_selects_one_metric_and_its_target(prometheus):
    [panel] = [panel for panel in list_panels(DASHBOARDS["convergence"]) if panel.get("repeat")]

    def query_values(metric):
        queries = (expand_variables(target["expr"], metric=metric) for target in panel["targets"])
        results = (prometheus.get("query", query=query)["result"] for query in queries)
        return [[float(series["value"][1]) for series in result] for result in results]

    assert panel["repeat"] == "metric"
    [latest], [best], [target] = query_values("exposure_ratio")
    assert latest > 0 and best > 0 and target == ENDLESS_RUN_SETTINGS["target"]["exposure_ratio"]
    assert query_values("drawn_fire") == [[0], [0], []]


def test_unauthenticated_call_appears_in_error_panel(prometheus, status):
    (panel,) = [
        entry for entry in list_panels(DASHBOARDS["cluster"]) if entry["title"] == "gRPC errors"
    ]

    def is_shown():
        with pytest.raises(RingsparError):
            client.list_runs()
        return {"code": "UNAUTHENTICATED"} in prometheus.query_series(
            expand_variables(panel["targets"][0]["expr"])
        )

    with Client(status["coordinator"]["address"], token="wrong" * 8) as client:
        wait_until(is_shown, "the error's line", timeout=60, interval=0.5)


def test_alerts_read_metrics_that_exist(prometheus):
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    for rule in group["rules"]:
        names = re.findall(r"ringspar_\w+", rule["expr"])
        assert names and all(map(prometheus.query_series, names)), rule["alert"]
