"""The start-up, update and inference times in docs/measurements.md."""
