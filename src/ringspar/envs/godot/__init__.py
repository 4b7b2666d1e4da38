"""The link to a game engine that speaks the Godot RL Agents protocol (docs/engines.md)."""
