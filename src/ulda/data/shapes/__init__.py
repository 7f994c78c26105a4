"""Painting drawn annotations into masks, each format as its own tools paint it."""
