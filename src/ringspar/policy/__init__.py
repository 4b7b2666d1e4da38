"""Inference, and the file formats of policies and checkpoints. It imports no PyTorch."""
