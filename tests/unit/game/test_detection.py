import math

import numpy as np
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.support.game import CRUISE, make_aircraft, run_script

K, R0 = 4120, 130_000


def compute_detection_radius(y):
    """Eq. 1 as printed: the radius of the detected disc at altitude y."""
    return math.sqrt(K**2 * y - y**2) if y <= R0**2 / K**2 else math.sqrt(R0**2 - y**2)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    altitude=st.one_of(st.floats(30, 1200), st.floats(30, 10_000)),
    fraction=st.one_of(st.floats(0.01, 1.6), st.floats(0.9999, 1.0001)),
    bearing=st.floats(-math.pi, math.pi),
)
@example(altitude=R0**2 / K**2, fraction=0.9999, bearing=0)
@example(altitude=R0**2 / K**2, fraction=1.0001, bearing=0)
def test_detection_matches_equation_1(altitude, fraction, bearing):
    initial_state = make_aircraft(
        fraction * compute_detection_radius(altitude), altitude, bearing=bearing
    )
    (craft,) = run_script(lambda _: CRUISE, initial_state, time_limit=3)["aircraft"]
    for (x, y, z), detected in zip(craft["position"], craft["detected"], strict=True):
        margin = compute_detection_radius(y) - math.hypot(x, z)
        assume(abs(margin) > 1e-6)
        assert detected == (margin > 0)


def test_life_cycle_is_fixed_at_start_of_detection_period():
    replay = run_script(lambda _: CRUISE, make_aircraft(131_000, 3000), time_limit=30)
    (craft,) = replay["aircraft"]
    assert craft["detected"].index(True) == 4  # 131 km less 4 x 300 m is inside 130 km
    life_cycle = np.hypot(129_800, 3000) / 1000
    flight_times = [event["time_left"] for event in replay["events"]]
    np.testing.assert_allclose(flight_times, [life_cycle] * 6)
