"""D4PG (Eq. 2 to 8 of the paper), independent of any environment."""
