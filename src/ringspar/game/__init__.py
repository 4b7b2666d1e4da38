"""The game: aircraft approach a ship, release a weapon and get away."""
