"""A sweep's files in a run directory: CSV for users, and JSON for the report."""

from pathlib import Path

from pydantic import ValidationError

from ringspar.core.file_names import get_file_stem
from ringspar.errors import RingsparError
from ringspar.evaluation.sweep.results import Estimate, Sweep, list_combinations
from ringspar.runs.curve import METRIC_COLUMN_PREFIX, format_csv
from ringspar.runs.directory import SWEEPS, RunDirectory
from ringspar.status import TOP_LEVEL_METRIC

_COLUMNS = (
    "episodes",
    *("success_rate", "success_low", "success_high"),
    *("mean_return", "return_low", "return_high"),
    TOP_LEVEL_METRIC,
    "impossible",
    *("faulted_episodes", "cut_episodes"),
)


def save_sweep(directory: RunDirectory, sweep: Sweep) -> Path:
    """Returns the CSV's path. It replaces an earlier sweep of the same parameters."""
    (directory.path / SWEEPS).mkdir(exist_ok=True)
    stem = f"{SWEEPS}/{'+'.join(get_file_stem(axis.name) for axis in sweep.axes)}"
    directory.write_file(f"{stem}.csv", format_sweep_csv(sweep))
    directory.write_file(f"{stem}.json", sweep.model_dump_json().encode())
    return directory.path / f"{stem}.csv"


def list_sweep_files(directory: RunDirectory) -> list[Path]:
    """Newest first."""
    paths = (directory.path / SWEEPS).glob("*.json")
    return sorted(paths, key=lambda path: -path.stat().st_mtime_ns)


def read_sweep(path: Path) -> Sweep:
    try:
        return Sweep.model_validate_json(path.read_bytes())
    except ValidationError:
        raise RingsparError(f"{path.name} is corrupt, or from another release") from None


def format_sweep_csv(sweep: Sweep) -> bytes:
    names = sorted({name for cell in sweep.cells for name in cell.metrics})
    metric_columns = (METRIC_COLUMN_PREFIX + name for name in names)
    rows: list[list[object]] = [[*(axis.name for axis in sweep.axes), *_COLUMNS, *metric_columns]]
    for values, cell in zip(list_combinations(sweep.axes), sweep.cells, strict=True):
        row: list[object] = [*values.values(), cell.episodes]
        row += *_get_value_and_bounds(cell.success_rate), *_get_value_and_bounds(cell.mean_return)
        row += cell.metrics.get(TOP_LEVEL_METRIC), cell.impossible
        row += cell.faulted_episodes, cell.cut_episodes, *map(cell.metrics.get, names)
        rows.append(row)
    return format_csv(rows)


def _get_value_and_bounds(estimate: Estimate | None) -> tuple[float | None, ...]:
    return (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
