"""Scoring models on labelled frames."""
