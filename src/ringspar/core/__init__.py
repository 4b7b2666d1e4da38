"""Data types and helpers that the other packages share."""
