"""Draws the text of the render mode "ansi" as pixels."""

from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.terminal_theme import MONOKAI as THEME
from rich.text import Text

from ringspar.watch.renderer import Pixels

_FONT_SIZE, _CELL_WIDTH, _CELL_HEIGHT = 20, 12, 24
_FONT_FILES = "DejaVuSansMono.ttf", "LiberationMono-Regular.ttf", "Menlo.ttc"
_MIN_COLUMNS, _MAX_COLUMNS, _MAX_ROWS = 24, 200, 100


class TextRasterizer:
    """Its canvas never shrinks, so that the text does not move between frames."""

    def __init__(self) -> None:
        self._font = _load_font()
        self._console = Console(width=_MAX_COLUMNS)
        self._column_count, self._row_count = _MIN_COLUMNS, 0

    def draw_text(self, text: str) -> Pixels:
        lines = list(Text.from_ansi(text.expandtabs()).split(allow_blank=True))[:_MAX_ROWS]
        width = min(max((line.cell_len for line in lines), default=0), _MAX_COLUMNS)
        self._column_count = max(self._column_count, width)
        self._row_count = max(self._row_count, len(lines))
        size = (self._column_count + 2) * _CELL_WIDTH, (self._row_count + 2) * _CELL_HEIGHT
        image = Image.new("RGB", size, THEME.background_color)
        draw = ImageDraw.Draw(image)
        for row, line in enumerate(lines, start=1):
            for column, character in enumerate(line.plain[:_MAX_COLUMNS]):
                style = line.get_style_at_offset(self._console, column)
                x, y = (column + 1) * _CELL_WIDTH, row * _CELL_HEIGHT
                if style.bgcolor:
                    box = x, y, x + _CELL_WIDTH - 1, y + _CELL_HEIGHT - 1
                    draw.rectangle(box, style.bgcolor.get_truecolor(THEME, foreground=False))
                color = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
                center = x + _CELL_WIDTH / 2, y + _CELL_HEIGHT / 2
                draw.text(center, character, color, self._font, anchor="mm")
        return np.asarray(image)


def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONT_FILES:
        with suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)
    return ImageFont.load_default(_FONT_SIZE)  # it lacks the box-drawing characters
