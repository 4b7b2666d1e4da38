"""Encodes frames as a video, with PyAV."""

from fractions import Fraction
from typing import BinaryIO, NamedTuple

import av
from av.video.reformatter import Interpolation

from ringspar.errors import RingsparError
from ringspar.watch.renderer import Frame
from ringspar.watch.text_frames import TextRasterizer

_TIME_BASE = Fraction(1, 1000)
_MIN_SIDE = 240  # a smaller frame is enlarged by an integer factor
_END_SECONDS = 1.0  # for which an episode's last frame stays


class _Encoding(NamedTuple):
    codec: str
    pixel_format: str
    options: dict[str, str]


# By file name extension.
ENCODINGS = {
    "webm": _Encoding(
        "libvpx-vp9", "yuv420p", {"crf": "34", "b": "0", "deadline": "realtime", "cpu-used": "8"}
    ),
    "mp4": _Encoding("libx264", "yuv420p", {"crf": "23", "preset": "veryfast"}),
    "gif": _Encoding("gif", "rgb8", {}),
}


class VideoWriter:
    """Writes episodes in sequence. Every frame is scaled to the size of the first."""

    def __init__(self, file: BinaryIO, extension: str, max_side: int = 4096) -> None:
        self._container = av.open(file, "w", extension)
        self._encoding, self._max_side = ENCODINGS[extension], max_side
        self._rasterizer = TextRasterizer()
        self._stream: av.VideoStream | None = None
        self._last_frame: av.VideoFrame | None = None
        self._episode_start, self._last_pts = 0, -1

    def add_frame(self, frame: Frame | None, seconds: float) -> None:
        """`seconds` counts from the start of the episode."""
        assert frame is not None
        pixels = self._rasterizer.draw_text(frame) if isinstance(frame, str) else frame
        image = av.VideoFrame.from_ndarray(pixels, "rgb24")
        stream = self._stream = self._stream or self._add_stream(image.width, image.height)
        width, height, pixel_format = stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt
        method = Interpolation.POINT if width > 1.5 * image.width else Interpolation.AREA
        self._last_frame = image.reformat(width, height, pixel_format, interpolation=method)
        self._encode_last_frame(self._episode_start + round(seconds / _TIME_BASE))

    def end_episode(self) -> None:
        self._encode_last_frame(self._last_pts + round(_END_SECONDS / _TIME_BASE))
        self._episode_start = self._last_pts + round(0.04 / _TIME_BASE)

    def close(self) -> None:
        with self._container:
            if self._stream:
                self._container.mux(self._stream.encode(None))

    def _add_stream(self, width: int, height: int) -> av.VideoStream:
        codec, pixel_format, options = self._encoding
        if codec not in av.codecs_available:
            raise RingsparError(f"this build of PyAV lacks {codec}; use another file extension")
        stream = self._container.add_stream(codec, options=options)
        assert isinstance(stream, av.VideoStream)
        side = max(width, height)
        scale = min(-(-_MIN_SIDE // side), self._max_side / side)
        # Chroma subsampling needs even sizes.
        context = stream.cctx
        context.width, context.height = (2 * max(round(n * scale / 2), 1) for n in (width, height))
        context.pix_fmt, context.time_base = pixel_format, _TIME_BASE
        return stream

    def _encode_last_frame(self, pts: int) -> None:
        assert self._stream and self._last_frame
        self._last_pts = max(pts, self._last_pts + 1)
        self._last_frame.pts, self._last_frame.time_base = self._last_pts, _TIME_BASE
        self._container.mux(self._stream.encode(self._last_frame))
