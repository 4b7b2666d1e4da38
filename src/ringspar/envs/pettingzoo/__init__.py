"""Adapts PettingZoo games, parallel and turn-based, to BatchedEnv."""
