"""The game's sections of the report."""
