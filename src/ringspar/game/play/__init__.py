"""The game in `ringspar play`, where the player commands the defence."""
