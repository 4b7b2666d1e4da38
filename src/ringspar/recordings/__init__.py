"""Recorded games: their format, their recorders, and what training derives from them."""
