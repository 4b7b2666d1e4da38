"""The learning curve as CSV."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from ringspar.errors import RingsparError
from ringspar.status import TOP_LEVEL_METRIC, CurvePoint, ScoreStatus

METRIC_COLUMN_PREFIX = "metrics."
_SCORE_COLUMNS = (
    *("episodes", "mean_return", "return_error", "success_rate", TOP_LEVEL_METRIC),
    *("faulted_episodes", "cut_episodes"),
)
_COLUMNS = ("train_seconds", "env_steps", "updates", "worker", *_SCORE_COLUMNS)


def format_curve_csv(points: Sequence[CurvePoint]) -> bytes:
    names = sorted({name for point in points for name in point.score.metrics})
    rows: list[list[object]] = [[*_COLUMNS, *(METRIC_COLUMN_PREFIX + name for name in names)]]
    for point in points:
        row = [round(point.train_seconds, 3), point.env_steps, point.updates, point.worker_id]
        values = [getattr(point.score, name) for name in _SCORE_COLUMNS]
        rows.append([*row, *values, *map(point.score.metrics.get, names)])
    return format_csv(rows)


def format_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode()


def read_curve(path: Path) -> list[CurvePoint]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            return [_parse_point(row) for row in csv.DictReader(file, restval="")]
    except ValueError, KeyError, csv.Error:
        raise RingsparError(f"{path} is corrupt, or not a ringspar file") from None


def _parse_point(row: dict[str, str]) -> CurvePoint:
    def parse_number(column: str) -> float:
        if not math.isfinite(value := float(row[column])):
            raise ValueError(column)
        return value

    mean, error = parse_number("mean_return"), parse_number("return_error")
    success_rate = parse_number("success_rate") if row["success_rate"] else None
    metrics = {
        column.removeprefix(METRIC_COLUMN_PREFIX): parse_number(column)
        for column, text in row.items()
        if text and (column == TOP_LEVEL_METRIC or str(column).startswith(METRIC_COLUMN_PREFIX))
    }
    faulted, cut = (int(row.get(name) or 0) for name in ("faulted_episodes", "cut_episodes"))
    if (episodes := int(row["episodes"])) < 1 or not 0 <= (success_rate or 0) <= 1:
        raise ValueError("episodes or success_rate")
    return CurvePoint(
        worker_id=row["worker"].removeprefix("'"),
        train_seconds=parse_number("train_seconds"),
        env_steps=int(row["env_steps"]),
        updates=int(row["updates"]),
        score=ScoreStatus(episodes, mean, error, success_rate, metrics, faulted, cut),
    )


def escape_csv_cell(text: str) -> str:
    """A spreadsheet evaluates a cell that begins with =, +, - or @, even after white space."""
    text = "".join(char if char.isprintable() else "?" for char in text)
    return text if text[:1].isalnum() else f"'{text}"
