"""Trains a docking policy, exports it, and runs it with onnxruntime. Run it in this directory."""

import sys
from pathlib import Path

import gymnasium
import onnxruntime

import ringspar
from ringspar.onnx_export import export_onnx

run_directory = Path(sys.argv[1] if sys.argv[1:] else "runs/docking")
ringspar.train("docking.toml", out=run_directory)
model_path = run_directory / "docking.onnx"
model_path.write_bytes(export_onnx(ringspar.load_policy(run_directory)))

# The rest does not use ringspar.
session = onnxruntime.InferenceSession(model_path)
env = gymnasium.make("docking:Docking-v0")
docked_count = 0
for seed in range(20):
    observation, _ = env.reset(seed=seed, options={"distance": 8, "current": 0.5})
    terminated = truncated = False
    while not (terminated or truncated):
        [actions] = session.run(None, {name: value[None] for name, value in observation.items()})
        observation, _, terminated, truncated, _ = env.step(actions[0])
    docked_count += terminated
print(f"docked {docked_count} of 20")
