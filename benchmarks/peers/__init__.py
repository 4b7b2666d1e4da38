"""Stable-Baselines3 and SBX, set up for the least time to quality. See docs/peers.md."""

POLICY_FILE = "policy.safetensors"
