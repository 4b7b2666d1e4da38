"""Encodes a series of frames for rendered_view.js, each relative to the previous one."""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from ringspar.watch.renderer import Pixels

_MAX_FRAME_LENGTH = 1280  # pixels; a larger frame is reduced by an integer factor
_MAX_PNG_PIXELS = 256 * 256  # JPEG encodes a larger frame several times faster
_MAX_PATCH_PIXELS = 160 * 160  # uncompressed, about the size of a large frame's JPEG


class FrameEncoder:
    """A small change is sent as raw pixels, since decoding an image is the page's slowest step."""

    def __init__(self) -> None:
        self._previous: Pixels | None = None

    def encode_frame(self, pixels: Pixels) -> dict[str, Any] | None:
        """`data` is a whole image, or the RGBA of the rectangle `patch`. None if unchanged."""
        if (factor := math.ceil(max(pixels.shape[:2]) / _MAX_FRAME_LENGTH)) > 1:
            pixels = np.asarray(Image.fromarray(pixels).reduce(factor))
        # A renderer may reuse its buffer.
        previous, self._previous = self._previous, pixels.copy()
        if previous is not None and previous.shape == pixels.shape:
            is_changed = (pixels != previous).reshape(len(pixels), -1)
            rows = np.flatnonzero(is_changed.any(axis=1))
            if not rows.size:
                return None
            columns = np.flatnonzero(is_changed.any(axis=0)) // 3
            top, left = int(rows[0]), int(columns[0])
            patch = pixels[top : rows[-1] + 1, left : columns[-1] + 1]
            height, width, _ = patch.shape
            if width * height <= _MAX_PATCH_PIXELS:
                data = Image.fromarray(patch).convert("RGBA").tobytes()
                return {"patch": [left, top, width], "data": base64.b64encode(data).decode()}
        image = Image.fromarray(pixels)
        encoding = "png" if image.width * image.height <= _MAX_PNG_PIXELS else "jpeg"
        image.save(buffer := io.BytesIO(), encoding, quality=90, compress_level=1)
        text = base64.b64encode(buffer.getvalue()).decode()
        return {"patch": None, "type": f"image/{encoding}", "data": text}
