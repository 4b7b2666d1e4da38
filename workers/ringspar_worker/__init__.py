"""The worker process: runs environments and a learner, and exchanges gradients."""
