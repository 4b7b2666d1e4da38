"""State machines. They receive the time as an argument, and do no I/O."""
