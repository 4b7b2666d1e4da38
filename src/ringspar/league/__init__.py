"""League code that the coordinator, the workers and the commands have in common."""
