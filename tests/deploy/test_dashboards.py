import configparser
import copy
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from k8s.dashboards.generate import generate_files
from tests.deploy.dashboards import DASHBOARDS, GRAFANA, list_panels
from tests.support.tools import require_tool

SCHEMA = Path(__file__).parent / "schema"


def test_generated_files_are_current():
    stale = [path for path, text in generate_files().items() if path.read_text() != text]
    assert not stale, "run `make dashboards`"


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_have_description_unit_and_datasource(name):
    (source,) = yaml.safe_load((GRAFANA / "datasource.yaml").read_text())["datasources"]
    dashboard = DASHBOARDS[name]
    for panel in list_panels(dashboard):
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
    for element in list_panels(dashboard) + dashboard["templating"]["list"]:
        assert element["datasource"] == {"type": source["type"], "uid": source["uid"]}


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_tile_the_grid(name):
    boxes = [panel["gridPos"] for panel in DASHBOARDS[name]["panels"]]
    cells = [
        (box["x"] + dx, box["y"] + dy)
        for box in boxes
        for dx in range(box["w"])
        for dy in range(box["h"])
    ]
    height = max(y for _, y in cells) + 1
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(height)]


def test_dashboards_name_no_scenario_metric():
    assert not re.search("exposure|doctrine", json.dumps(DASHBOARDS), re.IGNORECASE)


def test_schema_has_the_major_version_of_the_image():
    packages = json.loads((SCHEMA / "package.json").read_text())["devDependencies"]
    major_version = packages["@grafana/schema"].partition(".")[0]
    assert f"grafana/grafana:{major_version}." in (GRAFANA / "grafana.yaml").read_text()


@pytest.mark.parametrize("name", DASHBOARDS)
def test_link_between_dashboards_is_not_in_a_menu(name):
    [link] = DASHBOARDS[name]["links"]
    assert "placement" not in link


def test_grafana_downloads_no_plugins():
    settings = configparser.ConfigParser()
    settings.read(GRAFANA / "grafana.ini")
    assert settings.getboolean("plugins", "preinstall_disabled")
    assert not settings.getboolean("plugins", "preinstall_auto_update")


MUTATIONS = {
    "wrong_type": lambda panel: panel["gridPos"].update(w="wide"),
    "misspelt_key": lambda panel: panel.update(titel="Success"),
    "unknown_choice": lambda panel: panel["options"]["legend"].update(placement="middle"),
    "missing_key": lambda panel: panel.pop("type"),
}


@pytest.fixture(scope="module")
def schema_errors(tmp_path_factory):
    """tsc's errors for each dashboard and each broken copy, from one run."""
    candidates = dict(DASHBOARDS)
    for name, mutate in MUTATIONS.items():
        candidates[name] = copy.deepcopy(DASHBOARDS["convergence"])
        mutate(next(p for p in candidates[name]["panels"] if p["type"] == "timeseries"))
    directory = tmp_path_factory.mktemp("schema")
    for name, dashboard in candidates.items():
        (directory / f"{name}.ts").write_text(
            f"import type {{ DashboardJson }} from {json.dumps(str(SCHEMA / 'dashboard'))};\n"
            f"export const dashboard: DashboardJson = {json.dumps(dashboard, indent=1)};\n"
        )
    command = [
        require_tool(SCHEMA / "node_modules/.bin/tsc"),
        "--noEmit",
        "--strict",
        "--skipLibCheck",
    ]
    command += ["--module", "preserve", "--lib", "es2022", *(f"{name}.ts" for name in candidates)]
    output = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
    errors = {name: [] for name in candidates}
    for line in output.splitlines():
        if not line.startswith(" "):
            errors.setdefault(line.partition(".ts(")[0], []).append(line)
    return errors


def test_dashboards_match_grafana_schema(schema_errors):
    assert [e for name in schema_errors if name not in MUTATIONS for e in schema_errors[name]] == []


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_schema_rejects_mutated_dashboard(schema_errors, mutation):
    assert schema_errors[mutation]
