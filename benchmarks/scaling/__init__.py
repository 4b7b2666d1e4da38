"""The scaling with the number of workers in docs/measurements.md."""
