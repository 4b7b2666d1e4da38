"""The coordinator: it queues runs, orders the ring, selects models and owns the store."""
