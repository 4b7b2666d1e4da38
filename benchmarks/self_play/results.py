"""Stores and formats the self-play benchmarks' results."""

import json
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scipy import stats

from ringspar.core.atomic import open_atomically


def compute_once(path: Path, compute_result: Callable[[], Any]) -> Any:
    """The result in the JSON file `path`, which is computed if the file is missing."""
    if not path.exists():
        result = compute_result()
        with open_atomically(path) as file:
            file.write(json.dumps(result).encode())
    return json.loads(path.read_text())


def format_mean_interval(samples: Sequence[float]) -> str:
    """The mean, with the half-width of its 95% Student's t interval."""
    if len(samples) < 2:
        return f"{samples[0]:+.2f}" if samples else "none"
    half_width = stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)
    return f"{statistics.mean(samples):+.2f} ± {half_width:.2f}"
