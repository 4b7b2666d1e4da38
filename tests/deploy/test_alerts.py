import subprocess
from pathlib import Path

import yaml

from k8s.tools.settings import REPOSITORY_ROOT
from tests.support.tools import require_tool

TEST_CASES_PATH = Path(__file__).parent / "alerts_test.yml"


def test_alerts_pass_promtool():
    command = [require_tool("promtool"), "test", "rules", TEST_CASES_PATH]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr


def test_every_alert_is_tested_firing_and_inactive():
    (group,) = yaml.safe_load((REPOSITORY_ROOT / "k8s/base/prometheus/alerts.yml").read_text())[
        "groups"
    ]
    tested = {
        (check["alertname"], "exp_alerts" in check)
        for case in yaml.safe_load(TEST_CASES_PATH.read_text())["tests"]
        for check in case["alert_rule_test"]
    }
    assert tested == {
        (rule["alert"], is_firing) for rule in group["rules"] for is_firing in (True, False)
    }
