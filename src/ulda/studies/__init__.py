"""Studies: a grid of runs described in YAML, and the tables and figures of its scores."""
