"""Failure analysis: how a policy's score depends on the initial conditions."""
