"""Waits for the workloads to become ready, and diagnoses those that do not."""

import sys
import time
from dataclasses import dataclass

from k8s.tools.kubectl import COMPONENT_LABEL, Kubectl, Resource
from ringspar.errors import RingsparError

OPTIONAL_COMPONENTS = {"grafana", "prometheus"}  # training works without them
IMAGE_PULL_ERRORS = {"ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"}
# How long a fatal error must persist, since a registry's failure may be transient.
FATAL_ERROR_GRACE_SECONDS = 30


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    is_fatal: bool = False


def wait_until_ready(kubectl: Kubectl, timeout: float) -> dict[str, str]:
    """Returns the failure reason of each optional component that cannot start."""
    deadline = time.monotonic() + timeout
    fatal_since: dict[str, float] = {}
    reported: dict[str, Diagnosis] = {}
    while True:
        workloads = kubectl.list_resources("deployments,statefulsets,jobs")
        pending = diagnose_workloads(workloads, kubectl.list_resources("pods"))
        now = time.monotonic()
        fatal_since = {
            name: fatal_since.get(name, now) for name in pending if pending[name].is_fatal
        }
        failures = {}
        for name, diagnosis in pending.items():
            if now > deadline or now - fatal_since.get(name, now) > FATAL_ERROR_GRACE_SECONDS:
                failures[name] = diagnosis.reason
            elif reported.get(name) != diagnosis:
                print(f"waiting for {name}: {diagnosis.reason}", file=sys.stderr)
        reported = pending
        errors = [
            f"{name}: {failures[name]}" for name in failures if name not in OPTIONAL_COMPONENTS
        ]
        if errors:
            raise RingsparError(f"not ready: {'; '.join(errors)}")
        if len(failures) == len(pending):
            return failures
        time.sleep(2)


def diagnose_workloads(workloads: list[Resource], pods: list[Resource]) -> dict[str, Diagnosis]:
    """The diagnosis of each component that is not ready."""
    names = [_get_component(workload) for workload in workloads if not _is_ready(workload)]
    return {
        name: _diagnose_pods([pod for pod in pods if _get_component(pod) == name]) for name in names
    }


def _get_component(resource: Resource) -> str:
    metadata = resource["metadata"]
    return str(metadata["labels"].get(COMPONENT_LABEL, metadata["name"]))


def _is_ready(workload: Resource) -> bool:
    status = workload["status"]
    if workload["kind"] == "Job":
        return bool(status.get("succeeded"))
    counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "readyReplicas")}
    is_current = status.get("observedGeneration") == workload["metadata"]["generation"]
    return is_current and counts == {workload["spec"]["replicas"]}


def _diagnose_pods(pods: list[Resource]) -> Diagnosis:
    for pod in pods:
        if "deletionTimestamp" in pod["metadata"]:
            continue
        name = pod["metadata"]["name"]
        for condition in pod["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return Diagnosis(condition["message"])
        for container in pod["status"].get("containerStatuses", []):
            waiting = container["state"].get("waiting", {})
            reason = waiting.get("reason")
            if reason in IMAGE_PULL_ERRORS:
                hint = f"see kubectl describe pod {name}"
                return Diagnosis(f"cannot pull {container['image']}; {hint}", is_fatal=True)
            if reason == "CreateContainerConfigError":
                return Diagnosis(waiting["message"], is_fatal=True)
            if reason == "CrashLoopBackOff" or pod["status"]["phase"] == "Failed":
                return Diagnosis(f"the container failed; see kubectl logs {name}")
    return Diagnosis("starting")
