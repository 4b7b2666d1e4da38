"""Writes the monitoring files that are derived from others."""

import textwrap
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from k8s.dashboards.cluster import CLUSTER
from k8s.dashboards.convergence import CONVERGENCE

K8S = Path(__file__).resolve().parents[1]
RULE_HEADER = """\
# Written by `make dashboards` from base/prometheus/alerts.yml. Edit that file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ringspar
  labels: {app.kubernetes.io/name: ringspar}
spec:
"""


def generate_files() -> dict[Path, str]:
    encode = JSONEncoder(indent=2, sort_keys=True).encode
    alerts = textwrap.indent((K8S / "base/prometheus/alerts.yml").read_text(), "  ")
    return {
        K8S / "base/grafana/dashboards/convergence.json": encode(CONVERGENCE) + "\n",
        K8S / "base/grafana/dashboards/cluster.json": encode(CLUSTER) + "\n",
        K8S / "components/prometheus-operator/prometheus-rule.yaml": RULE_HEADER + alerts,
    }


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text)
