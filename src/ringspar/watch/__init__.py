"""Shows or records episodes through the environment's own renderer."""
