"""Gradient exchange between replicas: the asynchronous ring, or an allreduce group."""
