"""Runs policies without exploration noise, and summarizes the episodes."""
