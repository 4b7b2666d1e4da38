"""The panel that a terminal shows during a run. User text is never parsed as markup."""

import time
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ringspar.cli.formatting import build_state_rows
from ringspar.runs.state import State
from ringspar.status import has_self_play

_REDRAW_SECONDS = 0.25
_MAX_ROWS = 16
_CURVE_WIDTH = 48
_BLOCKS = "▁▂▃▄▅▆▇█"


class LivePanel:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._draw_time = 0.0
        self._last_score: dict[str, Any] | None = None
        self._returns: list[float] = []
        self._curve_name = "return"
        self._live.start()

    def show_state(self, state: State) -> None:
        score = state["latest_score"]
        # A self-play score stays flat, so it would show no progress.
        if has_self_play(state.get("scored_against", "")):
            self._curve_name, value = "against random", state["return_against_random"]
            is_new = [value] != self._returns[-1:]
        else:
            value, is_new = score and score["mean_return"], score != self._last_score
            self._last_score = score or self._last_score
        if value is not None and is_new:
            self._returns = [*self._returns[1 - _CURVE_WIDTH :], value]
        if time.monotonic() - self._draw_time >= _REDRAW_SECONDS:
            self._draw_time = time.monotonic()
            self._live.update(self._build_panel(state), refresh=True)

    def print_line(self, text: str) -> None:
        self._console.print(Text(text))

    def close(self) -> None:
        self._live.stop()

    def _build_panel(self, state: State) -> Panel:
        (_, title), *rows = build_state_rows(state)
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        table.add_column(min_width=_CURVE_WIDTH, no_wrap=True)
        for name, text in rows[:_MAX_ROWS]:
            table.add_row(Text(name), Text(text, style="bold" if name == "best" else ""))
        if len(rows) > _MAX_ROWS:
            table.add_row("", f"and {len(rows) - _MAX_ROWS} more workers")
        if self._last_score and (rate := self._last_score["success_rate"]) is not None:
            table.add_row("success", ProgressBar(1, rate, _CURVE_WIDTH, complete_style="green"))
        if self._returns and self._console.encoding.startswith("utf"):
            table.add_row(self._curve_name, Text(_format_sparkline(self._returns), style="cyan"))
        return Panel(table, title=Text(title), title_align="left", expand=False, border_style="dim")


def _format_sparkline(values: list[float]) -> str:
    low, span = min(values), max(values) - min(values) or 1
    return "".join(_BLOCKS[round((value - low) / span * (len(_BLOCKS) - 1))] for value in values)
