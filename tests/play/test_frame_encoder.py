"""The frames that the page reconstructs from images and patches."""

import base64
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ringspar.play.frame_encoder import FrameEncoder

RECTANGLES = st.tuples(*[st.integers(0, 200)] * 4, st.integers(0, 2), st.integers(0, 255))


def apply_frame(canvas, frame):
    if frame is None:
        return canvas
    data = base64.b64decode(frame["data"])
    if frame["patch"] is None:
        return np.array(Image.open(io.BytesIO(data)))
    left, top, width = frame["patch"]
    patch = np.frombuffer(data, np.uint8).reshape(-1, width, 4)
    assert (patch[..., 3] == 255).all()
    canvas[top : top + len(patch), left : left + width] = patch[..., :3]
    return canvas


@settings(max_examples=30)
@given(st.lists(RECTANGLES, min_size=1, max_size=6))
def test_frames_of_a_reused_buffer_are_reconstructed_exactly(rectangles):
    encoder, pixels, canvas = FrameEncoder(), np.zeros((190, 200, 3), np.uint8), None
    for top, height, left, width, channel, value in rectangles:
        pixels[top : top + height, left : left + width, channel] = value
        canvas = apply_frame(canvas, encoder.encode_frame(pixels))
        np.testing.assert_array_equal(canvas, pixels)


def test_only_a_small_change_is_a_patch():
    encoder, pixels = FrameEncoder(), np.zeros((400, 2000, 3), np.uint8)
    assert apply_frame(None, encoder.encode_frame(pixels)).shape == (200, 1000, 3)
    assert encoder.encode_frame(pixels) is None
    pixels[20:30, 40:60] = 255
    assert encoder.encode_frame(pixels)["patch"] == [20, 10, 10]
    assert encoder.encode_frame(pixels + 1)["patch"] is None
    assert encoder.encode_frame(pixels[:100] + 1)["patch"] is None
