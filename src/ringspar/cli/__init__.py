"""The `ringspar` command. Each subcommand imports its slow dependencies when it runs."""

import time

# Interpreter start-up is CPU-bound, so the CPU time so far gives the process's start time.
PROCESS_START_TIME = time.monotonic() - time.process_time()
