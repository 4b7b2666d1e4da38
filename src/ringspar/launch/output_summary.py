"""Finds the line of a process's output that best explains its exit."""

import re

MAX_LINE_BYTES = 4096
_INFO_LINE = re.compile(r"[\d-]+ [\d:,]+ INFO ")
_FRAME_LINE = re.compile(r'\s+File "(?:.*/)?(.+)", line (\d+) in (.+)')


class OutputSummary:
    """`cause` is the innermost frame of a faulthandler dump, or else the last line above INFO."""

    def __init__(self) -> None:
        self.cause = ""
        self._fatal_error = ""
        self._is_frame_next = False
        self._partial_line = b""

    def add_output(self, data: bytes) -> None:
        """For output that does not arrive in whole lines."""
        *lines, self._partial_line = (self._partial_line[-MAX_LINE_BYTES:] + data).split(b"\n")
        for line in lines:
            self.add_line(line.decode(errors="replace").rstrip())

    def add_line(self, line: str) -> None:
        if line.startswith("Fatal Python error: "):
            self.cause = self._fatal_error = line.removeprefix("Fatal Python error: ")
        elif line.startswith("Timeout (") and line.endswith(")!"):  # Watchdog's hard timeout
            self.cause = self._fatal_error = "the environment's constructor hung, holding the GIL"
        elif self._fatal_error:
            if self._is_frame_next and (frame := _FRAME_LINE.match(line)):
                self.cause = f"{self._fatal_error} in {frame[3]} ({frame[1]}:{frame[2]})"
            self._is_frame_next = line.startswith(("Current thread 0x", "Stack (most recent"))
        elif line and not _INFO_LINE.match(line):
            self.cause = line.removeprefix("error: ")
