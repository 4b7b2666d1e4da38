"""Live progress on standard error: a panel on a terminal, and otherwise periodic lines."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import format_progress, format_state, format_work
from ringspar.cli.warnings import use_log_handler
from ringspar.runs.state import State

if TYPE_CHECKING:
    from ringspar.cli.panel import LivePanel

_MIN_LINE_SECONDS, _MAX_LINE_SECONDS = 5, 60  # the interval grows with the elapsed time


@contextlib.contextmanager
def display_progress() -> Iterator[Callable[[State], None]]:
    """Yields a function that shows a state. Logged warnings appear above the display."""
    with contextlib.closing(_ProgressDisplay()) as display, use_log_handler(display):
        yield display.show_state


@contextlib.contextmanager
def display_progress_bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function that advances the bar, which only a terminal shows."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)


class _ProgressDisplay(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._panel: LivePanel | None = None
        self._start_time = time.monotonic()
        self._next_line_time = -math.inf
        self._last_label = ""
        self._warnings: tuple[str, ...] = ()

    def emit(self, record: logging.LogRecord) -> None:
        self._print_line(self.format(record))

    def show_state(self, state: State) -> None:
        if not self._last_label:
            self._print_header(state)
        for warning in state["warnings"]:
            if warning not in self._warnings:
                self._print_line(f"warning: {warning}")
        self._warnings = state["warnings"]
        now, label = time.monotonic(), format_state(state)
        if self._panel:
            with contextlib.suppress(OSError):
                self._panel.show_state(state)
        elif now >= self._next_line_time or label != self._last_label:
            self._print_line(f"{label}: {format_work(state)}; {format_progress(state)}")
            interval = max((now - self._start_time) / 10, _MIN_LINE_SECONDS)
            self._next_line_time = now + min(interval, _MAX_LINE_SECONDS)
        self._last_label = label

    def close(self) -> None:
        panel, self._panel = self._panel, None
        if panel:
            with contextlib.suppress(OSError):
                panel.close()
        super().close()

    def _print_header(self, state: State) -> None:
        if sys.stderr.isatty():
            from ringspar.cli.panel import LivePanel

            self._panel = LivePanel()
        self._print_line(f"run {state['run_id']}")
        if not any(limit is not None for limit in (state["target"] | state["budget"]).values()):
            self._print_line("it has no target and no budget, so it trains until it is stopped")

    def _print_line(self, text: str) -> None:
        # A closed terminal or pipe must not abort the run before its final checkpoint.
        with contextlib.suppress(OSError):
            if self._panel:
                self._panel.print_line(to_single_line(text))
            else:
                print(to_single_line(text), file=sys.stderr, flush=True)
