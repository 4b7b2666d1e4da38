"""Learning from recorded games. Every player here is a script, not a person."""
