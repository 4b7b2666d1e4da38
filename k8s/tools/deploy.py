"""Deploys to a cluster. A repeated deployment keeps the secrets, the runs and the worker count."""

import base64
import shlex
import sys
from pathlib import Path
from urllib.parse import quote

from k8s.tools.credentials import Credentials, generate_credentials, save_client_credentials
from k8s.tools.kubectl import NAME_LABEL, WORKER_DEPLOYMENT, Kubectl
from k8s.tools.manifests import render_manifests
from k8s.tools.rollout import wait_until_ready
from k8s.tools.settings import SECRETS_ROOT, Settings
from ringspar.errors import RingsparError

DEFAULT_WORKER_COUNT = 2


def deploy_stack(settings: Settings) -> str:
    """Returns instructions for connecting to the deployment."""
    resources = render_manifests(settings)
    generated = generate_credentials([*_list_service_hosts(settings.namespace), *settings.hosts])
    kubectl = Kubectl.from_settings(settings)
    print(f"deploying to {kubectl.namespace} in the context {kubectl.context}", file=sys.stderr)

    # A foreign namespace keeps its labels: the restricted Pod Security level could reject its pods.
    namespace = kubectl.get_resource("namespace", kubectl.namespace)
    if namespace is None or namespace["metadata"]["labels"].get(NAME_LABEL) == "ringspar":
        kubectl.send_resources("apply", [item for item in resources if item["kind"] == "Namespace"])
    credentials = _get_or_create_secrets(kubectl, generated)
    save_client_credentials(credentials, get_secrets_directory(kubectl))
    if any(credentials[name] == generated[name] for name in generated):
        # Running pods still hold the previous value of a newly created Secret.
        for workload in kubectl.list_resources("deployments,statefulsets"):
            kubectl.run("rollout", "restart", workload["kind"], workload["metadata"]["name"])

    worker_count = settings.workers
    if worker_count is None and kubectl.get_resource(*WORKER_DEPLOYMENT) is None:
        worker_count = DEFAULT_WORKER_COUNT
    # A Job is immutable, so it is recreated. This one is idempotent.
    kubectl.run("delete", "job", "ringspar-first-run", "--ignore-not-found")
    kubectl.send_resources("apply", [item for item in resources if item["kind"] != "Namespace"])
    if worker_count is not None:
        kubectl.scale_workers(worker_count)

    return _format_instructions(kubectl, wait_until_ready(kubectl, settings.wait_seconds))


def get_secrets_directory(kubectl: Kubectl) -> Path:
    return SECRETS_ROOT / f"{kubectl.namespace}@{quote(kubectl.context, safe='')}"


def _list_service_hosts(namespace: str) -> list[str]:
    domains = ["", f".{namespace}", f".{namespace}.svc", f".{namespace}.svc.cluster.local"]
    return [f"ringspar-{name}{domain}" for name in ("coordinator", "policy") for domain in domains]


def _get_or_create_secrets(kubectl: Kubectl, generated: Credentials) -> Credentials:
    """The cluster's Secrets. Only missing ones are created from `generated`."""
    credentials = dict(generated)
    for name, values in generated.items():
        if stored := kubectl.get_resource("secret", name):
            data = stored.get("data", {})
            if missing_keys := sorted(values.keys() - data.keys()):
                raise RingsparError(f"the Secret {name} has no key {missing_keys[0]}")
            credentials[name] = {key: base64.b64decode(data[key]).decode() for key in values}
        else:
            metadata = {"name": name, "labels": {NAME_LABEL: "ringspar"}}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            kubectl.send_resources("create", [secret | {"stringData": values}])
    return credentials


def _format_instructions(kubectl: Kubectl, failures: dict[str, str]) -> str:
    directory = get_secrets_directory(kubectl)
    port_forward = shlex.join(["kubectl", *kubectl.flags, "port-forward"])
    lines = [
        "ringspar is ready. To connect to the coordinator:",
        f"  {port_forward} service/ringspar-coordinator 50051 &",
        f"  . {shlex.quote(str(directory / 'env'))}",
        "  ringspar status first --coordinator localhost:50051",
        "  ringspar train pair --coordinator localhost:50051",
    ]
    if "grafana" not in failures:
        lines += [
            "To open Grafana at http://localhost:3000:",
            f"  {port_forward} service/ringspar-grafana 3000 &",
            f"  The user is admin, and the password is in {directory / 'grafana-password'}",
        ]
    lines += [f"Warning: {name} is not running: {reason}" for name, reason in failures.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    try:
        print(deploy_stack(Settings.from_environment()))
    except RingsparError as error:
        sys.exit(f"error: {error}")
