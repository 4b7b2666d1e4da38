import functools
import json
import re

import pytest
import yaml

from k8s.tools.credentials import generate_credentials
from k8s.tools.kubectl import COMPONENT_LABEL, run_kubectl
from k8s.tools.manifests import COMPONENT_PATHS, render_manifests
from k8s.tools.settings import REPOSITORY_ROOT, Settings
from ringspar import __version__
from ringspar.errors import RingsparError
from tests.support.tools import require_tool

OVERLAYS = [f"k8s/overlays/{path.name}" for path in (REPOSITORY_ROOT / "k8s/overlays").iterdir()]
VARIANTS = ["k8s/base", *OVERLAYS, *COMPONENT_PATHS, " ".join(COMPONENT_PATHS)]
parametrize_variants = pytest.mark.parametrize("variant", VARIANTS)

ALLOWED_VOLUME_KEYS = {"name", "configMap", "secret", "emptyDir"}
EXTERNAL_REDIS_KEYS = {("ringspar-external-redis", key) for key in ("url", "ca.crt")}


@pytest.fixture(autouse=True)
def require_kubectl():
    require_tool("kubectl")


@functools.cache
def render_variant(variant):
    """`variant` is a kustomize directory, or component names to add to the base."""
    if variant.startswith("k8s/"):
        return list(yaml.safe_load_all(run_kubectl("kustomize", str(REPOSITORY_ROOT / variant))))
    return render_manifests(Settings.from_environment({"COMPONENTS": variant}))


def filter_by_kind(resources, *kinds):
    return [resource for resource in resources if resource["kind"] in kinds]


def get_specs(resources, kind):
    resources = filter_by_kind(resources, kind)
    return {resource["metadata"]["name"]: resource["spec"] for resource in resources}


def get_pod_templates(resources):
    workloads = filter_by_kind(resources, "Deployment", "StatefulSet", "Job")
    templates = [workload["spec"]["template"] for workload in workloads]
    return {template["metadata"]["labels"][COMPONENT_LABEL]: template for template in templates}


def get_container(resources, component):
    (container,) = get_pod_templates(resources)[component]["spec"]["containers"]
    return container


def get_readable_secrets(resources, component):
    """The (secret, key) pairs that a pod can read."""
    generated = generate_credentials([])
    variables = get_container(resources, component).get("env", [])
    references = [variable.get("valueFrom", {}).get("secretKeyRef") for variable in variables]
    pairs = {(reference["name"], reference["key"]) for reference in references if reference}
    for volume in get_pod_templates(resources)[component]["spec"]["volumes"]:
        if secret := volume.get("secret"):
            name = secret["secretName"]
            keys = [item["key"] for item in secret.get("items", [])] or generated[name]
            pairs |= {(name, key) for key in keys}
    return pairs


@parametrize_variants
def test_pods_are_hardened(variant):
    resources = render_variant(variant)
    (namespace,) = filter_by_kind(resources, "Namespace")
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    for component, template in get_pod_templates(resources).items():
        pod, container = template["spec"], get_container(resources, component)
        assert not pod.keys() & {"hostNetwork", "hostPID", "hostIPC", "initContainers"}
        assert pod["securityContext"]["runAsNonRoot"] and pod["securityContext"]["runAsUser"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert pod["enableServiceLinks"] is False
        assert pod["automountServiceAccountToken"] is (component == "prometheus")
        assert all(volume.keys() <= ALLOWED_VOLUME_KEYS for volume in pod["volumes"])
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert not any("hostPort" in port for port in container.get("ports", []))
        assert re.search(r":v?\d+\.\d+\.\d+", container["image"])
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]
        assert component == "first-run" or {"readinessProbe", "livenessProbe"} <= container.keys()


@parametrize_variants
def test_secrets_are_generated_and_absent_from_manifests(variant):
    resources = render_variant(variant)
    assert not filter_by_kind(resources, "Secret", "ClusterRole", "ClusterRoleBinding")
    assert not re.search("requirepass|PRIVATE KEY", json.dumps(resources))
    generated_keys = {
        (name, key) for name, values in generate_credentials([]).items() for key in values
    }
    for component in get_pod_templates(resources):
        assert get_readable_secrets(resources, component) <= generated_keys | EXTERNAL_REDIS_KEYS
        for variable in get_container(resources, component).get("env", []):
            assert not re.search("TOKEN|PASSWORD|AUTH", variable["name"]) or "value" not in variable
    assert get_readable_secrets(resources, "worker") == {
        ("ringspar-worker", "token"),
        ("ringspar-tls", "ca.crt"),
    }


@parametrize_variants
def test_references_resolve(variant):
    resources = render_variant(variant)
    namespaced = [resource for resource in resources if resource["kind"] != "Namespace"]
    assert {resource["metadata"]["namespace"] for resource in namespaced} == {"ringspar"}
    services = get_specs(resources, "Service")
    for service in services.values():
        component = service["selector"][COMPONENT_LABEL]
        assert (
            service["selector"].items()
            <= get_pod_templates(resources)[component]["metadata"]["labels"].items()
        )
        ports = {port["name"] for port in get_container(resources, component)["ports"]}
        assert {port["targetPort"] for port in service["ports"]} <= ports
    for name, port in re.findall(
        r"(ringspar-[a-z]+):(\d+)", json.dumps(get_pod_templates(resources))
    ):
        assert int(port) in [service_port["port"] for service_port in services[name]["ports"]]
    mounted = {
        volume["configMap"]["name"]
        for template in get_pod_templates(resources).values()
        for volume in template["spec"]["volumes"]
        if "configMap" in volume
    }
    assert mounted == {
        config_map["metadata"]["name"] for config_map in filter_by_kind(resources, "ConfigMap")
    }


def is_ingress_allowed(resources, source, destination, port):
    """Whether the network policies allow the connection. An unknown name is an unlabelled pod."""

    def matches_selector(selector, component):
        labels = get_pod_templates(resources).get(component, {"metadata": {"labels": {}}})[
            "metadata"
        ]["labels"]
        return selector is not None and selector["matchLabels"].items() <= labels.items()

    policies = get_specs(resources, "NetworkPolicy").values()
    applicable_policies = [
        policy for policy in policies if matches_selector(policy["podSelector"], destination)
    ]
    return not applicable_policies or any(
        ("ports" not in rule or {"port": port} in rule["ports"])
        and (
            "from" not in rule
            or any(matches_selector(peer.get("podSelector"), source) for peer in rule["from"])
        )
        for policy in applicable_policies
        for rule in policy.get("ingress", [])
    )


@pytest.mark.parametrize(
    ("destination", "port", "sources"),
    [
        ("coordinator", 50051, None),
        ("policy", 50052, None),
        ("redis", 6379, {"coordinator"}),
        ("worker", 5555, {"worker"}),
        ("worker", 40000, set()),
        ("worker", 9100, {"prometheus"}),
        ("coordinator", 9100, {"prometheus"}),
        ("policy", 9100, {"prometheus"}),
        ("prometheus", 9090, {"grafana"}),
        ("grafana", 3000, set()),
    ],
)
def test_network_policies_allow_only_required_ingress(destination, port, sources):
    resources = render_variant("policy-service")
    all_sources = {*get_pod_templates(resources), "unlabelled"}
    allowed_sources = {
        source for source in all_sources if is_ingress_allowed(resources, source, destination, port)
    }
    assert allowed_sources == (all_sources if sources is None else sources)


def test_allreduce_allows_only_worker_to_worker_traffic():
    resources = render_variant("allreduce")
    assert is_ingress_allowed(resources, "worker", "worker", 40000)
    assert not is_ingress_allowed(resources, "unlabelled", "worker", 40000)


def test_coordinator_is_recreated_and_worker_replicas_are_unset():
    specs = get_specs(render_variant("k8s/base"), "Deployment")
    assert specs["ringspar-coordinator"]["strategy"] == {"type": "Recreate"}
    assert "replicas" not in specs["ringspar-worker"]


def test_components_patch_base():
    external_redis = render_variant("external-redis")
    assert ("ringspar-external-redis", "ca.crt") in get_readable_secrets(
        external_redis, "coordinator"
    )
    assert '"ringspar-redis' not in json.dumps(external_redis)
    (store,) = [
        variable
        for variable in get_container(external_redis, "coordinator")["env"]
        if variable["name"] == "RINGSPAR_STORE"
    ]
    assert store.keys() == {"name", "valueFrom"}
    with_operator = render_variant("prometheus-operator")
    assert "prometheus" not in get_pod_templates(with_operator)
    assert len(filter_by_kind(with_operator, "PodMonitor", "PrometheusRule")) == 2
    gpu_worker = get_container(render_variant("gpu"), "worker")
    assert gpu_worker["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert {"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"} in gpu_worker["env"]


def test_image_tag_matches_project_version():
    images = re.findall(
        r'"ringspar:([^"]+)"', json.dumps(get_pod_templates(render_variant("policy-service")))
    )
    assert set(images) == {__version__}


def test_namespace_and_images_are_overridden():
    digest = "sha256:" + "0" * 64
    variables = {"IMAGE": "localhost:5000/team/app:7", "REDIS_IMAGE": f"mirror/redis@{digest}"}
    resources = render_manifests(
        Settings.from_environment(variables | {"NAMESPACE": "lab", "COMPONENTS": "policy-service"})
    )
    for component in ("coordinator", "worker", "policy", "first-run"):
        assert get_container(resources, component)["image"] == variables["IMAGE"]
    assert get_container(resources, "redis")["image"] == variables["REDIS_IMAGE"]
    assert {
        resource["metadata"].get("namespace", resource["metadata"]["name"])
        for resource in resources
    } == {"lab"}
    (binding,) = filter_by_kind(resources, "RoleBinding")
    assert binding["subjects"][0]["namespace"] == "lab"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("COMPONENTS", "gpus", "COMPONENTS must be among .*gpu.*got 'gpus'"),
        ("IMAGE", "localhost:5000/app", "must have a tag"),
        ("NAMESPACE", "My Lab", "NAMESPACE=My Lab"),
        ("OVERLAY", "missing", "OVERLAY must contain a kustomization.yaml"),
        ("WORKERS", "two", "WORKERS=two"),
    ],
)
def test_error_names_invalid_variable(variable, value, message):
    with pytest.raises(RingsparError, match=message):
        render_manifests(Settings.from_environment({variable: value}))
