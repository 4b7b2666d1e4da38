"""The learning results in docs/measurements.md."""
