"""Benchmarks of self-play in two-sided games."""
