"""Compares runs and seed groups."""
