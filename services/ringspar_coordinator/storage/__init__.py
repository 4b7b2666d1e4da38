"""The store, and the adapters that persist runs, checkpoints and replay samples in it."""
