import pytest

from k8s.tools.kubectl import COMPONENT_LABEL
from k8s.tools.rollout import Diagnosis, diagnose_workloads

METADATA = {"name": "worker-1", "generation": 2, "labels": {COMPONENT_LABEL: "worker"}}
READY_STATUS = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}


def make_deployment(**status_overrides):
    spec = {"replicas": 2}
    return {
        "kind": "Deployment",
        "metadata": METADATA,
        "spec": spec,
        "status": READY_STATUS | status_overrides,
    }


def make_waiting_status(reason):
    state = {"waiting": {"reason": reason, "message": "kubelet message"}}
    return {"phase": "Pending", "containerStatuses": [{"image": "app:1", "state": state}]}


def test_complete_rollout_has_no_diagnosis():
    assert diagnose_workloads([make_deployment()], []) == {}


@pytest.mark.parametrize("field", READY_STATUS)
def test_outdated_or_missing_pods_are_not_ready(field):
    assert diagnose_workloads([make_deployment(**{field: 1})], []) == {
        "worker": Diagnosis("starting")
    }


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (make_waiting_status("ContainerCreating"), Diagnosis("starting")),
        (
            make_waiting_status("ErrImagePull"),
            Diagnosis("cannot pull app:1; see kubectl describe pod worker-1", is_fatal=True),
        ),
        (
            make_waiting_status("CreateContainerConfigError"),
            Diagnosis("kubelet message", is_fatal=True),
        ),
        (
            make_waiting_status("CrashLoopBackOff"),
            Diagnosis("the container failed; see kubectl logs worker-1"),
        ),
        ({"conditions": [{"reason": "Unschedulable", "message": "no GPU"}]}, Diagnosis("no GPU")),
    ],
)
def test_diagnosis_uses_pod_status(status, expected):
    pod = {"metadata": METADATA, "status": status}
    assert diagnose_workloads([make_deployment(readyReplicas=1)], [pod]) == {"worker": expected}
