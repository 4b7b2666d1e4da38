"""A game that gets its boats' actions from the policy service. Run it in this directory.

export RINGSPAR_POLICY_TOKEN=$(openssl rand -hex 16)
ringspar serve runs/docking &
python game_loop.py
"""

import sys

import gymnasium

from ringspar.policy_client import PolicyClient

address = sys.argv[1] if sys.argv[1:] else "127.0.0.1:50052"
boats = [gymnasium.make("docking:Docking-v0") for _ in range(20)]
observations = {boat: boat.reset(seed=seed)[0] for seed, boat in enumerate(boats)}
docked_count = 0

with PolicyClient(address) as policy:
    while observations:
        # One call a frame, for all boats. With history or action repeat, give each boat its own
        # episode = policy.start_episode(), and call episode.act(observation) instead.
        actions = policy.act(list(observations.values()))
        for boat, action in zip(list(observations), actions, strict=True):
            observations[boat], _, terminated, truncated, _ = boat.step(action)
            docked_count += terminated
            if terminated or truncated:
                del observations[boat]

print(f"docked {docked_count} of {len(boats)}")
