"""Files: reading them, and writing without losing anything."""
