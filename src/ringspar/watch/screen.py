"""Shows frames in real time: text in the terminal, and pixels in a window."""

import time
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ringspar.errors import RingsparError
from ringspar.watch.renderer import Frame, Pixels

_MIN_WINDOW_SIDE = 480
_END_SECONDS = 1.0


class Screen:
    """It has the methods of a VideoWriter."""

    def __init__(self, title: str, output: TextIO) -> None:
        self._title, self._console = title, Console(file=output)
        self._live: Live | None = None
        self._start_time: float | None = None
        self._is_piped = False

    def add_frame(self, frame: Frame | None, seconds: float) -> None:
        """Wait until `seconds` after the episode's first frame. None only waits."""
        self._start_time = self._start_time or time.monotonic()
        self._is_piped = isinstance(frame, str) and not self._console.is_terminal
        if not self._is_piped:
            time.sleep(max(self._start_time + seconds - time.monotonic(), 0))
        if isinstance(frame, str):
            self._show_text(Text.from_ansi(frame))
        elif frame is not None:
            self._show_pixels(frame)

    def end_episode(self) -> None:
        self.close()
        time.sleep(0 if self._is_piped else _END_SECONDS)

    def close(self) -> None:
        if self._live:
            self._live.stop()
        self._live = self._start_time = None

    def _show_text(self, text: Text) -> None:
        if self._is_piped:
            self._console.print(text, soft_wrap=True)
            return
        if not self._live:
            self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        self._live.update(text, refresh=True)

    def _show_pixels(self, pixels: Pixels) -> None:
        import pygame

        image = pygame.surfarray.make_surface(pixels.swapaxes(0, 1))
        if not (window := pygame.display.get_surface()):
            scale = -(-_MIN_WINDOW_SIDE // max(image.size))
            try:
                window = pygame.display.set_mode((scale * image.width, scale * image.height))
            except pygame.error as error:
                raise RingsparError(f"cannot open a window: {error}; pass --video FILE") from error
            pygame.display.set_caption(self._title)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        window.blit(pygame.transform.scale(image, window.size))
        pygame.display.flip()
