"""Renders an overlay with the configured namespace, components and images."""

import json
import os
import tempfile
from pathlib import Path

import yaml

from k8s.tools.kubectl import Resource, run_kubectl
from k8s.tools.settings import REPOSITORY_ROOT, Settings
from ringspar.errors import RingsparError

COMPONENT_PATHS = {
    path.name: path for path in sorted((REPOSITORY_ROOT / "k8s/components").iterdir())
}


def render_manifests(settings: Settings) -> list[Resource]:
    overlay = REPOSITORY_ROOT / settings.overlay
    if not (overlay / "kustomization.yaml").is_file():
        raise RingsparError(f"OVERLAY must contain a kustomization.yaml, got {overlay}")
    for name in settings.components:
        if name not in COMPONENT_PATHS:
            choices = ", ".join(COMPONENT_PATHS)
            raise RingsparError(f"COMPONENTS must be among {choices}, got {name!r}")
    images = {
        "ringspar": settings.image,
        "docker.io/library/redis": settings.redis_image,
        "docker.io/prom/prometheus": settings.prometheus_image,
        "docker.io/grafana/grafana": settings.grafana_image,
    }
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path).resolve()
        kustomization = {
            "namespace": settings.namespace,
            # kustomize rejects absolute paths.
            "resources": [os.path.relpath(overlay, directory)],
            "components": [
                os.path.relpath(COMPONENT_PATHS[name], directory) for name in settings.components
            ],
            "images": [
                _build_image_override(name, image) for name, image in images.items() if image
            ],
        }
        (directory / "kustomization.yaml").write_text(json.dumps(kustomization))
        return list(yaml.safe_load_all(run_kubectl("kustomize", str(directory))))


def _build_image_override(name: str, image: str) -> dict[str, str]:
    reference, _, digest = image.partition("@")
    registry, slash, name_and_tag = reference.rpartition("/")
    repository, _, tag = name_and_tag.partition(":")
    if not (tag or digest):
        raise RingsparError(f"an image must have a tag or a digest, got {image!r}")
    return {"name": name, "newName": registry + slash + repository, "newTag": tag, "digest": digest}
