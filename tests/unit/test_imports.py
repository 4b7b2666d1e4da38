"""What each entry point loads. The contracts in pyproject.toml cover the layers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("ringspar", {"numpy", "grpc", "pydantic", "gymnasium"}),
        ("ringspar.cli.main", {"numpy", "grpc", "pydantic", "gymnasium", "rich"}),
        ("ringspar.runs.remote, ringspar.cli.progress", {"numpy", "pydantic"}),
        ("ringspar.launch.job", {"numpy", "grpc", "pydantic"}),  # precedes the first worker
        ("ringspar.launch.session", {"numba", "gymnasium"}),
        ("ringspar.api, ringspar.policy.inference", {"torch", "numba", "gymnasium", "grpc"}),
        ("ringspar.evaluation.scoring, ringspar.game.replays", {"torch"}),
        ("ringspar_coordinator.main", {"torch", "numba", "gymnasium", "ringspar.game"}),
        # The coordinator imports this module to validate a run's settings.
        ("ringspar.game.scenario", {"numba", "plotly", "ringspar.game.env"}),
    ],
)
def test_import_loads_no_heavy_library(modules, forbidden):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert forbidden & set(loaded) == set()


def test_only_released_names_mention_the_game_outside_its_package():
    pattern = re.compile(r"exposure|drawn.fire|doctrine", re.IGNORECASE)
    paths = [
        path.relative_to(ROOT)
        for directory in ("src", "services", "workers", "proto", "k8s")
        for path in (ROOT / directory).rglob("*.*")
        if path.suffix in (".py", ".proto", ".html", ".js", ".css", ".json")
        and not any(path.is_relative_to(ROOT / "src/ringspar" / name) for name in ("game", "v1"))
        and pattern.search(path.read_text())
    ]
    assert sorted(map(str, paths)) == [
        "proto/ringspar/v1/league.proto",
        "proto/ringspar/v1/run.proto",
        "src/ringspar/config/league.py",
        "src/ringspar/status.py",
    ]
