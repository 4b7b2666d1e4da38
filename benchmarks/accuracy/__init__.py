"""Measures whether reported scores are accurate: `python -m benchmarks.accuracy`."""
