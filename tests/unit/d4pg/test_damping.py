import pytest
import torch

from ringspar.d4pg import losses
from ringspar.d4pg.damping import Damping


def minimize_choice_loss(values, temperature, quadratic_weight):
    values = torch.tensor(values)[None, :, None]
    logits = torch.zeros_like(values)
    for _ in range(500):
        logits -= 5 * losses.compute_choice_loss_gradient(
            logits, values, temperature, quadratic_weight
        )
    return logits.softmax(1).flatten().tolist()


def test_quadratic_term_mixes_close_choices_and_excludes_a_poor_one():
    values, weight = [1, 0.95, 0.5], Damping(4, has_simultaneous_moves=True).quadratic_weight
    plain = minimize_choice_loss(values, 0.04, 0)
    quadratic = minimize_choice_loss(values, 0.04, weight)
    hotter = minimize_choice_loss(values, 0.16, 0)
    assert plain[1] < 0.25 and quadratic[1] == pytest.approx(hotter[1], abs=0.02)
    assert quadratic[2] < hotter[2] / 10


def test_single_move_or_turn_based_game_has_only_entropy():
    assert Damping(1, has_simultaneous_moves=True).quadratic_weight == 0
    assert Damping(4, has_simultaneous_moves=False).quadratic_weight == 0


def test_temperature_falls_with_updates_to_a_floor_and_with_long_horizons():
    scales = [Damping().compute_temperature_scale(n) for n in (0, 300, 40_000, 10**9)]
    assert scales[:2] == [1, 0.5] and scales[2] == scales[3] < 0.06
    assert [Damping(steps).compute_temperature_scale(0) for steps in (5, 10)] == [1, 0.25]
