"""The committed dashboards, and their queries as Grafana would send them to Prometheus."""

import json
import re
import time
import urllib.parse
import urllib.request

from k8s.tools.settings import REPOSITORY_ROOT

GRAFANA = REPOSITORY_ROOT / "k8s/base/grafana"
DASHBOARDS = {
    path.stem: json.loads(path.read_text()) for path in sorted(GRAFANA.glob("dashboards/*.json"))
}
# A league and a target of every kind, so that each has a series. The return is unreachable.
ENDLESS_RUN_SETTINGS = {
    "target": {"success_rate": 0.99, "exposure_ratio": 0.6, "mean_return": 1e6},
    "league": {
        "enabled": True,
        "trained_sides": ["aircraft", "defence"],
        "exploiter_share": 0.1,
        "every_updates": 300,
        "generations": 1,
        "episodes": 4,
    },
}


def list_panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


class Prometheus:
    def __init__(self, address):
        self._address = address
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with self._opener.open(url, timeout=30) as response:
            return json.load(response)["data"]

    def query_series(self, query):
        """The labels of each series whose current value is not NaN."""
        result = self.get("query", query=query)["result"]
        return [series["metric"] for series in result if series["value"][1] != "NaN"]

    def get_variable_values(self, query, **variables):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return self.get(
            f"label/{label}/values", **{"match[]": expand_variables(selector, **variables)}
        )

    def wait_for_panels(self, **variables):
        """Fails with the panels whose queries stay empty."""
        empty = [
            (panel["title"], expand_variables(target["expr"], **variables))
            for dashboard in DASHBOARDS.values()
            for panel in list_panels(dashboard)
            for target in panel["targets"]
        ]
        deadline = time.monotonic() + 180
        while empty := [(title, query) for title, query in empty if not self.query_series(query)]:
            assert time.monotonic() < deadline, f"queries without data: {empty}"
            time.sleep(1)


def expand_variables(query, *, run=".+", worker=".+", metric=".+"):
    values = {"run": run, "worker": worker, "metric": metric}
    values |= {"__rate_interval": "20s", "__range": "15m"}
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)
