"""The clients through which a worker calls the coordinator."""
