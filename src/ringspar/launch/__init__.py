"""Runs a training job from start to end, for the `train` command and `ringspar.train`."""
