"""Runs simulators in subprocesses, behind the BatchedEnv contract."""
