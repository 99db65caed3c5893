"""Counts and sums by time."""
