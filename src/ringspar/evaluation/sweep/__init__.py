"""A policy's score over a grid of scenario parameters: the paper's "boundary of capability"."""
