"""kubectl, bound to one context and namespace."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any, Self

from k8s.tools.settings import Settings
from ringspar.errors import RingsparError

Resource = dict[str, Any]

NAME_LABEL = "app.kubernetes.io/name"
COMPONENT_LABEL = "app.kubernetes.io/component"
APP_SELECTOR = f"{NAME_LABEL}=ringspar"
WORKER_DEPLOYMENT = "deployment", "ringspar-worker"


def run_kubectl(*arguments: str, stdin: str = "") -> str:
    try:
        result = subprocess.run(
            ["kubectl", *arguments], input=stdin, capture_output=True, text=True, check=False
        )
    except FileNotFoundError as error:
        raise RingsparError("kubectl is not on PATH") from error
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise RingsparError(f"kubectl failed: {last_line}")
    return result.stdout


@dataclass(frozen=True)
class Kubectl:
    context: str
    namespace: str

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Pins the context, so that `kubectl config use-context` cannot redirect a deployment."""
        context = settings.context or run_kubectl("config", "current-context").strip()
        return cls(context, settings.namespace)

    @property
    def flags(self) -> list[str]:
        return [f"--context={self.context}", f"--namespace={self.namespace}"]

    def run(self, *arguments: str, stdin: str = "") -> str:
        return run_kubectl(*self.flags, *arguments, stdin=stdin)

    def get_resource(self, kind: str, name: str) -> Resource | None:
        text = self.run("get", kind, name, "--ignore-not-found", "--output=json")
        return json.loads(text) if text else None

    def list_resources(self, kinds: str, selector: str = APP_SELECTOR) -> list[Resource]:
        text = self.run("get", kinds, f"--selector={selector}", "--output=json")
        items: list[Resource] = json.loads(text)["items"]
        return items

    def send_resources(self, verb: str, resources: list[Resource]) -> None:
        """Create or apply resources. They go to stdin, since arguments would expose secrets."""
        resource_list = {"apiVersion": "v1", "kind": "List", "items": resources}
        self.run(verb, "--filename=-", stdin=json.dumps(resource_list))

    def scale_workers(self, count: int) -> None:
        self.run("scale", *WORKER_DEPLOYMENT, f"--replicas={count}")
