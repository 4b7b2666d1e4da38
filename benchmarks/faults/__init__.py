"""The recovery times and memory use in docs/measurements.md."""
