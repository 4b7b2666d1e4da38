"""The scenario interface, its registry, and the resolution of settings for a scenario."""
